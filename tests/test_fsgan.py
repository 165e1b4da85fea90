from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import facerecon
from facerecon.cli import main
from facerecon.synthesis import fsgan
from facerecon.synthesis.fsgan.faces import Parts
from facerecon.synthesis.options import SwapOptions

from .subjects import acting, pixels, subject

LIP, EYES, HAIR = np.s_[149:153, 120:134], np.s_[94:108, 98:160], np.s_[:50]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def redness(picture):
    return picture[LIP][..., 0].mean() - picture[LIP][..., 2].mean()


@pytest.fixture(scope="module")
def face(portrait):
    return subject(portrait)


@pytest.fixture(scope="module")
def painted(portrait):
    """Darker, and with blue lipstick."""
    picture = (portrait * [0.6, 0.5, 0.45]).astype(np.uint8)
    picture[LIP] = 70, 60, 130
    return subject(picture)


def test_a_face_that_drives_itself_stays_and_needs_the_prior_for_that(face, portrait):
    aided, unaided = (
        np.abs(pixels(fsgan.reenact(face, face, parts)) - portrait)[90:160, 95:160].mean()
        for parts in (Parts(), Parts(prior=False))
    )
    assert aided < 5
    assert aided < unaided < 30


@pytest.mark.parametrize("yaw", [-20, 42])
def test_the_head_turns_in_one_step_or_several(face, portrait, yaw):
    driver = acting(face, yaw)
    result, direct = (pixels(fsgan.reenact(face, driver, Parts(stepwise=steps))) for steps in (True, False))
    assert subject(result.astype(np.uint8)).yaw == pytest.approx(driver.yaw, abs=8)
    assert np.array_equal(result, direct) == (yaw == -20)


def test_a_swap_brings_the_features_in_the_targets_tone(face, painted, portrait):
    result = pixels(fsgan.swap(painted, face, SwapOptions()))
    pasted = pixels(fsgan.swap(painted, face, SwapOptions(), Parts(blending=False)))
    nose = np.s_[108:124, 122:132]
    assert np.abs(result - portrait)[nose].mean() < 15 < 50 < np.abs(pasted - portrait)[nose].mean()
    assert redness(result) < redness(portrait) - 40
    assert np.array_equal(result[HAIR], portrait[HAIR])
    assert np.array_equal(result[185:], portrait[185:])


def test_what_covers_the_target_stays_and_what_covers_the_source_is_inpainted(face, portrait):
    image = Image.fromarray(portrait)
    ImageDraw.Draw(image).rectangle((60, 116, 112, 130), (20, 60, 150))
    covered, bar = subject(image), np.s_[119:128, 92:109]
    assert np.abs(pixels(fsgan.swap(face, covered, SwapOptions())) - np.asarray(image))[bar].mean() < 2
    assert np.abs(pixels(fsgan.swap(covered, face, SwapOptions())) - portrait)[bar].mean() < 25


def test_the_options_limit_a_swap(face, painted, portrait):
    def change(**options):
        return np.abs(pixels(fsgan.swap(painted, face, SwapOptions(**options))) - portrait)

    lips = change(regions=("lips",))
    assert lips[EYES].max() == 0 < lips[LIP].mean()
    assert change(amount=0).max() == 0
    assert change(amount=0.5)[LIP].mean() == pytest.approx(change()[LIP].mean() / 2, rel=0.3)


def test_relighting_takes_the_targets_fitted_light(face):
    light = face.params.light.clone()
    light[:, 1:4] += 0.3 * light[:, :1]
    target = replace(face, params=face.params.replace(light=light))
    plain, relit = (pixels(fsgan.swap(face, target, SwapOptions(relight=on))) for on in (False, True))
    assert np.abs(relit - plain)[90:160, 95:160].mean() > 0.5


def test_the_view_nearest_the_pose_gives_the_face(face, painted, portrait):
    sources = [acting(face, -2), acting(painted, 2)]
    near, far = (pixels(fsgan.swap_views(sources, acting(face, yaw), SwapOptions())) for yaw in (2, -2))
    assert redness(near) < redness(far) - 40
    result = pixels(fsgan.reenact_views([acting(face, -3), painted], face))
    assert np.array_equal(result[230:], portrait[230:])
    assert redness(result) < redness(portrait) - 40


def test_both_functions_run_on_each_device(portrait, device):
    for function in facerecon.swap, facerecon.reenact:
        result = np.asarray(function(portrait, portrait[:, ::-1], method="fsgan", device=device))
        assert result.shape == portrait.shape
        assert subject(result).yaw == pytest.approx(subject(portrait[:, ::-1]).yaw, abs=4)


def test_the_command_marks_its_result(portrait, tmp_path):
    Image.fromarray(portrait).save(photo := tmp_path / "a.png")
    assert main(["swap", str(photo), str(photo), "--method", "fsgan", "--out", str(tmp_path / "b.png")]) == 0
    with Image.open(tmp_path / "b.png") as result:
        assert b"compositeWithTrainedAlgorithmicMedia" in result.info["xmp"]
