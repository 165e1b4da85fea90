"""A photo's head in another pose and expression. Hair and background follow, and the shoulders stay."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from facerecon.bfm import FaceParams
from facerecon.errors import OptionError
from facerecon.fitting.texture.fields import surface_of
from facerecon.fitting.texture.morphology import greatest_within, ramp
from facerecon.geometry.camera import Camera, facing_camera
from facerecon.geometry.rotations import matrix_to_rotvec, rotation_from_z
from facerecon.synthesis.mesh.carrying import Carrier, Head, driven_landmarks, relighting
from facerecon.synthesis.mesh.crown import crowned, person_layer
from facerecon.synthesis.mesh.drape import Drape, lay_drape
from facerecon.synthesis.mesh.expressions import driven_expression
from facerecon.synthesis.pasting import Drawing
from facerecon.synthesis.subjects import Subject
from facerecon.synthesis.windows import Layer, Window, spread

MAX_TURN = 60
"""Degrees between the two heads. Beyond it, most of the result would be what the photo does not show."""
_PIVOT = (0.0, -0.035, 0.01)
"""Metres, model frame: the top of the neck."""


def reenact(source: Subject, driver: Subject) -> Drawing:
    posed = driven_params(source, driver)
    if (turn := degrees_apart(source.params, posed)) > MAX_TURN:
        raise OptionError(
            f"the heads in {source.photo.name} and {driver.photo.name} are turned {turn:.0f} degrees apart, "
            f"and the method mesh turns a head by at most {MAX_TURN}"
        )
    return redraw(source, posed, driven_landmarks(source, driver, posed.expression), driver.yaw, driver)


def degrees_apart(one: FaceParams, other: FaceParams) -> float:
    return float(((one.camera.R * other.camera.R).sum() / 2 - 0.5).clamp(-1, 1).acos().rad2deg())


def redraw(source: Subject, posed: FaceParams, marks: Tensor, yaw: float, lender: Subject) -> Drawing:
    """The source at other parameters.

    Args:
        marks: (478, 3) metres, model frame: its landmarks then.
        yaw: its `Subject.yaw` then.
        lender: whose mouth shows between lips that the source's photo has not as far apart.
    """
    model, before, after = source.model, source.params.camera, posed.camera

    def moved(points: Tensor, follows: Tensor) -> Tensor:
        return before.transform(points[None])[0].lerp(after.transform(points[None])[0], follows)

    vertices, mean, face = model(posed)[0], model.shape.mean, _face(source)
    throat = (
        ramp(_height(mean), -0.07, -0.08)
        * ramp(source.facing, 0.7, 0.8)
        * model.topology.vertex_mask("neck")[:, None]
    )
    drape = lay_drape(source, face + throat, vertices - source.vertices)
    follows = _following(drape.points) * drape.free
    stirred = drape.triangles[follows[drape.triangles, 0].amax(1) > 0]
    window = Window.around(source.photo, before.project(drape.points[stirred.unique()][None])[0])
    points = moved(drape.points + drape.shifts, follows) + follows * _rounding(drape, before, after)
    cloth = Head(window, before, points, stirred, after.transform(marks[None])[0], yaw)
    head = replace(cloth, points=moved(vertices, _following(mean)), triangles=model.topology.triangles)

    carrier, relit = Carrier(source, head), relighting(source, head, source.params.light)
    change = face * (relit.sqrt().clamp(0.85, 1.1) - 1)
    # The cloth has no far side to show, so there the mesh is drawn, with a whole neck and skull.
    far = carrier.borrowed * ramp(mean[:, 1:2], -0.05, -0.03)
    shown, change = head.draw(torch.cat([face.maximum(far), change], 1)).split(1, 1)
    flow, carried = cloth.flow(drape.points, before), carrier.picture()
    person = person_layer(source) if carrier.borrowed.any() else None
    if person:
        carried, neck = _neck(carrier, carried, person, flow)
        shown = shown.maximum(neck)
    picture = window.read(flow).lerp(carried * (1 + change), shown)
    picture = _smoothed(picture, flow.lerp(carrier.flows[0], shown[0, 0, ..., None]) * window.zoom)
    if person:
        picture = crowned(picture, carrier, person, after.R[0])
    carrier.fill_mouth(picture, lender)
    return Drawing(window, picture, ramp(cloth.draw(follows), 0, 0.01))


def driven_params(source: Subject, driver: Subject) -> FaceParams:
    """The source in the driver's pose and expression."""
    return turned_on_neck(source, driver.params).replace(expression=driven_expression(source, driver))


def turned_on_neck(source: Subject, other: FaceParams) -> FaceParams:
    """The source, turned until its camera sees it as another head's camera sees that."""
    params, before = source.params, source.params.camera
    rotation = rotation_from_z(params.translation) @ other.camera.as_seen
    return params.replace(
        rotation=matrix_to_rotvec(facing_camera(rotation)),
        translation=before.t + (before.R - rotation) @ before.t.new_tensor(_PIVOT),
    )


def _neck(carrier: Carrier, carried: Tensor, person: Layer, flow: Tensor) -> tuple[Tensor, Tensor]:
    """The `carried` picture with a whole neck, and the (1, 1, H, W) share of that over the cloth's `flow`."""
    source = carrier.subject
    mean, skin = source.model.shape.mean, Layer(source.skin.likely, source.skin.affine)
    tapered = ramp(_height(mean) - 1.6 * (mean[:, :1].abs() - 0.033).clamp_min(0), -0.115, -0.075)
    upper, lower = carrier.head.draw(torch.cat([ramp(mean[:, 1:2], -0.01, -0.03), tapered], 1)).split(1, 1)
    # It fades into skin, but has an edge against anything else.
    lower = ramp(lower, 0.3, 0.36).lerp(ramp(lower, 0.3, 1), ramp(skin.at(flow), 0.7, 1))
    neck = carrier.borrowed.max() * upper * lower
    # Under the chin and along a profile, the mesh may lie over background. It takes the nearest skin.
    bare, beyond = ramp(carrier.carry(skin), 0.5, 1), ramp(carrier.carry(person), 0.9, 0.6)
    meshed = carrier.head.fragments.index[:, None] >= 0
    carried = carried.lerp(spread(carried, meshed * bare * (1 - beyond), 4), beyond * carrier.borrowed.max())
    return carried, neck * bare.maximum(beyond)


def _rounding(drape: Drape, before: Camera, after: Camera) -> Tensor:
    """(N, 3) metres, camera frame: what keeps a turning head as wide as it was. The ears and jaw go in."""
    turn, level = after.R[0] @ before.R[0].T, drape.points[:, 1:2]
    flat, (left, _, right) = drape.points @ before.R[0, :2].T, torch.linalg.svd(turn[:2, :2])
    far = ramp(-flat @ turn[:2, 2:], 0, 0.02) * ramp(level, -0.08, -0.03) * ramp(level, 0.12, 0.04)
    jaw = 0.6 * ramp(level, -0.06, -0.035) * ramp(level, 0.06, 0.0) * ramp(flat[:, :1].abs(), 0.13, 0.07)
    # In a photo from the side, the outline is the face's own.
    kept = torch.maximum(ramp(before.facing, 0.8, 0.95), ramp(level, -0.03, -0.07))
    return F.pad(flat @ (left @ right - turn[:2, :2]).T * drape.slack * (1 - far.maximum(jaw)) * kept, (0, 1))


def _height(points: Tensor) -> Tensor:
    """(N, 1) metres up the neck, which leans forward, of (N, 3) model-frame points."""
    return points[:, 1:2] + 0.5 * points[:, 2:].clamp_min(-0.02)


def _following(points: Tensor) -> Tensor:
    """(N, 1) from 0 to 1: how much of the head's motion (N, 3) points share. Metres, model frame."""
    x, y, z = points.split(1, 1)
    reach = torch.cat([x / 0.115, (y - 0.03) / 0.15, z / 0.16], 1).norm(dim=1, keepdim=True)
    share = ramp(_height(points), -0.105, -0.03) * ramp(reach, 1.8, 1.0)
    return share.square() * (3 - 2 * share)


def _face(subject: Subject) -> Tensor:
    """(V, 1) from 0 to 1: the features, and the skin round them that the photo shows squarely."""
    mean, surface = subject.model.shape.mean, surface_of(subject.model)
    x, y, z = mean.split(1, 1)
    features = ramp(torch.hypot(x / 0.046, (y - 0.005) / 0.072), 1.25, 1.05) * ramp(z, 0.05, 0.07)
    square = surface.face * ramp(subject.facing, 0.6, 0.85) * ramp(z, 0.02, 0.04) * ramp(y, 0.095, 0.075)
    return torch.maximum(features.maximum(square) * ramp(_height(mean), -0.05, -0.035), 1 - surface.skin)


def _smoothed(picture: Tensor, flow: Tensor) -> Tensor:
    """Without stairs where one surface passes before another. There the (H, W, 2) flow jumps, in samples."""
    x, y = (F.pad(flow[..., axis].diff(dim=1 - axis), (0, 1 - axis, 0, axis)).abs() for axis in (0, 1))
    jumps = greatest_within(ramp(x.maximum(y), 3, 6)[None, None], 1)[0, 0]
    rows, columns = jumps.nonzero().T
    steps = torch.arange(-1, 2, device=flow.device)
    around = picture[0][
        :,
        (rows[:, None, None] + steps[:, None]).clamp(0, len(x) - 1),
        (columns[:, None, None] + steps).clamp(0, x.shape[1] - 1),
    ]
    weights = (2 - steps.abs()) / 4
    picture[0, :, rows, columns] = around[..., 1, 1].lerp(around @ weights @ weights, jumps[rows, columns])
    return picture
