"""The sRGB transfer curve (IEC 61966-2-1), on values from 0 to 1."""

import torch
from torch import Tensor


def srgb_to_linear(srgb: Tensor) -> Tensor:
    return torch.where(srgb <= 0.04045, srgb / 12.92, ((srgb.clamp_min(0.04045) + 0.055) / 1.055) ** 2.4)


def linear_to_srgb(linear: Tensor) -> Tensor:
    curve = 1.055 * linear.clamp_min(0.0031308) ** (1 / 2.4) - 0.055
    return torch.where(linear <= 0.0031308, linear * 12.92, curve)


def luma(pictures: Tensor) -> Tensor:
    """(B, 3, H, W) sRGB to (B, 1, H, W) grey, as JPEG and PIL weigh it."""
    return (pictures * pictures.new_tensor([0.299, 0.587, 0.114])[:, None, None]).sum(1, keepdim=True)
