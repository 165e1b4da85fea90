"""Regional GAN inversion (Liu et al. 2023): a face as a map of regions, and a texture code for each."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from facerecon.bfm.regions import REGIONS
from facerecon.errors import OptionError
from facerecon.nn.modulated import SLOPE, Regional
from facerecon.nn.perceptual import CHANNELS
from facerecon.renderers.gar.generator import Generator
from facerecon.renderers.gar.guides import GUIDE_CHANNELS

SIZE = 256
LAYERS = 14
"""The generator's 3 x 3 convolutions: two at each resolution."""
_WIDTHS = (48, 80, 120)
CODE = sum(_WIDTHS) + 6
"""A texture code: features at three scales, and the colour's mean and deviation."""
_HIDDEN = 96
_STYLE_OF_LEVEL = (0, 0, 0, 1, 1, 2, 2)
"""Which of a region's three styles each resolution takes, from 4² up."""


def one_hot(labels: Tensor) -> Tensor:
    """(B, 1, H, W) indices into `REGIONS` to (B, 12, H, W) masks."""
    masks = labels.permute(0, 2, 3, 1) == torch.arange(len(REGIONS), device=labels.device)
    return masks.float().permute(0, 3, 1, 2)


def region_means(maps: Tensor, masks: Tensor) -> Tensor:
    """(B, R, C) the means of (B, C, h, w) maps under (B, R, H, W) masks; zero for an absent region."""
    weights = F.avg_pool2d(masks, masks.shape[-1] // maps.shape[-1]).flatten(2)
    with torch.autocast(maps.device.type, enabled=False):
        return weights @ maps.float().flatten(2).mT / (weights.sum(2, keepdim=True) + 1e-6)


def region_fill(values: Tensor, masks: Tensor) -> Tensor:
    """(B, R, C) values of the regions as a (B, C, H, W) map with soft edges."""
    with torch.autocast(masks.device.type, enabled=False):
        flat = torch.einsum("brc,brhw->bchw", values.float(), masks)
        return F.avg_pool2d(flat, 3, 1, 1, count_include_pad=False)


class _Unit(nn.Module):
    """A squeeze-and-excitation residual unit. It is told where it is, which a region's mean would forget."""

    def __init__(self, inputs: int, width: int):
        super().__init__()
        self.narrow = nn.Conv2d(inputs, width, 1)
        self.places = nn.Parameter(0.1 * torch.randn(1, width, 8, 8))
        self.change = nn.Sequential(
            nn.GroupNorm(1, width),
            nn.Conv2d(width, width, 3, padding=1),
            nn.LeakyReLU(SLOPE),
            nn.Conv2d(width, width, 3, padding=1),
        )
        self.gate = nn.Sequential(nn.Linear(width, 16), nn.ReLU(), nn.Linear(16, width), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        x = self.narrow(x)
        change = self.change(x + F.interpolate(self.places, x.shape[2:], mode="bilinear").to(x.dtype))
        return x + 2 * change * self.gate(change.mean((2, 3)))[..., None, None]


class Rgi(nn.Module):
    """The encoder, a perceptron for each region, and GAR's generator with `guided` layers under the masks."""

    guided: Tensor
    typical: Tensor
    """(12, CODE) each region's mean code in training."""

    def __init__(self, guided: int = 12):
        super().__init__()
        if guided not in range(1, LAYERS + 1):
            raise OptionError(f"the mask-guided layers number from 1 to {LAYERS}, not {guided!r}")
        self.register_buffer("guided", torch.tensor(guided))
        self.register_buffer("typical", torch.zeros(len(REGIONS), CODE))
        self._guided = guided
        self.units = nn.ModuleList(map(_Unit, CHANNELS[1:], _WIDTHS))
        self.generator = Generator(SIZE, GUIDE_CHANNELS + len(REGIONS))
        del self.generator.mapping
        style, styles = self.generator.config.style, max(_STYLE_OF_LEVEL) + 1
        self.inner = nn.Parameter(torch.randn(len(REGIONS), CODE, _HIDDEN) / CODE**0.5)
        self.inner_bias = nn.Parameter(torch.zeros(len(REGIONS), 1, _HIDDEN))
        self.outer = nn.Parameter(0.02 * torch.randn(len(REGIONS), _HIDDEN, styles * style))
        self.mean_style = nn.Parameter(torch.zeros(style))

    @torch.no_grad()
    def start_from(self, gar: Generator) -> None:
        """Takes GAR's weights and mean style. At first the masks add nothing to its guides."""
        weights = gar.state_dict()
        for name, own in self.generator.state_dict().items():
            own.zero_()[tuple(map(slice, weights[name].shape))] = weights[name]
        self.mean_style.copy_(gar.mapping(torch.randn(1024, gar.config.latent).to(gar.constant)).mean(0))

    def encode(self, pictures: Tensor, maps: Sequence[Tensor], masks: Tensor) -> Tensor:
        """(B, 12, CODE) from (B, 3, S, S) sRGB, its `PerceptualNetwork` maps and (B, 12, S, S) masks."""
        mean, square = region_means(torch.cat([pictures, pictures.square()], 1), masks).chunk(2, 2)
        colour = torch.cat([8 * mean - 4, 16 * (square - mean.square()).clamp_min(1e-8).sqrt() - 1.5], 2)
        pooled = [region_means(unit(one), masks) for unit, one in zip(self.units, maps[1:], strict=True)]
        return torch.cat([*pooled, colour * masks.amax((2, 3))[..., None]], 2)

    def forward(self, codes: Tensor, masks: Tensor, guides: Tensor, noise: Sequence[Tensor]) -> Tensor:
        """(B, 3, S, S) sRGB, not clamped. The head's (B, 12, S, S) guides may be zero, if there is none."""
        hidden = F.leaky_relu(codes.transpose(0, 1) @ self.inner + self.inner_bias, SLOPE)
        styles = (hidden @ self.outer).transpose(0, 1).unflatten(2, (-1, len(self.mean_style)))
        styles = styles + self.mean_style
        pyramid = {SIZE: masks}
        while (side := min(pyramid)) > 4:
            pyramid[side // 2] = F.avg_pool2d(pyramid[side], 2)
        layers: list[Tensor | Regional] = []
        for level, which in enumerate(_STYLE_OF_LEVEL):
            regional = Regional(styles[:, :, which], pyramid)
            # A resolution's colour output is guided with its second convolution.
            layers += [regional if 2 * level + n < self._guided else self.mean_style[None] for n in (0, 1, 1)]
        picture = self.generator(layers, torch.cat([guides, masks], 1), noise)
        # A code holds its region's mean colour, which a small generator would spend most of a run on.
        return picture + region_fill((codes[..., -6:-3] + 4) / 8 - region_means(picture, masks), masks)
