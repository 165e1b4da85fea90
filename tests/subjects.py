"""Fitted faces, for the tests of swapping, reenactment and re-posing."""

from dataclasses import replace

import numpy as np
import torch

from facerecon.reconstruction.drawing import turned
from facerecon.synthesis.mesh.carrying import landmarks
from facerecon.synthesis.pasting import paste_back
from facerecon.synthesis.subjects import find_subjects


def subject(picture):
    return find_subjects([("picture", picture, None)], torch.device("cpu"))[0]


def pixels(drawing):
    return np.asarray(paste_back(drawing)).astype(int)


def acting(face, yaw=None, **expression):
    """A driver: the same face, as if photographed so."""
    weights = face.params.expression.clone() * (not expression)
    for name, weight in expression.items():
        weights[0, face.model.expression_names.index(name)] = weight
    params = face.params.replace(expression=weights)
    params = params if yaw is None else turned(params, yaw)
    marks = params.camera.project(landmarks(face, weights)[None])[0]
    return replace(face, params=params, sighting=replace(face.sighting, landmarks=marks))
