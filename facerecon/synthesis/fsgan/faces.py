"""The reenactment generator at work: a source's face on a posed head, from one view or several."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import torch
from torch import Tensor

from facerecon.bfm import FaceParams, MorphableModel
from facerecon.fitting.texture.fields import surface_of
from facerecon.fitting.texture.morphology import blurred, ramp
from facerecon.geometry.affines import chain_affines, crop_pictures, invert_affines
from facerecon.geometry.normals import vertex_facing
from facerecon.geometry.view import WIDE_EXTENT, head_affines
from facerecon.perception.crop import crop_photos
from facerecon.renderers import raster
from facerecon.renderers.gar.generator import BACKGROUND
from facerecon.renderers.reposing import repose
from facerecon.synthesis.fsgan.networks import EXTENT, FACE, MARGIN, SIZE, WIDE, feathered, middle
from facerecon.synthesis.fsgan.poses import between, crop_landmarks, seen_angles
from facerecon.synthesis.fsgan.weights import load_networks
from facerecon.synthesis.mesh.carrying import Carrier, Head, relighting
from facerecon.synthesis.mesh.swapping import shown_squarely
from facerecon.synthesis.subjects import Subject
from facerecon.synthesis.windows import Layer, Window, spread

MAX_STEP = 30
"""Degrees. A larger turn is split into equal steps."""


@dataclass(frozen=True)
class Parts:
    """What the method uses. Turning one off shows what it adds."""

    prior: bool = True
    stepwise: bool = True
    inpainting: bool = True
    blending: bool = True


WHOLE = Parts()


@dataclass(frozen=True)
class Stage:
    """A posed head in a photo, and the networks' crop of it."""

    subject: Subject
    """Whose photo it is."""
    params: FaceParams
    affine: Tensor
    """(1, 2, 3) the crop."""

    @staticmethod
    def around(subject: Subject, params: FaceParams) -> "Stage":
        return Stage(subject, params, head_affines(params.camera, SIZE, EXTENT))

    @cached_property
    def points(self) -> Tensor:
        """(V, 3) metres, camera frame."""
        return self.params.camera.transform(self.subject.model(self.params))[0]

    @cached_property
    def facing(self) -> Tensor:
        """(V, 1) the cosine of each vertex's slant from the camera."""
        return vertex_facing(self.points, self.subject.model.topology.triangles, self.params.translation)

    @cached_property
    def fragments(self) -> raster.Fragments:
        K, triangles = self.params.camera.cropped(self.affine).K, self.subject.model.topology.triangles
        return raster.rasterize(self.points[None], triangles, K, (SIZE, SIZE))

    def draw(self, values: Tensor) -> Tensor:
        """(V, C) values as a (1, C, S, S) map of the crop. Off the head it is 0."""
        return raster.interpolate(values[None], self.fragments)

    def crop(self, maps: Tensor, window: Window) -> Tensor:
        """(1, C, S, S) of (1, C, H, W) maps of a window. Outside it they are 0."""
        return crop_pictures(maps, chain_affines(self.affine, invert_affines(window.affine)), SIZE)

    def laid(self, maps: Tensor, window: Window) -> Tensor:
        """The reverse of `crop`."""
        return Layer(maps, self.affine).at(window.places)

    def fine(self, maps: Tensor, window: Window) -> Tensor:
        """What of a window's (1, C, H, W) maps is too fine for the crop."""
        sums = self.crop(torch.cat([maps, torch.ones_like(maps[:, :1])], 1), window)
        return maps - self.laid(sums[:, :-1] / (sums[:, -1:] + 1e-6), window)


@dataclass(frozen=True)
class Reenacted:
    stage: Stage
    head: Head
    """The stage's, in a window."""
    picture: Tensor
    """(1, 3, S, S) sRGB."""
    valid: Tensor
    """(1, 1, S, S) from 0 to 1: where that is the source's face."""
    carried: Tensor
    """(1, 3, H, W) the source's pixels in the head's window, for their fine detail."""


def regenerated(source: Subject, stage: Stage, prior: Tensor, parts: Parts) -> tuple[Tensor, Tensor]:
    """The generator's (1, 3, S, S) version of a prior, and its (1, 1, S, S) face mask.

    Each step warps the last one's result. In the end that only fills what the source shows badly, since
    steps blur the rest.
    """
    model, reenactor = source.model, load_networks(prior.device).reenactor
    affine = head_affines(source.params.camera, WIDE, WIDE_EXTENT)
    wide, before = crop_photos([source.photo], affine, WIDE, prior.device, extend=True), source.params
    turn = float((seen_angles(stage.params) - seen_angles(before))[0, :2].norm())
    steps = math.ceil(turn / MAX_STEP) if parts.stepwise else 1

    def generate(params: FaceParams, given: Tensor, trust: Tensor) -> tuple[Tensor, Tensor]:
        aids = (given, trust) if parts.prior else (middle(wide), 0 * trust)
        picture, logits = reenactor(middle(wide), crop_landmarks(model, params), *aids)
        return picture.clamp(0, 1), logits.softmax(1)[:, FACE]

    trust = 1 - stage.draw(_doubt(source, stage))
    for step in range(1, steps):
        after = between(source.params, stage.params, step / steps)
        move = repose(model, before, after, WIDE)
        moved = move(wide)
        moved[..., MARGIN:-MARGIN, MARGIN:-MARGIN], _ = generate(after, middle(moved), middle(move.shown))
        wide, before = moved, after
    if steps > 1:
        move = repose(model, before, stage.params, WIDE)
        # It fades in, so that a video does not jump where one step becomes two.
        gained = (1 - trust) * middle(move.shown) * min((turn - MAX_STEP) / 8, 1)
        prior, trust = prior.lerp(middle(move(wide)), gained), trust + gained
    return generate(stage.params, prior, trust)


def interpolated(
    views: Sequence[tuple[Subject, float]],
    stage: Stage,
    head: Head,
    lender: Subject,
    parts: Parts,
    relight: bool = False,
) -> Reenacted:
    """The weighted mean of the views' faces. At each pixel, it leans on those that show it squarely."""
    faces = [_from_view(source, stage, head, lender, parts, relight) for source, _ in views]
    if len(faces) == 1:
        return faces[0]
    squarely = [weight * (ramp(source.facing, -0.1, 0.7) + 0.02) ** 2 for source, weight in views]
    pictures, valid = torch.cat([face.picture for face in faces]), torch.cat([face.valid for face in faces])
    broad = blurred(stage.draw(torch.cat(squarely, 1)), 8).transpose(0, 1) + 1e-6
    shares = broad * (feathered(valid) + 1e-3)
    broad, shares = broad / broad.sum(0), shares / shares.sum(0)
    # The views are lit differently, so their tones are mixed more gradually than their features.
    tones = spread(pictures, feathered(valid), 3)
    fine = stage.laid(shares.transpose(0, 1), head.window).transpose(0, 1)
    return replace(
        faces[0],
        picture=(tones * broad + (pictures - tones) * shares).sum(0, keepdim=True).clamp(0, 1),
        valid=(valid * shares).sum(0, keepdim=True),
        carried=(torch.cat([face.carried for face in faces]) * fine).sum(0, keepdim=True),
    )


def face_zone(subject: Subject) -> Tensor:
    """(V, 1) from 0 to 1: the front of the head, from the hairline to under the chin."""
    _, y, z = subject.model.shape.mean.split(1, 1)
    return ramp(z, 0.015, 0.035) * ramp(y, 0.11, 0.09) * ramp(y + 0.35 * z, -0.066, -0.052)


def _from_view(
    source: Subject, stage: Stage, head: Head, lender: Subject, parts: Parts, relight: bool
) -> Reenacted:
    carrier = Carrier(source, head)
    carried = carrier.picture()
    if relight:
        carried *= 1 + head.draw(relighting(source, head, lender.params.light) - 1)
    carrier.fill_mouth(carried, lender, adapt=lender is not stage.subject)
    bare = carrier.carry(Layer(torch.cat([source.skin.sure, source.skin.possible], 1), source.skin.affine))
    prior, sure, possible = stage.crop(torch.cat([carried, bare], 1), head.window).split([3, 1, 1], 1)
    # On the source's outline, its background shows.
    zone = face_zone(source) * shown_squarely(source)
    drawn, zone, eyes = stage.draw(torch.cat([torch.ones_like(zone), zone, _eyes(source.model)], 1)).split(
        1, 1
    )
    picture, face = regenerated(source, stage, BACKGROUND + (prior - BACKGROUND) * drawn, parts)
    # Lashes are not surely skin, and must not be inpainted for that.
    valid = ramp(face, 0.5, 0.9) * ramp(sure.lerp(possible, eyes), 0.5, 0.95) * ramp(zone, 0.5, 0.9)
    return Reenacted(stage, head, picture, valid, carried)


@cache
def _eyes(model: MorphableModel) -> Tensor:
    """(V, 1) from 0 to 1: the eyes with their lashes, but not the brows."""
    x, y, _ = model.shape.mean.split(1, 1)
    across, height, _ = model.shape.mean[model.topology.vertex_mask("left_eye")].mean(0)
    return ramp(torch.hypot((x.abs() - across) / 0.028, (y - height) / 0.012), 1.2, 0.9)


def _doubt(source: Subject, stage: Stage) -> Tensor:
    """(V, 1) from 0 to 1: skin that the source shows on neither side, or edge on, and that now shows."""
    model, facing = source.model, source.best_facing
    return ramp(facing, 0.3, 0.05) * ramp(stage.facing - facing, 0.05, 0.25) * surface_of(model).skin
