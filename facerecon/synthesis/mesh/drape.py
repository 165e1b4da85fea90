"""A cloth laid over a photographed head: tight on the face, rounded over the hair and flat beyond.

`renderers.relief` leaves hair on a plane and the head's sides to the mesh, which a generator can repair.
Here nothing will, so the stretch of a turn is shared evenly between cheek, ear and hair.
"""

from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from facerecon.fitting.texture.morphology import blurred, ramp
from facerecon.geometry.affines import source_points
from facerecon.geometry.grids import grid_triangles
from facerecon.geometry.view import head_affines
from facerecon.perception.masks import person_mask
from facerecon.renderers.mesh import render_mesh
from facerecon.synthesis.subjects import Subject
from facerecon.synthesis.windows import Layer, spread

_NODES, _EXTENT = 144, 0.62
"""Along each side, and its metres."""
_THICKEST_HAIR = 0.05


@dataclass(frozen=True)
class Drape:
    points: Tensor
    """(N, 3) metres, model frame."""
    shifts: Tensor
    """(N, 3) metres, model frame: how the face's change pulls at them."""
    slack: Tensor
    """(N, 1) from 0 on the face to 1 on the outline and beyond."""
    free: Tensor
    """(N, 1) from 0 on the cloth's edge to 1."""
    triangles: Tensor


def lay_drape(subject: Subject, tight: Tensor, shifts: Tensor) -> Drape:
    """It touches the vertices where (V, 1) `tight` is above 0. They are about to move by (V, 3) metres."""
    known = _laid.get(subject)
    if known is None or not torch.equal(known[0], tight):
        known = _laid[subject] = tight, _lay(subject, tight)
    return known[1](shifts)


_laid: WeakKeyDictionary[Subject, tuple[Tensor, Callable[[Tensor], Drape]]] = WeakKeyDictionary()
"""A source's cloth serves every frame of a video."""


def _lay(subject: Subject, tight: Tensor) -> Callable[[Tensor], Drape]:
    """The drape as a function of the vertices' shifts."""
    camera, skin, cell = subject.params.camera, subject.skin, _EXTENT / _NODES
    affine = head_affines(camera, _NODES, _EXTENT)
    places = source_points(affine, _NODES, 1)[0]
    maps = render_mesh(subject.model, subject.params, (_NODES, _NODES), camera=camera.cropped(affine))
    touched = maps.interpolate(tight[None]) > 0.02
    skull = maps.interpolate(
        1.0 - subject.model.topology.vertex_mask("left_ear", "right_ear").float()[None, :, None]
    )
    person, bare = (
        Layer(torch.cat([person_mask(skin.crop), skin.possible], 1), skin.affine).at(places).split(1, 1)
    )
    head = person * (_distance(skull > 0) < _THICKEST_HAIR / cell)
    # An ear stands out only where no hair lies behind it.
    ears = bare * (1 - skull) * ramp(_distance(person < 0.5), 0.022 / cell, 0.014 / cell)
    to_face = _distance(touched)

    def slope(shape: Tensor) -> Tensor:
        """From 1 on the face to 0 just within the outline of a shape."""
        to_outline = blurred(_distance(blurred(shape, 3) < 0.75), 2)
        return torch.where(touched, 1, to_outline / (to_outline + to_face + 1e-6))

    # Straight at the sides, gentle over the ears, and domed over the crown.
    height = slope(head * (1 - ears)).lerp(slope(head), 0.3)
    rows = torch.linspace(_EXTENT / 2, -_EXTENT / 2, _NODES, device=places.device)[:, None]
    height = blurred(height.lerp(height * (2 - height), ramp(rows, 0.02, 0.1)), 2)
    # The stretch would deepen the notch between jaw and neck.
    height *= 1 - ramp(blurred(head, 2), 1, 0.4) * ramp(rows, -0.01, -0.05) * ramp(camera.facing, 0.85, 0.95)

    def carried_on(exact: Tensor) -> Tensor:
        """(N, C) from (1, C, S, S) values of the face, which fade towards the outline."""
        loose = blurred(spread(exact, touched.float(), 1), 2) * height
        return torch.where(touched, exact, loose)[0].flatten(1).T

    back = camera.t[0, 2] - 0.01
    rays = F.pad(places.flatten(0, 1), (0, 1), value=1.0) @ camera.K[0].inverse().T
    points = (rays * (back - carried_on(back - maps.depth)) - camera.t) @ camera.R[0]
    edge = ramp(rows.abs(), _EXTENT / 2 - cell, _EXTENT / 2 - 0.04)
    slack, free = torch.where(touched, 0, 1 - height).view(-1, 1), (edge * edge.T).view(-1, 1)
    triangles = grid_triangles(1, _NODES, _NODES, places.device)
    return lambda shifts: Drape(points, carried_on(maps.interpolate(shifts[None])), slack, free, triangles)


def _distance(mask: Tensor) -> Tensor:
    """(1, 1, H, W) pixels to the nearest true one."""
    return torch.from_numpy(ndimage.distance_transform_edt(~mask.cpu().numpy())).float().to(mask.device)
