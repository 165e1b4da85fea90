"""One person's face inside another's outline, with the skin round it brought to the same tone."""

import torch
from torch import Tensor

from facerecon.bfm import MorphableModel
from facerecon.bfm.regions import REGIONS, triangle_regions
from facerecon.errors import OptionError
from facerecon.fitting.face_mesh import face_mesh_embedding
from facerecon.fitting.texture.fields import surface_of
from facerecon.fitting.texture.filling import typical
from facerecon.fitting.texture.morphology import blurred, ramp
from facerecon.synthesis.mesh.carrying import Carrier, Head, driven_landmarks, landmarks, relighting
from facerecon.synthesis.mesh.exposure import exposure_gain
from facerecon.synthesis.mesh.expressions import driven_expression
from facerecon.synthesis.options import SwapOptions
from facerecon.synthesis.pasting import Drawing
from facerecon.synthesis.subjects import Subject
from facerecon.synthesis.windows import Layer, Window, resized, spread

MAX_TURN = 55
"""Degrees that one face may be turned further from the front than the other, to either side."""


def swap(source: Subject, target: Subject, options: SwapOptions) -> Drawing:
    if (turn := abs(abs(source.yaw) - abs(target.yaw))) > MAX_TURN:
        raise OptionError(
            f"the heads in {source.photo.name} and {target.photo.name} are turned {turn:.0f} degrees apart, "
            f"and the method mesh swaps across at most {MAX_TURN}"
        )
    head = morphed_head(source, target, options)
    window, giver = head.window, Carrier(source, head)
    share, own = target.skin.matte(window)
    skin = source.skin
    bare, plain = giver.carry(Layer(torch.cat([blurred(skin.sure, 2), skin.plain], 1), skin.affine)).split(
        1, 1
    )
    face = giver.picture()
    if options.relight:
        face *= 1 + head.draw(relighting(source, head, target.params.light) - 1)
        face = (face * exposure_gain(source, target)).clamp(max=1)
    zone, chosen = head.draw(_zones(source, options)).split(1, 1)
    taken = chosen * ramp(bare, 0.45, 0.95)
    both = plain * zone * Layer(target.skin.plain, target.skin.affine).at(window.places)
    theirs, ours = _tones(face, own, both, head.resolution * window.zoom)

    skin_now, mouth = own, giver
    if options.regions or options.amount < 1:
        # The target's features move with the head too, or they would show twice.
        mouth = moved = Carrier(target, head)
        free = moved.carry(Layer(target.skin.sure, target.skin.affine)) * ramp(zone, 0, 0.2)
        skin_now = own.lerp(moved.picture(), free)
    tone = ours if options.regions else ours.lerp(theirs, options.amount)
    skin_now = _toned(skin_now, ours, tone).lerp(_toned(face, theirs, tone), taken * options.amount)
    mouth.fill_mouth(skin_now, target, adapt=not options.relight)
    return Drawing(window, window.picture + skin_now - own, share)


def morphed_head(source: Subject, target: Subject, options: SwapOptions) -> Head:
    """The target's head, with the source's features in the target's expression."""
    model, camera, expression = target.model, target.params.camera, driven_expression(source, target)
    given = model(source.params.replace(expression=expression))[0]
    scale, shift = fitted_over(given, target)
    # Towards a profile, the features make the outline, which has to stay.
    strength = options.amount * ramp(camera.facing, 0.5, 0.72)

    def mixed(own: Tensor, other: Tensor, mean: Tensor) -> Tensor:
        x, y, z = mean.split(1, 1)
        inner = ramp(torch.hypot(x / 0.05, (y - 0.008) / 0.062), 1.4, 0.95) * ramp(z, 0.03, 0.06)
        weights = strength * inner * region_nearness(model, mean, options.regions, 0.025)
        return camera.transform(own.lerp(scale * other + shift, weights)[None])[0]

    points = mixed(target.vertices, given, model.shape.mean)
    own = landmarks(target)
    marks = mixed(
        own, driven_landmarks(source, target, expression), face_mesh_embedding(model).points.mean[:478]
    )
    window = Window.around(target.photo, target.skin.outline)
    return Head(window, camera, points, model.topology.triangles, marks, target.yaw)


def fitted_over(vertices: Tensor, target: Subject) -> tuple[Tensor, Tensor]:
    """The scale, and the (3,) shift in metres, that lay the features of (V, 3) vertices over the target's."""
    surface = surface_of(target.model)
    core = (surface.face * surface.core)[:, 0] > 0.5
    scale = target.vertices[core].std(0)[:2].norm() / vertices[core].std(0)[:2].norm()
    return scale, target.vertices[core].mean(0) - scale * vertices[core].mean(0)


def _zones(source: Subject, options: SwapOptions) -> Tensor:
    """(V, 2) from 0 to 1: the face as far as the source shows it squarely, and the chosen part of that."""
    model = source.model
    _, y, z = model.shape.mean.split(1, 1)
    face = ramp(z, 0.025, 0.055) * ramp(y, 0.105, 0.075) * ramp(y + 0.35 * z, -0.062, -0.045)
    zone = face * shown_squarely(source)
    return torch.cat([zone, zone * region_nearness(model, model.shape.mean, options.regions, 0.013)], 1)


def shown_squarely(source: Subject) -> Tensor:
    """(V, 1) from 0 to 1: the features, and skin that the photo shows squarely on one side or the other."""
    return ramp(source.best_facing, 0.1, 0.45).maximum(surface_of(source.model).core)


def region_nearness(model: MorphableModel, points: Tensor, regions: tuple[str, ...], reach: float) -> Tensor:
    """(N, 1) 1 at the regions of the mean head, and 0 from `reach` metres away. Without any, all is 1."""
    if not regions:
        return torch.ones_like(points[:, :1])
    labels = triangle_regions(model.topology)
    chosen = torch.isin(labels, labels.new_tensor([REGIONS.index(name) for name in regions]))
    members = model.shape.mean[model.topology.triangles[chosen].unique()]
    return ramp(torch.cdist(points[:, :2], members[:, :2]).amin(1, keepdim=True), reach, 0.003)


def _tones(theirs: Tensor, ours: Tensor, weights: Tensor, resolution: float) -> tuple[Tensor, Tensor]:
    """The smooth (1, 3, H, W) skin colours of two pictures, from where both show plain skin.

    `resolution` is samples per metre.
    """
    size = weights.shape[2:]
    coarse = tuple(max(round(side / resolution / 0.003), 1) for side in size)
    sums = resized(torch.cat([weights, theirs * weights, ours * weights], 1), coarse)
    weights, colours = sums[:, :1], sums[:, 1:] / (sums[:, :1] + 1e-6)
    ratio = (colours[:, :3] + 0.02).log() - (colours[:, 3:] + 0.02).log()
    # Stubble or a shadow on one of them must not tint the neck.
    unusual = (ratio - typical(ratio[0].flatten(1).T, weights)[:, None, None]).norm(dim=1, keepdim=True)
    weights = weights * ramp(unusual, 0.7, 0.3)
    usual = (colours * weights).sum((2, 3), keepdim=True) / (weights.sum() + 1e-6)
    nearby = ramp(blurred(weights, min(8, *coarse)), 0, 0.15)
    tones = resized(usual.lerp(spread(colours, weights, 3), nearby), size).clamp(0.02, 0.97)
    return tones[:, :3], tones[:, 3:]


def _toned(picture: Tensor, tone: Tensor, wanted: Tensor) -> Tensor:
    """sRGB under a curve that takes one tone to another. It lightens without burning highlights out."""
    gain = wanted / tone
    shoulder = (gain - 1).clamp_min(0) / (1 - wanted)
    # Pale skin is photographed with little contrast, and would look flat if it were only dimmed.
    relative = (picture.mean(1, keepdim=True) / tone.mean(1, keepdim=True)).clamp(0.6, 1.4)
    gain = gain * relative ** (1 - gain.mean(1, keepdim=True)).clamp_min(0)
    return picture * gain * (1 + shoulder * tone) / (1 + shoulder * picture)
