"""The classifier's features, the shape estimator's reading and the generator that is fed the two."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from facerecon.bfm import FaceParams, MorphableModel
from facerecon.geometry.view import WIDE_EXTENT, head_affines
from facerecon.nn.blocks import quiet_linear
from facerecon.perception import regressor_network
from facerecon.perception.identity import chip_grid, embed_stages
from facerecon.renderers.gar import generator as gar
from facerecon.renderers.gar.guides import draw_guides

SIZE, EXTENT = 128, 0.24
"""The pixels and metres across an aligned face."""
WIDE = round(SIZE * WIDE_EXTENT / EXTENT)
FACE = slice((WIDE - SIZE) // 2, (WIDE + SIZE) // 2)
"""An aligned face is these rows and columns of a wide crop of `WIDE`² pixels."""
EMBEDDING, LOOK = 128, 96
"""A feature's two parts: the identity network's own, corrected, and what that network leaves out."""
FEATURES = EMBEDDING + LOOK
_SHARES = 0.75, 0.25
"""Of those in a cosine."""
_THUMBNAIL = 6
_STATISTICS = EMBEDDING + 2 * (32 + 64 + 128) + 256 + 3 * _THUMBNAIL**2
_TRAITS = 80 + 24 + 27
_CONFIG = gar.Config((96, 144, 144, 128, 80, 40), latent=FEATURES + _TRAITS, style=176, depth=3)


def face_guides(head: MorphableModel, params: FaceParams) -> Tensor:
    """(B, 12, 128, 128) the parameters as maps of the aligned faces."""
    return draw_guides(head, params, SIZE, head_affines(params.camera, SIZE, EXTENT))


def face_chips(head: MorphableModel, params: FaceParams) -> Tensor:
    """(B, 150, 150, 2) where the classifier looks in the aligned faces, from -1 to 1."""
    camera = params.camera.cropped(head_affines(params.camera, SIZE, EXTENT))
    return chip_grid(camera.project(head.landmarks().on(head(params))), SIZE)


def chip_statistics(faces: Tensor, chips: Tensor) -> Tensor:
    """(B, N) what the classifier's frozen trunk makes of (B, 3, S, S) sRGB faces, at their `face_chips`."""
    pictures = F.grid_sample(faces, chips, padding_mode="border", align_corners=False)
    *maps, last, embedding = embed_stages(pictures.contiguous(memory_format=torch.channels_last))
    columns = [embedding.float(), last.float().mean((2, 3))]
    for one in maps:
        variance, mean = torch.var_mean(one.float(), (2, 3))
        columns += [mean, (variance + 1e-6).sqrt()]
    return torch.cat([*columns, F.adaptive_avg_pool2d(pictures, _THUMBNAIL).flatten(1)], 1)


def balanced(features: Tensor) -> Tensor:
    """(B, F) of unit length, with each part at its share."""
    parts = features.float().split([EMBEDDING, LOOK], 1)
    return torch.cat([F.normalize(one) * share**0.5 for one, share in zip(parts, _SHARES, strict=True)], 1)


class Classifier(nn.Module):
    """(B, N) `chip_statistics` to (B, F) identity features of unit length. Only training needs the logits."""

    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(_STATISTICS))
        self.register_buffer("deviation", torch.ones(_STATISTICS))
        self.hidden = nn.Linear(_STATISTICS, 160)
        self.correction = quiet_linear(160, EMBEDDING)
        self.look = nn.Linear(160, LOOK, bias=False)

    def calibrate(self, statistics: Tensor) -> None:
        """Centres and scales by those of some real faces. The embedding keeps its own geometry."""
        deviation, mean = torch.std_mean(statistics, 0)
        deviation[:EMBEDDING] = deviation[:EMBEDDING].mean()
        self.mean.copy_(mean)
        self.deviation.copy_(deviation + 0.05 * deviation.median())

    def parts(self, statistics: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and the (B, 128) correction in them, in the embedding's deviations."""
        with torch.autocast(statistics.device.type, enabled=False):
            values = (statistics - self.mean) / self.deviation
            hidden = self.hidden(values).tanh()
            correction = self.correction(hidden)
            return balanced(torch.cat([values[:, :EMBEDDING] + correction, self.look(hidden)], 1)), correction

    def forward(self, statistics: Tensor) -> Tensor:
        return self.parts(statistics)[0]


@dataclass(frozen=True)
class Reading:
    """What the frozen regressor sees in B aligned faces."""

    traits: Tensor
    """(B, 131) what a new view keeps: the shape's coefficients, then the albedo's and the light's."""
    shape: Tensor
    """(B, S) standard deviations."""
    attitude: Tensor
    """(B, 6 + E) what a new view changes: two axes of the rotation, and the expression's weights."""

    @staticmethod
    def of(regressor: regressor_network.RegressorNetwork, faces: Tensor) -> "Reading":
        crops = F.interpolate(faces, regressor_network.SIZE, mode="bilinear")
        _, axes, _, _, light, shape, expression, albedo = regressor(crops)
        attitude = torch.cat([axes, torch.sigmoid(expression - 3)], 1)
        return Reading(torch.cat([shape, albedo, light], 1), shape, attitude)


class Generator(gar.Generator):
    """GAR's layers, at 128² and narrower. It has no encoder, and never sees a pixel of the person."""

    def __init__(self) -> None:
        super().__init__(_CONFIG)

    def draw(self, features: Tensor, traits: Tensor, guides: Tensor, noise: list[Tensor]) -> Tensor:
        """(B, 3, 128, 128) sRGB on grey, not clamped, of people's features and traits in `face_guides`."""
        codes = torch.cat([features * FEATURES**0.5, 0.7 * traits], 1)
        return self(self.styles(codes), guides, noise)
