"""A photo's pixels, carried through its fitted head onto a changed one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from facerecon.fitting.face_mesh import face_mesh_embedding
from facerecon.fitting.texture.morphology import ramp
from facerecon.geometry.camera import Camera
from facerecon.geometry.harmonics import irradiance
from facerecon.geometry.normals import vertex_normals
from facerecon.renderers import raster
from facerecon.synthesis.mesh import openings
from facerecon.synthesis.mesh.exposure import exposure_gain
from facerecon.synthesis.subjects import Subject
from facerecon.synthesis.windows import Layer, Window

_EYE_HIDDEN = 55
"""Degrees of yaw from which the nose hides the far eye."""
_LIPS_APART = 0.0015
"""Metres. Closer lips show nothing between them."""


@dataclass(frozen=True)
class Head:
    """A changed head, in the window that it is drawn in."""

    window: Window
    camera: Camera
    """Of the window's photo."""
    points: Tensor
    """(N, 3) metres, camera frame."""
    triangles: Tensor
    marks: Tensor
    """(478, 3) metres, camera frame: MediaPipe's landmarks."""
    yaw: float

    @cached_property
    def fragments(self) -> raster.Fragments:
        K = self.camera.cropped(self.window.affine).K
        return raster.rasterize(self.points[None], self.triangles, K, self.window.size)

    @cached_property
    def pixels(self) -> Tensor:
        """(478, 2) the landmarks in the photo."""
        projective = self.marks @ self.camera.K[0].T
        return projective[:, :2] / projective[:, 2:]

    @cached_property
    def resolution(self) -> float:
        """Pixels of the photo per metre."""
        return float(self.camera.K[0, 0, 0] / self.marks[:, 2].mean())

    @cached_property
    def span(self) -> tuple[slice, slice]:
        """The window's rows and columns that it can cover."""
        projective = self.points @ self.camera.K[0].T
        return self.window.span(projective[:, :2] / projective[:, 2:].clamp_min(1e-6))

    def draw(self, values: Tensor) -> Tensor:
        """(N, C) values of the points as a (1, C, H, W) map."""
        return raster.interpolate(values[None], self.fragments)

    def flow(self, origins: Tensor, camera: Camera) -> Tensor:
        """(H, W, 2) pixels of another photo, where the points were at (N, 3) `origins`, model frame."""
        projective = self.draw(camera.transform(origins[None])[0] @ camera.K[0].T)[0]
        return projective[:2].div_(projective[2:].clamp_min_(1e-6)).permute(1, 2, 0)


def landmarks(subject: Subject, expression: Tensor | None = None) -> Tensor:
    """(478, 3) metres, model frame: where the photo shows them, and moved from there into an expression."""
    params, camera, points = subject.params, subject.params.camera, face_mesh_embedding(subject.model).points
    expressions = torch.cat([params.expression, params.expression if expression is None else expression])
    fitted, moved = points.combine(torch.cat([params.shape.expand(2, -1), expressions], 1))[:, :478]
    # MediaPipe loses the far side of a face that is turned far.
    missed = (subject.sighting.landmarks - camera.project(fitted[None])[0]) / subject.resolution
    return moved + missed * ramp(camera.facing, 0.45, 0.65) @ camera.R[0, :2]


def driven_landmarks(source: Subject, driver: Subject, expression: Tensor) -> Tensor:
    """The source's `landmarks` in an expression, with the driver's gap between the lips, and their blink."""
    marks, lent = landmarks(source, expression), landmarks(driver)
    upper, lower = openings.UPPER_LIP, openings.LOWER_LIP
    middle, half = (marks[upper] + marks[lower]) / 2, (lent[upper] - lent[lower]) / 2
    half[:, 1].clamp_(min=0.0003)  # Closed lips keep a line between them.
    marks[upper], marks[lower] = middle + half, middle - half
    for eye in openings.EYES:
        eye.close(marks, eye.shut(lent))
    return marks


def _shading(subject: Subject, points: Tensor, light: Tensor) -> Tensor:
    """(V, 1) the sRGB factor of (1, 9, 3) light on (V, 3) camera-frame vertices; 1 on the face's average."""
    topology = subject.model.topology
    lit = irradiance(vertex_normals(points[None], topology.triangles), light)[0].mean(1, keepdim=True)
    return (lit / lit[topology.vertex_mask("face")].mean().clamp_min(1e-3)).clamp(0.25, 2) ** (1 / 2.2)


def relighting(subject: Subject, head: Head, light: Tensor) -> Tensor:
    """(V, 1) the sRGB factor from the subject's shading in their photo to the head's in (1, 9, 3) light."""
    old = _shading(subject, subject.params.camera.transform(subject.vertices[None])[0], subject.params.light)
    return _shading(subject, head.points, light) / old


class Carrier:
    """Reads a subject's photo for a changed head."""

    def __init__(self, subject: Subject, head: Head):
        self.subject, self.head, camera, origins = subject, head, subject.params.camera, subject.vertices
        self.photo = self._window(subject, camera.project(origins[None])[0])
        self.marks = landmarks(subject)
        self.pixels = camera.project(self.marks[None])[0]

        # The half of a turned face that comes into view is taken from the other half.
        away, topology = 1 if subject.yaw > 0 else -1, subject.model.topology
        gained = min(abs(subject.yaw), away * (subject.yaw - head.yaw))
        self._mirrored, self._far = min(max((gained - 14) / 10, 0), 1), openings.EYES[away > 0]
        self.flows, self.twin_share = [self._on_skin(head.flow(origins, camera))], None
        self.borrowed = self._mirrored * ramp(away * subject.model.shape.mean[:, :1], -0.004, 0.008)
        """(V, 1) from 0 to 1: how much of each vertex's colour is its twin's."""
        if self._mirrored:
            self.flows.append(self._on_skin(head.flow(origins[topology.mirror], camera)))
            self.twin_share = head.draw(self.borrowed)

    def carry(self, layer: Layer) -> Tensor:
        """(1, C, H, W) maps that lie over the subject's photo."""
        return self._along_flows(layer.at)

    def picture(self) -> Tensor:
        """(1, 3, H, W) sRGB, with the eyes looking where the head's do, and no new inside to the mouth."""
        picture = self._along_flows(self.photo.read)
        for eye in openings.EYES:
            seen = eye.twin if eye == self._far and self._mirrored > 0.5 else eye
            # Sunglasses stay still, and a closed eye has nothing to show.
            bare = self._bare(seen.iris) > 0.45
            if eye == openings.EYES[self.head.yaw > 0] and abs(self.head.yaw) > _EYE_HIDDEN:
                continue
            opacity, shut = bare * (1 - seen.shut(self.marks)), eye.shut(self.head.marks)
            anchors = self.head.pixels[eye.anchors], self.pixels[seen.anchors]
            ring = self.head.pixels[eye.lids]
            where, places, share = self._through(ring, anchors, self.pixels[seen.lids])
            lashes = 1 - 0.9 * shut
            _paint(picture, where, self.photo.read(places) * lashes, share * opacity)
        return picture

    def fill_mouth(self, picture: Tensor, lender: Subject, adapt: bool = True) -> None:
        """Paints what shows between the lips: the subject's own if they were as far apart, or another's.

        With `adapt` it takes the subject's exposure, and without it the lender's.
        """
        if not self._parted:
            return
        wanted = openings.gap(self.head.marks)
        # In a video, the mouth would flicker between the two.
        alike = abs(openings.gap(self.marks) - wanted) < 0.2 * wanted and not lender.steadied
        owner = self.subject if alike else lender
        seen, ring = (
            owner.params.camera.project(landmarks(owner)[None])[0, openings.MOUTH],
            self.head.pixels[openings.MOUTH],
        )
        where, places, share = self._through(ring, (ring, seen), seen)
        # Lips that meet leave too thin a ring to paint their line in full, so it is painted darker.
        inside = self._window(owner, seen).read(places) * min(0.5 + 0.25 * wanted / _LIPS_APART, 1)
        gain = exposure_gain(lender, self.subject) ** (adapt - (owner is not lender))
        # Teeth must not burn out.
        brightest = F.pad(inside, (0, 1)).amax()
        _paint(picture, where, inside * gain.minimum((0.92 / brightest).clamp_min(1)), share)

    @cached_property
    def _parted(self) -> bool:
        """Whether anything shows between the lips, before or after. A hand over them stays whole."""
        apart = max(openings.gap(self.head.marks), openings.gap(self.marks)) >= _LIPS_APART
        return apart and self._bare(openings.MOUTH) > 0.8

    def _bare(self, indices: list[int]) -> float:
        """The share of some landmarks that nothing covers."""
        skin = self.subject.skin
        return float(Layer(skin.likely, skin.affine).at(self.pixels[None, indices]).mean())

    def _window(self, owner: Subject, pixels: Tensor) -> Window:
        """A photo that is much finer than the drawing is reduced, or it would alias."""
        zoom = 1.3 * self.head.window.zoom * self.head.resolution / owner.resolution
        return Window.around(owner.photo, pixels, zoom)

    def _through(
        self, ring: Tensor, anchors: tuple[Tensor, Tensor], seen: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        softness = max(0.0005 * self.head.resolution, 0.6 / self.head.window.zoom)
        window = self.head.window
        where, span = ring.new_zeros(window.size, dtype=torch.bool), window.span(ring, softness)
        where[span], places, share = openings.through(window.places[span], ring, anchors, seen, softness)
        return where.nonzero(), places, share

    def _on_skin(self, flow: Tensor) -> Tensor:
        """Lips and lids must not take on the teeth, eye or lashes that a fit has put under them."""
        millimetre = self.subject.resolution / 1000
        on_head = flow[self.head.span]
        if self._parted:
            hidden = max(openings.gap(self.marks) - openings.gap(self.head.marks), 0)
            marks = self.marks.clone()
            marks[openings.LOWER_LIP, 1] -= min(0.3 * hidden, 0.0017)  # MediaPipe cuts the teeth short.
            ring = self.subject.params.camera.project(marks[None, openings.MOUTH])[0]
            on_head = openings.kept_out(on_head, ring, (0.7 + 50 * hidden) * millimetre)
        for eye in openings.EYES:
            closing = max(eye.shut(self.head.marks) - eye.shut(self.marks), 0)
            on_head = openings.kept_out(on_head, self.pixels[eye.lids], 3 * closing * millimetre)
        flow[self.head.span] = on_head
        return flow

    def _along_flows(self, read: Callable[[Tensor], Tensor]) -> Tensor:
        """(1, C, H, W). Off the head the flows are 0, so that one reading serves all of it."""
        rows, columns = self.head.span
        own, *twin = (read(flow[rows, columns]) for flow in self.flows)
        maps = read(own.new_zeros(1, 1, 2)).repeat(1, 1, *self.head.window.size)
        maps[..., rows, columns] = (
            own if self.twin_share is None else own.lerp(twin[0], self.twin_share[..., rows, columns])
        )
        return maps


def _paint(picture: Tensor, where: Tensor, colours: Tensor, opacity: Tensor) -> None:
    """(1, 3, 1, P) colours go on the pixels of (P, 2) rows and columns."""
    rows, columns = where.T
    picture[0, :, rows, columns] = picture[0, :, rows, columns].lerp(colours[0, :, 0], opacity)
