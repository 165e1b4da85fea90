import io
import json
import struct
import sys
from unittest import mock

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from facerecon.errors import DeviceError, MissingExtraError
from facerecon.geometry.camera import Camera, facing_camera, intrinsics
from facerecon.geometry.rotations import angles_to_matrix
from facerecon.io.files import write_files
from facerecon.io.meshes.glb import encode_glb
from facerecon.io.meshes.libraries import show, to_open3d, to_trimesh
from facerecon.io.meshes.mesh import Material, Mesh, Textures, tangents
from facerecon.io.meshes.obj import decode_obj, encode_obj, obj_files
from facerecon.io.meshes.ply import encode_ply
from facerecon.io.meshes.subdivision import subdivide
from facerecon.io.pictures import encode

MATERIALS = (Material("skin", 0.6, detailed=True), Material("eyes", 0.1))
RED, BLUE = (255, 0, 0), (0, 0, 255)


def cube(split_last=False):
    """Corners at +-1. Each side has its own UV island, in which v runs from the top (+Y) down."""
    vertices = np.array([[x, y, z] for x in (-1.0, 1) for y in (-1, 1) for z in (-1, 1)])
    quads = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
    uvs = np.stack([np.linspace(0.1, 0.9, 24), 0.5 - 0.3 * vertices[quads.ravel(), 1]], 1)
    uv_quads = np.arange(24).reshape(6, 4)
    if split_last:
        quads, uv_quads = (np.r_[q[:5], q[5][[[0, 1, 2, 2], [0, 2, 3, 3]]]] for q in (quads, uv_quads))
    return Mesh(vertices, quads, uvs, uv_quads, (np.arange(len(quads)) >= 4).astype(int), MATERIALS)


@pytest.fixture
def textures():
    """Red above, blue below."""
    colour = Image.new("RGB", (16, 16), BLUE)
    colour.paste(RED, (0, 0, 16, 8))
    return Textures(encode(colour, ".png"), encode(Image.new("RGB", (4, 4), (128, 128, 255)), ".png"))


def camera(centre=(319.5, 239.5)):
    rotation = facing_camera(angles_to_matrix(torch.tensor([[25.0, -10, 5]])))
    return Camera(
        intrinsics(torch.tensor([700.0]), torch.tensor([centre])), rotation, torch.tensor([[1, 0.5, 9]])
    )


def gltf_document(content):
    return json.loads(content[20 : 20 + struct.unpack_from("<I", content, 12)[0]])


def assert_red_above_blue(vertices, colours):
    assert np.array_equal(np.asarray(colours)[:, :3], np.where(vertices[:, 1:2] > 0, RED, BLUE))


def test_subdivision_of_a_cube_has_the_textbook_points():
    fine = subdivide(cube())
    assert np.allclose(fine.vertices[:8], cube().vertices * 5 / 9)
    assert np.allclose(np.sort(np.abs(fine.vertices[8:20])), [0, 0.75, 0.75])
    assert np.allclose(np.sort(np.abs(fine.vertices[20:])), [0, 0, 1])
    assert np.array_equal(fine.uvs[:24], cube().uvs)


def test_subdivision_of_quads_and_triangles_stays_closed_and_faces_outwards():
    fine = subdivide(subdivide(cube(split_last=True)))
    surface = trimesh.Trimesh(fine.vertices, fine.triangulate(fine.quads), process=False)
    assert surface.is_volume
    assert np.bincount(fine.quad_materials).tolist() == [16 * 4, (4 + 3 + 3) * 4]


def test_an_open_border_depends_on_itself_alone():
    box = cube()
    fine = subdivide(
        Mesh(box.vertices, box.quads[:5], box.uvs, box.uv_quads[:5], np.zeros(5, int), MATERIALS)
    )
    assert np.allclose(fine.vertices[[1, 3, 5, 7]], box.vertices[[1, 3, 5, 7]] * (0.75, 0.75, 1))


def test_obj_keeps_quads_and_triangles():
    mesh = cube(split_last=True)
    content = encode_obj(mesh, "a.mtl")
    assert [len(line.split()) - 1 for line in content.splitlines() if line[:2] == b"f "] == [4] * 5 + [3] * 2
    for read, written in zip(
        decode_obj(content), (mesh.vertices, mesh.quads, mesh.uvs, mesh.uv_quads), strict=True
    ):
        assert np.allclose(read, written, atol=1e-6)


@pytest.mark.parametrize("content", [b"", b"v 0 0 0\nvt 0 0\nf 1/1 2/1 3/1", b"v 0 0 0\nvt 0 0\nf 1 1 1"])
def test_a_foreign_obj_is_refused(content):
    with pytest.raises(ValueError, match="not a mesh"):
        decode_obj(content)


@pytest.mark.parametrize("name", ["head.obj", "my head #1.OBJ", "山田.obj", "-s 1.obj"])
def test_obj_opens_with_its_texture_under_any_name(tmp_path, textures, name):
    write_files(tmp_path, obj_files(cube(split_last=True), textures, name))
    parts = trimesh.load_scene(tmp_path / name).geometry.values()
    assert sorted(part.visual.material.name for part in parts) == ["eyes", "skin"]
    for part in parts:
        assert_red_above_blue(part.vertices, part.visual.to_color().vertex_colors)


def test_obj_files_of_different_names_share_no_file(textures):
    names = ["山田.obj", "佐藤.obj", "a b.obj", "a_b.obj"]
    files = [file for name in names for file in obj_files(cube(), textures, name)]
    assert len(set(files)) == 4 * len(names)
    assert "a_b.png" not in files


def test_ply_keeps_the_vertices_and_colours_them(textures):
    read = trimesh.load(io.BytesIO(encode_ply(cube(split_last=True), textures)), "ply", process=False)
    assert np.array_equal(read.vertices, cube().vertices)
    assert read.volume == pytest.approx(8)
    assert_red_above_blue(read.vertices, read.visual.vertex_colors)


def test_glb_has_each_material_and_detail_on_the_skin_alone(textures):
    scene = trimesh.load_scene(io.BytesIO(encode_glb(cube(), textures, camera(), (480, 640))), "glb")
    parts = {part.visual.material.name: part for part in scene.geometry.values()}
    assert {name: part.visual.material.normalTexture is not None for name, part in parts.items()} == {
        "skin": True,
        "eyes": False,
    }
    assert sum(part.area for part in parts.values()) == pytest.approx(24)
    for part in parts.values():
        assert_red_above_blue(part.vertices, part.visual.to_color().vertex_colors)


@pytest.mark.parametrize(("centre", "frame"), [((319.5, 239.5), (640, 480)), ((399.5, 99.5), (800, 760))])
def test_the_glb_camera_sees_what_the_photo_saw(textures, centre, frame):
    document = gltf_document(encode_glb(cube(), textures, camera(centre), (480, 640)))
    lens, pose = document["cameras"][0]["perspective"], np.reshape(document["nodes"][1]["matrix"], (4, 4)).T
    seen = trimesh.transform_points(cube().vertices, np.linalg.inv(pose))
    screen = seen[:, :2] / -seen[:, 2:] / np.tan(lens["yfov"] / 2) / (lens["aspectRatio"], 1)
    expected = camera(centre).project(torch.tensor(cube().vertices[None]).float())[0]
    assert np.allclose(screen * (0.5, -0.5) * frame + centre, expected, atol=1e-3)


@pytest.mark.parametrize("sign", [1, -1])
def test_tangents_run_along_u_and_their_bitangents_up_the_texture(sign):
    points = np.array([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]])
    frames = tangents(points, np.eye(3)[[2, 2, 2]], points[:, :2] * (sign, -1), np.array([[0, 1, 2]]))
    assert np.allclose(frames, [sign, 0, 0, sign])


def test_trimesh_starts_with_the_meshes_own_vertices(textures):
    converted = to_trimesh(cube(), textures)
    assert np.array_equal(converted.vertices[:8], cube().vertices)
    assert converted.volume == pytest.approx(8)
    assert_red_above_blue(converted.vertices, converted.visual.to_color().vertex_colors)


def test_open3d_gets_a_closed_textured_mesh(textures):
    pytest.importorskip("open3d")
    converted = to_open3d(cube(), textures)
    assert converted.get_volume() == pytest.approx(8)
    assert converted.has_textures()
    assert len(converted.triangle_uvs) == 36


def test_a_missing_open3d_says_what_to_install(textures, monkeypatch):
    monkeypatch.setitem(sys.modules, "open3d", None)
    with pytest.raises(MissingExtraError, match="pip install open3d"):
        to_open3d(cube(), textures)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems name no display")
def test_the_viewer_opens_only_on_a_display(monkeypatch):
    open3d = mock.MagicMock()
    monkeypatch.setitem(sys.modules, "open3d", open3d)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    monkeypatch.setenv("DISPLAY", "")
    with pytest.raises(DeviceError, match="needs a display"):
        show("mesh")
    monkeypatch.setenv("DISPLAY", ":0")
    show("mesh")
    open3d.visualization.Visualizer().add_geometry.assert_called_once_with("mesh")
    open3d.visualization.Visualizer().run.assert_called_once()
