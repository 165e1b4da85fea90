"""Knowing the tracked person again, by their pattern of edges and, where that fails, the recogniser."""

import functools
import math
import warnings
from collections import deque
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from facerecon.bfm import load_model
from facerecon.errors import DownloadError, OtherFaceWarning
from facerecon.fitting.face_mesh import face_mesh_embedding
from facerecon.fitting.regressed import FRONTAL
from facerecon.fitting.start import guess_lens
from facerecon.geometry.affines import invert_affines, transform_points
from facerecon.io.photos import Photo
from facerecon.perception.crop import crop_photos, face_affines
from facerecon.perception.identity import CHIP_SIZE, SAME_PERSON, chip_affines, embed
from facerecon.perception.landmarks import Sighting
from facerecon.perception.regressor import Regression, regress, regressor_affines
from facerecon.perception.resample import resample

ALIKE = 0.16
"""`distance` is less for one person in one pose and light, whatever the expression, and more for two."""
_NOVEL = 0.12
_SURELY_SAME = SAME_PERSON - 0.05
"""A stranger is looked at again and again, so the recogniser's usual limit would let too many pass."""
_FIRST, _LATEST = 16, 32
"""How many views are remembered."""
_CROP, _CHIP, _NODES = 96, 64, 22
_FACE_HEIGHT = 0.17
"""Metres: about the side of a sighting."""


@dataclass(frozen=True, eq=False)
class Glimpse:
    """A face in a frame. Each description is worked out when first read."""

    photo: Photo
    sighting: Sighting
    """On the CPU."""
    device: torch.device

    @cached_property
    def pattern(self) -> Tensor:
        """(8, P) the directions of edges at P places of the face, once it is warped onto the mean face."""
        affine = face_affines([self.sighting], _CROP, 1.25)
        crop = resample([self.photo], invert_affines(affine).numpy(), _CROP, affine.device, True, 2.5, 4)
        crop = crop.mean(1, keepdim=True)
        marks = transform_points(affine, self.sighting.landmarks[None, :468])[0]
        nodes = ((2 * marks.T + 1) / _CROP - 1) @ _warp()
        grid = F.interpolate(nodes.view(1, 2, _NODES, _NODES), _CHIP + 2, mode="bilinear", align_corners=True)
        chip = (F.grid_sample(crop, grid.permute(0, 2, 3, 1), "bilinear", "border", False)[0] + 0.04).log()
        x, y = chip[:, 1:-1, 2:] - chip[:, 1:-1, :-2], chip[:, 2:, 1:-1] - chip[:, :-2, 1:-1]
        angles = torch.arange(8)[:, None, None] * (math.pi / 4)
        edges = (x * angles.cos() + y * angles.sin()).relu()
        edges = F.interpolate(edges[None], _CHIP // 2, mode="bilinear", antialias=True)[0].flatten(1)
        return edges * (edges.square().sum(0) + 0.06**2).rsqrt()

    @cached_property
    def forward(self) -> Tensor:
        """(3,) the way that the face points, by MediaPipe's depths. +Z is towards the camera."""
        points = torch.cat([self.sighting.landmarks, self.sighting.depth[:, None]], 1)
        across, down = points[454] - points[234], points[152] - points[10]
        return F.normalize(torch.linalg.cross(across, down), dim=0)

    @property
    def is_hard(self) -> bool:
        """Whether it is turned or doubtful, so that the regressor knows more of it than MediaPipe."""
        return bool(self.forward[2] < FRONTAL + 0.02) or self.sighting.score < 0.9

    @cached_property
    def regression(self) -> Regression:
        lens = guess_lens([self.photo], torch.tensor([self.sighting.side / _FACE_HEIGHT]))
        return regress([self.photo], regressor_affines([self.sighting]), *lens, self.device)

    @cached_property
    def view(self) -> "View":
        affine = chip_affines(self.sighting.landmarks[None])
        return View(
            self.pattern, self.is_hard, crop_photos([self.photo], affine, CHIP_SIZE, self.device).half()
        )


@dataclass(frozen=True, eq=False)
class View:
    """What is kept of a glimpse."""

    pattern: Tensor
    is_hard: bool
    chip: Tensor
    """(1, 3, 150, 150) what the recogniser takes."""

    @cached_property
    def embedding(self) -> Tensor:
        """(128,)"""
        return embed(self.chip.float())[0]


def distance(pattern: Tensor, others: Tensor) -> Tensor:
    """(N,) to (N, 8, P) patterns, over the places that agree best: a smile or a hand changes the rest."""
    squares = (others - pattern).square().sum(1).numpy()
    kept = squares.shape[1] * 3 // 5
    squares.partition(kept)
    return torch.from_numpy(squares[:, :kept]).mean(1).sqrt()


class Gallery:
    """The views of one person that have been seen: the first ones, and the latest."""

    def __init__(self) -> None:
        self._first: list[View] = []
        self._latest: deque[View] = deque(maxlen=_LATEST)
        self._can_recognise = True

    def remember(self, glimpse: Glimpse) -> None:
        if not self._first or self._nearest_pattern(glimpse) >= _NOVEL:
            (self._first if len(self._first) < _FIRST else self._latest).append(glimpse.view)

    def unlikeness(self, glimpse: Glimpse, thorough: bool) -> float:
        """Below 1 for the person. Only a `thorough` look, by the recogniser, knows a new pose or light."""
        unlike = self._nearest_pattern(glimpse) / ALIKE
        if unlike < 1 or not thorough or not self._can_recognise:
            return unlike
        views = [*self._first, *self._latest]
        try:
            known = torch.stack([view.embedding for view in [v for v in views if not v.is_hard] or views])
        except DownloadError as error:
            self._can_recognise = False
            message = "without the recogniser, a person is known again only in a familiar pose and light"
            warnings.warn(f"{message}: {error}", OtherFaceWarning, stacklevel=2)
            return unlike
        return float((known - glimpse.view.embedding).norm(dim=1).quantile(0.25)) / _SURELY_SAME

    def _nearest_pattern(self, glimpse: Glimpse) -> float:
        return float(
            distance(glimpse.pattern, torch.stack([v.pattern for v in (*self._first, *self._latest)])).min()
        )


@functools.cache
def _warp() -> Tensor:
    """(468, nodes²) takes the landmarks to a grid over 15 cm of the face, by a smooth spline."""
    mean = face_mesh_embedding(load_model(device="cpu")).points.mean[:468, :2].double()
    along = torch.linspace(-0.077, 0.077, _NODES, dtype=mean.dtype)
    grid = torch.stack(torch.meshgrid(along, 0.015 - along, indexing="xy"), 2).view(-1, 2)

    def kernel(at: Tensor) -> Tensor:
        return 10 * (1 + mean @ at.T / 0.05**2) + (-(torch.cdist(mean, at) / 0.02).square()).exp()

    return torch.linalg.solve(kernel(mean) + 0.3 * torch.eye(len(mean)), kernel(grid)).float()
