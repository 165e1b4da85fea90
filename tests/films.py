"""Making and reading the tests' videos."""

from fractions import Fraction

import av
import numpy as np

from facerecon.io.video import Video


def film(path, frames, times=None, codec="libx264", sound=None, pixels="yuv420p", prepare=None, **settings):
    """A file as another program would save it. Its sound is silence, with a tone from 0.4 s."""
    times = [index / 25 for index in range(len(frames))] if times is None else times
    with av.open(path, "w", container_options=settings) as out:
        options = {"libx264": {"crf": "12"}, "libx265": {"x265-params": "log-level=none", "crf": "12"}}
        stream = out.add_stream(codec, 25, options.get(codec, {"qmax": "2"}))
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = pixels
        if codec.startswith("lib"):
            stream.cctx.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        if sound:
            track = out.add_stream(
                sound, 48000, {"aac_coder": "fast"} if sound == "aac" else {}, layout="mono"
            )
            clock = np.arange(round((times[-1] + 0.04) * 48000)) / 48000
            tone = av.AudioFrame.from_ndarray(
                np.float32(np.sin(clock * 3000) * (clock > 0.4) / 2)[None], "flt", "mono"
            )
            tone.sample_rate, tone.pts = 48000, 0
            out.mux([*track.encode(tone), *track.encode(None)])
        for picture, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture))
            frame.pts, frame.time_base = round(time * 1000), Fraction(1, 1000)
            out.mux(stream.encode(frame))
        out.mux(stream.encode(None))
    return path


def tone_starts(path):
    """Seconds after the first frame."""
    with av.open(path) as file:
        for frame in file.decode(audio=0):
            if (loud := np.flatnonzero(np.abs(frame.to_ndarray()[0]) > 0.2)).size:
                return frame.time + loud[0] / frame.sample_rate - Video(path).start
