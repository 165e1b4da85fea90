"""Reenactment: the mesh turns the whole head, and the generator redraws its face."""

from collections.abc import Sequence

from facerecon.fitting.texture.morphology import ramp
from facerecon.synthesis import mesh
from facerecon.synthesis.fsgan.blending import blended_in, face_mask
from facerecon.synthesis.fsgan.faces import WHOLE, Parts, Stage, interpolated, regenerated
from facerecon.synthesis.fsgan.interpolation import nearest_views
from facerecon.synthesis.fsgan.networks import SIZE, feathered
from facerecon.synthesis.mesh.carrying import Head, driven_landmarks
from facerecon.synthesis.mesh.expressions import driven_expression
from facerecon.synthesis.mesh.reenacting import turned_on_neck
from facerecon.synthesis.pasting import Drawing
from facerecon.synthesis.subjects import Subject


def reenact(source: Subject, driver: Subject, parts: Parts = WHOLE) -> Drawing:
    drawing, stage = mesh.reenact(source, driver), _posed(source, driver)
    prior = drawing.crop(stage.affine, SIZE)
    picture, face = regenerated(source, stage, prior, parts)
    return drawing.redrawn(prior.lerp(picture, feathered(ramp(face, 0.3, 0.7))), stage.affine)


def reenact_views(sources: Sequence[Subject], driver: Subject, parts: Parts = WHOLE) -> Drawing:
    """In the first source's photo, with its hair. The face is drawn from the views nearest the driver's."""
    views = nearest_views(sources, driver)
    if len(sources) == 1:
        return reenact(sources[0], driver, parts)
    first = sources[0]
    drawing, stage = mesh.reenact(first, driver), _posed(first, driver)
    camera, window = stage.params.camera, drawing.window
    marks = camera.transform(driven_landmarks(first, driver, stage.params.expression)[None])[0]
    head = Head(window, camera, stage.points, first.model.topology.triangles, marks, driver.yaw)
    face, behind = interpolated(views, stage, head, driver, parts), drawing.crop(stage.affine, SIZE)
    return blended_in(face, drawing, behind, face_mask(behind, stage), 1.0, parts)


def _posed(source: Subject, driver: Subject) -> Stage:
    expression = driven_expression(source, driver)
    return Stage.around(source, turned_on_neck(source, driver.params).replace(expression=expression))
