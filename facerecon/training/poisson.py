"""Poisson blending (Pérez et al. 2003) for a batch, in a fixed number of steps."""

import torch
from torch import Tensor
from torch.nn import functional as F

from facerecon.training.synthetic.chance import constant

_LAPLACIAN = ((0.0, -1.0, 0.0), (-1.0, 4.0, -1.0), (0.0, -1.0, 0.0))


def membrane(values: Tensor, free: Tensor, steps: int = 80) -> Tensor:
    """(B, C, H, W) values, made harmonic where the (B, 1, H, W) mask is 1, by conjugate gradients.

    Give it a target less a pasted picture, and add the latter to the result. That sum has the pasted
    picture's gradients on the mask, and is the target elsewhere. It needs about 1.5 steps for each pixel of
    the mask's width.
    """
    kernel = constant(_LAPLACIAN, values.device).expand(values.shape[1], 1, 3, 3).contiguous()

    def curvature(maps: Tensor) -> Tensor:
        return F.conv2d(maps, kernel, padding=1, groups=len(kernel)).mul_(free)

    def dot(first: Tensor, second: Tensor) -> Tensor:
        return (first * second).sum((2, 3), keepdim=True).add_(1e-12)

    solution = values.contiguous().clone()
    residual = -curvature(solution)
    way, error = residual.clone(), dot(residual, residual)
    for _ in range(steps):
        bent = curvature(way)
        length = error / dot(way, bent)
        solution.addcmul_(length, way)
        residual.addcmul_(length, bent, value=-1)
        error, before = dot(residual, residual), error
        way = torch.addcmul(residual, error / before, way)
    return solution
