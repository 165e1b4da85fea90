"""Anti-aliased pictures of one face, for people to look at."""

import math
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from facerecon.bfm.model import MorphableModel
from facerecon.bfm.params import FaceParams
from facerecon.geometry.affines import box_affine
from facerecon.geometry.camera import Camera, facing_camera
from facerecon.geometry.rotations import angles_to_matrix, matrix_to_rotvec, rotvec_to_matrix
from facerecon.geometry.view import WIDE_EXTENT, head_affines, photo_pixels
from facerecon.io.photos import Photo
from facerecon.io.pictures import marked, to_image
from facerecon.renderers.gar import Look, render_gar
from facerecon.renderers.mesh import Maps, render_mesh

BACKGROUND = (128, 128, 128)
_PANEL = 384
_MAX_SAMPLES = 2560
"""The longest side, in samples, at which a head is drawn. It bounds memory on huge photos."""

_Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels from a picture's top left corner, as in PIL."""


def seen_yaw(params: FaceParams) -> float:
    """Degrees about the head's own vertical axis from facing the camera, wherever it is in the picture."""
    seen = _as_seen(params)
    return math.degrees(math.atan2(-seen[2, 0], seen[2, 2])) * _upright(seen)


def turned(params: FaceParams, yaw: float) -> FaceParams:
    """The face turned about its own vertical axis until `seen_yaw` is `yaw`."""
    turn = (yaw - seen_yaw(params)) * _upright(_as_seen(params))
    rotation = rotvec_to_matrix(params.rotation) @ angles_to_matrix(params.rotation.new_tensor([turn, 0, 0]))
    return params.replace(rotation=matrix_to_rotvec(rotation))


def _as_seen(params: FaceParams) -> Tensor:
    return facing_camera(params.camera.as_seen)[0]


def _upright(seen: Tensor) -> int:
    """-1 for a head that is upside down, whose own left is the picture's left."""
    return 1 if seen[1, 1] >= 0 else -1


@torch.no_grad()
def draw(model: MorphableModel, params: FaceParams, texture: Tensor, size: tuple[int, int]) -> Image.Image:
    """The lit head in its place, in a picture of `size`."""

    def layer(box: _Box, side: int) -> tuple[Tensor, Tensor]:
        maps = _maps(model, params, texture, box, min(4 if side <= 256 else 2, _MAX_SAMPLES / side))
        return maps.colour, maps.mask

    return _picture(size, _bounds(model, params), layer)


@torch.no_grad()
def generate(model: MorphableModel, params: FaceParams, look: Look, size: tuple[int, int]) -> Image.Image:
    """The same through GAR, marked as generated."""
    crop, resolution = head_affines(params.camera, 1, WIDE_EXTENT), look.generator.size
    corners = photo_pixels(crop, crop.new_tensor([[[-1, -1], [-1, 1], [1, -1], [1, 1]]]), 1)

    def layer(box: _Box, _: int) -> tuple[Tensor, Tensor]:
        samples, camera = _window(params, box, 2 * resolution * crop[0, 0, :2].norm().item())
        colour = render_gar(model, params, samples, look, camera).colour
        return colour, torch.ones_like(colour[:, :1])

    return marked(_picture(size, _around(corners[0]), layer))


def _picture(
    size: tuple[int, int], bounds: _Box, layer: Callable[[_Box, int], tuple[Tensor, Tensor]]
) -> Image.Image:
    return _laid_over(Image.new("RGB", size[::-1], BACKGROUND), bounds, layer)


def _laid_over(
    picture: Image.Image, bounds: _Box, layer: Callable[[_Box, int], tuple[Tensor, Tensor]]
) -> Image.Image:
    """`layer` gives colour and opacity for the part of `bounds` in the picture, and its longer side."""
    width, height = picture.size
    left, top, right, bottom = bounds
    left, top, right, bottom = box = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
    if right > left and bottom > top:
        head = _cut_out(*layer(box, max(right - left, bottom - top)), (right - left, bottom - top))
        picture.paste(head, (left, top), head)
    return picture


@torch.no_grad()
def draw_overlay(
    model: MorphableModel, params: FaceParams, texture: Tensor, photo: Photo | None
) -> Image.Image:
    """Four squares about the head: the photo, the shaded mesh over it, the render and a side view."""
    texture = torch.nn.functional.avg_pool2d(texture, math.ceil(texture.shape[-1] / 1024))  # saves memory
    box = _square(_bounds(model, params))
    side = box[2] - box[0]
    profile = turned(params, math.copysign(90, seen_yaw(params)))
    profile_box = _square(_bounds(model, profile))
    front = _maps(model, params, texture, box, 1.5 * _PANEL / side)
    beside = _maps(model, profile, texture, profile_box, 1.5 * _PANEL / (profile_box[2] - profile_box[0]))

    sheet = Image.new("RGB", (4 * _PANEL, _PANEL), BACKGROUND)
    if photo:
        crop = _crop(photo, box)
        sheet.paste(crop, (0, 0))
        sheet.paste(crop, (_PANEL, 0))
    heads = [(front.shaded, front.mask * 0.75), (front.colour, front.mask), (beside.colour, beside.mask)]
    for place, (colour, opacity) in enumerate(heads, 1):
        head = _cut_out(colour, opacity, (_PANEL, _PANEL))
        sheet.paste(head, (place * _PANEL, 0), head)
    return sheet


@torch.no_grad()
def draw_over(model: MorphableModel, params: FaceParams, pixels: np.ndarray) -> np.ndarray:
    """A copy of an (H, W, 3) uint8 photo with the shaded mesh over it."""

    def layer(box: _Box, side: int) -> tuple[Tensor, Tensor]:
        samples, camera = _window(params, box, min(2, 480 / side))
        maps = render_mesh(model, params, samples, camera=camera)
        return maps.shaded, maps.mask * 0.65

    return np.asarray(_laid_over(Image.fromarray(pixels), _bounds(model, params), layer))


def _bounds(model: MorphableModel, params: FaceParams) -> _Box:
    return _around(params.camera.project(model(params))[0])


def _around(pixels: Tensor) -> _Box:
    corners = pixels + 0.5
    left, top = corners.amin(0).floor().long().tolist()
    right, bottom = corners.amax(0).ceil().long().tolist()
    return left - 2, top - 2, right + 2, bottom + 2


def _square(box: _Box) -> _Box:
    left, top, right, bottom = box
    half, x, y = round(0.53 * max(right - left, bottom - top)), (left + right) // 2, (top + bottom) // 2
    return x - half, y - half, x + half, y + half


def _crop(photo: Photo, box: _Box) -> Image.Image:
    """A square of the photo as a panel, black outside the photo."""
    left, top, right, bottom = box
    x, y, step = max(left, 0), max(top, 0), max((right - left) // (4 * _PANEL), 1)
    inside = Image.fromarray(photo.pixels[y : max(bottom, 0) : step, x : max(right, 0) : step])
    left, top, right, bottom = (edge // step for edge in (left - x, top - y, right - x, bottom - y))
    return inside.crop((left, top, right, bottom)).resize((_PANEL, _PANEL))


def _maps(model: MorphableModel, params: FaceParams, texture: Tensor, box: _Box, zoom: float) -> Maps:
    samples, camera = _window(params, box, zoom)
    return render_mesh(model, params, samples, texture, camera)


def _window(params: FaceParams, box: _Box, zoom: float) -> tuple[tuple[int, int], Camera]:
    """The size and camera of a picture of `box`, with about `zoom` samples along each pixel."""
    left, top, right, bottom = box
    size = math.ceil((bottom - top) * zoom), math.ceil((right - left) * zoom)
    return size, params.camera.cropped(box_affine(box, size, params.focal.device))


def _cut_out(colour: Tensor, opacity: Tensor, size: tuple[int, int]) -> Image.Image:
    """(1, 3, H, W) and (1, 1, H, W) samples as an RGBA image of `size`, which is PIL's (width, height)."""
    samples = to_image(torch.cat([colour[0], opacity[0].to(colour.dtype)]))
    return samples.resize(
        size, Image.Resampling.HAMMING if samples.width >= size[0] else Image.Resampling.BICUBIC
    )
