"""What the page's controls do. Nothing here knows Gradio."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from facerecon.errors import PhotoError
from facerecon.geometry.rotations import angles_to_matrix, matrix_to_rotvec
from facerecon.io.photos import Photo, read_photo
from facerecon.reconstruction import drawing
from facerecon.reconstruction.face import Face
from facerecon.synthesis.sam3d.pipeline import upscale_photos

SIDE = 512
"""Of the head's picture, in pixels."""
MAX_UPSCALED = 16_000_000
"""Pixels of a result that a browser shows at ease."""
FORMATS = {"GLB, rigged": ".glb", "OBJ, zipped": ".obj", "PLY": ".ply"}


def take_upload(path: str) -> Photo:
    """Reads an uploaded file and deletes it. Messages call it by its name, and not by the server's path."""
    name = Path(path).name
    try:
        return replace(read_photo(path), name=name)
    except PhotoError as error:
        raise PhotoError(str(error).replace(path, name)) from error
    finally:
        Path(path).unlink(missing_ok=True)


def preview(picture: Photo | Image.Image) -> Image.Image:
    small = Image.fromarray(picture.pixels) if isinstance(picture, Photo) else picture.copy()
    small.thumbnail((2 * SIDE, 2 * SIDE))
    return small


def portrait(face: Face, yaw: float, pitch: float, weights: Sequence[float]) -> Image.Image:
    """The head in the middle of a square, in the photo's light."""
    own, frontal = face.params[0], face.model.mean_params(size=(SIDE, SIDE))
    new = own.shape.new_tensor
    params = frontal.replace(
        shape=own.shape,
        light=own.light,
        expression=new([weights]),
        rotation=matrix_to_rotvec(angles_to_matrix(new([[yaw, pitch, 0]]))),
    )
    return drawing.draw(face.model, params, face.texture, (SIDE, SIDE))


def mesh_file(face: Face, suffix: str, weights: Sequence[float], folder: Path) -> Path:
    """One file in an empty `folder`: an OBJ is zipped with its texture."""
    expression = dict(zip(face.model.expression_names, weights, strict=True))
    path = face.export(folder / "mesh" / f"head{suffix}", expression=expression)
    return Path(shutil.make_archive(str(folder / "head"), "zip", path.parent)) if suffix == ".obj" else path


def shrunk(face: Face, scale: int) -> Photo:
    """The photo's face as a small picture, which `scale` enlarges to 128 pixels."""
    low, high = face.landmarks_2d.min(0), face.landmarks_2d.max(0)
    size = (high - low).max()
    centre = (low + high) / 2 - (0, 0.12 * size)
    left, top, right, bottom = np.r_[centre - 0.8 * size, centre + 0.8 * size].tolist()
    crop = Image.fromarray(face.photos[0].pixels).crop((left, top, right, bottom))
    return Photo(np.array(crop.resize((128 // scale,) * 2, Image.Resampling.BICUBIC)))


def enlarged(photo: Photo, scale: int, device: torch.device) -> tuple[Image.Image, Image.Image, bool]:
    """The picture enlarged bicubically and by SAM3D, and whether a face was restored."""
    height, width, _ = photo.pixels.shape
    if height * width * scale**2 > MAX_UPSCALED:
        raise PhotoError(
            f"{photo.name}: {scale} times {width} x {height} is over the page's "
            f"{MAX_UPSCALED // 10**6} megapixels; use `facerecon upscale`"
        )
    result = upscale_photos([photo], scale, device)[0]
    plain = Image.fromarray(photo.pixels).resize(result.image.size, Image.Resampling.BICUBIC)
    return plain, result.image, bool(result.heads)
