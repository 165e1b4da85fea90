"""A whole video's track, and its files."""

import os
from array import array
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from facerecon.bfm import FaceParams
from facerecon.devices import Device, ordinary_torch
from facerecon.errors import OptionError
from facerecon.geometry.camera import Camera, facing_camera
from facerecon.geometry.rotations import rotvec_to_matrix
from facerecon.io.meshes.animation import Animation
from facerecon.io.video import Video, write_video
from facerecon.perception.threads import ahead
from facerecon.reconstruction.drawing import draw_over
from facerecon.reconstruction.face import Face
from facerecon.reconstruction.tracking import tables
from facerecon.reconstruction.tracking.tracker import Clip, TrackedFrame, eye_angles, head_angles

Progress = Callable[[Iterable[Any], int | None, str], Iterable[Any]]
"""Wraps frames, given about how many there are and what is being done to them."""
TABLE, HEAD, OVERLAY, LIVE_LINK = FILES = "blendshapes.csv", "head.glb", "overlay.mp4", "live_link_face.csv"


def quietly(frames: Iterable[Any], count: int | None, task: str) -> Iterable[Any]:
    return frames


@dataclass(frozen=True, eq=False, repr=False)
class Track:
    """One person through F frames. An untracked frame holds the last tracked one's values, or the first's."""

    video: Video
    face: Face
    """The person's head."""
    times: np.ndarray
    """(F,) seconds."""
    tracked: np.ndarray
    """(F,) bool."""
    params: FaceParams
    """F rows."""

    def __repr__(self) -> str:
        return f"<Track: {self.tracked.sum()} of {len(self)} frames tracked>"

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, index: int) -> TrackedFrame:
        time = float(self.times[index])
        return TrackedFrame(time, self.face.model, self.params[int(index)] if self.tracked[index] else None)

    @cached_property
    def expression(self) -> dict[str, np.ndarray]:
        """(F,) weights from 0 to 1, by ARKit's names."""
        return dict(zip(self.face.model.expression_names, self._weights.T, strict=True))

    @cached_property
    def angles(self) -> np.ndarray:
        """(F, 3) the head's yaw, pitch and roll: degrees, as seen from the camera."""
        return head_angles(self.params).numpy(force=True)

    @cached_property
    def gaze(self) -> np.ndarray:
        """(F, 2) the eyes' yaw and pitch in the head, degrees."""
        return self._eyes.mean(1)

    @property
    @ordinary_torch()
    def animation(self) -> Animation:
        """The head moves from where it first was, before the video's camera."""
        first, moved = self.params[0].camera, self.params.translation - self.params.translation[0]
        camera = Camera(first.K, facing_camera(torch.eye(3).to(moved)[None]), first.t)
        times = torch.from_numpy(self.times).to(moved.device)
        rotations = rotvec_to_matrix(self.params.rotation)
        return Animation(times, self.params.expression, rotations, facing_camera(moved), camera)

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        overlay: bool = True,
        live_link: bool = False,
        progress: Progress = quietly,
    ) -> Path:
        """Writes the table, the animated head and what else is asked for, in place of an earlier track."""
        folder, names = Path(folder), self.face.model.expression_names
        check_folder(folder, self.video)
        for name in FILES:
            (folder / name).unlink(missing_ok=True)
        self.face.export(folder / HEAD, animation=self.animation)
        poses = np.hstack([self.angles, self.params.translation.numpy(force=True), self.gaze])
        tables.write_table(
            folder / TABLE, tables.blendshape_rows(names, self.times, self.tracked, poses, self._weights)
        )
        if live_link:
            rows = tables.live_link_rows(names, self.times, self._weights, self.angles, self._eyes)
            tables.write_table(folder / LIVE_LINK, rows)
        if overlay:
            self._write_overlay(folder / OVERLAY, progress)
        return folder

    @ordinary_torch()
    def _write_overlay(self, path: Path, progress: Progress) -> None:
        with write_video(path, self.video) as add, closing(ahead(iter(self.video), 2)) as frames:
            for index, frame in zip(range(len(self)), progress(frames, len(self), "overlay"), strict=False):
                params, pixels = self[index].params, frame.photo.pixels
                add(pixels if params is None else draw_over(self.face.model, params, pixels), frame)

    @cached_property
    def _weights(self) -> np.ndarray:
        return self.params.expression.numpy(force=True)

    @cached_property
    def _eyes(self) -> np.ndarray:
        return eye_angles(self.face.model, self.params.expression).numpy(force=True)


def check_folder(folder: Path, video: Video) -> None:
    """Refuses a folder that cannot be one, or whose files would replace the video."""
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise OptionError(f"{folder}: a file is in the way of the folder")
    if any((folder / name).exists() and video.path.samefile(folder / name) for name in FILES):
        raise OptionError(f"{video.name}: the track would overwrite its own video; choose another folder")


@ordinary_torch()
def track(
    video: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    face: int | None = None,
    overlay: bool = True,
    live_link: bool = False,
    device: Device = None,
    progress: Progress = quietly,
) -> Track:
    """One person's head pose, gaze and expression in every frame. With `out`, it is saved there.

    Args:
        face: a face of a group, counted from 1 at the left when faces first show. By default the largest.

    Raises:
        VideoError: no frame can be read. A file that is cut off gives a DamagedVideoWarning instead.
        NoFaceError: no frame holds a face.
    """
    source = Video(video)
    if out is not None:
        check_folder(Path(out), source)
    times, tracked, values = array("d"), array("b"), array("f")
    with closing(Clip(source, device, face)) as clip:
        for frame in progress(clip, source.count, "tracking"):
            times.append(frame.time)
            tracked.append(frame.tracked)
            if head := frame.params:
                values.extend(torch.cat([head.rotation, head.translation, head.expression], 1)[0].tolist())
    seen, person = np.array(tracked, bool), clip.face.params[0]
    rows = np.frombuffer(values, np.float32).reshape(seen.sum(), -1)[(seen.cumsum() - 1).clip(0)]
    rotation, translation, expression = torch.from_numpy(rows).to(clip.model.device).tensor_split([3, 6], 1)
    params = person.map(lambda value: value.expand(len(rows), *value.shape[1:]))
    params = params.replace(rotation=rotation, translation=translation, expression=expression)
    result = Track(source, clip.face, np.array(times), seen, params)
    if out is not None:
        result.save(out, overlay=overlay, live_link=live_link, progress=progress)
    return result
