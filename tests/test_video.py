from xml.etree import ElementTree

import numpy as np
import pytest

from facerecon.errors import OptionError, VideoError
from facerecon.io.pictures import SOURCE_TYPE
from facerecon.io.video import Video, is_video, write_video

from .films import film, tone_starts


def copy(source, path, generated=False):
    video = Video(source)
    with write_video(path, video, generated) as add:
        for frame in video:
            add(frame.photo.pixels, frame)
    return Video(path)


def error(pixels, expected):
    return np.abs(pixels.astype(float) - expected).mean()


@pytest.fixture(scope="module")
def pan(astronaut):
    return [astronaut[40:136, 150 + step : 278 + step] for step in range(30)]


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("a.mp4", "libx264", "yuv420p"),
        ("a.mov", "libx265", "yuv420p10le"),
        ("a.mkv", "ffv1", "bgr0"),
        ("a.avi", "mjpeg", "yuvj420p"),
        ("a.ts", "libx264", "yuv420p"),
        ("a.mpg", "mpeg2video", "yuv420p"),
    ],
)
def test_whole_files_give_every_frame(tmp_path, pan, name, codec, pixels):
    video = Video(film(tmp_path / name, pan, codec=codec, pixels=pixels))
    frames = list(video)
    assert [frame.time for frame in frames] == pytest.approx(np.arange(30) / 25, abs=1e-3)
    assert video.size == (96, 128) and video.damage is None and is_video(video.path)
    assert error(frames[-1].photo.pixels, pan[-1]) < 5


@pytest.mark.parametrize(("turns", "mirror"), [(1, False), (2, False), (3, False), (0, True), (1, True)])
def test_a_phones_rotation_is_undone(tmp_path, pan, turns, mirror):
    stored = [np.rot90(picture[:, ::-1] if mirror else picture, -turns) for picture in pan[:2]]
    path = film(
        tmp_path / "a.mp4", stored, prepare=lambda s: s.set_display_rotation(90 * turns, hflip=mirror)
    )
    for video in (Video(path), copy(path, tmp_path / "b.mp4")):
        assert video.size == (96, 128)
        assert error(next(iter(video)).photo.pixels, pan[0]) < 6


def test_wide_pixels_become_square(tmp_path, pan):
    def widen(stream):
        stream.cctx.sample_aspect_ratio = 2

    video = Video(film(tmp_path / "a.mp4", [pan[0][:, ::2]], prepare=widen))
    assert next(iter(video)).photo.pixels.shape == (96, 128, 3)


def test_an_odd_size_is_read_whole_and_written_even(tmp_path, pan):
    path = film(tmp_path / "a.mp4", [picture[:95, :127] for picture in pan[:2]], pixels="yuv444p")
    assert Video(path).size == (95, 127)
    assert error(next(iter(copy(path, tmp_path / "b.mp4"))).photo.pixels[:95, :127], pan[0][:95, :127]) < 6


@pytest.mark.parametrize(("name", "sound"), [("a.mp4", "aac"), ("a.mkv", "pcm_s16le"), ("a.ts", "mp2")])
def test_a_copy_keeps_uneven_times_the_sound_and_the_colours(tmp_path, pan, name, sound):
    times = np.cumsum([0, *[0.02, 0.07, 0.033] * 9, 0.3, 0.04])
    path = film(tmp_path / name, pan, times, sound=sound)
    frames = list(copy(path, tmp_path / "b.mp4"))
    assert [frame.time for frame in frames] == pytest.approx(times, abs=1e-3)
    assert tone_starts(tmp_path / "b.mp4") == pytest.approx(0.4, abs=0.005)
    assert frames[0].photo.pixels.mean((0, 1)) == pytest.approx(
        next(iter(Video(path))).photo.pixels.mean((0, 1)), abs=0.5
    )


@pytest.mark.parametrize(
    ("name", "codec", "settings"),
    [
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("a.mkv", "libx264", {}),
        ("a.avi", "mpeg4", {}),
        ("a.mpg", "mpeg2video", {}),
    ],
)
def test_a_cut_off_file_gives_what_it_has_and_says_so(tmp_path, pan, name, codec, settings):
    noise = np.random.default_rng(0).integers(0, 20, (30, 96, 128, 3), np.uint8)
    path = film(tmp_path / name, np.array(pan) // 2 + noise, codec=codec, **settings)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    video = Video(path)
    assert 3 < len(list(video)) < 30
    assert "cut off" in video.damage


def test_what_is_no_video_gets_a_message_that_names_the_cause(tmp_path, pan):
    whole = film(tmp_path / "whole.mp4", pan).read_bytes()
    cases = {b"": "empty", b"some text": "not a video", whole[: len(whole) // 2]: "cut off before its index"}
    cases[b"ffconcat version 1.0\nfile whole.mp4\n"] = "not a video"
    for content, cause in cases.items():
        (tmp_path / "a.mp4").write_bytes(content)
        with pytest.raises(VideoError, match=cause):
            Video(tmp_path / "a.mp4")
    with pytest.raises(VideoError, match="No such file"):
        Video(tmp_path / "absent.mp4")


def test_only_a_generated_file_is_marked(tmp_path, pan):
    path = film(tmp_path / "a.mp4", pan[:3])
    assert SOURCE_TYPE.encode() not in copy(path, tmp_path / "plain.mp4").path.read_bytes()
    content, boxes = copy(path, tmp_path / "made: 100%d.mp4", generated=True).path.read_bytes(), {}
    while content:
        size = int.from_bytes(content[:4])
        boxes[content[4:8]], content = content[8:size], content[size:]
    assert boxes[b"uuid"][:16].hex() == "be7acfcb97a942e89c71999491e3afac"
    assert ElementTree.fromstring(boxes[b"uuid"][16:]).findtext(".//{*}DigitalSourceType") == SOURCE_TYPE


def test_a_failed_write_leaves_nothing(tmp_path, pan):
    video = Video(film(tmp_path / "a.mp4", pan[:3]))
    with pytest.raises(KeyboardInterrupt), write_video(tmp_path / "b.mp4", video) as add:
        add(pan[0], next(iter(video)))
        raise KeyboardInterrupt
    with pytest.raises(OptionError, match="mp4"), write_video(tmp_path / "b.gif", video):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]
