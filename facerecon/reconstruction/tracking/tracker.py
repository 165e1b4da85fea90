"""From frames to steady heads: one by one as they come, or through a file with a look ahead."""

import functools
import itertools
import math
import warnings
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from facerecon.bfm import FaceParams, MorphableModel, load_model
from facerecon.devices import Device, one_thread, ordinary_torch
from facerecon.errors import DamagedVideoWarning, NoFaceError, OptionError, OtherFaceWarning
from facerecon.fitting.fitter import FitOptions, fit
from facerecon.fitting.frames import Evidence, FrameFitter
from facerecon.geometry.camera import facing_camera
from facerecon.geometry.rotations import matrix_to_angles, matrix_to_rotvec
from facerecon.io.photos import Photo, PhotoSource, read_photo
from facerecon.io.video import Video
from facerecon.perception.landmarks import Sighting
from facerecon.perception.threads import ahead
from facerecon.reconstruction.face import Face
from facerecon.reconstruction.tracking.following import Follower, Observation
from facerecon.reconstruction.tracking.smoothing import REACH, Sample, Smoother

_ACQUAINTANCE, _KEY_FRAMES = 4.0, 4
"""The person's first seconds in a file, and how many frames of those their shape is fitted to."""
_BATCH = 16


@dataclass(frozen=True, eq=False)
class TrackedFrame:
    """The head in one frame. Where the person is not seen, it has only `time` and `tracked`, and None."""

    time: float
    """Seconds."""
    model: MorphableModel = field(repr=False)
    params: FaceParams | None = field(default=None, repr=False)
    """A batch of one. `model(params)` is the mesh."""
    sighting: Sighting | None = field(default=None, repr=False)
    """MediaPipe's landmarks, steadied."""
    fresh: bool = False
    """Whether the frame follows a cut or an absence."""

    @property
    def tracked(self) -> bool:
        return self.params is not None

    @cached_property
    def expression(self) -> dict[str, float] | None:
        """Weights from 0 to 1, by ARKit's names."""
        if self.params is None:
            return None
        return dict(zip(self.model.expression_names, self.params.expression[0].tolist(), strict=True))

    @cached_property
    def angles(self) -> np.ndarray | None:
        """(3,) the head's yaw, pitch and roll: degrees, as seen from the camera."""
        return None if self.params is None else head_angles(self.params)[0].numpy(force=True)

    @cached_property
    def gaze(self) -> np.ndarray | None:
        """(2,) the eyes' yaw and pitch in the head, degrees."""
        if self.params is None:
            return None
        return eye_angles(self.model, self.params.expression)[0].mean(0).numpy(force=True)

    @cached_property
    @ordinary_torch()
    def landmarks_2d(self) -> np.ndarray | None:
        """(68, 2) pixels: the mesh's iBUG points."""
        if self.params is None:
            return None
        return self.params.camera.project(self.model.landmarks().on(self.model(self.params)))[0].numpy(
            force=True
        )


@ordinary_torch()
def head_angles(params: FaceParams) -> Tensor:
    """(B, 3) yaw, pitch and roll in degrees. They are 0 for an upright head that looks into the lens."""
    return matrix_to_angles(facing_camera(params.camera.as_seen))


@ordinary_torch()
def eye_angles(model: MorphableModel, expression: Tensor) -> Tensor:
    """(B, 2, 2) yaw and pitch of the left and the right eye in the head, degrees, from (B, E) weights."""
    return (expression @ _eye_turns(model)).view(-1, 2, 2)


@functools.cache
def _eye_turns(model: MorphableModel) -> Tensor:
    """(E, 4) how far each expression turns the eyeballs."""
    turns = []
    for part in ("left_eye", "right_eye"):
        ball = model.topology.vertex_mask(part)
        points = model.shape.mean[ball] - model.shape.mean[ball].mean(0)
        x, y, z = (torch.linalg.pinv(points) @ (points + model.expression.basis[:, ball]))[:, 2].unbind(1)
        turns += [torch.atan2(x, z), torch.atan2(y, z)]
    return torch.stack(turns, 1).rad2deg()


class _Rig:
    """One person's fitter and smoother."""

    @ordinary_torch()
    @torch.no_grad()
    def __init__(
        self, model: MorphableModel, views: Sequence[tuple[Photo, Evidence]], known: Face | None = None
    ):
        photos, sightings = [photo for photo, _ in views], [evidence.sighting for _, evidence in views]
        if known and known.model.name != model.name:
            known = known.convert(model.name)
        options = FitOptions(fixed={"shape": known.shape} if known else {})
        params = fit(model, photos, sightings, options, same_person=True)
        self.face = Face(model, params, photos, quality=options.quality)
        self.fitter = FrameFitter(model, params[0], photos[0])
        self.smoother = Smoother(self.fitter)

    @ordinary_torch()
    @torch.no_grad()
    def fit(self, run: Sequence[Observation]) -> list[Sample]:
        """Of frames that follow one another, and all show the person."""
        evidence = [seen.evidence for seen in run if seen.evidence]
        with one_thread():
            params = self.fitter(evidence, run[0].fresh)
            camera, fitted = params.camera, self.fitter.marks.combine(params.expression)
            seen = torch.stack([frame.sighting.landmarks for frame in evidence])
            missed = (seen - camera.project(fitted)) * camera.transform(fitted)[..., 2:] / params.focal[0]
            columns = (
                torch.cat([camera.R, camera.t[..., None]], 2),
                params.expression,
                fitted + missed @ camera.R[:, :2],
            )
        rows = zip(run, evidence, *(column.cpu().numpy() for column in columns), strict=True)
        return [Sample(seen.time, frame.sighting, *values) for seen, frame, *values in rows]

    @ordinary_torch()
    def steadied(self, near: Sequence[Sample], sample: Sample, fresh: bool) -> TrackedFrame:
        sample, person = self.smoother(near, sample), self.fitter.person
        pose, expression, marks = (
            person.focal.new_tensor(values)[None] for values in (sample.pose, sample.expression, sample.marks)
        )
        placed = marks[0] @ pose[0, :, :3].T + pose[:, :, 3]
        pixels = placed[:, :2] / placed[:, 2:] * person.focal + person.centre
        rotation = matrix_to_rotvec(facing_camera(pose[..., :3]))
        params = person.replace(expression=expression, rotation=rotation, translation=pose[..., 3])
        return TrackedFrame(
            sample.time, self.fitter.model, params, replace(sample.sighting, landmarks=pixels), fresh
        )


class Tracker:
    """Takes frames one by one, as from a webcam, and answers each at once::

        tracker = facerecon.Tracker()
        for frame in frames:
            head = tracker.update(frame)
            if head.tracked:
                print(head.expression["jawOpen"])

    The person is chosen, and their shape fitted, in the first frame that shows a face.

    Args:
        fps: the frames' rate, for those that come without a time.
        face: a face of a group, counted from 1 at the left. By default the largest.
        person: a reconstruction whose shape to use.
    """

    @ordinary_torch()
    def __init__(
        self,
        *,
        fps: float = 30.0,
        face: int | None = None,
        person: Face | None = None,
        device: Device = None,
    ):
        if not 0 < fps < math.inf:
            raise OptionError(f"fps is a number above 0, not {fps}")
        self.model, self._step, self._known = load_model("builtin", device), 1 / fps, person
        self._follower = Follower(self.model.device, face)
        self._rig: _Rig | None = None
        self._recent: deque[Sample] = deque(maxlen=120)
        self._time: float | None = None
        self._shape: tuple[int, ...] | None = None

    @property
    def face(self) -> Face | None:
        """The person's head, from the first tracked frame on."""
        return self._rig.face if self._rig else None

    def update(self, frame: PhotoSource, time: float | None = None) -> TrackedFrame:
        """`frame` is any photo, in RGB, and `time` its seconds on any clock. The frame is not kept."""
        photo = read_photo(frame)
        if time is None:
            time = 0.0 if self._time is None else self._time + self._step
        if not math.isfinite(time) or (self._time is not None and time < self._time):
            raise OptionError(f"a frame's time must be finite and not before the last one's, unlike {time}")
        if self._shape not in (None, photo.pixels.shape):
            raise OptionError(
                f"the frames' shape went from {self._shape} to {photo.pixels.shape}: make a new Tracker"
            )
        self._time, self._shape = time, photo.pixels.shape
        with one_thread():
            seen = self._follower.see(photo, time)
        if seen.evidence is None:
            return TrackedFrame(time, self.model)
        if self._rig is None:
            self._rig = _Rig(
                self.model, [(replace(photo, pixels=photo.pixels.copy()), seen.evidence)], self._known
            )
        while self._recent and (seen.fresh or self._recent[0].time < time - REACH):
            self._recent.popleft()
        self._recent += self._rig.fit([seen])
        return self._rig.steadied(self._recent, self._recent[-1], seen.fresh)

    __call__ = update


class Clip:
    """A file's `TrackedFrame`s, smoothed over earlier and later ones. It can be iterated once.

    Attributes:
        face: the person's head. Making a clip reads their first seconds.
        tracked: how many of the frames so far show them.
    """

    @ordinary_torch()
    def __init__(
        self,
        video: Video,
        device: Device,
        number: int | None = None,
        role: str = "video",
    ):
        self.video, self.model = video, load_model("builtin", device)
        self._follower = Follower(self.model.device, number, role)
        self._seen = self._observe()
        # The follower must not wait while a batch is fitted, nor keep so many frames.
        self._observations = ahead((seen for _, seen in self._seen), 2 * _BATCH)
        self.tracked = 0
        self._early: list[Observation] = []
        try:
            views = self._acquaint()
            if not views:
                cause = f" ({video.damage})" if video.damage else ""
                raise NoFaceError(f"{video.name}: no face was found in the {role}{cause}")
            self._rig = _Rig(self.model, views)
        except BaseException:
            self.close()
            raise
        self.face = self._rig.face

    def close(self) -> None:
        self._observations.close()
        self._seen.close()

    def __iter__(self) -> Iterator[TrackedFrame]:
        observations = itertools.chain(self._early, self._observations)
        shots = itertools.accumulate(
            ((int(seen.fresh or not seen.evidence), seen) for seen in observations),
            lambda before, now: (before[0] + now[0], now[1]),
        )
        with closing(self):
            for _, shot in itertools.groupby(shots, lambda pair: pair[0]):
                yield from self._through(seen for _, seen in shot)
        if self.video.damage:
            warnings.warn(self.video.damage, DamagedVideoWarning, stacklevel=2)
        if count := self._follower.passed_over:
            message = (
                f"{self.video.name}: {count} frames were not tracked, as their face seems someone else's"
            )
            warnings.warn(message, OtherFaceWarning, stacklevel=2)

    def _through(self, shot: Iterator[Observation]) -> Iterator[TrackedFrame]:
        """An unbroken run of frames with the person, or one without."""
        window: list[Sample] = []
        done, fresh, over = 0, True, False
        while not over:
            run = list(itertools.islice(shot, _BATCH))
            over = len(run) < _BATCH
            if run and run[0].evidence is None:
                yield TrackedFrame(run[0].time, self.model)
            elif run:
                window += self._rig.fit(run)
                self.tracked += len(run)
            while done < len(window) and (over or window[done].time + REACH < window[-1].time):
                sample = window[done]
                near = [other for other in window if abs(other.time - sample.time) <= REACH]
                yield self._rig.steadied(near, sample, fresh)
                passed = window.index(near[0])
                window, done, fresh = window[passed:], done + 1 - passed, False

    def _observe(self) -> Generator[tuple[Photo, Observation], None, None]:
        with closing(ahead(self.video.frames(exact=False), 2)) as frames:
            for frame in frames:
                with one_thread():
                    seen = self._follower.see(frame.photo, frame.time)
                yield frame.photo, seen

    def _acquaint(self) -> list[tuple[Photo, Evidence]]:
        """The best frame of each stretch of the person's first seconds, the best of all first."""
        best: dict[int, tuple[float, Photo, Evidence]] = {}
        length = min(_ACQUAINTANCE * self.video.rate, self.video.count or math.inf, 500)
        count = 0
        for photo, seen in self._seen:
            self._early.append(seen)
            if seen.evidence:
                stretch, worth = int(count * _KEY_FRAMES / length), merit(seen.evidence.sighting)
                if stretch not in best or worth > best[stretch][0]:
                    best[stretch] = worth, photo, seen.evidence
                if (count := count + 1) >= length:
                    break
        return [(photo, evidence) for _, photo, evidence in sorted(best.values(), key=lambda view: -view[0])]


def merit(face: Sighting) -> float:
    """Highest for a large face from the front, with its eyes open and its lips together."""
    marks, depth = face.landmarks.cpu() / face.side, face.depth.cpu() / face.side
    lips, right, left = (marks[[13, 159, 386]] - marks[[14, 145, 374]]).norm(dim=1).tolist()
    turn = abs(float(depth[234] - depth[454]))
    return face.score + 0.3 * math.log(face.side) - turn - 4 * lips + 10 * min(right, left, 0.04)
