"""Finding the same person in frame after frame."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from facerecon.devices import ordinary_torch
from facerecon.fitting.frames import Evidence
from facerecon.io.photos import Photo
from facerecon.perception.crop import Square
from facerecon.perception.detector import FAR, whole_view
from facerecon.perception.faces import find_faces, numbered_face
from facerecon.perception.landmarks import Sighting, locate_landmarks
from facerecon.perception.regressor import regress, regressor_affines
from facerecon.perception.search import distinct, reach
from facerecon.reconstruction.tracking.likeness import ALIKE, Gallery, Glimpse, distance

_PAUSE = 0.4
"""Seconds between the costly steps: remembering a view, and a thorough look at a doubtful face."""
_SWEEPS = 1.0, 8.0
"""Seconds between searches at every roll and size. The wait doubles from one to the other."""
_MOST_FACES = 6
_CUT = 0.02
"""A change of the picture's thumbnail, from 0 to 1."""


@dataclass(frozen=True, eq=False)
class Observation:
    time: float
    evidence: Evidence | None
    """None where the person is not seen."""
    fresh: bool = False
    """Whether it follows a cut or an absence, so that earlier frames say nothing about it."""


class Follower:
    """Chooses a person in the first frame that shows a face, and stays with them.

    Attributes:
        passed_over: how many frames without the person showed a face that was taken for someone else's.
    """

    def __init__(self, device: torch.device, number: int | None, role: str = "video"):
        self.device, self.number, self.role, self.passed_over = device, number, role, 0
        self._gallery = Gallery()
        self._last: Glimpse | None = None
        self._evidence: Evidence | None = None
        self._bystanders: list[Square] = []
        self._thumbnail: np.ndarray | None = None
        self._changes = np.zeros((16, 16))
        self._motion, self._wait = 0.0, _SWEEPS[0]
        self._next_memory = self._next_look = self._next_sweep = -math.inf

    @ordinary_torch()
    @torch.no_grad()
    def see(self, photo: Photo, time: float) -> Observation:
        cut, before = self._is_cut(photo), self._evidence
        glimpse, fresh = None, True
        if self._last is None:
            glimpse = self._choose(photo, time)
        else:
            if before is not None:
                glimpse, fresh = self._continue(photo, self._last, cut)
            if glimpse is None:
                glimpse, fresh = self._search(photo, time, self._last, before is not None, cut)
        if glimpse is None:
            self._evidence = None
            return Observation(time, None)
        if time >= self._next_memory:
            self._gallery.remember(glimpse)
            self._next_memory = time + _PAUSE
        self._last = glimpse
        self._wait, self._next_sweep = _SWEEPS[0], time + _PAUSE
        self._evidence = self._gather(glimpse, None if fresh else before)
        return Observation(time, self._evidence, fresh)

    def _choose(self, photo: Photo, time: float) -> Glimpse | None:
        if not self._sweep_is_due(time) and not self._detect(photo, [whole_view(photo)]):
            return None
        face = numbered_face(photo, self.number, self.role, self.device)
        return None if face is None else self._glimpse(photo, face)

    def _continue(self, photo: Photo, last: Glimpse, cut: bool) -> tuple[Glimpse | None, bool]:
        """The person where they just were, and whether they have jumped."""
        glimpse = self._glimpse(photo, last.sighting)
        if glimpse.sighting.score < 0.5:
            return None, True
        shift = _shift(glimpse.sighting, last.sighting)
        if distance(glimpse.pattern, last.pattern[None]) < ALIKE:
            return glimpse, cut and shift > 0.1
        # A head that turns far changes quickly, and the recogniser does not know a profile.
        turning = (glimpse.is_hard or last.is_hard) and not cut and shift < 0.2
        known = turning or self._gallery.unlikeness(glimpse, thorough=True) < 1
        return glimpse if known else None, cut

    def _search(
        self, photo: Photo, time: float, last: Glimpse, just_lost: bool, cut: bool
    ) -> tuple[Glimpse | None, bool]:
        """The person anywhere in the frame, and whether they have jumped."""
        faces, place = self._candidates(photo, time, last.sighting, just_lost), last.sighting
        if just_lost or cut:
            self._next_look = time
        thorough = bool(faces) and time >= self._next_look
        if thorough:
            self._next_look = time + _PAUSE / 2
        best, least, fresh = None, 1.0, True
        bystanders: list[Square] = []
        for face in faces:
            moved = just_lost and not cut and _shift(face.sighting, place) < 0.8
            # Whoever was there beside the person is someone else, unless they look just the same.
            if just_lost:
                beside = _shift(face.sighting, place) >= 0.8
            else:
                beside = any(map(face.sighting.overlaps, self._bystanders))
            if beside and (just_lost or cut):
                beside = not self._has_changed(photo, face.sighting)
            if beside:
                bystanders.append(face.sighting)
            if moved and face.is_hard and distance(face.pattern, last.pattern[None]) < 2 * ALIKE:
                unlike = 0.0  # MediaPipe doubts a profile in every frame.
            else:
                unlike = self._gallery.unlikeness(face, thorough and not beside)
            if unlike < least:
                best, least, fresh = face, unlike, not moved
        if bystanders or just_lost or cut:
            self._bystanders = bystanders
        self.passed_over += best is None and bool(faces)
        return best, fresh

    def _candidates(self, photo: Photo, time: float, place: Square, just_lost: bool) -> list[Glimpse]:
        views = [whole_view(photo, round(place.roll / 90) * 90)]
        if just_lost or place.side < 1.5 * reach(photo, 0):
            views.append(place.reframed(5))
        faces = self._detect(photo, views)
        if self._sweep_is_due(time):
            swept = find_faces([photo], self.device, all_faces=bool(faces))[0][:_MOST_FACES]
            faces += [
                self._glimpse(photo, f) for f in swept if not any(f.overlaps(g.sighting) for g in faces)
            ]
        return faces

    def _detect(self, photo: Photo, views: list[Square]) -> list[Glimpse]:
        found = distinct([face for faces in FAR([photo] * len(views), views, self.device) for face in faces])
        glimpses = [self._glimpse(photo, face) for face in found[:_MOST_FACES]]
        return [g for g in glimpses if g.sighting.score > 0.5 or g.regression.face > 0.9]

    def _glimpse(self, photo: Photo, near: Square) -> Glimpse:
        """The landmark network wants a face in the middle of its crop, so after a jump it looks again."""
        (face,) = locate_landmarks([photo], [near], self.device)
        if _shift(face, near) > 0.06 or not isinstance(near, Sighting):
            (again,) = locate_landmarks([photo], [face], self.device)
            face = again if again.score > face.score - 0.1 else face
        return Glimpse(photo, face, self.device)

    def _gather(self, glimpse: Glimpse, before: Evidence | None) -> Evidence:
        face, head = glimpse.sighting, before.regressed if before else None
        if not glimpse.is_hard:
            head = None
        else:
            head = head or glimpse.regression.params
            crop = regressor_affines(head.camera)
            head = regress([glimpse.photo], crop, head.focal, head.centre, self.device).params
        return Evidence(
            replace(face, landmarks=face.landmarks.to(self.device), depth=face.depth.to(self.device)), head
        )

    def _sweep_is_due(self, time: float) -> bool:
        due = time >= self._next_sweep
        if due:
            self._next_sweep, self._wait = time + self._wait, min(2 * self._wait, _SWEEPS[1])
        return due

    def _is_cut(self, photo: Photo) -> bool:
        """Whether the picture has changed far more than it lately did from frame to frame."""
        rows, columns = (np.linspace(0, side - 1, 64, dtype=int) for side in photo.pixels.shape[:2])
        samples = photo.pixels[rows[:, None], columns].reshape(16, 4, 16, 4, 3)
        before, self._thumbnail = self._thumbnail, samples.sum(1, np.float32).sum(2) / (16 * 255)
        self._changes = np.abs(self._thumbnail - (self._thumbnail if before is None else before)).mean(2)
        change = float(self._changes.mean())
        usual, self._motion = self._motion, (self._motion + min(change, 2 * self._motion + _CUT)) / 2
        return change > _CUT + 2 * usual

    def _has_changed(self, photo: Photo, face: Square) -> bool:
        """Whether the picture differs from the last one about a face."""
        corners = (np.array(face.centre) + np.array([[-0.4], [0.4]]) * face.side) / photo.pixels.shape[1::-1]
        (left, top), (right, bottom) = (16 * corners).astype(int).clip(0, 15)
        return bool(self._changes[top : bottom + 1, left : right + 1].mean() > 2 * _CUT)


def _shift(one: Square, other: Square) -> float:
    """How far apart two squares are in place and size, in sides."""
    return (math.dist(one.centre, other.centre) + abs(one.side - other.side)) / other.side
