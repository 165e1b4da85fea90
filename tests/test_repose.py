import json
import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import facerecon
from facerecon.bfm import FaceParams
from facerecon.cli import main
from facerecon.errors import ModelError, NoFaceError, OptionError
from facerecon.evaluation.verification import verification_scores
from facerecon.fitting.inversion import appearance
from facerecon.geometry.camera import facing_camera
from facerecon.geometry.rotations import matrix_to_angles
from facerecon.io.pictures import SOURCE_TYPE, to_image
from facerecon.nn.discriminators import AutoEncoderDiscriminator
from facerecon.nn.trained import SHIPPED
from facerecon.perception.identity import SAME_PERSON, embed_faces
from facerecon.renderers.gar import Look
from facerecon.synthesis import reposing
from facerecon.synthesis.faceid_gan.drawing import generate
from facerecon.synthesis.faceid_gan.weights import load_networks
from facerecon.synthesis.mesh.carrying import landmarks
from facerecon.synthesis.mesh.openings import gap
from facerecon.synthesis.mesh.posing import posed_params
from facerecon.synthesis.pasting import paste_back
from facerecon.synthesis.poses import Pose
from facerecon.training.recipe import Setup
from facerecon.training.recipes.faceid_gan import FaceIdGan
from facerecon.training.trainer import train

from .subjects import subject

CPU = torch.device("cpu")
trained = pytest.mark.skipif(
    not (os.environ.get("FACERECON_FACEID_GAN") or any(SHIPPED.glob("faceid-*"))),
    reason="needs FaceID-GAN's trained weights",
)
BY_METHOD = pytest.mark.parametrize("method", ["mesh", pytest.param("faceid-gan", marks=trained)])


def reposed(face, method="mesh", **pose):
    with torch.no_grad():
        return paste_back(reposing.draw(face, posed_params(face, Pose(**pose)), method))


def distance(one, other):
    return embed_faces([one.photo, other.photo], [one.sighting, other.sighting]).diff(dim=0).norm()


def pitch(params):
    return float(matrix_to_angles(facing_camera(params.camera.as_seen))[0, 1])


@pytest.fixture(scope="module")
def portrait(astronaut):
    return astronaut[:256, 64:384].copy()


@pytest.fixture(scope="module")
def face(portrait):
    return subject(portrait)


@pytest.fixture(scope="module")
def turned_face(face):
    return subject(reposed(face, yaw=38))


@BY_METHOD
def test_the_same_person_turns_to_the_right(portrait, face, method, device):
    image = facerecon.repose(portrait, yaw=25, method=method, device=device)
    assert image.size == (320, 256)
    assert np.array_equal(np.asarray(image)[-5:, -5:], portrait[-5:, -5:])
    result = subject(image)
    assert result.yaw == pytest.approx(25, abs=7)
    assert result.sighting.landmarks[4, 0] > face.sighting.landmarks[4, 0] + 10
    assert distance(result, face) < SAME_PERSON


@BY_METHOD
def test_yaw_is_absolute(face, turned_face, method):
    assert turned_face.yaw > 28
    result = subject(reposed(turned_face, method, yaw=0))
    assert abs(result.yaw) < 7
    assert distance(result, face) < SAME_PERSON


@pytest.mark.parametrize("method", ["gar", pytest.param("faceid-gan", marks=trained)])
def test_a_generator_draws_the_face_and_the_mesh_the_rest(face, method, monkeypatch, device):
    monkeypatch.setattr(reposing, "invert", lambda *given: appearance.invert(*given, tuning_steps=0))
    monkeypatch.setattr(appearance, "STYLE_STEPS", 1)
    monkeypatch.setattr(appearance, "NOISE_STEPS", 1)
    warped = np.asarray(reposed(face, yaw=0)).astype(int)
    change = np.abs(np.asarray(facerecon.repose(face.photo, 0, method=method, device=device)) - warped)
    assert change[90:150, 135:185].mean() > 3
    assert change[:50].mean() < 0.5


@trained
def test_the_generator_alone_keeps_the_person(face, turned_face):
    crop = generate(turned_face, posed_params(turned_face, Pose(yaw=0)))
    result = subject(ImageOps.expand(to_image(crop[0]), 32, "grey"))
    assert abs(result.yaw) < 7
    assert distance(result, face) < SAME_PERSON


def test_pitch_is_absolute_and_lifts_the_nose(face):
    posed = posed_params(face, Pose(yaw=-20, pitch=15))
    assert pitch(posed) == pytest.approx(15, abs=1.5)
    assert replace(face, params=posed).yaw == pytest.approx(-20, abs=1.5)
    raised = subject(reposed(face, pitch=pitch(face.params) + 20))
    assert raised.sighting.landmarks[4, 1] < face.sighting.landmarks[4, 1] - 8
    assert raised.yaw == pytest.approx(face.yaw, abs=4)


def test_an_expression_changes_only_what_it_names(face):
    opened = subject(reposed(face, expression={"jawOpen": 0.7}))
    assert gap(landmarks(opened)) > gap(landmarks(face)) + 0.008
    assert opened.sighting.landmarks[4].dist(face.sighting.landmarks[4]) < 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to change"),
        ({"yaw": 61}, "yaw runs from -60 to 60"),
        ({"yaw": float("nan")}, "yaw runs"),
        ({"yaw": "30"}, "yaw runs"),
        ({"pitch": -40}, "pitch runs from -30 to 30"),
        ({"expression": {"jawOpen": 2}}, "jawOpen runs from 0 to 1"),
        ({"expression": {"grin": 1}}, "not 'grin'"),
        ({"expression": "smile"}, "maps names to weights"),
        ({"yaw": 0, "method": "e4s"}, "method is one of"),
    ],
)
def test_bad_options_are_refused_before_the_photo_is_read(options, message):
    with pytest.raises(OptionError, match=message):
        facerecon.repose("no such file.jpg", **options)


def test_too_far_a_turn_and_no_face_are_refused(turned_face):
    with pytest.raises(OptionError, match="would turn the head by"):
        posed_params(turned_face, Pose(yaw=-60))
    with pytest.raises(NoFaceError):
        facerecon.repose(np.full((128, 128, 3), 90, np.uint8), yaw=0)


def test_the_command_writes_a_marked_picture_and_spares_its_photo(portrait, tmp_path, capsys):
    photo, out = tmp_path / "me.png", tmp_path / "out.jpg"
    Image.fromarray(portrait).save(photo)
    options = ["--yaw", "-20", "--pitch", "5", "--expression", "jawOpen=0.3", "eyeBlinkLeft=1"]
    assert main(["repose", str(photo), *options, "--out", str(out)]) == 0
    with Image.open(out) as image:
        assert SOURCE_TYPE.encode() in image.info["xmp"]
    assert subject(out).yaw == pytest.approx(-20, abs=7)
    assert main(["repose", str(photo), *options, "--out", str(photo)]) == 1
    assert "overwrite" in capsys.readouterr().err


def test_verification_scores_match_a_count_by_hand():
    scores = verification_scores(torch.tensor([0.9, 0.8, 0.5, 0.2]), torch.tensor([0.6, 0.3, 0.1, 0.0, 0.1]))
    assert scores["accuracy"] == pytest.approx((4 / 4 + 3 / 5) / 2)
    assert scores["threshold"] == pytest.approx(0.1)
    assert scores["true_accepts_at_0.01"] == 0.5


@trained
def test_verification_tells_two_people_apart_across_poses(face, turned_face, tmp_path, capsys, device):
    def evaluate(*arguments, status=0):
        assert main(["evaluate", *map(str, arguments), "--device", device]) == status
        return json.loads(capsys.readouterr().out)

    for name in "her", "stranger":
        (tmp_path / name).mkdir()
    front, side, other = tmp_path / "her/a.png", tmp_path / "her/b.png", tmp_path / "stranger/a.png"
    Image.fromarray(face.photo.pixels).save(front)
    Image.fromarray(turned_face.photo.pixels).save(side)
    to_image(Look.sample(7, CPU).draw(face.model, face.model.mean_params())[0]).save(other)
    Image.new("RGB", (64, 64)).save(tmp_path / "her/empty.png")
    assert evaluate("verify", front, side)["same_person"] is True
    assert evaluate("verify", front, other)["same_person"] is False
    scores = evaluate("verification", tmp_path, status=1)
    assert (scores["accuracy"], scores["same_pairs"], scores["different_pairs"]) == (1, 1, 2)
    assert scores["missing"] == [str(tmp_path / "her/empty.png")]
    assert main(["evaluate", "verification", str(tmp_path / "her")]) == 1
    assert "two or more people" in capsys.readouterr().err


def test_the_equilibrium_follows_the_errors_within_its_bounds():
    critic, one = AutoEncoderDiscriminator(16, (4, 4), 4), torch.ones(())
    for fake, k in ((0.1, 0.4), (0.7, 0.2), (5.0, 0.0), (-5.0, 1.0)):
        critic.balance(one, fake * one, ratio=0.5, rate=1)
        assert critic.k == pytest.approx(k)


@pytest.mark.parametrize("players", [2, 3])
def test_only_the_third_player_learns_from_generated_faces(fitted_cache, players, device):
    torch.manual_seed(0)
    setup = Setup(torch.device(device), fitted_cache)
    recipe = FaceIdGan(setup, players, batch_size=2, cache=fitted_cache)
    for block in recipe.generator.blocks:  # A new generator draws plain grey.
        torch.nn.init.normal_(block.colour.weight, std=0.05)
    recipe.progress = 0.5
    with torch.no_grad():
        batch = recipe.batch()
    losses = recipe.losses("generator", batch)
    for name in ("energy", "identity", "shape") if players == 3 else ():
        (gradient,) = torch.autograd.grad(losses[name], recipe.generator.constant, retain_graph=True)
        assert 0 < gradient.norm() < torch.inf
    assert recipe.logits(batch.features).shape[1] == (players - 1) * len(recipe.people)
    (generated,) = batch.seen["statistics"]
    generated.requires_grad_()
    sum(recipe.losses("classifier", batch).values()).backward()
    assert bool(generated.grad.any()) == (players == 3)


def test_a_run_writes_weights_that_repose_takes(face, fitted_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("FACERECON_FACEID_GAN", str(tmp_path))
    with pytest.raises(ModelError, match="does not hold FaceID-GAN's weights"):
        facerecon.repose("no such file.jpg", 0, method="faceid-gan")
    options = {"batch_size": 2, "cache": fitted_cache}
    recipe = train("faceid-gan", tmp_path, options=options, minutes=1e-4, bf16=False)
    assert torch.allclose(load_networks(CPU).classifier.mean, recipe.classifier.mean.cpu(), 1e-3, 1e-3)
    left, right = generate(face, FaceParams.cat([posed_params(face, Pose(yaw)) for yaw in (-30, 30)]))
    assert left.shape == (3, 128, 128)
    assert 0 < (left - right).abs().mean() < 1
