"""Opening a result folder. Its meshes are the truth, whatever the installed model has since become."""

import os
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor

from facerecon.bfm import load_model
from facerecon.bfm.loading import cached_model
from facerecon.bfm.model import LinearSpace, ModelFile, MorphableModel
from facerecon.bfm.params import FaceParams
from facerecon.bfm.registered import GROUPS, RegisteredModel
from facerecon.bfm.topology import PARTS, SurfacePoints, Topology
from facerecon.devices import Device, ordinary_torch, resolve_device
from facerecon.errors import ModelError, ResultError
from facerecon.io.meshes.mesh import Textures
from facerecon.io.meshes.obj import decode_obj
from facerecon.io.pictures import to_tensor
from facerecon.reconstruction.description import described_params
from facerecon.reconstruction.face import Face
from facerecon.reconstruction.folders import Description, read_description
from facerecon.reconstruction.looks import CROP, LOOK, stored_crop, stored_look
from facerecon.renderers.gar import Look


def load(folder: str | os.PathLike[str], device: Device = None) -> Face:
    """The face that `Face.save` or `facerecon reconstruct` wrote. It needs no photo."""
    folder, target = Path(folder), resolve_device(device)
    description = read_description(folder)
    try:
        files = {name: (folder / name).read_bytes() for name in description["files"]}
        return SavedFace(files, description, target)
    except FileNotFoundError as error:
        raise ResultError(f"{folder}: the result has lost its {Path(error.filename).name}") from error
    except (OSError, SyntaxError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise ResultError(f"{folder}: the result is damaged ({error!r})") from error


class SavedFace(Face):
    """A face that keeps the files it was read from, and saves them again as they were."""

    def __init__(self, files: dict[str, bytes], description: Description, device: torch.device):
        params = described_params(description)
        file = _model_file(description)
        if published := cached_model(file, "cpu") if file else None:
            own = [
                [x for name in GROUPS for x in view["coefficients"].get(name, [])]
                for view in description["views"]
            ]
            params = params.replace(
                expression=published.expression_from(params.expression, torch.tensor(own))
            )
        model, self._has_bases = _pinned_model(files, description, params[0], published)
        quality, left_out = description["quality"], description["left_out"]
        super().__init__(model.to(device), params.to(device), (), quality=quality, left_out=left_out)
        self.sizes = tuple(
            (height, width) for height, width in (view["size"] for view in description["views"])
        )
        self.format_version = description["format_version"]
        self.renderer = "gar" if "gar" in description else "raster"
        self._result = files, description
        self._textures = Textures(files["texture.png"], files.get("normals.png"))
        self.texture = self._decode(self._textures.colour)

    @cached_property
    def normal_map(self) -> Tensor | None:
        return self._decode(self._textures.normals) if self._textures.normals else None

    @cached_property
    def crop(self) -> Tensor:
        return stored_crop(self._result[0]).to(self.model.device) if self.renderer == "gar" else super().crop

    @cached_property
    @ordinary_torch()
    def look(self) -> Look:
        """The stored one. Under other weights than those that made it, the crop is inverted anew."""
        files, description = self._result
        try:
            if "gar" in description and (look := stored_look(files, description["gar"], self.params[0])):
                return look
            return super().look
        except (SafetensorError, OSError, KeyError) as error:
            raise ResultError(f"the result's {LOOK} or {CROP} is damaged ({error!r})") from error

    def _describe_views(self) -> list[dict[str, Any]]:
        """With the stored coefficients, which need no model."""
        stored = self._result[1]["views"]
        own = [{name: view[name] for name in view.keys() & {"coefficients"}} for view in stored]
        return [view | kept for view, kept in zip(super()._describe_views(), own, strict=True)]

    def _decode(self, content: bytes) -> Tensor:
        return to_tensor(Image.open(BytesIO(content), formats=["PNG"])).to(self.model.device)

    def _missing_bases(self, purpose: str) -> ModelError | None:
        if self._has_bases:
            return None
        if self.model.file:
            return self.model.file.absent(purpose)
        return ModelError(
            f"{purpose} needs the model '{self.model.name}' that made this result; "
            "reconstruct the photo again"
        )


def _model_file(description: Description) -> ModelFile | None:
    file = description.get("model_file")
    return ModelFile(description["model"], file["name"], file["sha256"]) if file else None


def _pinned_model(
    files: dict[str, bytes], description: Description, params: FaceParams, published: RegisteredModel | None
) -> tuple[MorphableModel, bool]:
    """A model that gives the stored meshes at `params`, and whether it has bases to move away from them.

    The bases are the installed model's where its polygons and coefficients match, and zero otherwise.
    """
    mesh, quads, uvs, uv_quads = map(torch.from_numpy, decode_obj(files["mesh.obj"]))
    mesh, neutral = mesh.float(), torch.from_numpy(decode_obj(files["neutral.obj"])[0]).float()
    parts = torch.tensor(
        [PARTS.index(part) for part, count in description["parts"].items() for _ in range(count)]
    )
    if len(parts) != len(quads) or len(mesh) != len(neutral):
        raise ValueError("mesh.obj, neutral.obj and face.json are not of one mesh")
    points = SurfacePoints(**{name: torch.tensor(v) for name, v in description["landmark_points"].items()})
    if published:
        moved = neutral - published.shape(params.shape)[0]
        stored = {"quads": quads, "uv_quads": uv_quads, "quad_parts": parts, "uvs": uvs}
        stored |= {f"{name}.ibug68": values for name, values in vars(points).items()}
        stored["shape.mean"] = published.shape.mean + moved
        stored["expression.mean"] = published.expression.mean + mesh - published(params)[0] - moved
        return RegisteredModel(published.file, {**published.arrays, **stored}), True
    names, counts = (
        tuple(description["views"][0]["expression"]),
        (params.shape.shape[1], params.albedo.shape[1]),
    )
    file = _model_file(description)
    installed = None if file else _matching_model(description["model"], quads, len(mesh), names, counts)
    if installed:
        shape, expression = installed.shape.basis, installed.expression.basis
        albedo, mirror = LinearSpace(installed.albedo.mean, installed.albedo.basis), installed.topology.mirror
    else:
        shape, expression, colours = (torch.zeros(n, *mesh.shape) for n in (counts[0], len(names), counts[1]))
        albedo, mirror = LinearSpace(torch.full_like(mesh, 0.5), colours), torch.arange(len(mesh))
    model = MorphableModel(
        description["model"],
        Topology(quads, uv_quads, parts, uvs, mirror),
        LinearSpace(neutral - torch.tensordot(params.shape[0], shape, 1), shape),
        LinearSpace(mesh - neutral - torch.tensordot(params.expression[0], expression, 1), expression),
        albedo,
        names,
        {"ibug68": points},
        file,
    )
    return model, installed is not None


def _matching_model(
    name: str, quads: Tensor, vertices: int, expressions: tuple[str, ...], counts: tuple[int, int]
) -> MorphableModel | None:
    if name != "builtin":
        return None
    model = load_model(name, "cpu")
    matches = (
        (len(model.shape.mean), len(model.shape), len(model.albedo)) == (vertices, *counts)
        and model.expression_names == expressions
        and set(map(tuple, model.topology.quads.tolist())) == set(map(tuple, quads.tolist()))
    )
    return model if matches else None
