import csv
import functools
import json
import runpy
import sys
import threading
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import facerecon
from facerecon.cli import main
from facerecon.errors import DownloadError, NoFaceError, OptionError, OtherFaceWarning, TurnedFaceWarning
from facerecon.io.pictures import SOURCE_TYPE
from facerecon.io.video import Video
from facerecon.perception.threads import ahead, in_order
from facerecon.reconstruction.tracking import likeness, tables, tracker
from facerecon.synthesis import mesh, transfer
from facerecon.synthesis.sources import find_views

from .films import film, tone_starts

SMILE = {"mouthSmileLeft": 0.9, "mouthSmileRight": 0.9}
EMPTY = np.full((256, 256, 3), 128, np.uint8)


@pytest.fixture(scope="module", autouse=True)
def one_key_frame():
    """Each more takes a third of a second."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tracker, "_KEY_FRAMES", 1)
        yield


@pytest.fixture(scope="module")
def acted():
    """Pictures of a second person: the built-in head, at a yaw and with some expression."""
    from facerecon.bfm import load_model
    from facerecon.fitting.plausibility import USUAL_LIGHT
    from facerecon.io.pictures import to_image
    from facerecon.reconstruction.drawing import turned
    from facerecon.renderers.mesh import render_mesh

    model = load_model(device="cpu")

    @functools.cache
    def draw(yaw=0, **expression):
        params = turned(model.mean_params(size=(512, 512)), yaw).replace(
            expression=torch.tensor([[float(expression.get(name, 0)) for name in model.expression_names]]),
            light=torch.tensor(USUAL_LIGHT)[None, :, None].expand(1, 9, 3),
        )
        return np.asarray(to_image(render_mesh(model, params, (512, 512)).over(0.5)[0]).reduce(2))

    return draw


def noisy(pictures, sigma=4):
    return np.random.default_rng(0).normal(pictures, sigma).clip(0, 255).astype(np.uint8)


def read_table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def places(heads):
    """Which half of a 512 pixel wide picture each frame's head is in."""
    return "".join("LR"[int(head.landmarks_2d[30, 0] > 256)] if head.tracked else "-" for head in heads)


def test_the_command_writes_a_row_for_every_frame_the_head_and_the_overlay(acted, tmp_path, device, capsys):
    pictures = [EMPTY] + [acted()] * 6 + [EMPTY] * 5 + [acted(**SMILE)] * 6
    times = np.cumsum([0] + [0.03, 0.06] * 8 + [0.03])
    video, out = film(tmp_path / "a.mp4", pictures, times, "libx265", "aac"), tmp_path / "out"
    assert main(["track", str(video), "--out", str(out), "--live-link", "--device", device]) == 0
    assert "12 of 18 frames tracked" in capsys.readouterr().out

    rows = read_table(out / "blendshapes.csv")
    assert "".join(row["tracked"] for row in rows) == "011111100000111111"
    assert [float(row["time"]) for row in rows] == pytest.approx(times, abs=1e-3)
    assert list(rows[0])[3:11] == list(tables.POSE_COLUMNS) and len(rows[0]) == 11 + 52
    assert float(rows[12]["mouthSmileLeft"]) - float(rows[6]["mouthSmileLeft"]) > 0.2

    live = read_table(out / "live_link_face.csv")
    assert list(live[0])[:3] == ["Timecode", "BlendShapeCount", "EyeBlinkLeft"] and len(live[0]) == 63
    assert (
        live[-1]["Timecode"] == "00:00:00:45.000" and live[-1]["MouthSmileLeft"] == rows[-1]["mouthSmileLeft"]
    )

    content = (out / "head.glb").read_bytes()
    scene = json.loads(content[20 : 20 + int.from_bytes(content[12:16], "little")])
    (animation,) = scene["animations"]
    assert {channel["target"]["path"] for channel in animation["channels"]} == {
        "weights",
        "rotation",
        "translation",
    }
    assert scene["accessors"][animation["samplers"][0]["input"]]["count"] == 18

    overlay = list(Video(out / "overlay.mp4"))
    assert [frame.time for frame in overlay] == pytest.approx(times, abs=1e-3)
    assert tone_starts(out / "overlay.mp4") == pytest.approx(0.4, abs=0.005)
    changes = [
        np.abs(f.photo.pixels - p.astype(float)).mean() for f, p in zip(overlay, pictures, strict=True)
    ]
    assert changes[9] < 1 < 3 < changes[3]


def test_a_still_head_stays_still_under_noise(portrait, tmp_path, device):
    frames, stream = noisy([portrait] * 25), facerecon.Tracker(device=device)
    for heads in (
        facerecon.track(film(tmp_path / "a.mp4", frames), device=device),
        list(map(stream, frames)),
    ):
        for name in ("jawOpen", "eyeBlinkLeft", "browInnerUp"):
            assert np.std([head.expression[name] for head in heads]) < 0.01
        assert np.std([head.landmarks_2d for head in heads], 0).mean() < 0.15
        assert all(torch.equal(head.params.shape, heads[0].params.shape) for head in heads)


def test_one_frames_blink_and_one_frames_closed_lips_survive(acted, tmp_path):
    frames = [acted(jawOpen=0.4)] * 14
    frames[4], frames[9] = acted(jawOpen=0.4, eyeBlinkLeft=1, eyeBlinkRight=1), acted()
    frames, stream = noisy(frames, 2), facerecon.Tracker(fps=25, device="cpu")
    for heads in (facerecon.track(film(tmp_path / "a.mp4", frames), device="cpu"), list(map(stream, frames))):
        blinks = [head.expression["eyeBlinkLeft"] for head in heads]
        lips = [head.landmarks_2d[66, 1] - head.landmarks_2d[62, 1] for head in heads]
        assert blinks[4] > 0.6 and max(blinks[3], blinks[5]) < 0.3
        assert lips[9] < 1.5 and min(lips[8], lips[10]) > 6


def test_pose_and_gaze_have_the_stated_signs_and_a_profile_is_followed(acted):
    stream = facerecon.Tracker(device="cpu")
    stream(acted())
    assert stream(acted(eyeLookOutLeft=1, eyeLookInRight=1)).gaze[0] > 8
    yaws = range(0, 90, 10)
    assert [stream(acted(yaw)).angles[0] for yaw in yaws] == pytest.approx(list(yaws), abs=8)


def test_the_animation_puts_the_head_where_the_frames_show_it(acted, tmp_path):
    frames = [np.roll(acted(5 * step), 3 * step, (0, 1)) for step in range(5)]
    track = facerecon.track(film(tmp_path / "a.mp4", frames), device="cpu")
    animation, model = track.animation, track.face.model
    moved = (
        model.landmarks().on(model(track.params)) @ animation.rotations.mT + animation.translations[:, None]
    )
    assert np.abs(animation.camera.project(moved[-1:])[0].numpy() - track[-1].landmarks_2d).max() < 0.01
    assert track.angles[-1, 0] == pytest.approx(20, abs=4)


def test_a_larger_second_person_does_not_steal_the_track(acted, portrait, tmp_path):
    scenes = [(portrait, EMPTY), (portrait, acted()), (EMPTY, acted()), (acted(), EMPTY), (acted(), portrait)]
    frames = [np.hstack(scene) for scene in scenes for _ in range(3)]
    with pytest.warns(OtherFaceWarning, match="6 frames"):
        assert places(facerecon.track(film(tmp_path / "a.mp4", frames), device="cpu")) == "LLLLLL------RRR"
    assert places(map(facerecon.Tracker(face=1, device="cpu"), frames[3:5])) == "LL"


def test_after_a_cut_only_the_same_person_is_followed_and_without_lag(acted, portrait):
    closer = np.asarray(Image.fromarray(portrait).resize((256, 256), box=(10, 10, 200, 200)))
    stream, alone = facerecon.Tracker(device="cpu"), facerecon.Tracker(device="cpu")(closer)
    heads = [stream(frame) for frame in (portrait, portrait, closer, acted(), acted(), portrait)]
    assert [head.tracked for head in heads] == [True, True, True, False, False, True]
    assert np.abs(heads[2].landmarks_2d - alone.landmarks_2d)[17:].mean() < 1.5
    assert heads[3].expression is None


def test_the_recogniser_is_needed_only_for_an_unfamiliar_face(acted, portrait, monkeypatch):
    lit = (portrait * np.linspace(0.2, 1, 256)[:, None] ** 2)[:, ::-1].astype(np.uint8)
    frames, stream = (portrait, EMPTY, portrait, acted(), lit), facerecon.Tracker(device="cpu")
    assert [stream(frame).tracked for frame in frames] == [True, False, True, False, True]

    def offline(chips):
        raise DownloadError("no index")

    monkeypatch.setattr(likeness, "embed", offline)
    again = facerecon.Tracker(person=stream.face, device="cpu")
    with warnings.catch_warnings(action="error", category=OtherFaceWarning):
        assert [again(frame).tracked for frame in frames[:3]] == [True, False, True]
    with pytest.warns(OtherFaceWarning, match="without the recogniser"):
        assert [again(frame).tracked for frame in (acted(), lit, portrait)] == [False, False, True]
    assert np.allclose(again.face.shape, stream.face.shape, atol=1e-3)


def test_frames_are_not_kept(portrait, tmp_path, monkeypatch):
    alive, counts, frames = weakref.WeakSet(), [], Video.frames

    def counted(video, exact=True):
        for frame in frames(video, exact):
            alive.add(frame.photo)
            counts.append(len(alive))
            yield frame

    monkeypatch.setattr(Video, "frames", counted)
    assert len(facerecon.track(film(tmp_path / "a.mp4", [portrait] * 60), device="cpu")) == 60
    assert max(counts) < 15


def test_a_cut_off_file_is_tracked_as_far_as_it_goes(portrait, tmp_path, capsys):
    video = film(tmp_path / "a.mkv", noisy([portrait] * 12))
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    assert main(["track", str(video), "--out", str(tmp_path / "out"), "--no-overlay"]) == 0
    assert "cut off after" in capsys.readouterr().err
    assert 0 < len(read_table(tmp_path / "out" / "blendshapes.csv")) < 12
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["blendshapes.csv", "head.glb"]


def test_bad_input_is_refused_and_nothing_is_written(tmp_path):
    video, threads = film(tmp_path / "overlay.mp4", [EMPTY] * 3), threading.active_count()
    with pytest.raises(NoFaceError, match="no face"):
        facerecon.track(video, tmp_path / "out")
    for folder, cause in ((tmp_path, "overwrite"), (video, "in the way")):
        with pytest.raises(OptionError, match=cause):
            facerecon.track(video, folder)
    assert list(tmp_path.iterdir()) == [video] and threading.active_count() == threads
    stream = facerecon.Tracker()
    assert not stream.update(EMPTY, 1.0).tracked and stream.face is None
    for frame, time, cause in ((EMPTY, 0.5, "time"), (EMPTY[1:], 2, "shape")):
        with pytest.raises(OptionError, match=cause):
            stream.update(frame, time)


def test_timecodes_suit_the_rate_that_unreal_infers():
    def codes(*times):
        zeros = [np.zeros((len(times), *shape)) for shape in ((52,), (3,), (2, 2))]
        return [row[0] for row in tables.live_link_rows(tables.LIVE_LINK_SHAPES, np.array(times), *zeros)][1:]

    assert codes(0.04, 0.4) == ["00:00:00:01.200", "00:00:00:12.000"]
    assert codes(0.6, 3661.9999999) == ["00:00:00:36.000", "01:01:02:00.000"]


def test_threads_keep_the_order_and_pass_errors_on():
    assert list(in_order(abs, ahead(iter(range(-9, 0)), 2), 3)) == list(range(9, 0, -1))
    with pytest.raises(ZeroDivisionError):
        list(ahead((1 / value for value in (1, 0, 2)), 2))


@pytest.mark.parametrize("task", ["swap", "reenact"])
def test_a_video_is_redrawn_without_flicker_and_keeps_its_sound(task, acted, portrait, tmp_path, device):
    source, out = tmp_path / "source.png", tmp_path / "out.mp4"
    Image.fromarray(acted()).save(source)
    times = [0, 0.04, 0.2, 0.24, 0.45, 0.5, 0.6]
    video = film(tmp_path / "a.mp4", [*noisy([portrait] * 6, 2), EMPTY // 2], times, sound="aac")
    assert main([task, str(source), str(video), "--out", str(out), "--device", device]) == 0
    frames = list(Video(out))
    assert [frame.time for frame in frames] == pytest.approx(times, abs=1e-3)
    assert tone_starts(out) == pytest.approx(0.4, abs=0.005) and SOURCE_TYPE.encode() in out.read_bytes()
    *drawn, blank = (frame.photo.pixels.astype(float) for frame in frames)
    assert np.abs(blank - (EMPTY // 2 if task == "swap" else acted())).mean() < 1
    face = np.s_[..., 80:170, 90:170, :]
    assert np.abs(drawn[0] - (portrait if task == "swap" else acted()))[face].mean() > 5
    assert np.abs(np.diff(drawn, axis=0))[face].mean() < 1.2


def test_frames_that_a_method_refuses_are_left_and_counted(acted, portrait, tmp_path, monkeypatch):
    monkeypatch.setattr(mesh.swapping, "MAX_TURN", 20)
    video = film(tmp_path / "a.mp4", [acted(yaw) for yaw in (0, 12, 30)])
    with pytest.warns(TurnedFaceWarning, match="1 frames"):
        first, _, last = facerecon.swap(portrait, video, device="cpu")
    originals = [frame.photo.pixels for frame in Video(video)]
    assert np.array_equal(last, originals[2]) and not np.array_equal(first, originals[0])
    with pytest.raises(OptionError, match="overwrite"):
        facerecon.swap(portrait, video, device="cpu").save(video)
    assert main(["swap", "absent.png", str(video), "--out", str(tmp_path / "out.png")]) == 1


def test_a_source_of_several_views_gives_the_nearest_or_all(acted, tmp_path, monkeypatch):
    video = film(tmp_path / "a.mp4", [acted(yaw) for yaw in (0, 0, 12, 24, 24)])
    views = find_views([video, acted(-25)], None, torch.device("cpu"))
    assert sorted(abs(view.yaw) for view in views[:3]) == pytest.approx([0, 12, 24], abs=5)
    assert abs(views[0].yaw) < 5 and len(views) == 4
    _, photo = transfer._prepared(mesh, None, views, views[-1].params)
    assert photo is views[-1].photo

    given = []
    monkeypatch.setattr(transfer, "find_views", lambda *_: views)
    monkeypatch.setattr(mesh, "prune", lambda sources: sources[:2], raising=False)
    monkeypatch.setattr(mesh, "swap_views", print, raising=False)
    monkeypatch.setattr(
        mesh,
        "reenact_views",
        lambda kept, driver: given.append(kept) or mesh.reenact(kept[0], driver),
        raising=False,
    )
    assert facerecon.reenact(video, acted(10), device="cpu").size == (256, 256)
    assert given == [views[:2]]


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["track.py", "--out", str(tmp_path), "--frames", "6"])
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "track.py"))
    assert capsys.readouterr().out.count("yaw") == 6
