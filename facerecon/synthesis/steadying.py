"""A video's frames as subjects whose masks and exposure do not flicker."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from facerecon.fitting.texture.morphology import greatest_within, ramp
from facerecon.geometry.affines import transform_points
from facerecon.synthesis.matting import SIZE, Skin, skin_crop
from facerecon.synthesis.mesh.openings import EYES
from facerecon.synthesis.subjects import Steadied, Subject
from facerecon.synthesis.windows import resized

_CELL = 8
"""Pixels of the skin's crop that are compared as one, about a centimetre."""
_CHANGE = 0.05, 0.12
"""A cell's change of colour that noise can make, and one that shows something else there."""
_OLDEST, _ADAPTING = 0.4, 1.0
"""Seconds for which masks are kept, and in which the eyes' whites adapt."""
_GROWING, _SHRINKING = 0.2, 3.0
"""Seconds. Skin in a highlight is missed now and then, and would show as a patch of the old tone."""
_FEATURES = [33, 133, 159, 263, 362, 386, 61, 291, 0, 13, 14, 17, 18, 84, 314]
"""Landmarks of the eyes and mouth, whose movements leave the masks as they are."""


class Steadier:
    """Takes the frames of one shot in order.

    Masks lie in a crop that moves with the head, so they are found anew only when that changes or they
    are old. New masks hold at once where the picture has changed, and ease in elsewhere.
    """

    def __init__(self, masks: bool):
        self._wants_masks = masks
        self._time = self._found_at = -math.inf
        self._whites: Tensor | None = None
        self._cells = self._goal = self._masks = torch.empty(0)

    def __call__(self, subject: Subject, time: float) -> Subject:
        passed, self._time = time - self._time, time
        skin = self._skin(subject, passed) if self._wants_masks else None
        return replace(subject, steadied=Steadied(self._probes(subject, passed), skin))

    def _probes(self, subject: Subject, passed: float) -> Tensor:
        """The cheeks as they are. The whites, which a blink hides, keep their usual ratio to them."""
        cheeks, whites = subject.probes + 0.02
        marks = F.pad(subject.sighting.landmarks / subject.resolution, (0, 1))
        share = (1 - math.exp(-passed / _ADAPTING)) * (1 - max(eye.shut(marks) for eye in EYES))
        self._whites = whites / cheeks if self._whites is None else self._whites.lerp(whites / cheeks, share)
        return torch.stack([cheeks, cheeks * self._whites]) - 0.02

    def _skin(self, subject: Subject, passed: float) -> Skin:
        affine, crop = skin_crop(subject.photo, subject.params.camera)
        cells = F.avg_pool2d(crop, _CELL)
        if math.isinf(passed):
            changed = torch.ones_like(cells[:, :1])
        else:
            features = torch.zeros_like(cells[:, :1])
            marks = transform_points(affine, subject.sighting.landmarks[None, _FEATURES])[0]
            x, y = (marks / _CELL).long().clamp(0, SIZE // _CELL - 1).T
            features[0, 0, y, x] = 1
            near = greatest_within(F.max_pool2d(self._goal[:, :1], _CELL), 2).gt(0.5)
            changed = ramp((cells - self._cells).abs().amax(1, keepdim=True), *_CHANGE)
            changed *= near * (1 - greatest_within(features, 1))
        if changed.sum() > 4 or self._time - self._found_at >= _OLDEST:
            found = subject.skin
            self._goal = torch.cat([found.likely, found.sure, found.possible, found.plain], 1)
            at_once = resized(greatest_within(changed, 1), (SIZE, SIZE))
            self._masks = self._goal if math.isinf(passed) else self._masks.lerp(self._goal, at_once)
            self._cells, self._found_at = cells, self._time
        grown, shrunk = (1 - math.exp(-passed / time) for time in (_GROWING, _SHRINKING))
        self._masks = self._masks.lerp(self._goal, torch.where(self._goal > self._masks, grown, shrunk))
        return Skin(affine, crop, *self._masks.split(1, 1))
