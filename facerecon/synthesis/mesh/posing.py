"""A photo's head in a pose and expression that are given as numbers."""

from dataclasses import replace

from facerecon.bfm import FaceParams
from facerecon.errors import OptionError
from facerecon.geometry.camera import facing_camera
from facerecon.geometry.rotations import (
    angles_to_matrix,
    matrix_to_angles,
    matrix_to_rotvec,
    rotvec_to_matrix,
)
from facerecon.reconstruction.drawing import turned
from facerecon.renderers.reposing import repose
from facerecon.synthesis.mesh.carrying import landmarks
from facerecon.synthesis.mesh.openings import EYES
from facerecon.synthesis.mesh.reenacting import degrees_apart, redraw, turned_on_neck
from facerecon.synthesis.pasting import Drawing
from facerecon.synthesis.poses import Pose
from facerecon.synthesis.subjects import Subject
from facerecon.synthesis.windows import Layer

MAX_TURN = 70
"""Degrees from the photo. It lets a face that is only nearly frontal reach every yaw."""
_MOUTH_SIZE = 512
"""The side of the wide crop in which an opened mouth is rendered."""


def posed_params(source: Subject, pose: Pose) -> FaceParams:
    params = source.params if pose.yaw is None else turned(source.params, pose.yaw)
    if pose.pitch is not None:
        angles = matrix_to_angles(facing_camera(params.camera.as_seen))
        nod = angles_to_matrix((pose.pitch - angles) * angles.new_tensor([0, 1, 0]))
        params = params.replace(rotation=matrix_to_rotvec(rotvec_to_matrix(params.rotation) @ nod))
    if (turn := degrees_apart(source.params, params)) > MAX_TURN:
        raise OptionError(
            f"{source.photo.name}: that would turn the head by {turn:.0f} degrees, "
            f"and a photo shows too little for more than {MAX_TURN}"
        )
    weights = params.expression.clone()
    for name, weight in pose.expression.items():
        weights[0, source.model.expression_names.index(name)] = float(weight)
    return turned_on_neck(source, params).replace(expression=weights)


def draw_posed(source: Subject, posed: FaceParams) -> Drawing:
    """With no driver to lend a mouth, a jaw that opens shows the built-in head's teeth and tongue."""
    marks, column = landmarks(source, posed.expression), source.model.expression_names.index
    more = (posed.expression - source.params.expression)[0]
    yaw = replace(source, params=posed).yaw
    # An eye that is seen from the side seems to look towards the nose. From the front that would be a squint.
    fronted = min(max(abs(source.yaw) - abs(yaw), 0) / 40, 1)
    for eye, side, outward in zip(EYES, ("Right", "Left"), (-1, 1), strict=True):
        marks[eye.iris, 0] += outward * fronted * (0.0019 if outward * source.yaw < 0 else 0.0008)
        if more[lid := column(f"eyeBlink{side}")] > 0:
            eye.close(marks, float(posed.expression[0, lid]) ** 2)
    drawing = redraw(source, posed, marks, yaw, source)
    if more[column("jawOpen")] <= 0:
        return drawing
    # The lids are drawn already, so only the mouth is asked for.
    before = source.params.replace(expression=posed.expression.clone())
    before.expression[0, column("jawOpen")] -= more[column("jawOpen")]
    mouth = repose(source.model, before, posed, _MOUTH_SIZE)
    cover, paint = (Layer(one, mouth.affines).at(drawing.window.places) for one in (mouth.cover, mouth.paint))
    return replace(drawing, picture=drawing.picture * (1 - cover) + paint)
