"""GAR's generator (Piao et al. 2021): StyleGAN2, with the head's maps injected at every resolution."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from facerecon.errors import OptionError
from facerecon.nn.modulated import SLOPE, Mapping, ModulatedConv, Regional, doubled
from facerecon.renderers.gar.guides import GUIDE_CHANNELS

NOISE_CHANNELS = 4
BACKGROUND = 128 / 255
"""The sRGB grey on which heads are drawn."""


@dataclass(frozen=True)
class Config:
    widths: tuple[int, ...]
    """Channels at 4², 8² and so on."""
    latent: int
    style: int
    depth: int
    """Layers of the mapping network."""


CONFIGS = {
    256: Config((160, 160, 160, 128, 96, 48, 16), latent=128, style=192, depth=4),
    512: Config((320, 320, 320, 256, 192, 128, 64, 32), latent=256, style=320, depth=6),
    1024: Config((512, 512, 512, 512, 512, 256, 128, 64, 32), latent=512, style=512, depth=8),
}
"""By the picture's side: the shipped generator, one between, and the paper's."""


class _Layer(nn.Module):
    """A modulated convolution, whose output the hints then scale and shift at each pixel."""

    def __init__(self, inputs: int, outputs: int, style: int, hints: int, doubles: bool):
        super().__init__()
        self.conv = ModulatedConv(inputs, outputs, style)
        self.scale, self.shift = nn.Conv2d(hints, outputs, 1), nn.Conv2d(hints, outputs, 1)
        self.doubles = doubles
        with torch.no_grad():
            for injection, bias in ((self.scale, 1.3), (self.shift, 0.0)):
                injection.weight[:, -NOISE_CHANNELS:] *= 0.1
                injection.bias.fill_(bias)  # type: ignore[union-attr]

    def forward(self, x: Tensor, style: Tensor | Regional, hints: Tensor) -> Tensor:
        x = self.conv(x, style)
        return F.leaky_relu_(
            self.shift(hints) + self.scale(hints) * (doubled(x) if self.doubles else x), SLOPE
        )


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, style: int, guides: int, doubles: bool):
        super().__init__()
        hints = 32 if outputs > 48 else 16
        self.read = nn.Conv2d(guides, hints - NOISE_CHANNELS, 3, padding=1)
        nn.init.kaiming_normal_(self.read.weight, SLOPE)
        self.first = _Layer(inputs, outputs, style, hints, doubles)
        self.second = _Layer(outputs, outputs, style, hints, False)
        self.colour = ModulatedConv(outputs, 3, style, 1, demodulate=False)
        nn.init.zeros_(self.colour.weight)

    def forward(
        self, x: Tensor, styles: Sequence[Tensor | Regional], guides: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        hints = F.leaky_relu(self.read(guides), SLOPE)
        noise = noise.to(hints.dtype).expand(len(hints), -1, -1, -1)
        hints = torch.cat([hints.permute(0, 2, 3, 1), noise.permute(0, 2, 3, 1)], 3).permute(0, 3, 1, 2)
        x = self.second(self.first(x, styles[0], hints), styles[1], hints)
        return x, self.colour(x, styles[2])


class Generator(nn.Module):
    """Draws heads of `size`² pixels on plain grey. `size` is one of `CONFIGS`, or a `Config`."""

    def __init__(self, size: int | Config = 256, guides: int = GUIDE_CHANNELS):
        super().__init__()
        if not isinstance(size, Config) and size not in CONFIGS:
            raise OptionError(f"the generator's size is one of {list(CONFIGS)}, not {size!r}")
        self.config = size if isinstance(size, Config) else CONFIGS[size]
        widths = self.config.widths
        self.size = 2 << len(widths)
        self.mapping = Mapping(self.config.latent, self.config.style, self.config.depth)
        self.constant = nn.Parameter(torch.randn(1, widths[0], 4, 4))
        self.blocks = nn.ModuleList(
            _Block(widths[max(level - 1, 0)], width, self.config.style, guides, doubles=level > 0)
            for level, width in enumerate(widths)
        )

    def styles(self, codes: Tensor) -> Tensor:
        """(B, Z) latent codes to (B, L, W): one style, repeated for each layer."""
        return self.mapping(codes)[:, None].expand(-1, 3 * len(self.blocks), -1)

    def noise(self, batch: int, size: int | None = None) -> list[Tensor]:
        """Fresh (B, 4, r, r) noise for r = 4, 8 and so on up to `size`."""
        sides = (4 << level for level in range((size or self.size).bit_length() - 2))
        device = self.constant.device
        return [torch.randn(batch, r, r, NOISE_CHANNELS, device=device).permute(0, 3, 1, 2) for r in sides]

    def silence(self) -> list[Tensor]:
        """Noise of zero, for one picture."""
        return [self.constant.new_zeros(1, NOISE_CHANNELS, 4 << n, 4 << n) for n in range(len(self.blocks))]

    def forward(
        self, styles: Tensor | Sequence[Tensor | Regional], guides: Tensor, noise: Sequence[Tensor]
    ) -> Tensor:
        """(B, 3, r, r) sRGB, not clamped, from (B or 1, L, W) styles and (B, 12, r, r) guides.

        `noise` has a map for each resolution up to r. An r below `size` stops at that resolution.
        `styles` may also list each layer's.
        """
        layers = styles.unbind(1) if isinstance(styles, Tensor) else styles
        pyramid = [guides.contiguous(memory_format=torch.channels_last)]
        while len(pyramid) < len(noise):
            pyramid.insert(0, F.avg_pool2d(pyramid[0], 2))
        x, picture = self.constant.expand(len(guides), -1, -1, -1), None
        for level, (hints, grain) in enumerate(zip(pyramid, noise, strict=True)):
            x, colour = self.blocks[level](x, layers[3 * level : 3 * level + 3], hints, grain)
            picture = colour.float() if picture is None else doubled(picture) + colour
        assert picture is not None
        return BACKGROUND + 0.25 * picture


def generator_for(weights: dict[str, Tensor]) -> Generator:
    """A new generator of the size that a state dictionary has."""
    return Generator(2 << sum(name.endswith(".read.weight") for name in weights))


def on_grey(pictures: Tensor, person: Tensor) -> Tensor:
    """(B, 3, H, W) sRGB as the generator would draw it, given a (B, 1, H, W) soft mask of the person."""
    return BACKGROUND + (pictures - BACKGROUND) * ((person - 0.45) / 0.45).clamp(0, 1)
