"""The Fréchet distance between two sets of pictures, for the other benchmarks.

It needs the `transformers` package. It downloads google/vit-base-patch16-224, which no training here uses.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from facerecon.devices import quick_precision


@cache
def _backbone(device: torch.device) -> torch.nn.Module:
    from transformers import ViTModel

    return ViTModel.from_pretrained("google/vit-base-patch16-224", add_pooling_layer=False).to(device)


def vit_features(pictures: Tensor) -> Tensor:
    """(B, 3, H, W) sRGB to (B, 768)."""
    inputs = 2 * F.interpolate(pictures, 224, mode="bilinear", antialias=True) - 1
    with quick_precision(pictures.device):
        return _backbone(pictures.device)(inputs)[0][:, 0].double()


def frechet_distance(one: Tensor, other: Tensor) -> float:
    """Between Gaussians fitted to two sets of (N, C) features."""
    a, b = ((x - x.mean(0)) / (len(x) - 1) ** 0.5 for x in (one, other))
    spread = a.square().sum() + b.square().sum() - 2 * torch.linalg.svdvals(a @ b.T).sum()
    return round(((one.mean(0) - other.mean(0)).square().sum() + spread).item(), 1)
