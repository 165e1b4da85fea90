"""How far a drawing is from its photo: the four of E4S's losses that need no discriminator."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from facerecon.nn.perceptual import PerceptualNetwork, perceptual_loss
from facerecon.perception.dense_network import SIZE as PARSED_SIZE
from facerecon.perception.dense_network import DenseNetwork
from facerecon.perception.identity import embed_stages


@dataclass(frozen=True)
class Appearance:
    """What the frozen networks make of B pictures."""

    maps: list[Tensor]
    halved: list[Tensor]
    identity: list[Tensor]
    parsing: Sequence[Tensor]


@dataclass(frozen=True)
class Judge:
    features: PerceptualNetwork
    parser: DenseNetwork

    def __call__(self, pictures: Tensor, chips: Tensor) -> Appearance:
        """Of (B, 3, S, S) sRGB. (B, 150, 150, 2) `chips` are where the recogniser looks."""
        return Appearance(
            self.features(pictures),
            self.features(F.avg_pool2d(pictures, 2)),
            embed_stages(F.grid_sample(pictures, chips, align_corners=False)),
            self.parser.backbone(F.interpolate(pictures, (PARSED_SIZE, PARSED_SIZE), mode="bilinear")),
        )


def likeness_losses(difference: Tensor, drawn: Appearance, real: Appearance) -> dict[str, Tensor]:
    """Weighted. `difference` is (B, 3, S, S) sRGB, the drawing less the photo."""
    apart = (drawn.identity[-1].float() - real.identity[-1].float()).norm(dim=1)
    return {
        "pixels": 3 * difference.abs().mean(),
        "perceptual": perceptual_loss(drawn.maps, real.maps) + perceptual_loss(drawn.halved, real.halved),
        "identity": 2 * _unlike(drawn.identity[:-1], real.identity[:-1]) + 0.6 * apart.mean(),
        "parsing": 2 * _unlike(drawn.parsing, real.parsing),
    }


def _unlike(maps: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    """One less the cosine, as a mean over stages."""
    pairs = zip(maps, targets, strict=True)
    cosines = [F.cosine_similarity(_flat(one), _flat(other)).mean() for one, other in pairs]
    return 1 - torch.stack(cosines).mean()


def _flat(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1).float()
