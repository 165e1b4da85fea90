"""The GLB in the Khronos validator, three.js and Blender."""

import io
import json
import os
import subprocess
from pathlib import Path
from urllib.parse import urlparse

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial import KDTree

import facerecon
from facerecon.bfm.builtin import EXPRESSIONS
from facerecon.geometry.rotations import angles_to_matrix
from facerecon.io.meshes.animation import Animation
from facerecon.reconstruction.rig import rig

HERE = Path(__file__).parent
POSES = [
    ({}, 0),
    ({"jawOpen": 0.8}, 0),
    ({"eyeBlinkLeft": 1, "eyeBlinkRight": 1}, 0),
    ({"eyeLookOutLeft": 1, "eyeLookInRight": 1}, 0),
    ({"mouthSmileLeft": 1, "mouthSmileRight": 1, "jawOpen": 0.5, "tongueOut": 1}, 30),
    ({}, 0),
]
"""Each second's weights and yaw."""


@pytest.fixture(scope="module")
def face(astronaut):
    return facerecon.reconstruct(astronaut[:256, 100:356], quality="fast", device="cpu")


@pytest.fixture(scope="module")
def animation():
    angles = torch.tensor([[yaw, 0.0, 0.0] for _, yaw in POSES])
    weights = torch.tensor([[pose.get(name, 0.0) for name in EXPRESSIONS] for pose, _ in POSES])
    return Animation(torch.arange(len(POSES)).float(), weights, angles_to_matrix(angles), angles / 2000)


@pytest.fixture(scope="module")
def glb(face, animation, tmp_path_factory):
    return face.export(tmp_path_factory.mktemp("glb") / "head.glb", animation=animation)


@pytest.fixture(scope="module")
def expected(face, animation):
    """(F, V, 3) the vertices at each second."""
    rest, morphs = rig(face.model, face.params)
    shaped = rest + np.tensordot(animation.weights.numpy(), morphs.offsets, 1)
    return shaped @ animation.rotations.mT.numpy() + animation.translations[:, None].numpy()


def distance(first, second):
    """The farthest that a point of one set lies from the other set."""
    return max(KDTree(a).query(b)[0].max() for a, b in ((first, second), (second, first)))


@pytest.mark.usefixtures("npm_packages")
def test_the_validator_finds_nothing(face, glb, program, tmp_path):
    detailed = facerecon.Face(
        face.model, face.params, face.photos, quality="best", detail=lambda: torch.full((3, 8, 8), 0.5)
    )
    detailed.texture = face.texture
    for path in (glb, detailed.export(tmp_path / "fine.glb", subdivide=1)):
        printed = subprocess.check_output([program("node"), HERE / "validate.js", path])
        assert json.loads(printed) == []


@pytest.mark.usefixtures("npm_packages")
def test_three_js_plays_it(face, glb, expected, page, tmp_path):
    def serve(route):
        name = urlparse(route.request.url).path[1:]
        route.fulfill(path=glb if name == "head.glb" else HERE / name)

    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.route("**/*", serve)
    page.set_viewport_size({"width": 512, "height": 512})
    page.goto("http://player.test/three.html")
    page.wait_for_function("'draw' in window")
    assert page.evaluate("names") == [list(EXPRESSIONS)] * 3

    def draw(second):
        vertices = json.loads(page.evaluate("second => JSON.stringify(draw(second))", second))
        picture = Image.open(io.BytesIO(page.screenshot(path=tmp_path / f"{second}.png")))
        return vertices, np.asarray(picture.convert("RGB").reduce(2), int)

    vertices, opened = draw(None)
    assert distance(vertices, face.vertices) < 5e-4
    ours = np.asarray(face.render(), int)
    assert (opened.any(-1) == (ours != ours[0, 0]).any(-1)).mean() > 0.99
    frames = [draw(second) for second in range(len(POSES) - 1)]
    for (vertices, _), wanted in zip(frames, expected, strict=False):
        assert distance(vertices, wanted) < 1e-5
    for _, picture in frames[1:]:
        assert (np.abs(picture - frames[0][1]).max(-1) > 30).sum() > 20
    assert not errors


def test_blender_plays_it(glb, expected, program, tmp_path):
    blender, out = program("blender"), tmp_path / "played.json"
    options = ["--background", "--factory-startup", "--python-exit-code", "1"]
    # Blender takes its Python's library from the first python3 on PATH.
    environment = os.environ | {"PATH": os.defpath}
    script = ["--python", HERE / "in_blender.py", "--", glb, out]
    subprocess.run([blender, *options, *script], env=environment, check=True)
    played = json.loads(out.read_text())
    assert played["names"] == list(EXPRESSIONS)
    for vertices, wanted in zip(played["frames"], expected, strict=True):
        assert distance(vertices, wanted) < 1e-5
