"""Parts of a photo as tensors, and reading them at any of its pixels."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from facerecon.geometry.affines import box_affine
from facerecon.io.photos import Photo
from facerecon.io.pictures import to_tensor

MAX_SAMPLES = 2560
"""A window's longest side. It bounds memory on huge photos."""


@dataclass(frozen=True)
class Layer:
    """Maps that lie over a photo."""

    values: Tensor
    """(1, C, h, w)"""
    affine: Tensor
    """(1, 2, 3) from the photo's pixels to theirs."""

    def at(self, places: Tensor, mode: str = "bilinear") -> Tensor:
        """(1, C, H, W) at (H, W, 2) pixels of the photo. The border continues beyond the maps."""
        sides = places.new_tensor(self.values.shape[:1:-1])
        linear, shift = self.affine[0, :, :2] * 2 / sides[:, None], (2 * self.affine[0, :, 2] + 1) / sides - 1
        # With x and y in planes of their own, this takes a third of the time.
        grid = torch.addmm(shift[:, None], linear, places.reshape(-1, 2).T).T.view(1, *places.shape)
        return F.grid_sample(self.values, grid, mode, "border", False)


@dataclass(frozen=True)
class Window:
    """An upright box of a photo, with a sample on each pixel unless it is scaled down."""

    photo: Photo
    box: tuple[int, int, int, int]
    """Left, top, right and bottom, as in PIL."""
    size: tuple[int, int]
    """(H, W) samples."""
    device: torch.device

    @staticmethod
    def around(photo: Photo, points: Tensor, zoom: float = 1.0) -> "Window":
        """The part of the photo that holds (N, 2) pixels, with at most `zoom` samples along each pixel."""
        limits = points.new_tensor(photo.pixels.shape[1::-1])
        low = (points.amin(0) - 2).floor().minimum(limits - 1).clamp_min(0)
        high = (points.amax(0) + 3).ceil().minimum(limits).maximum(low + 1)
        left, top, right, bottom = torch.cat([low, high]).long().tolist()
        zoom = min(zoom, 1, MAX_SAMPLES / max(right - left, bottom - top))
        size = math.ceil(zoom * (bottom - top)), math.ceil(zoom * (right - left))
        return Window(photo, (left, top, right, bottom), size, points.device)

    @cached_property
    def affine(self) -> Tensor:
        """(1, 2, 3) from the photo's pixels to the samples."""
        return box_affine(self.box, self.size, self.device)

    @property
    def zoom(self) -> float:
        return self.size[1] / (self.box[2] - self.box[0])

    @cached_property
    def places(self) -> Tensor:
        """(H, W, 2) each sample's pixel of the photo."""
        y, x = (torch.arange(side, device=self.device).float() for side in self.size)
        x, y = (
            (along - self.affine[0, axis, 2]) / self.affine[0, axis, axis]
            for axis, along in enumerate((x, y))
        )
        return torch.stack(torch.meshgrid(x, y, indexing="xy"), 2)

    @cached_property
    def picture(self) -> Tensor:
        """(1, 3, H, W) sRGB."""
        left, top, right, bottom = self.box
        image = Image.fromarray(self.photo.pixels[top:bottom, left:right])
        return to_tensor(image.resize(self.size[::-1], Image.Resampling.LANCZOS))[None].to(self.device)

    def span(self, points: Tensor, margin: float = 0.0) -> tuple[slice, slice]:
        """The rows and columns of samples that hold (N, 2) pixels and a margin. Neither is empty."""
        corners = torch.stack([points.amin(0) - margin, points.amax(0) + margin])
        last = points.new_tensor(self.size[::-1]) - 1
        samples = (corners * self.affine[0].diagonal() + self.affine[0, :, 2]).clamp_min(0).minimum(last)
        (left, top), (right, bottom) = samples.long().tolist()
        return slice(top, bottom + 2), slice(left, right + 2)

    def read(self, places: Tensor) -> Tensor:
        """(1, 3, H, W) sRGB at (H, W, 2) pixels of the photo."""
        return Layer(self.picture, self.affine).at(places, "bicubic").clamp_(0, 1)


def resized(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """(B, C, h, w) maps at another size."""
    return F.interpolate(maps, size, mode="bilinear", antialias=size[0] < maps.shape[2])


def spread(values: Tensor, weights: Tensor, cell: float) -> Tensor:
    """The mean of (1, C, H, W) values over about `cell` pixels, and farther where their weights are small."""

    def filled(sums: Tensor, step: float) -> Tensor:
        sums = resized(sums, tuple(math.ceil(side / step) for side in sums.shape[2:]))
        if max(sums.shape[2:]) == 1:
            return sums[:, 1:] / (sums[:, :1] + 1e-9)
        return (sums[:, 1:] + 0.03 * resized(filled(sums, 2), sums.shape[2:])) / (sums[:, :1] + 0.03)

    return resized(filled(torch.cat([weights, values * weights], 1), max(cell, 1)), values.shape[2:])
