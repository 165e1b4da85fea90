"""Several views of the source: which to keep, and how much each gives to a pose."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import Delaunay
from torch.nn import functional as F

from facerecon.bfm import FaceParams
from facerecon.errors import OptionError
from facerecon.geometry.view import head_affines
from facerecon.perception.crop import crop_photos
from facerecon.synthesis.fsgan.poses import seen_angles
from facerecon.synthesis.subjects import Subject

RADIUS = 2.0
"""Degrees of yaw and pitch within which two views are duplicates."""
CORNER = 75.0
"""Degrees. Four corners at this yaw and pitch close the triangulation."""
BLURRED = 0.5
"""A view with less than this share of the median sharpness is dropped."""
_NEGLIGIBLE = 0.08
"""A view's weight starts from here, which saves drawing one that would hardly show."""


def prune(sources: Sequence[Subject]) -> list[Subject]:
    """The views without blurred ones and near duplicates, in their order. The first always stays.

    Among duplicates, one with open eyes and little roll is kept.
    """
    angles, sharpness = view_angles(sources), np.array([_sharpness(source) for source in sources])
    names = sources[0].model.expression_names
    lids = [names.index("eyeBlinkLeft"), names.index("eyeBlinkRight")]
    blinks = np.array([float(source.params.expression[0, lids].mean()) for source in sources])
    kept, least = [0], BLURRED * np.median(sharpness)
    for index in np.argsort(np.abs(angles[:, 2]) + 90 * (blinks > 0.5), kind="stable").tolist():
        apart = np.linalg.norm(angles[kept, :2] - angles[index, :2], axis=1)
        if sharpness[index] >= least and apart.min() > RADIUS:
            kept.append(index)
    return [sources[index] for index in sorted(kept)]


def view_angles(sources: Sequence[Subject]) -> np.ndarray:
    """(N, 3) `seen_angles` of one view or more."""
    if not sources:
        raise OptionError("the source needs at least one picture")
    return seen_angles(FaceParams.cat([source.params for source in sources])).cpu().double().numpy()


def view_weights(views: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """(N,) weights of (N, 2) views for a (2,) pose, as yaw and pitch. Three or fewer make up 1.

    They are barycentric in the pose's Delaunay triangle, less any of the four corners.
    """
    corners = CORNER * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
    mesh = Delaunay(np.concatenate([views.clip(1 - CORNER, CORNER - 1), corners]))
    pose = pose.clip(1 - CORNER, CORNER - 1)
    triangle = mesh.find_simplex(pose)
    shares = mesh.transform[triangle, :2] @ (pose - mesh.transform[triangle, 2])
    weights = np.zeros(len(views) + len(corners))
    weights[mesh.simplices[triangle]] = [*shares, 1 - shares.sum()]
    weights = weights[: len(views)]
    weights = (weights / weights.sum() - _NEGLIGIBLE).clip(0)
    return weights / weights.sum()


def nearest_views(sources: Sequence[Subject], driver: Subject) -> list[tuple[Subject, float]]:
    """The views that the driver's pose is drawn from, with their weights."""
    weights = view_weights(view_angles(sources)[:, :2], view_angles([driver])[0, :2])
    return [(source, float(weight)) for source, weight in zip(sources, weights, strict=True) if weight > 0]


def _sharpness(source: Subject) -> float:
    """The face's finest detail, as a share of its contrast."""
    affine = head_affines(source.params.camera, 96, 0.11)
    grey = crop_photos([source.photo], affine, 96, affine.device, extend=True).mean(1, keepdim=True)
    fine = grey[..., 1:-1, 1:-1] - F.avg_pool2d(grey, 3, 1)
    return float(torch.std(fine) / (grey.std() + 1e-4))
