"""Swapping: reenact the source, segment the target, inpaint what is missing, and blend."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from facerecon.errors import OptionError
from facerecon.fitting.texture.fields import surface_of
from facerecon.fitting.texture.morphology import ramp
from facerecon.perception.crop import crop_photos
from facerecon.synthesis.fsgan.faces import WHOLE, Parts, Stage, face_zone, interpolated
from facerecon.synthesis.fsgan.interpolation import nearest_views
from facerecon.synthesis.fsgan.networks import SIZE, feathered
from facerecon.synthesis.fsgan.weights import load_networks
from facerecon.synthesis.mesh.carrying import Head, driven_landmarks, landmarks
from facerecon.synthesis.mesh.expressions import driven_expression
from facerecon.synthesis.mesh.swapping import MAX_TURN, _nearness
from facerecon.synthesis.options import SwapOptions
from facerecon.synthesis.pasting import Drawing
from facerecon.synthesis.subjects import Subject
from facerecon.synthesis.windows import Window


def swap(source: Subject, target: Subject, options: SwapOptions, parts: Parts = WHOLE) -> Drawing:
    return swap_views([source], target, options, parts)


def swap_views(
    sources: Sequence[Subject], target: Subject, options: SwapOptions, parts: Parts = WHOLE
) -> Drawing:
    """The face has the shape of the most frontal source, and is drawn from the views nearest the target's."""
    views = nearest_views(sources, target)
    if (turn := min(abs(abs(view.yaw) - abs(target.yaw)) for view, _ in views)) > MAX_TURN:
        raise OptionError(
            f"the heads in {views[0][0].photo.name} and {target.photo.name} are turned {turn:.0f} degrees "
            f"apart, and the method fsgan swaps across at most {MAX_TURN}"
        )
    stage, head = _placed(min(sources, key=lambda source: abs(source.yaw)), target, options)
    face, window, model = (
        interpolated(views, stage, head, target, parts, options.relight),
        head.window,
        target.model,
    )

    networks = load_networks(window.device)
    behind = crop_photos([target.photo], stage.affine, SIZE, window.device, extend=True)
    chosen = _nearness(model, model.shape.mean, options.regions, 0.013)
    zone, chosen = (
        Stage(target, target.params, stage.affine).draw(torch.cat([face_zone(target), chosen], 1)).split(1, 1)
    )
    # `redrawn` fades towards the crop's edge, so the mask ends before that.
    mask = networks.segmenter.face(behind) * F.pad(ramp(zone, 0.4, 0.6)[..., 6:-6, 6:-6], (6,) * 4)
    if parts.inpainting:
        picture = networks.inpainter(face.picture, face.valid, mask).clamp(0, 1)
    else:
        picture = behind.lerp(face.picture, face.valid)
    blended = (
        networks.blender(picture, behind, mask).clamp(0, 1) if parts.blending else behind.lerp(picture, mask)
    )

    share = options.amount * chosen
    taken, changed = stage.spread(torch.cat([feathered(mask) * face.valid, mask], 1) * share, window).split(
        1, 1
    )
    drawing = Drawing(window, window.picture.lerp(face.carried, taken), ramp(changed, 0, 0.02))
    return drawing.redrawn(behind.lerp(blended, share), stage.affine)


def _placed(source: Subject, target: Subject, options: SwapOptions) -> tuple[Stage, Head]:
    """The source's head in the target's pose and expression, with its features where the target's are."""
    model, own, surface = target.model, target.params, surface_of(target.model)
    expression, camera = driven_expression(source, target), own.camera
    given, core = (
        model(source.params.replace(expression=expression))[0],
        (surface.face * surface.core)[:, 0] > 0.5,
    )
    scale = target.vertices[core].std(0)[:2].norm() / given[core].std(0)[:2].norm()
    shift = target.vertices[core].mean(0) - scale * given[core].mean(0)
    # The target's shape stays where its features show through, and where they make a profile's outline.
    strength: Tensor = ramp(camera.facing, 0.5, 0.72) * (0 if options.regions else options.amount**4)
    params = own.replace(
        shape=own.shape.lerp(source.params.shape, strength),
        expression=own.expression.lerp(expression, strength),
        translation=own.translation.lerp(camera.transform(shift[None, None])[0] / scale, strength),
    )
    marks = landmarks(target).lerp(driven_landmarks(source, target, expression), strength)
    stage = Stage.around(target, params)
    window = Window.around(
        target.photo, camera.project(target.vertices[None, face_zone(target)[:, 0] > 0])[0]
    )
    marks = params.camera.transform(marks[None])[0]
    return stage, Head(window, camera, stage.points, model.topology.triangles, marks, target.yaw)
