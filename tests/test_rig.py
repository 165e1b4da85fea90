import dataclasses
import json
import struct

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import facerecon
from facerecon.bfm import PARTS, load_model
from facerecon.bfm.builtin import EXPRESSIONS
from facerecon.cli import main
from facerecon.errors import ModelError, OptionError
from facerecon.geometry.rotations import angles_to_matrix
from facerecon.io.meshes.animation import Animation
from facerecon.io.photos import Photo
from facerecon.reconstruction import face as face_module
from facerecon.reconstruction.rig import rig
from facerecon.renderers.mesh import render_mesh

STILL = Animation(torch.arange(2.0), torch.zeros(2, 52), torch.eye(3).expand(2, 3, 3), torch.zeros(2, 3))


def person(device="cpu"):
    model = load_model("builtin", device)
    params = model.mean_params(size=(64, 64))
    params.shape.copy_(torch.randn(80, generator=torch.Generator().manual_seed(0)))
    params.expression[0, EXPRESSIONS.index("mouthSmileLeft")] = 0.7
    face = facerecon.Face(model, params, [Photo(np.zeros((64, 64, 3), np.uint8))], quality="fast")
    face.texture = torch.full((3, 8, 8), 0.5, device=device)
    return face


class Glb:
    def __init__(self, path):
        content = path.read_bytes()
        length = struct.unpack_from("<I", content, 12)[0]
        self.document, self.binary = json.loads(content[20 : 20 + length]), content[28 + length :]
        self.mesh = self.document["meshes"][0]

    def view(self, owner, kind):
        view = self.document["bufferViews"][owner["bufferView"]]
        return np.frombuffer(self.binary, kind, view["byteLength"] // 4, view["byteOffset"])

    def values(self, index):
        accessor = self.document["accessors"][index]
        if not (sparse := accessor.get("sparse")):
            return self.view(accessor, "<f4").reshape(accessor["count"], -1)
        values = np.zeros((accessor["count"], 3))
        values[self.view(sparse["indices"], "<u4")] = self.view(sparse["values"], "<f4").reshape(-1, 3)
        return values

    def opened(self, name="POSITION"):
        """An attribute of all primitives, at the weights that the file opens with."""
        return np.concatenate(
            [
                self.values(part["attributes"][name])
                + sum(
                    weight * self.values(target[name])
                    for weight, target in zip(self.mesh["weights"], part["targets"], strict=True)
                )
                for part in self.mesh["primitives"]
            ]
        )


def nearest(points, others):
    return KDTree(others).query(points)


@pytest.mark.parametrize("subdivide", [0, 1])
def test_the_targets_make_the_models_expressions(tmp_path, device, subdivide):
    face = person(device)
    options = {"subdivide": subdivide, "expression": {"jawOpen": 1, "eyeLookUpLeft": 0.5}}
    glb, wanted = Glb(face.export(tmp_path / "a.glb", **options)), face.to_trimesh(**options)
    assert glb.mesh["extras"]["targetNames"] == list(EXPRESSIONS)
    assert glb.mesh["weights"][EXPRESSIONS.index("jawOpen")] == 1
    distances, twins = nearest(glb.opened(), wanted.vertices)
    assert distances.max() < 3e-6
    assert np.quantile(np.abs(glb.opened("NORMAL") - wanted.vertex_normals[twins]), 0.95) < 0.05


def test_a_loaded_result_has_the_same_rig(tmp_path):
    face = person()
    (rest, morphs), (loaded_rest, loaded) = (
        rig(f.model, f.params) for f in (face, facerecon.load(face.save(tmp_path), "cpu"))
    )
    assert np.allclose(rest, face.neutral_vertices, atol=1e-6)
    assert np.allclose(loaded_rest, rest, atol=3e-6)
    assert np.allclose(loaded.offsets, morphs.offsets, atol=1e-5)
    assert np.abs(morphs.offsets).max((1, 2)).min() > 5e-4


@pytest.mark.parametrize("deviations", [-2.5, 2.5])
def test_a_blink_suits_narrow_and_wide_eyes(deviations):
    model = load_model("builtin", "cpu")
    widening = model.landmarks().on(model.shape.basis)[:, [47, 43], 1].diff().T
    params = model.mean_params(size=(512, 512)).replace(shape=deviations * widening / widening.norm())
    rest, morphs = rig(model, params)

    def showing(weight):
        vertices = torch.tensor(rest + weight * morphs.offsets[EXPRESSIONS.index("eyeBlinkLeft")]).float()
        parts = render_mesh(model, params, (512, 512), vertices=vertices[None]).parts
        return (parts == PARTS.index("left_eye")).sum()

    assert 0.35 < showing(0.5) / showing(0) < 0.55
    assert showing(1) / showing(0) < 0.05


def test_without_its_model_a_result_says_that_it_has_no_rig(tmp_path, capsys):
    face, out = person(), tmp_path / "a.glb"
    path = face.save(tmp_path / "me") / "face.json"
    path.write_text(path.read_text().replace('"builtin"', '"gone"'))
    assert main(["export", str(path.parent), "--out", str(out)]) == 0
    assert "no morph targets: a rig needs the model 'gone'" in capsys.readouterr().err
    glb = Glb(out)
    assert "weights" not in glb.mesh
    assert (
        nearest(glb.values(glb.mesh["primitives"][0]["attributes"]["POSITION"]), face.vertices)[0].max()
        < 2e-6
    )
    with pytest.raises(ModelError, match="gone"):
        facerecon.load(path.parent).export(out, animation=STILL)


def test_a_full_turn_never_goes_the_long_way_round(tmp_path):
    yaws = torch.arange(0.0, 720, 40)[:, None] * torch.tensor([1, 0, 0])
    spin = Animation(yaws[:, 0], torch.zeros(18, 52), angles_to_matrix(yaws), torch.zeros(18, 3))
    glb = Glb(person().export(tmp_path / "a.glb", animation=spin))
    quaternions = glb.values(glb.document["animations"][0]["samplers"][1]["output"])
    assert (quaternions[1:] * quaternions[:-1]).sum(1).min() > 0.9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"times": torch.zeros(0)}, "one frame"),
        ({"times": torch.ones(2)}, "rise"),
        ({"times": torch.tensor([1e6, 1e6 + 0.01], dtype=torch.float64)}, "rise"),
        ({"weights": torch.zeros(2, 51)}, "shape"),
        ({"translations": torch.full((2, 3), torch.nan)}, "finite"),
        ({"rotations": -STILL.rotations}, "rotation matrices"),
    ],
)
def test_an_animation_that_no_player_takes_is_refused(change, message):
    with pytest.raises(OptionError, match=message):
        dataclasses.replace(STILL, **change)


def test_what_a_format_cannot_hold_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(face_module, "_GLB_POLYGONS", 20_000)
    with pytest.raises(OptionError, match="subdivide less"):
        person().export(tmp_path / "a.glb", subdivide=2)
    with pytest.raises(OptionError, match="animation"):
        person().export(tmp_path / "a.obj", animation=STILL)
    assert not any(tmp_path.iterdir())
