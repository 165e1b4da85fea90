"""Discriminators, and the losses of their game."""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import spectral_norm

from facerecon.nn.modulated import SLOPE


class _Down(nn.Module):
    def __init__(self, inputs: int, outputs: int):
        super().__init__()
        self.halve = nn.Conv2d(inputs, outputs, 4, 2, 1)
        self.refine = nn.Conv2d(outputs, outputs, 3, 1, 1)
        self.skip = nn.Conv2d(inputs, outputs, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        change = F.leaky_relu(self.refine(F.leaky_relu(self.halve(x), SLOPE)), SLOPE)
        return change + self.skip(F.avg_pool2d(x, 2))


class ResidualDiscriminator(nn.Module):
    """StyleGAN2's: (B, 3, H, W) sRGB to a map of logits, with one halving for each of `widths`.

    It also sees how much groups of four pictures vary, so B is a multiple of four.
    """

    def __init__(self, widths: Sequence[int]):
        super().__init__()
        self.stem = nn.Conv2d(3, widths[0], 4, 2, 1)
        self.blocks = nn.Sequential(*itertools.starmap(_Down, itertools.pairwise(widths)))
        self.last = nn.Conv2d(widths[-1], widths[-1], 3, 1, 1)
        self.variety = nn.Parameter(torch.zeros(widths[-1], 1, 1))
        self.logit = nn.Conv2d(widths[-1], 1, 1)

    def forward(self, pictures: Tensor) -> Tensor:
        x = (4 * pictures - 2).contiguous(memory_format=torch.channels_last)
        x = self.blocks(F.leaky_relu(self.stem(x), SLOPE))
        groups = x.float().unflatten(0, (-1, 4))
        spread = ((groups - groups.mean(1, keepdim=True)).square().mean(1) + 1e-6).sqrt().mean((1, 2, 3))
        spread = spread[:, None].expand(-1, 4).reshape(-1, 1, 1, 1)
        return self.logit(F.leaky_relu(self.last(x) + spread * self.variety, SLOPE))


class FeatureDiscriminator(nn.Module):
    """Maps of logits from a frozen network's maps, each by a small spectrally normalised head."""

    def __init__(self, channels: Sequence[int], width: int = 64):
        super().__init__()
        self.heads = nn.ModuleList(
            nn.Sequential(
                spectral_norm(nn.Conv2d(count, width, 3, 1 if count > 128 else 2, 1)),
                nn.LeakyReLU(SLOPE),
                spectral_norm(nn.Conv2d(width, width, 3, 1, 1)),
                nn.LeakyReLU(SLOPE),
                nn.Conv2d(width, 1, 1),
            )
            for count in channels
        )

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        with parametrize.cached():
            with torch.autocast(maps[0].device.type, enabled=False):  # Power iteration needs full precision.
                for module in filter(parametrize.is_parametrized, self.modules()):
                    _ = module.weight
            return [head(one) for head, one in zip(self.heads, maps, strict=True)]


class AutoEncoderDiscriminator(nn.Module):
    """BEGAN's (Berthelot et al. 2017): (B, 3, S, S) sRGB to the mean L1 error of its own reconstruction.

    There is one halving for each of `widths`. The buffer `k` is how much it cares to fail on fakes.
    """

    k: Tensor

    def __init__(self, size: int, widths: Sequence[int], code: int):
        super().__init__()
        self.register_buffer("k", torch.zeros(()))
        shape = widths[-1], size >> len(widths), size >> len(widths)
        self.layers = nn.Sequential()
        for inputs, outputs in itertools.pairwise([3, *widths]):
            self.layers.extend([nn.Conv2d(inputs, outputs, 4, 2, 1), nn.ELU()])
        flat = shape[0] * shape[1] * shape[2]
        self.layers.extend(
            [nn.Flatten(), nn.Linear(flat, code), nn.Linear(code, flat), nn.Unflatten(1, shape)]
        )
        for inputs, outputs in itertools.pairwise([*widths[::-1], 3]):
            self.layers.extend([nn.ELU(), nn.Conv2d(inputs, 4 * outputs, 3, 1, 1), nn.PixelShuffle(2)])

    def forward(self, pictures: Tensor) -> Tensor:
        return (0.5 + 0.25 * self.layers(4 * pictures - 2).float() - pictures).abs().mean()

    @torch.no_grad()
    def balance(self, real: Tensor, fake: Tensor, ratio: float, rate: float) -> None:
        """Steers `k`, within 0 and 1, until the error on fakes is `ratio` times that on real pictures."""
        self.k.add_(rate * (ratio * real - fake)).clamp_(0, 1)


class PatchDiscriminator(nn.Module):
    """pix2pixHD's: (B, 3, H, W) sRGB to a map of scores for each level of the picture's pyramid."""

    def __init__(self, widths: Sequence[int] = (32, 64, 128), scales: int = 2):
        super().__init__()
        self.levels = nn.ModuleList(nn.Sequential() for _ in range(scales))
        for level in self.levels:
            assert isinstance(level, nn.Sequential)
            for inputs, outputs in itertools.pairwise([3, *widths]):
                level.extend([halve := nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(SLOPE)])
                nn.init.kaiming_normal_(halve.weight, SLOPE)
            level.append(nn.Conv2d(widths[-1], 1, 3, 1, 1))

    def forward(self, pictures: Tensor) -> list[Tensor]:
        x = (4 * pictures - 2).contiguous(memory_format=torch.channels_last)
        return [level(F.avg_pool2d(x, 1 << n) if n else x) for n, level in enumerate(self.levels)]


def least_squares_loss(scores: Sequence[Tensor], real: bool) -> Tensor:
    """How far maps of scores are from 1, for real pictures, or from 0 (Mao et al. 2017)."""
    return torch.stack([(one.float() - float(real)).square().mean() for one in scores]).mean()


def logistic_loss(logits: Sequence[Tensor], real: bool) -> Tensor:
    """How far maps of logits are from calling their pictures real, or fake."""
    return torch.stack([F.softplus(-one.float() if real else one.float()).mean() for one in logits]).mean()


def r1_penalty(discriminator: Callable[[Tensor], Tensor], real: Tensor) -> Tensor:
    """The mean squared gradient of the discriminator at real pictures (Mescheder et al. 2018)."""
    real = real.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(
        discriminator(real).float().mean((1, 2, 3)).sum(), real, create_graph=True
    )
    return gradient.square().sum((1, 2, 3)).mean()
