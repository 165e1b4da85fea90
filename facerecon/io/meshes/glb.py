"""Binary glTF 2.0, with embedded textures, a camera, morph targets and an animation."""

import json
import struct
from typing import Any

import numpy as np

from facerecon.geometry.camera import Camera
from facerecon.io.meshes.animation import Animation
from facerecon.io.meshes.mesh import Material, Mesh, Morphs, Textures, tangents

_FLOAT, _UNSIGNED_INT = 5126, 5125
_VERTEX_DATA, _INDEX_DATA = 34962, 34963
_STILL_OFFSET, _STILL_NORMAL = 1e-6, 1e-3
"""A morph target leaves out the vertices that it moves by less, in metres, and whose normals turn by less."""


class _Buffer:
    """The binary chunk, with the views and accessors that describe it."""

    def __init__(self) -> None:
        self.content = bytearray()
        self.views: list[dict] = []
        self.accessors: list[dict] = []

    def view(self, content: bytes, **fields: int) -> int:
        self.views.append({"buffer": 0, "byteOffset": len(self.content), "byteLength": len(content)} | fields)
        self.content += content + bytes(-len(content) % 4)
        return len(self.views) - 1

    def attribute(self, values: np.ndarray) -> int:
        return self.floats(values, target=_VERTEX_DATA)

    def floats(self, values: np.ndarray, **view: int) -> int:
        """An accessor of (N, C) values."""
        values = values.astype("<f4")
        return self._accessor(bufferView=self.view(values.tobytes(), **view), **_describe(values))

    def target(self, offsets: np.ndarray, turns: np.ndarray) -> dict[str, int]:
        """A morph target from (N, 3) changes of position and normal. It is sparse where that is smaller."""
        moved = (np.abs(offsets) > _STILL_OFFSET).any(1) | (np.abs(turns) > _STILL_NORMAL).any(1)
        changes = {"POSITION": offsets, "NORMAL": turns}
        if moved.mean() > 0.8:
            return {name: self.attribute(values) for name, values in changes.items()}
        moved[0] = True  # A sparse accessor cannot be empty.
        indices = {"bufferView": self.view(moved.nonzero()[0].astype("<u4").tobytes())}
        sparse = {"count": int(moved.sum()), "indices": indices | {"componentType": _UNSIGNED_INT}}
        target = {}
        for name, values in changes.items():
            kept = np.where(moved[:, None], values, 0).astype("<f4")
            stored = {"bufferView": self.view(kept[moved].tobytes())}
            target[name] = self._accessor(sparse=sparse | {"values": stored}, **_describe(kept))
        return target

    def indices(self, triangles: np.ndarray) -> int:
        flat = triangles.astype("<u4").ravel()
        view = self.view(flat.tobytes(), target=_INDEX_DATA)
        return self._accessor(bufferView=view, count=len(flat), componentType=_UNSIGNED_INT, type="SCALAR")

    def _accessor(self, **fields: Any) -> int:
        self.accessors.append(fields)
        return len(self.accessors) - 1


def _describe(values: np.ndarray) -> dict[str, Any]:
    count, width = values.shape
    bounds = {"min": values.min(0).tolist(), "max": values.max(0).tolist()}
    return {
        "count": count,
        "componentType": _FLOAT,
        "type": f"VEC{width}" if width > 1 else "SCALAR",
    } | bounds


def encode_glb(
    mesh: Mesh,
    textures: Textures,
    camera: Camera,
    size: tuple[int, int],
    morphs: Morphs | None = None,
    animation: Animation | None = None,
) -> bytes:
    """A scene of the mesh, one primitive a material, and the camera of a picture of `size`.

    An `animation` needs `morphs`.
    """
    buffer = _Buffer()
    sources, uvs, triangles = mesh.split_seams()
    primitives: list[dict] = []
    materials: list[dict] = []
    members = []
    for index in np.unique(mesh.triangle_materials):
        used, corners = np.unique(triangles[mesh.triangle_materials == index], return_inverse=True)
        members.append(sources[used])
        points, normals = mesh.vertices[sources[used]], mesh.normals[sources[used]]
        materials.append(_material(mesh.materials[index], textures))
        values = {"POSITION": points, "NORMAL": normals, "TEXCOORD_0": uvs[used]}
        if "normalTexture" in materials[-1]:
            values["TANGENT"] = tangents(points, normals, uvs[used], corners.reshape(-1, 3))
        attributes = {name: buffer.attribute(value) for name, value in values.items()}
        primitives.append(
            {"attributes": attributes, "indices": buffer.indices(corners), "material": len(primitives)}
        )
    head: dict[str, Any] = {"name": "head", "primitives": primitives}
    if morphs:
        head |= {"weights": morphs.weights.tolist(), "extras": {"targetNames": morphs.names}}
        for offsets in map(mesh.refine, morphs.offsets):
            turns = mesh.normals_at(mesh.vertices + offsets) - mesh.normals
            for primitive, own in zip(primitives, members, strict=True):
                primitive.setdefault("targets", []).append(buffer.target(offsets[own], turns[own]))
    played = {"animations": [_animation(animation, buffer)]} if animation else {}
    pictures = [picture for picture in (textures.colour, textures.normals) if picture]
    images = [{"bufferView": buffer.view(picture), "mimeType": "image/png"} for picture in pictures]
    lens, pose = _camera(animation.camera or camera if animation else camera, size)
    document = {
        "asset": {"version": "2.0", "generator": "facerecon"},
        "scene": 0,
        "scenes": [{"nodes": [0, 1]}],
        "nodes": [{"name": "head", "mesh": 0}, {"name": "camera", "camera": 0, "matrix": pose}],
        "meshes": [head],
        **played,
        "cameras": [{"name": "camera", "type": "perspective", "perspective": lens}],
        "materials": materials,
        "textures": [{"source": index} for index in range(len(images))],
        "images": images,
        "accessors": buffer.accessors,
        "bufferViews": buffer.views,
        "buffers": [{"byteLength": len(buffer.content)}],
    }
    text = json.dumps(document).encode()
    chunks = _chunk(b"JSON", text + b" " * (-len(text) % 4)) + _chunk(b"BIN\0", bytes(buffer.content))
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack("<I4s", len(content), kind) + content


def _animation(animation: Animation, buffer: _Buffer) -> dict:
    """Three channels on the head's node, which share their times."""
    from scipy.spatial.transform import Rotation

    quaternions = Rotation.from_matrix(animation.rotations.double().numpy(force=True)).as_quat()
    # q and -q are one rotation, but Blender's curves go from one to the other the long way round.
    flips = (quaternions[1:] * quaternions[:-1]).sum(1, keepdims=True) < 0
    quaternions[1:] *= np.where(flips, -1, 1).cumprod(0)
    times = buffer.floats(animation.times.float().numpy(force=True)[:, None])
    outputs = {
        "weights": animation.weights.float().numpy(force=True).reshape(-1, 1),
        "rotation": quaternions,
        "translation": animation.translations.float().numpy(force=True),
    }
    return {
        "name": "head",
        "samplers": [{"input": times, "output": buffer.floats(values)} for values in outputs.values()],
        "channels": [{"sampler": n, "target": {"node": 0, "path": path}} for n, path in enumerate(outputs)],
    }


def _material(material: Material, textures: Textures) -> dict:
    surface = {"baseColorTexture": {"index": 0}, "metallicFactor": 0, "roughnessFactor": material.roughness}
    detail = {"normalTexture": {"index": 1}} if textures.normals and material.detailed else {}
    return {"name": material.name, "pbrMetallicRoughness": surface} | detail


def _camera(camera: Camera, size: tuple[int, int]) -> tuple[dict, list[float]]:
    """glTF's lens and column-major pose. Its cameras look down -Z with +Y up, at their frame's centre.

    Where the principal point is off centre, the frame grows about it until it holds the whole picture.
    """
    K, R, t = (value[0].detach().cpu().double().numpy() for value in (camera.K, camera.R, camera.t))
    centre = K[:2, 2] + 0.5
    half_width, half_height = np.maximum(centre, size[::-1] - centre) / K.diagonal()[:2]
    lens = {
        "yfov": 2 * np.arctan(half_height),
        "aspectRatio": half_width / half_height,
        "znear": 0.01,
        "zfar": 100 + 2 * np.linalg.norm(t),
    }
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = R.T * (1, -1, -1), -R.T @ t
    return lens, pose.T.ravel().tolist()
