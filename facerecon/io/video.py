"""Reading videos, however they were saved, as upright 8-bit frames; and writing MP4 with their sound.

PyAV is imported on first use.
"""

import itertools
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from facerecon.errors import OptionError, VideoError
from facerecon.io.files import growing_file
from facerecon.io.photos import Photo
from facerecon.io.pictures import SOURCE_TYPE, XMP_MARK

MAX_SIDE = 8192
VIDEO_SUFFIXES = frozenset(
    ".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv .y4m".split()  # noqa: SIM905
)
"""Lower case. They tell a video from a photo; a file's format is told from its content."""

# Not all of FFmpeg's: a playlist would have it open other files and addresses.
_CONTAINERS = "asf,avi,flv,gif,matroska,mov,mpeg,mpegts,mpegvideo,mxf,ogg,yuv4mpegpipe"
_XMP_BOX = uuid.UUID("be7acfcb-97a9-42e8-9c71-999491e3afac").bytes
_TICKS = 90_000
_BT709, _WIDE_PRIMARIES, _HDR_CURVES = 1, (9, 11, 12), (16, 18)  # As H.273 numbers them.
_UNSPECIFIED = 2


@dataclass(frozen=True, eq=False)
class Frame:
    photo: Photo
    time: float
    """Seconds since the first frame. It rises strictly."""
    duration: float
    """Seconds, as the file states them."""


def is_video(source: object) -> bool:
    """Whether it is a `Video`, or a path with the suffix of one."""
    path = isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in VIDEO_SUFFIXES
    return path or isinstance(source, Video)


class Video:
    """A video file. Each iteration decodes its `Frame`s anew, one at a time. Raises VideoError.

    Attributes:
        size: (height, width) of every frame: upright, and with square pixels.
        rate: the mean number of frames a second.
        count: about how many frames there are, or None where the file does not say.
        start: the first frame's time on the file's own clock, in seconds.
        damage: after an iteration to the end, a line that says what could not be read, or None.
    """

    def __init__(self, path: str | os.PathLike[str]):
        if not isinstance(path, str | os.PathLike):
            raise VideoError(f"a video is the path of a file, not {type(path).__name__}")
        self.path, self.name = Path(path), os.fsdecode(path)
        self.damage: str | None = None
        with self.opened() as container:
            stream = self._stream(container)
            if max(stream.cctx.width, stream.cctx.height) > MAX_SIDE:
                raise VideoError(f"{self.name}: a side is over the limit of {MAX_SIDE} pixels")
            first = next(_decoded(container, stream, []), None)
            if first is None:
                raise VideoError(f"{self.name}: no frame can be read: it is cut off, damaged or encrypted")
            self.rate = float(stream.average_rate or stream.guessed_rate or 25)
            self.start: float = first.time or 0.0
            self._length = _stated_length(container, stream, self.start)
            self.count: int | None = stream.frames or round(self._length * self.rate) or None
            stretch = float(stream.sample_aspect_ratio or 1)
            stretch = stretch if 0.25 <= stretch <= 4 else 1
            self._stored = first.height, round(first.width * stretch)
            self._turn = _upright(first)
            self.size: tuple[int, int] = self._turn(np.broadcast_to(0, self._stored)).shape

    def __iter__(self) -> Iterator[Frame]:
        return self.frames()

    def frames(self, exact: bool = True) -> Iterator[Frame]:
        """Without `exact`, colours come out about one level of 255 darker, in a tenth of the time."""
        from av.video.reformatter import VideoReformatter

        reformatter, (height, width) = VideoReformatter(), self._stored
        faults: list[str] = []
        last, step, shift, count = None, 1 / self.rate, -self.start, 0
        with self.opened() as container:
            for count, raw in enumerate(_decoded(container, self._stream(container), faults), 1):
                expected = 0.0 if last is None else last + step
                time = expected if raw.time is None else raw.time + shift
                if last is not None and time < last + 1e-4:  # Joined files start their clocks again.
                    shift, time = shift + (expected - time) * (time < last - 2 * step), expected
                step = float(raw.duration * raw.time_base) if raw.duration and raw.time_base else step
                rgb = reformatter.reformat(raw, width, height, "rgb24", **_to_srgb(raw, exact))
                pixels = np.ascontiguousarray(self._turn(rgb.to_ndarray()))
                yield Frame(Photo(pixels, name=f"{self.name} (frame {count})"), last := time, step)
        end = (last or 0) + step
        if end < self._length - max(2.5 * step, 0.1):
            self.damage = f"{self.name}: cut off after {count} frames, at {end:.2f} of {self._length:.2f} s"
        elif faults:
            self.damage = f"{self.name}: cut off or damaged ({faults[0]}); {count} frames were read"

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """PyAV's container. It is given an open file, so that no name is taken for an address."""
        import av

        with ExitStack() as stack:
            try:
                file = stack.enter_context(self.path.open("rb"))
                if not file.peek(1):
                    raise VideoError(f"{self.name}: the file is empty")
                mp4 = file.peek(8)[4:8] == b"ftyp"
                limits = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
                container = stack.enter_context(av.open(file, "r", container_options=limits))
            except av.FFmpegError as error:
                cause = (
                    "cut off before its index, without which no frame can be read"
                    if mp4
                    else "not a video in a format that facerecon reads, or cut off"
                )
                raise VideoError(f"{self.name}: {cause}") from error
            except OSError as error:
                raise VideoError(f"{self.name}: {error.strerror}") from error
            yield container

    def _stream(self, container: Any) -> Any:
        from av.stream import Disposition

        streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
        if not streams:
            raise VideoError(f"{self.name}: the file holds no moving picture")
        if streams[0].cctx is None:
            raise VideoError(f"{self.name}: FFmpeg has no decoder for its picture")
        return streams[0]


def _decoded(container: Any, stream: Any, faults: list[str]) -> Iterator[Any]:
    """The stream's frames. What cannot be read is passed over, and the first reason goes into `faults`."""
    import av

    def note(fault: str) -> None:
        faults[:] = faults or [fault]

    def packets() -> Iterator[Any]:
        try:
            yield from (packet for packet in container.demux(stream) if packet.size)
        except av.FFmpegError as error:
            note(str(error.strerror))

    for packet in itertools.chain(packets(), [None]):
        try:
            frames = stream.decode(packet)
        except av.FFmpegError as error:
            note(str(error.strerror))
            continue
        if (packet is not None and packet.is_corrupt) or any(frame.is_corrupt for frame in frames):
            note("a frame is incomplete")
        for frame in frames:
            frame.time_base = stream.time_base
            yield frame


def _stated_length(container: Any, stream: Any, start: float) -> float:
    """Seconds of picture that the header promises, or 0. The container's own may be the sound's."""
    if container.format.name == "avi":
        return float(stream.frames * stream.time_base)
    if container.duration_estimation_method == "stream" and stream.duration:
        return float((stream.duration + (stream.start_time or 0)) * stream.time_base) - start
    with suppress(KeyError, ValueError):
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
        return 3600 * hours + 60 * minutes + seconds - start
    return 0.0


def _upright(frame: Any) -> Callable[[np.ndarray], np.ndarray]:
    """What does to an (H, W, ...) array as the display matrix says: quarter turns and mirrors."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    sideways = abs(b) > abs(a)
    down, across = (-1 if value < 0 else 1 for value in ((b, c) if sideways else (d, a)))
    return lambda pixels: (pixels.swapaxes(0, 1) if sideways else pixels)[::down, ::across]


def _to_srgb(frame: Any, exact: bool) -> dict[str, Any]:
    """The reformatter's options. A file that names no matrix gets the one that players assume."""
    options: dict[str, Any] = {"threads": 1, "interpolation": _interpolation(exact)}
    if frame.colorspace == _UNSPECIFIED and frame.height >= 720 and not frame.format.is_rgb:
        options["src_colorspace"] = "ITU709"
    if frame.color_trc in _HDR_CURVES or frame.color_primaries in _WIDE_PRIMARIES:
        options |= {"dst_color_trc": _BT709, "dst_color_primaries": _BT709}
    return options


def _interpolation(exact: bool) -> Any:
    from av.video.reformatter import Interpolation as How

    return How.BICUBIC | How.ACCURATE_RND | How.FULL_CHR_H_INT if exact else How.BILINEAR


def check_video_suffix(suffix: str) -> None:
    if suffix.lower() != ".mp4":
        raise OptionError(f"cannot write a video as '{suffix}': use .mp4")


@contextmanager
def write_video(
    path: Path, like: Video, generated: bool = False
) -> Iterator[Callable[[np.ndarray, Frame], None]]:
    """H.264 in MP4, with the sound of `like`. Gives a function of (H, W, 3) uint8 sRGB and its `Frame`.

    An odd side gains a row or column, which most players need. A `generated` file holds IPTC's digital
    source type in XMP. None of `like`'s metadata is copied.
    """
    import av

    check_video_suffix(path.suffix)
    with growing_file(path) as partial:
        settings = {"movflags": "+faststart", "movie_timescale": str(_TICKS)}
        with (
            av.open(f"file:{partial}", "w", "mp4", container_options=settings) as out,
            like.opened() as source,
        ):
            if generated:
                out.metadata["comment"] = f"Generated by facerecon. Digital source type: {SOURCE_TYPE}"
            picture, sound = (
                _Picture(out, like.rate, "16" if generated else "21"),
                _Sound(out, source, like.start),
            )

            def add(pixels: np.ndarray, frame: Frame) -> None:
                picture.add(pixels, frame)
                sound.copy_until(frame.time)

            yield add
            picture.encode(None)
            sound.copy_until(np.inf)
        if generated:
            with partial.open("ab") as file:
                file.write((24 + len(XMP_MARK)).to_bytes(4) + b"uuid" + _XMP_BOX + XMP_MARK)


class _Picture:
    def __init__(self, out: Any, rate: float, quality: str):
        from av.video.reformatter import VideoReformatter

        self.out, self.reformatter = out, VideoReformatter()
        # Without B-frames, packets come in the order of display, and keep uneven durations.
        options = {"crf": quality, "preset": "veryfast", "bf": "0"}
        self.stream = out.add_stream("libx264", Fraction(rate).limit_denominator(1001), options)
        self.stream.time_base = self.stream.cctx.time_base = Fraction(1, _TICKS)
        codec = self.stream.cctx
        codec.pix_fmt = "yuv420p"
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        self.duration = 0

    def add(self, pixels: np.ndarray, frame: Frame) -> None:
        import av

        height, width, _ = pixels.shape
        if height % 2 or width % 2:
            pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        if not self.stream.cctx.is_open:
            self.stream.cctx.height, self.stream.cctx.width, _ = pixels.shape
        yuv = self.reformatter.reformat(
            av.VideoFrame.from_ndarray(pixels),
            format="yuv420p",
            dst_colorspace="ITU709",
            dst_color_range="MPEG",
            interpolation=_interpolation(exact=True),
            threads=1,
        )
        yuv.pts, yuv.time_base = round(frame.time * _TICKS), Fraction(1, _TICKS)
        self.duration = round(frame.duration * _TICKS)
        self.encode(yuv)

    def encode(self, frame: Any) -> None:
        for packet in self.stream.encode(frame):
            packet.duration = self.duration  # MP4 keeps only the last, and takes the others from the times.
            self.out.mux(packet)


class _Sound:
    """The source's main sound track: as it is where that is AAC, which every player knows, or else as AAC."""

    def __init__(self, out: Any, source: Any, start: float):
        self.out, self.time = out, -np.inf
        self.packets: Iterator[Any] = iter(())
        track = source.streams.best("audio")
        if track is None or track.cctx is None or not track.cctx.sample_rate:
            return
        if track.cctx.name == "aac" and track.cctx.extradata:
            self.stream = out.add_stream_from_template(track)
            self.stream.metadata.clear()
            self.packets = self._copied(source, track, start)
        else:
            rate = track.cctx.sample_rate if track.cctx.sample_rate in (44100, 48000) else 48000
            layout = "mono" if track.cctx.channels == 1 else "stereo"
            # FFmpeg's slower coders can loop for ever on a pure tone after silence.
            self.stream = out.add_stream("aac", rate, {"aac_coder": "fast"}, layout=layout)
            self.stream.cctx.bit_rate = 96_000 * self.stream.cctx.channels
            self.packets = self._encoded(source, track, start, rate)

    def copy_until(self, time: float) -> None:
        while self.time <= time and (packet := next(self.packets, None)) is not None:
            if (now := float(packet.dts * packet.time_base)) > self.time:
                self.time = now
                self.out.mux(packet)

    def _copied(self, source: Any, track: Any, start: float) -> Iterator[Any]:
        import av

        with suppress(av.FFmpegError):  # The picture's reader reports a file that is cut off.
            for packet in source.demux(track):
                if packet.size and packet.pts is not None and not packet.is_corrupt:
                    packet.pts = packet.dts = packet.pts - round(start / float(packet.time_base))
                    packet.stream = self.stream
                    yield packet

    def _encoded(self, source: Any, track: Any, start: float, rate: int) -> Iterator[Any]:
        import av

        resampler, form, at = None, None, None
        for frame in _decoded(source, track, []):
            stated = round(((frame.time or 0) - start) * rate)
            at = stated if at is None or stated > at + rate // 10 else at
            if form != (form := (frame.format.name, frame.layout.name, frame.sample_rate)):
                resampler = av.AudioResampler("fltp", self.stream.cctx.layout, rate)
            frame.pts = None
            for part in resampler.resample(frame) if resampler else ():
                part.pts, part.time_base = at, Fraction(1, rate)
                at += part.samples
                yield from self.stream.encode(part)
        yield from self.stream.encode(None)
