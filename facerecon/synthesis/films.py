"""A method's drawings for every frame of a video."""

import itertools
import os
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from facerecon.bfm import FaceParams
from facerecon.devices import one_thread, ordinary_torch
from facerecon.errors import OptionError, TurnedFaceWarning
from facerecon.io.photos import Photo
from facerecon.io.pictures import marked
from facerecon.io.video import Frame, Video, check_video_suffix, write_video
from facerecon.perception.threads import ahead, in_order
from facerecon.reconstruction.tracking.result import Progress, quietly
from facerecon.reconstruction.tracking.tracker import Clip
from facerecon.synthesis.pasting import Drawing, paste_back
from facerecon.synthesis.steadying import Steadier
from facerecon.synthesis.subjects import Subject

Draw = Callable[[Subject], Drawing]
_MOST_THREADS = 8


@dataclass(frozen=True)
class Film:
    """What `swap` and `reenact` give for a video. Its frames are drawn as it is saved or iterated."""

    video: Video
    track: Callable[[], Clip]
    prepare: Callable[[FaceParams], tuple[Draw, Photo | None]]
    """From the head's usual pose: how to draw a frame, and the photo that a reenactment is drawn in."""

    def __iter__(self) -> Iterator[Image.Image]:
        """Each frame, marked as generated."""
        with closing(self._frames()) as frames:
            yield from (marked(Image.fromarray(pixels)) for _, pixels in frames)

    def save(self, path: str | os.PathLike[str], progress: Progress = quietly) -> Path:
        """Writes an MP4 with the video's sound and timing, marked as generated."""
        path = Path(path)
        check_video_suffix(path.suffix)
        if path.exists() and path.samefile(self.video.path):
            raise OptionError(f"{path}: the result would overwrite its own video")
        with closing(self._frames()) as frames:
            first = next(frames)  # Most errors come here, before any folder is made.
            with write_video(path, self.video, generated=True) as add:
                for frame, pixels in progress(itertools.chain([first], frames), self.video.count, "drawing"):
                    add(pixels, frame)
        return path

    def _frames(self) -> Generator[tuple[Frame, np.ndarray], None, None]:
        with closing(self.track()) as clip:
            draw, still = self.prepare(clip.face.params[0])

            @ordinary_torch()
            @torch.no_grad()
            def drawn(job: tuple[Frame, Subject | None]) -> tuple[Frame, np.ndarray | OptionError]:
                frame, subject = job
                if subject is None:
                    return frame, (still or frame.photo).pixels
                try:
                    with one_thread():
                        return frame, np.asarray(paste_back(draw(subject)))
                except OptionError as refusal:
                    return frame, refusal.with_traceback(None)

            threads = min(torch.get_num_threads(), _MOST_THREADS) if clip.model.device.type == "cpu" else 1
            jobs = ahead(_subjects(clip, masks=still is None), 2)
            with closing(jobs), closing(in_order(drawn, jobs, threads)) as results:
                yield from _mended(results, still, clip)


def _subjects(clip: Clip, masks: bool) -> Iterator[tuple[Frame, Subject | None]]:
    steady = Steadier(masks)
    with one_thread(), torch.no_grad():
        for head, frame in zip(clip, clip.video, strict=False):
            if head.params is None or head.sighting is None:
                yield frame, None
                continue
            if head.fresh:
                steady = Steadier(masks)
            yield frame, steady(Subject(frame.photo, head.sighting, head.model, head.params), frame.time)


def _mended(
    results: Iterator[tuple[Frame, np.ndarray | OptionError]], still: Photo | None, clip: Clip
) -> Iterator[tuple[Frame, np.ndarray]]:
    """A frame that the method refuses stays as it is in a swap, and repeats the last in a reenactment."""
    last, first_refusal, refused = None if still is None else still.pixels, None, 0
    for frame, result in results:
        if isinstance(result, OptionError):
            first_refusal, refused = first_refusal or result, refused + 1
            result = frame.photo.pixels if still is None or last is None else last
        yield frame, (last := result)
    if first_refusal and refused == clip.tracked:
        raise first_refusal
    if first_refusal:
        warnings.warn(f"{refused} frames were not redrawn: {first_refusal}", TurnedFaceWarning, stacklevel=2)
