"""FSGAN's four generators (Nirkin et al. 2019). All see the middle of a wide crop, `SIZE` pixels a side."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from facerecon.fitting.texture.morphology import least_within, ramp
from facerecon.geometry.view import WIDE_EXTENT
from facerecon.nn.modulated import SLOPE, doubled
from facerecon.synthesis.windows import spread

WIDE, SIZE = 256, 192
EXTENT = WIDE_EXTENT * SIZE / WIDE
"""Metres across what the networks see."""
MARGIN = (WIDE - SIZE) // 2
CLASSES = ("background", "face", "hair")
"""Ears, the neck, glasses and whatever covers the face count as background."""
FACE = slice(1, 2)
_LANDMARKS, _SIGMA = 68, 2.5


def middle(wide: Tensor) -> Tensor:
    """(B, C, SIZE, SIZE) of (B, C, WIDE, WIDE) wide crops."""
    return wide[..., MARGIN:-MARGIN, MARGIN:-MARGIN]


def heatmaps(marks: Tensor) -> Tensor:
    """(B, N, SIZE / 2, SIZE / 2) a Gaussian at each of (B, N, 2) pixels of the crop."""
    along = torch.arange(0, SIZE, 2, device=marks.device)[:, None] + 0.5
    x, y = (-0.5 * ((along - marks.mT[:, :, None]) / _SIGMA).square()).clamp_min(-20).exp().unbind(1)
    return (y[:, :, None] * x[:, None]).permute(0, 3, 1, 2)


def to_tone(pictures: Tensor) -> Tensor:
    """sRGB on a scale where an offset changes the skin's tone, and leaves teeth and pupils nearly alone."""
    return (0.06 + 0.88 * pictures.clamp(0, 1)).logit()


def from_tone(tones: Tensor) -> Tensor:
    return (tones.sigmoid() - 0.06) / 0.88


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, gain: float = 1.0) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2)
    nn.init.normal_(layer.weight, std=gain / (inputs**0.5 * kernel))
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer


class _Residual(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.first, self.second = _conv(width, width, gain=1.4), _conv(width, width, gain=0.3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(F.leaky_relu_(self.first(x), SLOPE))


def _blocks(width: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(_Residual(width) for _ in range(count)))


class _UNet(nn.Module):
    """Residual, with added skips and bilinear upsampling. It keeps the width and size of its input.

    Args:
        widths: channels at each level, from the finest.
        down, up: residual blocks at each level. The coarsest has only those of `down`.
    """

    def __init__(self, widths: Sequence[int], down: Sequence[int], up: Sequence[int]):
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.encode = nn.ModuleList(map(_blocks, widths, down))
        self.halve = nn.ModuleList(_conv(fine, coarse, stride=2, gain=1.2) for fine, coarse in pairs)
        self.whole = _conv(widths[-1], widths[-1], 1, gain=0.3)
        self.lift = nn.ModuleList(_conv(coarse, fine, 1, gain=0.7) for fine, coarse in pairs)
        self.decode = nn.ModuleList(map(_blocks, widths, up))

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for encode, halve in zip(self.encode, self.halve, strict=False):
            skips.append(x := encode(x))
            x = halve(F.leaky_relu(x, SLOPE))
        x = self.encode[-1](x + self.whole(F.leaky_relu(x, SLOPE).mean((2, 3), keepdim=True)))
        for level in reversed(range(len(skips))):
            x = self.decode[level](skips[level] + doubled(self.lift[level](x)))
        return x


def _stacked(*maps: Tensor) -> Tensor:
    """Maps from 0 to 1, centred and side by side."""
    return (4 * torch.cat(maps, 1) - 2).contiguous(memory_format=torch.channels_last)


class Reenactor(nn.Module):
    """G_r: a U-Net at half the size, inside a local enhancer."""

    def __init__(self) -> None:
        super().__init__()
        self.read, self.halve = _conv(7, 16, gain=1.4), _conv(16, 32, stride=2)
        self.marks = _conv(_LANDMARKS, 32, 1, gain=12.0)
        self.body = _UNet((32, 64, 96, 128), (0, 1, 1, 3), (1, 1, 1))
        self.lift, self.enhance = _conv(32, 16, 1), _conv(16, 16, gain=1.4)
        self.paint = _conv(16, 4 + len(CLASSES), gain=0.05)

    def forward(self, source: Tensor, marks: Tensor, prior: Tensor, trust: Tensor) -> tuple[Tensor, Tensor]:
        """The source at (B, 68, 2) landmarks: (B, 3, S, S) sRGB, not clamped, and the logits of `CLASSES`.

        `prior` is the source warped there, and (B, 1, S, S) `trust`, from 0 to 1, says where that went well.
        To do without a prior, pass the source again with no trust.
        """
        fine = F.leaky_relu_(self.read(_stacked(source, prior, trust)), SLOPE)
        x = self.body(self.halve(fine) + self.marks(heatmaps(marks)))
        x = F.leaky_relu_(self.enhance(fine + doubled(self.lift(x))), SLOPE)
        colour, gate, logits = self.paint(x).float().split([3, 1, len(CLASSES)], 1)
        kept = (3 * gate + 3 * trust + 2).sigmoid()
        return 0.5 + kept * (prior - 0.5) + 0.25 * colour, 2 * logits


class _HalfSize(nn.Module):
    """A U-Net that works at half the size of its (B, C, S, S) input, and answers at that."""

    def __init__(
        self, inputs: int, outputs: int, widths: Sequence[int], down: Sequence[int], up: Sequence[int]
    ):
        super().__init__()
        self.read, self.body = _conv(inputs, widths[0], 4, 2), _UNet(widths, down, up)
        self.paint = _conv(widths[0], outputs, gain=0.05)

    def answer(self, *maps: Tensor) -> Tensor:
        return self.paint(F.leaky_relu(self.body(self.read(_stacked(*maps))), SLOPE)).float()


class Segmenter(_HalfSize):
    """G_s: (B, 3, S, S) sRGB to the logits of `CLASSES`, at the same size."""

    def __init__(self) -> None:
        super().__init__(3, len(CLASSES), (16, 32, 56, 80), (0, 1, 1, 2), (1, 1, 1))

    def forward(self, pictures: Tensor) -> Tensor:
        return doubled(2 * self.answer(pictures))

    def face(self, pictures: Tensor) -> Tensor:
        """(B, 1, S, S) the mask of the face."""
        return ramp(self(pictures).softmax(1)[:, FACE], 0.5, 0.8)


class Inpainter(_HalfSize):
    """G_c: completes a face."""

    def __init__(self) -> None:
        super().__init__(5, 12, (24, 32, 56, 80), (0, 1, 1, 3), (1, 1, 1))

    def forward(self, face: Tensor, valid: Tensor, wanted: Tensor) -> Tensor:
        """(B, 3, S, S) sRGB that fills the mask `wanted`, and is `face` where the mask `valid` is 1."""
        with torch.autocast(face.device.type, enabled=False):
            smooth = spread(face, valid, 4).lerp(face, valid)
        return smooth + 0.25 * (1 - valid) * F.pixel_shuffle(self.answer(smooth, valid, wanted), 2)


class Blender(_HalfSize):
    """G_b: gives a pasted face the tone and light of the picture round it."""

    def __init__(self) -> None:
        super().__init__(7, 3, (16, 24, 40, 48, 56), (0, 0, 1, 1, 1), (0, 1, 1, 1))

    def forward(self, face: Tensor, target: Tensor, mask: Tensor) -> Tensor:
        """(B, 3, S, S) sRGB, not clamped. Outside the (B, 1, S, S) mask it is the target."""
        tones = to_tone(face)
        apart = (to_tone(target) - tones) * mask
        usual = apart.sum((2, 3), keepdim=True) / (mask.sum((2, 3), keepdim=True) + 1)
        # Only the rim matters, so the target's own features cannot show through.
        rim = (apart - usual * mask) * (1 - least_within(mask, 8))
        offset = usual + doubled(self.answer(target.lerp(face, mask), 0.5 + 0.5 * rim, mask))
        return target.lerp(from_tone(tones + offset), feathered(mask))


def feathered(mask: Tensor) -> Tensor:
    """A (B, 1, S, S) mask that rises from its edge over about 4 pixels."""
    return mask * ramp(F.avg_pool2d(mask, 9, 1, 4), 0.5, 1)
