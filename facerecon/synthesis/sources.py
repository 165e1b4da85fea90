"""The views of a source: its photos, and frames of its videos in unlike poses."""

from collections.abc import Sequence
from contextlib import closing
from typing import cast

import numpy as np
import torch

from facerecon.bfm import FaceParams
from facerecon.errors import OptionError
from facerecon.io.photos import PhotoSource
from facerecon.io.video import Video, is_video
from facerecon.reconstruction.tracking.tracker import Clip, TrackedFrame, head_angles, merit
from facerecon.synthesis.subjects import Subject, find_subjects

Sources = PhotoSource | Sequence[PhotoSource]
MAX_VIEWS = 16
"""Of one video."""
_CELL = 6
"""Degrees of yaw and pitch within which a video's frames count as one view."""


def listed(sources: Sources) -> list[PhotoSource]:
    if not isinstance(sources, list | tuple):
        return [cast(PhotoSource, sources)]
    if not sources:
        raise OptionError("the source needs at least one picture")
    return list(sources)


def find_views(sources: Sources, number: int | None, device: torch.device) -> list[Subject]:
    """In the order given. A video's best frame comes before its others."""
    views = []
    for source in listed(sources):
        if is_video(source):
            views += _video_views(Video(cast(str, source)), number, device)
        else:
            views += find_subjects([("source", source, number)], device)
    return views


def nearest_view(views: Sequence[Subject], other: FaceParams) -> Subject:
    """The one whose yaw and pitch are nearest those of another head."""
    angles = head_angles(FaceParams.cat([other, *(view.params for view in views)]))[:, :2]
    return views[int((angles[1:] - angles[0]).norm(dim=1).argmin())]


def _video_views(video: Video, number: int | None, device: torch.device) -> list[Subject]:
    best: dict[tuple[int, ...], tuple[float, int, TrackedFrame]] = {}
    with closing(Clip(video, device, number, "source")) as clip:
        for index, head in enumerate(clip):
            if head.sighting and head.angles is not None:
                cell, worth = tuple((head.angles[:2] / _CELL).round().astype(int)), merit(head.sighting)
                if cell not in best or worth > best[cell][0]:
                    best[cell] = worth, index, head
    cells = sorted(best, key=lambda cell: -best[cell][0])
    kept = [cells.pop(0)]
    while cells and len(kept) < MAX_VIEWS:
        apart = np.linalg.norm(np.array(cells)[:, None] - kept, axis=2).min(1)
        kept.append(cells.pop(int(apart.argmax())))
    heads = {best[cell][1]: best[cell][2] for cell in kept}
    photos = {
        index: frame.photo
        for index, frame in zip(range(max(heads) + 1), video, strict=False)
        if index in heads
    }
    return [
        Subject(photos[index], head.sighting, head.model, head.params)
        for index, head in heads.items()
        if head.sighting and head.params
    ]
