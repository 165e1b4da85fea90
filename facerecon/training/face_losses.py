"""FSGAN's labels and losses, which its two recipes share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from facerecon.bfm.regions import REGIONS
from facerecon.nn.discriminators import PatchDiscriminator, least_squares_loss
from facerecon.nn.modulated import doubled
from facerecon.nn.perceptual import perceptual_loss
from facerecon.perception.dense import load_dense_network
from facerecon.perception.identity import embed_stages
from facerecon.renderers.gar.weights import load_networks
from facerecon.training.muon import Muon
from facerecon.training.recipe import adamw

_FACE = ("skin", "nose", "lips", "mouth", "eyes", "brows")


class Labeller:
    """The dense predictor's regions, in crops of 192² pixels."""

    def __init__(self, device: torch.device):
        self.dense = load_dense_network().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        rest = [name for name in REGIONS if name not in (*_FACE, "hair")]
        groups = (rest, _FACE, ("hair",), ("mouth",), ("ears", "neck", "glasses"))
        rows = [[float(name in group) for name in REGIONS] for group in groups]
        self.groups = torch.tensor(rows, device=device)[..., None, None]

    def __call__(self, pictures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The (B, 3, S, S) shares of FSGAN's `CLASSES`; that of the mouth; and of ears, neck and glasses."""
        with torch.autocast(pictures.device.type, torch.bfloat16, enabled=pictures.is_cuda):
            _, maps = self.dense(pictures.contiguous(memory_format=torch.channels_last))
        shares = doubled(F.conv2d(maps[:, : len(REGIONS)].float().softmax(1), self.groups))
        return shares[:, :3], shares[:, 3:4], shares[:, 4:]


class Judges:
    """Reconstruction losses by frozen features, and a patch discriminator that learns.

    The two weights are those of ImageNet's features and of the discriminator. At 0 that one is not run.
    """

    def __init__(self, device: torch.device, perceptual: float, adversarial: float):
        self.perceptual, self.adversarial = perceptual, adversarial
        self.features = load_networks(device).features
        self.critic = PatchDiscriminator().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimiser = adamw(self.critic, 5e-4, (0.0, 0.99))

    def compared(self, drawn: Tensor, real: Tensor) -> dict[str, Tensor]:
        """By ImageNet's features, between (B, 3, S, S) pictures."""
        if not self.perceptual:
            return {}
        with torch.no_grad():
            targets = self.features(real)
        return {"perceptual": self.perceptual * perceptual_loss(self.features(drawn), targets)}

    @staticmethod
    def facial(drawn: Tensor, real: Tensor, chips: Tensor) -> tuple[Tensor, Tensor]:
        """By the recogniser's stages, and its embeddings' (B,) distances. `chips` is a `chip_grid`."""
        with torch.no_grad():
            *targets, person = embed_stages(F.grid_sample(real, chips, align_corners=False))
        *maps, seeming = embed_stages(F.grid_sample(drawn, chips, align_corners=False))
        return perceptual_loss(maps, targets), ((seeming.float() - person).square().sum(1) + 1e-4).sqrt()

    def fooled(self, drawn: Tensor, progress: float) -> dict[str, Tensor]:
        """Its weight rises over the first fifth of the schedule."""
        if not self.adversarial:
            return {}
        weight = self.adversarial * min(5 * progress, 1)
        return {"adversarial": weight * least_squares_loss(self.critic(drawn), real=True)}

    def critic_losses(self, drawn: Tensor, real: Tensor) -> dict[str, Tensor]:
        if not self.adversarial:
            return {}
        scores = [
            one.split([len(drawn), len(real)]) for one in self.critic(torch.cat([drawn.detach(), real]))
        ]
        fake, true = zip(*scores, strict=True)
        return {"fake": least_squares_loss(fake, real=False), "real": least_squares_loss(true, real=True)}


def muon(network: nn.Module, rate: float) -> Muon:
    """Orthogonal steps for the wide kernels, and AdamW's for the rest."""
    matrices = [p for p in network.parameters() if p.ndim > 1 and min(p.shape[:2]) >= 16]
    others = [p for p in network.parameters() if p.ndim < 2 or min(p.shape[:2]) < 16]
    groups = [
        {"params": matrices, "matrices": True, "weight_decay": 0.05, "lr": rate},
        {"params": others, "weight_decay": 0.0, "lr": rate},
    ]
    return Muon(groups, (0.85, 0.99))
