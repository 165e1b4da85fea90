"""The reconstructed face that users hold."""

import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from facerecon.bfm import as_builtin
from facerecon.bfm.conversion import convert_params
from facerecon.bfm.loading import ModelSource, load_model
from facerecon.bfm.model import MorphableModel
from facerecon.bfm.params import FaceParams
from facerecon.bfm.topology import PARTS
from facerecon.devices import Device, ordinary_torch
from facerecon.errors import ModelError, NoRigWarning, OptionError, ResultError
from facerecon.fitting.inversion.appearance import invert
from facerecon.fitting.inversion.likeness import wide_crop
from facerecon.fitting.texture import bake_texture
from facerecon.io.files import write_files
from facerecon.io.meshes import libraries
from facerecon.io.meshes.animation import Animation
from facerecon.io.meshes.glb import encode_glb
from facerecon.io.meshes.mesh import Mesh, Textures
from facerecon.io.meshes.obj import encode_obj, material_files, obj_files
from facerecon.io.meshes.ply import encode_ply
from facerecon.io.photos import Photo
from facerecon.io.pictures import encode, to_image
from facerecon.reconstruction import drawing, folders
from facerecon.reconstruction.description import describe_model, describe_views, listed, made_by
from facerecon.reconstruction.looks import look_files
from facerecon.reconstruction.options import RENDERERS, check_choice
from facerecon.reconstruction.rig import rig
from facerecon.reconstruction.surface import head_mesh
from facerecon.renderers.gar import Look
from facerecon.renderers.gar.look import check_turn
from facerecon.renderers.gar.weights import load_networks

if TYPE_CHECKING:
    import trimesh

Expression = Mapping[str, float]
_GLB_POLYGONS = 1_500_000
"""With 52 targets, more could pass the format's 4 GB."""


class Face:
    """One person's head, as fitted to one or more photos. Everything is computed when it is first read.

    The fit's fields of face.json are attributes, with NumPy arrays for lists of numbers. They describe the
    first photo, and `views` describes each. All are for reading only.

    Attributes:
        model: the morphable model. `model(params)` is the mesh, as a tensor.
        params: one row for each photo.
        photos: none after `load`.
        renderer: the one that it was fitted through. With `gar`, a saved result keeps `crop` and `look`.
        left_out: the names of photos that showed someone else.
    """

    format_version = folders.FORMAT_VERSION

    def __init__(
        self,
        model: MorphableModel,
        params: FaceParams,
        photos: Sequence[Photo],
        *,
        quality: str,
        renderer: str = "raster",
        left_out: Sequence[str] = (),
        detail: Callable[[], Tensor | None] | None = None,
    ):
        self.model = model
        self.params = params
        self.photos = tuple(photos)
        self.sizes = tuple((photo.pixels.shape[0], photo.pixels.shape[1]) for photo in photos)
        self.quality = quality
        self.renderer = renderer
        self.left_out = tuple(left_out)
        self._detail = detail

    def __repr__(self) -> str:
        return f"<Face: model {self.model.name}, quality {self.quality}, {len(self.params)} view(s)>"

    @property
    @ordinary_torch()
    def vertices(self) -> np.ndarray:
        """(V, 3) metres, model frame: mesh.obj."""
        return _array(self.model(self.params[0])[0])

    @property
    @ordinary_torch()
    def neutral_vertices(self) -> np.ndarray:
        """(V, 3) metres, model frame: neutral.obj."""
        return _array(self.model.shape(self.params.shape[:1])[0])

    @property
    def triangles(self) -> np.ndarray:
        """(T, 3) vertex indices."""
        return _array(self.model.topology.triangles)

    @property
    def landmarks_3d(self) -> np.ndarray:
        """(68, 3) metres, model frame: the iBUG points, as fixed points of the mesh."""
        return _array(self._landmarks[0])

    @property
    @ordinary_torch()
    def landmarks_2d(self) -> np.ndarray:
        """(68, 2) pixels: their projection, whether seen or hidden."""
        return _array(self.params[0].camera.project(self._landmarks)[0])

    @property
    def shape(self) -> np.ndarray:
        """(S,) identity, in standard deviations."""
        return _array(self.params.shape[0])

    @property
    def albedo(self) -> np.ndarray:
        """(A,) skin colour, in standard deviations."""
        return _array(self.params.albedo[0])

    @property
    def expression(self) -> dict[str, float]:
        """Weights by name."""
        return self.views[0]["expression"]

    @property
    def coefficients(self) -> dict[str, np.ndarray]:
        """A published model's own, as its publisher's code takes them. The built-in head has none."""
        return self.views[0].get("coefficients", {})

    @property
    def light(self) -> np.ndarray:
        """(9, 3) spherical-harmonic irradiance, linear RGB, camera frame."""
        return self.views[0]["light"]

    @property
    def camera(self) -> dict[str, np.ndarray]:
        """`K`, `R` and `t`: `K @ (R @ vertex + t)` is a vertex's pixel, before the division."""
        return self.views[0]["camera"]

    @property
    def size(self) -> tuple[int, int]:
        """The upright photo's (height, width)."""
        return self.sizes[0]

    @property
    @ordinary_torch()
    def yaw(self) -> float:
        """Degrees, as seen from the camera."""
        return drawing.seen_yaw(self.params[0].map(Tensor.detach))

    @property
    @ordinary_torch()
    def views(self) -> list[dict[str, Any]]:
        """Each photo's `size`, `camera`, `expression` and `light`."""
        views = self._describe_views()
        for view in views:
            view["camera"] = {name: np.array(value) for name, value in view["camera"].items()}
            view["size"], view["light"] = tuple(view["size"]), np.array(view["light"])
            if "coefficients" in view:
                view["coefficients"] = {name: np.array(v) for name, v in view["coefficients"].items()}
        return views

    @cached_property
    @ordinary_torch()
    def texture(self) -> Tensor:
        """(3, H, W) sRGB albedo in UV space."""
        with torch.no_grad():
            return bake_texture(self.model, self.params, self.photos)

    @cached_property
    @ordinary_torch()
    def normal_map(self) -> Tensor | None:
        """(3, H, W) fine detail in tangent space, from 0 to 1 as in glTF, where the quality gives it."""
        return self._detail() if self._detail else None

    @cached_property
    @ordinary_torch()
    def crop(self) -> Tensor:
        """(1, 4, S, S) the first photo, upright about the head: sRGB, and 1 where the photo reaches."""
        if not self.photos:
            raise ResultError(
                "this result keeps no crop for gar to draw the person from: "
                "reconstruct the photo with the renderer gar, or give a seed for a new person"
            )
        return wide_crop(self.photos[0], self.params[0], load_networks(self.model.device).generator.size)

    @cached_property
    @ordinary_torch()
    def look(self) -> Look:
        """What GAR needs to draw this person. Inverting it from `crop` takes seconds."""
        return invert(as_builtin(self.model), self._with(None), self.crop)

    @ordinary_torch()
    def render(
        self,
        *,
        yaw: float | None = None,
        expression: Expression | None = None,
        renderer: str = "raster",
        seed: int | None = None,
        device: Device = None,
    ) -> Image.Image:
        """The head at the photo's size and place, in its light, on plain grey.

        Args:
            yaw: absolute degrees: 0 faces the camera, and positive turns the nose to the picture's right.
            expression: weights by name. The others keep their fitted values.
            renderer: `raster` draws the textured mesh, and `gar` a photograph, with hair.
            seed: `gar` draws a new person on the mesh. It has no effect on `raster`.
            device: by default, the one that the face is on.
        """
        check_choice("renderer", renderer, RENDERERS)
        model, params = load_model(self.model, device), self._with(expression)
        if yaw is not None:
            params = drawing.turned(params, _finite("yaw", yaw))
        if renderer == "raster":
            return drawing.draw(model, params.to(model.device), self.texture.to(model.device), self.size)
        check_turn(drawing.seen_yaw(params), self.yaw if seed is None else 0)
        look = self.look.to(model.device) if seed is None else Look.sample(seed, model.device)
        return drawing.generate(model, params.to(model.device), look, self.size)

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        subdivide: int = 0,
        expression: Expression | None = None,
        animation: Animation | None = None,
    ) -> Path:
        """Writes the head as .obj (with its MTL and texture beside it), .ply or .glb.

        A .glb holds the face at rest with ARKit's 52 morph targets, whose weights start at the expression.

        Args:
            subdivide: levels of Catmull-Clark subdivision, up to 4. Each makes four times the polygons.
            expression: as for `render`.
            animation: what a .glb plays.
        """
        path = Path(path)
        check_choice(f"the suffix of {path}", suffix := path.suffix.lower(), (".obj", ".ply", ".glb"))
        if suffix == ".glb":
            files = {path.name: self._glb(subdivide, expression, animation)}
        elif animation:
            raise OptionError(f"{path}: only a .glb file can hold an animation")
        elif suffix == ".obj":
            files = obj_files(self._mesh(subdivide, expression), self._textures, path.name)
        else:
            files = {path.name: encode_ply(self._mesh(subdivide, expression), self._textures)}
        write_files(path.parent, files)
        return path

    def to_trimesh(self, *, subdivide: int = 0, expression: Expression | None = None) -> "trimesh.Trimesh":
        """The textured head. Copies of the vertices on UV seams follow the mesh's own."""
        return libraries.to_trimesh(self._mesh(subdivide, expression), self._textures)

    def to_open3d(self, *, subdivide: int = 0, expression: Expression | None = None) -> Any:
        """The textured head as an `open3d.geometry.TriangleMesh`. Needs the `open3d` extra."""
        return libraries.to_open3d(self._mesh(subdivide, expression), self._textures)

    def show(self, *, subdivide: int = 0, expression: Expression | None = None) -> None:
        """Opens the head in Open3D's viewer, until its window is closed. Needs the `open3d` extra."""
        libraries.show(self.to_open3d(subdivide=subdivide, expression=expression))

    @ordinary_torch()
    def convert(self, model: ModelSource) -> "Face":
        """The same person, views and texture in another model: `builtin`, or a published one's path."""
        target = load_model(model, self.model.device)
        params = convert_params(self.model, target, self.params)
        face = Face(
            target,
            params,
            self.photos,
            quality=self.quality,
            left_out=self.left_out,
            detail=lambda: self.normal_map,
        )
        face.sizes, face.texture, face.renderer = self.sizes, self.texture, self.renderer
        if self.renderer == "gar":
            face.crop = self.crop
        return face

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes a result folder, in place of any result there. Other files in it are left alone."""
        folder = Path(folder)
        folders.write_result(folder, self.files(), replaces=folders.result_files(folder))
        return folder

    def files(self, **fields: Any) -> dict[str, bytes]:
        """The content of the result folder by file name, with more `fields` in face.json."""
        files, description = self._result
        return files | {folders.DESCRIPTION: folders.encode_description(description | fields)}

    @ordinary_torch()
    def describe(self) -> folders.Description:
        """The fit's fields of face.json, which need no texture."""
        views = self._describe_views()
        return {
            **describe_model(self.model),
            "quality": self.quality,
            **views[0],
            "yaw": round(self.yaw, 3),
            "shape": listed(self.params.shape[0]),
            "albedo": listed(self.params.albedo[0]),
            "landmarks_2d": listed(torch.from_numpy(self.landmarks_2d), 4),
            "landmarks_3d": listed(self._landmarks[0]),
            "views": views,
        }

    @cached_property
    @ordinary_torch()
    def _result(self) -> tuple[dict[str, bytes], folders.Description]:
        mesh, neutral = (head_mesh(self.model.topology, v) for v in (self.vertices, self.neutral_vertices))
        photo = self.photos[0] if self.photos else None
        overlay = drawing.draw_overlay(self.model, self._with(None), self.texture, photo)
        files = {
            "mesh.obj": encode_obj(mesh, "mesh.mtl"),
            "neutral.obj": encode_obj(neutral, "mesh.mtl"),
            **material_files(mesh, self._textures, "mesh.mtl", "texture.png", "normals.png"),
            "overlay.jpg": encode(overlay, ".jpg"),
        }
        generated = {}
        if self.renderer == "gar":
            more, generated["gar"] = look_files(self.crop, self.look)
            files |= more
        points = self.model.landmarks()
        counts = self.model.topology.quad_parts.bincount(minlength=len(PARTS)).tolist()
        description = {
            "format_version": self.format_version,
            **self.describe(),
            "made_by": made_by(),
            **generated,
            "files": list(files),
            "landmark_points": {"vertices": points.vertices.tolist(), "weights": listed(points.weights)},
            "parts": dict(zip(PARTS, counts, strict=True)),
            "left_out": [Path(name).name for name in self.left_out],
        }
        return files, description

    def _describe_views(self) -> list[dict[str, Any]]:
        return describe_views(self.model, self.params, self.sizes)

    @cached_property
    def _textures(self) -> Textures:
        normals = None if self.normal_map is None else encode(to_image(self.normal_map), ".png")
        return Textures(encode(to_image(self.texture), ".png"), normals)

    @cached_property
    @ordinary_torch()
    def _landmarks(self) -> Tensor:
        return self.model.landmarks().on(self.model(self.params[0]))

    @ordinary_torch()
    def _mesh(self, subdivide: int, expression: Expression | None) -> Mesh:
        return head_mesh(
            self.model.topology, _array(self.model(self._with(expression))[0]), _levels(subdivide)
        )

    @ordinary_torch()
    def _glb(self, subdivide: int, expression: Expression | None, animation: Animation | None) -> bytes:
        topology, levels, params = self.model.topology, _levels(subdivide), self._with(expression)
        polygons = (len(topology.triangles) + 2 * len(topology.quads)) * 4**levels // 4
        if polygons > _GLB_POLYGONS:
            raise OptionError(f"a .glb takes {_GLB_POLYGONS:,} polygons, not {polygons:,}: subdivide less")
        if missing := self._missing_bases("a rig"):
            if animation:
                raise missing
            warnings.warn(f"the .glb has no morph targets: {missing}", NoRigWarning, stacklevel=4)
        vertices, morphs = (self.vertices, None) if missing else rig(self.model, params)
        mesh = head_mesh(topology, vertices, levels)
        return encode_glb(mesh, self._textures, self.params.camera, self.size, morphs, animation)

    def _missing_bases(self, purpose: str) -> ModelError | None:
        """Why the expression cannot be changed, if it cannot."""
        return None

    def _with(self, expression: Expression | None) -> FaceParams:
        """The first photo's parameters, with some expression weights changed."""
        if expression and (missing := self._missing_bases("changing the expression")):
            raise missing
        params, names = self.params[0].map(Tensor.detach), self.model.expression_names
        weights = params.expression.clone()
        if len(expression or {}) == len(names):
            weights.zero_()  # Also what a published model's own components add.
        for name, weight in (expression or {}).items():
            check_choice("an expression", name, names)
            weights[0, names.index(name)] = _finite(name, weight)
        return params.replace(expression=weights)


def _array(values: Tensor) -> np.ndarray:
    return values.numpy(force=True).copy()


def _levels(subdivide: int) -> int:
    if subdivide not in range(5):
        raise OptionError(f"subdivide is a whole number from 0 to 4, not {subdivide!r}")
    return int(subdivide)


def _finite(name: str, value: float) -> float:
    if not math.isfinite(value):
        raise OptionError(f"{name} must be a finite number, not {value}")
    return float(value)
