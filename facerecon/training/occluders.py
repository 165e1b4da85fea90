"""Flat things in front of a face, and behind it: ellipses, bars and hands, in other pictures' textures."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from facerecon.fitting.texture.morphology import ramp
from facerecon.training.synthetic.chance import Chance, resized


def blobs(chance: Chance, size: int) -> Tensor:
    """(B, 1, size, size) from 0 to 1: an ellipse, a rounded box or a long bar, mostly near the middle."""
    one = (1, 1, 1)
    along, across = _frame(chance, size, 0.55)
    length, width = chance.scale(0.12, 0.7, *one), chance.scale(0.08, 0.35, *one)
    bar, power = chance.coin(0.3, *one), chance.scale(2, 6, *one)
    length, width = torch.where(bar, 3 * length, length), torch.where(bar, 0.35 * width, width)
    radius = ((along / length).abs() ** power + (across / width).abs() ** power) ** (1 / power)
    radius = radius + chance.clouds(1, size, (5, 12)) * chance.uniform(-0.1, 0.15, *one).clamp_min(0)
    return ramp((1 - radius) * width, 0, chance.scale(0.01, 0.04, *one))


def textures(chance: Chance, pictures: Tensor) -> Tensor:
    """(B, 3, S, S) sRGB: a mottled colour, or an enlarged corner of the next one of B portraits."""
    size, one = pictures.shape[-1], (1, 1, 1)
    corners = pictures.roll(1, 0)
    corners = torch.where(chance.coin(0.5, *one), corners, corners.flip(2))[..., : size // 4, : size // 4]
    mottle = chance.clouds(1, size, (3, 9, 30)) * chance.uniform(0, 0.25, *one)
    colour = chance.colour()[..., None, None].sqrt() * (1 + mottle)
    return torch.where(chance.coin(0.5, *one), resized(corners, size), colour).clamp(0, 1)


def occluded(pictures: Tensor, skin: Tensor) -> tuple[Tensor, Tensor]:
    """(B, 3, S, S) portraits with things in front of most, and the (B, 1, S, S) share that those cover.

    `skin` (B, 3, 1, 1) is each person's sRGB tone, which their hands take.
    """
    chance, size, one = Chance(len(pictures), pictures.device), pictures.shape[-1], (1, 1, 1)
    thing = blobs(chance, size) * chance.coin(0.5, *one)
    pictures = pictures.lerp(textures(chance, pictures), thing)
    depth = _hands(chance, size)
    present = chance.coin(0.3, *one)
    hand, shadow = ramp(depth, 0, 0.15) * present, ramp(depth, -0.9, 0.2) * present
    light = 1 - chance.uniform(0.1, 0.45, *one) * (1 - depth.clamp(0, 1)).square()
    light = light * (1.03 + chance.normal(0.1, *one) + 0.05 * chance.clouds(1, size, (4, 14, 40)))
    colour = (skin * light * (1 + chance.normal(0.03, 3, 1, 1))).clamp(0, 1)
    shaded = pictures * (1 - chance.uniform(0.05, 0.45, *one) * shadow)
    return shaded.lerp(colour, hand), thing.maximum(hand)


def _frame(chance: Chance, size: int, reach: float) -> tuple[Tensor, Tensor]:
    """(B, 1, size, size) two coordinates, turned and shifted at random. The picture is 2 units wide."""
    at = torch.linspace(-1, 1, size, device=chance.device)
    x, y = at - chance.uniform(-reach, reach, 1, 1, 1), at[:, None] - chance.uniform(-reach, reach, 1, 1, 1)
    angle = chance.uniform(-math.pi, math.pi, 1, 1, 1)
    return x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()


def _hands(chance: Chance, size: int) -> Tensor:
    """(B, 1, size, size) 1 along the middle of a finger or palm, 0 on the outline and less outside."""
    along, across = _frame(chance, size, 0.5)
    width = chance.uniform(0.065, 0.095, 1, 1, 1)
    places = torch.arange(4, device=chance.device)[:, None, None] - 1.5
    fan = 1 + chance.uniform(0, 0.5, 1, 1, 1) * (0.7 - along).clamp_min(0)
    tips = chance.normal(0.07, 4, 1, 1) + 0.06 * places.square() + 0.6 * chance.coin(0.15, 4, 1, 1)
    fingers = 1 - torch.hypot(F.relu(tips - along), across - 1.85 * width * places * fan) / width
    palm = (1 - torch.hypot(F.relu(0.95 - along), across) / (4 * width)) * 3
    return fingers.amax(1, keepdim=True).maximum(palm)
