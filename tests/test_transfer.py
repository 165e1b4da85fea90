from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import facerecon
from facerecon.cli import main
from facerecon.errors import NoFaceError, OptionError
from facerecon.geometry.view import WIDE_EXTENT, head_affines
from facerecon.io.pictures import encode, marked
from facerecon.synthesis import mesh
from facerecon.synthesis.mesh.openings import EYES, LOWER_LIP, UPPER_LIP, depth_within, gap
from facerecon.synthesis.options import SwapOptions
from facerecon.synthesis.pasting import paste_back

from .subjects import acting, pixels, subject

CHEEK, NECK, HAIR = np.s_[116:124, 100:108], np.s_[178:184, 120:132], np.s_[25:45, 110:150]


def source_type(file):
    with Image.open(file) as image:
        packet = ElementTree.fromstring(image.info["xmp"])
    return packet.find(".//{http://iptc.org/std/Iptc4xmpExt/2008-02-29/}DigitalSourceType").text


@pytest.fixture(scope="module")
def face(portrait):
    return subject(portrait)


@pytest.fixture(scope="module")
def dark(portrait):
    return subject((portrait[:, ::-1] * [0.55, 0.45, 0.4]).astype(np.uint8))


def test_a_face_that_drives_itself_stays_as_it_was(face, portrait):
    assert np.abs(pixels(mesh.reenact(face, face)) - portrait).mean() < 0.1


@pytest.mark.parametrize("yaw", [-30, 30])
def test_the_head_turns_and_the_shoulders_stay(face, portrait, yaw):
    result = paste_back(mesh.reenact(face, acting(face, yaw)))
    assert subject(result).yaw == pytest.approx(yaw, abs=7)
    assert np.array_equal(np.asarray(result)[235:], portrait[235:])


def test_a_smile_closes_and_opens_again_with_the_drivers_teeth(face):
    resting = acting(face, jawOpen=0)
    resting.sighting.landmarks[LOWER_LIP] = resting.sighting.landmarks[UPPER_LIP]
    closed = subject(paste_back(mesh.reenact(face, resting)))
    opened = subject(paste_back(mesh.reenact(closed, face)))
    marks = [one.sighting.landmarks for one in (face, closed, opened)]
    widths = [float(one[61].dist(one[291])) for one in marks]
    assert min(widths[0], widths[2]) > 1.08 * widths[1]
    assert gap(marks[1]) < 0.5 * gap(marks[0]) < gap(marks[2])

    def redness(one):
        x, y = one.sighting.landmarks[[13, 14]].mean(0).round().long().tolist()
        return (one.photo.pixels[y - 1 : y + 2, x - 6 : x + 7] @ [1.0, -1, 0]).mean()

    assert redness(opened) == pytest.approx(redness(face), abs=10)
    assert redness(opened) < redness(closed) - 5


def test_the_eyes_follow_the_drivers_gaze(face):
    def iris(**gaze):
        marks = subject(paste_back(mesh.reenact(face, acting(face, **gaze)))).sighting.landmarks
        return sum(marks[eye.iris, 0].mean() - marks[eye.lids, 0].mean() for eye in EYES) / 2

    left, right = iris(eyeLookOutLeft=0.7, eyeLookInRight=0.7), iris(eyeLookInLeft=0.7, eyeLookOutRight=0.7)
    assert left - right > 0.003 * face.resolution


def test_a_turn_that_no_warp_can_draw_is_refused(face):
    with pytest.raises(OptionError, match="at most 60"):
        mesh.reenact(face, acting(face, 85))
    with pytest.raises(OptionError, match="at most 55"):
        mesh.swap(face, acting(face, 85), SwapOptions())


def test_a_swap_brings_the_tone_to_face_and_neck_and_leaves_the_rest(face, dark, portrait):
    result = pixels(mesh.swap(dark, face, SwapOptions()))
    for skin in (CHEEK, NECK):
        assert result[skin].mean() < 0.65 * portrait[skin].mean()
    assert np.array_equal(result[HAIR], portrait[HAIR])
    rows, columns = (result != portrait).any(2).nonzero()
    assert 50 < rows.min() < rows.max() < 215 and 65 < columns.min() < columns.max() < 195


def test_graded_regional_and_relit_swaps(face, dark, portrait):
    def swapped(**options):
        return pixels(mesh.swap(dark, face, SwapOptions(**options)))

    none, half, whole = (swapped(amount=amount) for amount in (0, 0.5, 1))
    assert np.abs(none - portrait).mean() < 0.1
    assert half[CHEEK].mean() == pytest.approx((none[CHEEK].mean() + whole[CHEEK].mean()) / 2, abs=10)
    assert swapped(relight=True)[CHEEK].mean() > 1.3 * whole[CHEEK].mean()
    rows, columns = (np.abs(swapped(regions=("nose",)) - portrait).max(2) > 8).nonzero()
    assert len(rows) > 50
    assert np.median(np.hypot(*(np.c_[columns, rows] - face.sighting.landmarks[4].numpy()).T)) < 20


def test_glasses_stay_in_front(face, dark, portrait):
    frames = Image.new("1", (256, 256))
    for x, y in face.sighting.landmarks[[468, 473]].tolist():
        ImageDraw.Draw(frames).rounded_rectangle((x - 18, y - 10, x + 18, y + 14), 7, outline=1, width=3)
    frames = np.asarray(frames)
    target = subject(np.where(frames[..., None], np.uint8([20, 20, 30]), portrait))
    change = np.abs(pixels(mesh.swap(face, target, SwapOptions())) - target.photo.pixels)
    assert (change[frames].max(1) < 30).mean() > 0.85


def test_a_grey_target_stays_grey(face, portrait):
    result = pixels(mesh.swap(face, subject(Image.fromarray(portrait).convert("L")), SwapOptions()))
    assert np.ptp(result, axis=2).max() == 0


def test_fine_detail_survives_a_coarse_generator(portrait):
    large = np.asarray(Image.fromarray(portrait).resize((1024, 1024), Image.Resampling.BICUBIC))
    grain = np.random.default_rng(0).normal(0, 5, (1024, 1024, 1))
    face = subject((large + grain).clip(0, 255).astype(np.uint8))
    drawing, affine = mesh.swap(face, face, SwapOptions()), head_affines(face.params.camera, 64, WIDE_EXTENT)
    result = pixels(drawing.redrawn(drawing.crop(affine, 64) - 0.1, affine))
    cheek = np.s_[460:500, 400:440]
    assert (result - large)[cheek].mean() == pytest.approx(-25.5, abs=4)
    assert (
        np.diff(result[cheek], axis=0).std()
        > 0.85 * np.diff(face.photo.pixels[cheek].astype(int), axis=0).std()
    )
    assert np.array_equal(result[:150], face.photo.pixels[:150])


def test_depth_within_a_ring():
    ring = torch.tensor([[0.0, 0], [4, 0], [4, 4], [0, 4]])
    for corners in (ring, ring.flip(0)):
        depth, outward = depth_within(torch.tensor([[1.0, 2], [6, 2]]), corners)
        assert depth.tolist() == pytest.approx([1, -2])
        assert outward.flatten().tolist() == pytest.approx([-1, 0, 1, 0])


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tif"])
def test_the_mark_is_in_every_file(tmp_path, suffix):
    image = marked(Image.new("RGB", (8, 8)))
    image.save(tmp_path / f"saved{suffix}")
    (tmp_path / f"written{suffix}").write_bytes(encode(image, suffix))
    for file in tmp_path.iterdir():
        assert source_type(file).endswith("/digitalsourcetype/compositeWithTrainedAlgorithmicMedia")


def test_the_commands_pick_a_face_of_a_group(portrait, dark, tmp_path, device):
    group, source, out = (str(tmp_path / f"{name}.png") for name in ("group", "source", "out"))
    pair = np.hstack([portrait, portrait[:, ::-1]])
    Image.fromarray(pair).save(group)
    Image.fromarray(dark.photo.pixels).save(source)
    for words, changed in (
        (["swap", source, group, "--target-face", "2"], [False, True]),
        (["reenact", group, source, "--source-face", "1"], [True, False]),
    ):
        assert main([*words, "--out", out, "--method", "mesh", "--device", device]) == 0
        differs = np.asarray(Image.open(out)) != pair
        assert [differs[:, :230].any(), differs[:, 282:].any()] == changed
        assert source_type(out)


def test_a_picture_without_a_face_is_named_and_nothing_is_written(astronaut_file, tmp_path, capsys):
    Image.new("RGB", (96, 96), "white").save(wall := tmp_path / "wall.png")
    assert main(["swap", str(astronaut_file), str(wall), "--out", str(tmp_path / "out.png")]) == 1
    assert "wall.png: no face was found in the target" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [wall]
    with pytest.raises(NoFaceError, match="in the source"):
        facerecon.reenact(wall, astronaut_file)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "other"}, "method is one of mesh"),
        ({"regions": "hair"}, "a region is one of"),
        ({"amount": float("nan")}, "amount runs from 0 to 1"),
        ({"source_face": 0}, "counted from 1"),
        ({"target_face": 2}, "the target shows 1 face"),
    ],
)
def test_wrong_options_are_refused(portrait, options, cause):
    with pytest.raises(OptionError, match=cause):
        facerecon.swap(portrait, portrait, **options)


def test_an_output_that_loses_the_mark_or_a_photo_is_refused(astronaut_file, tmp_path, capsys):
    photo = str(astronaut_file)
    for out, cause in ((str(tmp_path / "out.bmp"), "with its mark"), (photo, "would overwrite")):
        assert main(["reenact", photo, photo, "--out", out]) == 1
        assert cause in capsys.readouterr().err


def test_neither_generative_weights_nor_dlib_are_needed(portrait, monkeypatch):
    monkeypatch.setattr("facerecon.perception.identity._network", None)
    monkeypatch.setattr("facerecon.renderers.gar.weights._networks", None)
    for function in (facerecon.swap, facerecon.reenact):
        assert function(portrait, portrait).size == (256, 256)
