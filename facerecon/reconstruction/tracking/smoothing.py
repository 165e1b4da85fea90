"""Smoothing that keeps blinks and speech.

Each part of the face is averaged only over the nearby frames in which it looks much the same. So a still
part is averaged for long, and one that has moved by more than the landmarks' noise not at all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from facerecon.fitting.frames import FrameFitter
from facerecon.perception.landmarks import TWINS, Sighting

REACH = 0.8
"""Seconds, to either side."""
_POSE_TIME, _PART_TIME = 0.12, 0.4
"""Seconds: the standard deviations of the weights."""
_POSE_SLACK = 0.0025
"""Metres that a head moves before frames count for less."""
_RIDGE = 0.3
"""It keeps a line through a few frames from following their noise."""
_HEAD = np.array([[0.04, 0.04, 0.08], [-0.04, 0.04, 0.08], [0, 0, 0.11], [0, -0.05, 0.09]])
"""Points of a face, model frame."""
_PARTS = {
    # The starts of the expressions' names, landmarks on the right that show them, and their noise in metres.
    "lids": (("eyeBlink", "eyeSquint", "eyeWide"), [160, 159, 158, 144, 145, 153], 0.0004),
    "gaze": (("eyeLook",), [468, 159], 0.0004),
    "brows": (("brow", "nose"), [63, 105, 66, 107, 55], 0.0006),
    "mouth": (("jaw", "mouth", "cheek", "tongue"), [13, 14, 81, 178, 61, 17], 0.0004),
}


@dataclass(frozen=True, eq=False)
class Sample:
    """One frame's fit."""

    time: float
    sighting: Sighting
    pose: np.ndarray
    """(3, 4) the camera's R and t."""
    expression: np.ndarray
    """(E,)"""
    marks: np.ndarray
    """(478, 3) metres, model frame: the landmarks where the frame shows them."""


class Smoother:
    def __init__(self, fitter: FrameFitter):
        starts, sides, self._noise = zip(*_PARTS.values(), strict=True)
        self._guides = [side + [TWINS[index] for index in side] for side in sides]
        names = fitter.model.expression_names
        self._expression_parts = np.array([[name.startswith(s) for s in starts] for name in names]).argmax(1)
        mean = fitter.marks.mean.cpu().numpy()
        apart = [np.linalg.norm(mean[:, None] - mean[guide], axis=2).min(1) for guide in self._guides]
        apart[1] = np.where(np.arange(len(mean)) >= 468, -1, np.inf)  # The irises, and nothing else.
        self._mark_parts = np.argmin(apart, 0)

    def __call__(self, near: Sequence[Sample], sample: Sample) -> Sample:
        """`near` holds the sample and its neighbours in time, which may all be earlier."""
        ages = np.array([other.time - sample.time for other in near])
        poses, marks = np.stack([other.pose for other in near]), np.stack([other.marks for other in near])
        coarseness = np.hypot(1, 80 / sample.sighting.side) / np.hypot(1, 80 / 140)

        # Distance is known only through the picture's scale, and counts as that does.
        points = poses[:, :, :3] @ _HEAD.T + poses[:, :, 3:]
        own = sample.pose[:, :3] @ _HEAD.T + sample.pose[:, 3:]
        moved = (points[:, :2] / points[:, 2:] - own[:2] / own[2]) * own[2]
        unlike = np.square(moved).sum(1).mean(1) / (_POSE_SLACK * coarseness) ** 2
        weights = _along_line(_bell(ages / _POSE_TIME) / (1 + unlike) ** 2, ages / _POSE_TIME)
        pose = np.tensordot(weights, poses, 1)
        left, _, right = np.linalg.svd(pose[:, :3])
        pose[:, :3] = left @ right

        likeness = [
            _likeness(marks[:, guide, :2], sample.marks[guide, :2], noise * coarseness)
            for guide, noise in zip(self._guides, self._noise, strict=True)
        ]
        weights = np.stack(likeness) * _bell(ages / _PART_TIME)
        weights = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
        expressions = weights @ np.stack([other.expression for other in near])
        marks = (weights @ marks.reshape(len(near), -1)).reshape(len(weights), -1, 3)
        return replace(
            sample,
            pose=pose.astype(np.float32),
            expression=expressions[self._expression_parts, np.arange(expressions.shape[1])].clip(0, 1),
            marks=marks[self._mark_parts, np.arange(marks.shape[1])],
        )


def _likeness(points: np.ndarray, own: np.ndarray, usual: float) -> np.ndarray:
    """(F,) from 0 to 1, for (F, N, 2) points. In noisy footage, more than the `usual` noise is allowed."""
    slack = usual
    if len(points) > 3:
        # Motion carries a point further in two frames than in one, and noise does not.
        one, two = (np.square(points[lag:] - points[:-lag]).sum(2).mean() for lag in (1, 2))
        slack = np.clip(np.sqrt(3 * max(2 * one - two, 0)), usual, 3 * usual)
    return _bell(np.sqrt(np.square(points - own).sum(2).mean(1)) / slack)


def _bell(deviations: np.ndarray) -> np.ndarray:
    return np.exp(-np.minimum(np.square(deviations) / 2, 50))


def _along_line(weights: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Weights that fit a line and read it at age 0. A mean would lag where the frames lie to one side."""
    weights = weights / weights.sum()
    middle = weights @ ages
    spread = weights @ np.square(ages - middle) + _RIDGE
    return weights * (1 - middle * (ages - middle) / spread)
