"""Swapping: reenact the source, segment the target, inpaint what is missing, and blend."""

from collections.abc import Sequence

from facerecon.errors import OptionError
from facerecon.fitting.texture.morphology import ramp
from facerecon.perception.crop import crop_photos
from facerecon.synthesis.fsgan.blending import blended_in, face_mask
from facerecon.synthesis.fsgan.faces import WHOLE, Parts, Stage, interpolated
from facerecon.synthesis.fsgan.interpolation import nearest_views
from facerecon.synthesis.fsgan.networks import SIZE
from facerecon.synthesis.mesh.carrying import Head, driven_landmarks, landmarks
from facerecon.synthesis.mesh.expressions import driven_expression
from facerecon.synthesis.mesh.swapping import MAX_TURN, fitted_over, region_nearness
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
    face, window = interpolated(views, stage, head, target, parts, options.relight), head.window
    own = Stage(target, target.params, stage.affine)
    behind = crop_photos([target.photo], stage.affine, SIZE, window.device, extend=True)
    share = options.amount * own.draw(
        region_nearness(target.model, target.model.shape.mean, options.regions, 0.013)
    )
    mask = face_mask(behind, own)
    drawing = Drawing(window, window.picture, ramp(stage.laid(mask * share, window), 0, 0.02))
    return blended_in(face, drawing, behind, mask, share, parts)


def _placed(source: Subject, target: Subject, options: SwapOptions) -> tuple[Stage, Head]:
    """The source's head in the target's pose and expression, with its features where the target's are."""
    model, own = target.model, target.params
    expression, camera = driven_expression(source, target), own.camera
    scale, shift = fitted_over(model(source.params.replace(expression=expression))[0], target)
    # The target's shape stays where its features show through, and where they make a profile's outline.
    strength = ramp(camera.facing, 0.5, 0.72) * (0 if options.regions else options.amount**4)
    params = own.replace(
        shape=own.shape.lerp(source.params.shape, strength),
        expression=own.expression.lerp(expression, strength),
        translation=own.translation.lerp(camera.transform(shift[None, None])[0] / scale, strength),
    )
    marks = landmarks(target).lerp(driven_landmarks(source, target, expression), strength)
    stage = Stage.around(target, params)
    window = Window.around(target.photo, camera.project(target.vertices[None])[0])
    marks = params.camera.transform(marks[None])[0]
    return stage, Head(window, camera, stage.points, model.topology.triangles, marks, target.yaw)
