"""Poses as the camera sees them, and the steps between two."""

import torch
from torch import Tensor
from torch.nn import functional as F

from facerecon.bfm import FaceParams, MorphableModel
from facerecon.geometry.camera import facing_camera
from facerecon.geometry.rotations import angles_to_matrix, matrix_to_rotvec
from facerecon.geometry.view import head_affines
from facerecon.synthesis.fsgan.networks import EXTENT, SIZE


def seen_angles(params: FaceParams) -> Tensor:
    """(B, 3) yaw, pitch and roll in degrees, from the line of sight to each head.

    Yaw is applied before pitch, so that a profile's pitch and roll do not run into each other.
    """
    across, up, out = facing_camera(params.camera.as_seen).unbind(1)
    yaw, pitch = torch.atan2(-out[:, 0], out[:, 2]), -out[:, 1].clamp(-1, 1).asin()
    return torch.stack([yaw, pitch, torch.atan2(-across[:, 1], up[:, 1])], 1).rad2deg()


def between(first: FaceParams, last: FaceParams, share: float) -> FaceParams:
    """Faces part of the way from one pose and expression to another, upright on the camera's axis."""
    yaw, pitch, _ = seen_angles(first).lerp(seen_angles(last), share).split(1, 1)
    distance = first.translation.norm(dim=1, keepdim=True).lerp(
        last.translation.norm(dim=1, keepdim=True), share
    )
    return first.replace(
        shape=first.shape.lerp(last.shape, share),
        expression=first.expression.lerp(last.expression, share),
        rotation=matrix_to_rotvec(
            angles_to_matrix(F.pad(pitch, (1, 1))) @ angles_to_matrix(F.pad(yaw, (0, 2)))
        ),
        translation=F.pad(distance, (2, 0)),
    )


def crop_landmarks(head: MorphableModel, params: FaceParams) -> Tensor:
    """(B, 68, 2) pixels of the networks' crops."""
    camera = params.camera
    return camera.cropped(head_affines(camera, SIZE, EXTENT)).project(head.landmarks().on(head(params)))
