"""StyleGAN2's layers (Karras et al. 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SLOPE = 0.2
"""Of the leaky ReLUs."""


@dataclass(frozen=True)
class Regional:
    """A style for each of R regions of the picture (Liu et al. 2023)."""

    styles: Tensor
    """(B, R, W)"""
    masks: dict[int, Tensor]
    """(B, R, r, r) each region's share of each pixel, by r."""

    def spread(self, values: Tensor, like: Tensor) -> Tensor:
        """(B, R, C) values of the regions as a (B, C, r, r) map of the side and type of `like`."""
        masks = self.masks[like.shape[-1]].permute(0, 2, 3, 1)
        mixed = masks.flatten(1, 2).to(like.dtype) @ values.to(like.dtype)
        return mixed.unflatten(1, masks.shape[1:3]).permute(0, 3, 1, 2)


class ModulatedConv(nn.Module):
    """A convolution whose input channels a style scales, and whose outputs are then normalised."""

    def __init__(self, inputs: int, outputs: int, style: int, kernel: int = 3, demodulate: bool = True):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, kernel, kernel) / (inputs**0.5 * kernel))
        self.affine = nn.Linear(style, inputs, bias=False)
        self.demodulate = demodulate

    def forward(self, x: Tensor, style: Tensor | Regional) -> Tensor:
        """(B, C, H, W) under a (B, W) style, under one (1, W) style for all, or under a style a region.

        Each pixel is scaled by its own region's style, so one convolution serves all regions.
        """
        scales = self.affine(style.styles if isinstance(style, Regional) else style).float() + 1
        padding = self.weight.shape[-1] // 2
        gains = None
        if self.demodulate:
            gains = ((scales.square() @ self.weight.square().sum((2, 3)).T).float() + 1e-6).rsqrt()
        if isinstance(style, Regional):
            x = F.conv2d(x * style.spread(scales, x), self.weight, padding=padding)
            return x if gains is None else x * style.spread(gains, x)
        if len(style) == 1 and self.weight.numel() < x.numel():
            factors = scales if gains is None else scales * gains.T
            return F.conv2d(x, self.weight * factors[..., None, None], padding=padding)
        # With the activations scaled, one convolution serves the batch. On a small map it is less work too.
        x = F.conv2d(x * scales.to(x.dtype)[..., None, None], self.weight, padding=padding)
        return x if gains is None else x * gains.to(x.dtype)[..., None, None]


class Mapping(nn.Module):
    """(B, Z) latent codes, of any length, to (B, W) styles of one length."""

    def __init__(self, latent: int, style: int, depth: int):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(style if n else latent, style) for n in range(depth))
        for layer in self.layers:
            assert isinstance(layer, nn.Linear)
            nn.init.kaiming_normal_(layer.weight, SLOPE)

    def forward(self, codes: Tensor) -> Tensor:
        x = self.layers[0](F.normalize(codes, dim=1) * codes.shape[1] ** 0.5)
        for layer in self.layers[1:]:
            x = x + 0.5 * layer(F.leaky_relu(x, SLOPE))
        return F.normalize(x.float(), dim=1) * (0.5 * x.shape[1] ** 0.5)


def doubled(x: Tensor) -> Tensor:
    """(B, C, H, W) to (B, C, 2H, 2W), bilinearly, in its own precision."""
    with torch.autocast(x.device.type, enabled=False):
        return F.interpolate(x, scale_factor=2.0, mode="bilinear")
