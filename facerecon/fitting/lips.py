"""The gap between the lips. Speech shows in it, and it is known far better than either lip's place."""

from collections.abc import Sequence

import torch

from facerecon.bfm.params import FaceParams
from facerecon.fitting.face_mesh import reliability
from facerecon.fitting.projection import PointBasis
from facerecon.fitting.solver import Energy, Quadratic, State, least_squares
from facerecon.perception.landmarks import Sighting

UPPER, LOWER = [82, 13, 312], [87, 14, 317]
IBUG_UPPER, IBUG_LOWER = [61, 62, 63], [67, 66, 65]
SIGMA = 0.0002, 0.06
"""Metres where the lips meet, and what is added as a share of the gap."""


def lip_gap(ibug: PointBasis, sightings: Sequence[Sighting], near: FaceParams) -> Energy:
    """The energy that parts the lips of the head's 68 points as far as MediaPipe's are."""
    marks, camera = torch.stack([sighting.landmarks for sighting in sightings]), near.camera
    middle = ibug.mean[IBUG_UPPER].mean(0)
    ends = camera.project(torch.stack([middle, middle + middle.new_tensor([0, 0.001, 0])])[None])
    up = ends.diff(dim=1)[:, 0] / 0.001
    seen = (((marks[:, UPPER] - marks[:, LOWER]).mean(1) * up).sum(1) / up.square().sum(1)).clamp_min(0)
    precision = (reliability(camera) / (SIGMA[0] + SIGMA[1] * seen))[:, None]
    at_rest, slope = (
        part[IBUG_UPPER, 1].mean(0) - part[IBUG_LOWER, 1].mean(0) for part in (ibug.mean, ibug.basis)
    )

    def energy(state: State) -> Quadratic:
        width = state.layout.geometry_width
        row = torch.nn.functional.pad(slope, (width - len(slope), 0))
        errors = (at_rest + state.vector[:, :width] @ row - seen)[:, None] * precision
        return least_squares(errors.square().sum(1) / 2, errors, precision[..., None] * row)

    return energy
