"""GAR's generator and its inverter. See docs/gar-training.md."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from facerecon.bfm import load_model
from facerecon.errors import OptionError
from facerecon.nn.discriminators import FeatureDiscriminator, ResidualDiscriminator, logistic_loss, r1_penalty
from facerecon.nn.perceptual import CHANNELS, PerceptualNetwork, perceptual_loss
from facerecon.renderers.gar.generator import BACKGROUND, Generator
from facerecon.renderers.gar.guides import NORMALS, draw_guides, mirrored
from facerecon.renderers.gar.inverter import SIZE, Inverter, statistics
from facerecon.training.codes import photo_codes
from facerecon.training.consistency import Consistency, Quartets, draw_quartets
from facerecon.training.fitted import FittedPhotos
from facerecon.training.muon import Muon, styled_groups
from facerecon.training.recipe import Recipe, Setup, adamw
from facerecon.training.synthetic.chance import Chance
from facerecon.training.views import edited, random_views

LAZY = 16
"""Steps between the R1 penalties, and between the path-length penalties."""


@dataclass
class Batch:
    pictures: Tensor
    known: Tensor
    guides: Tensor
    codes: Tensor
    quartets: Quartets | None
    seen: dict[str, Any] = field(default_factory=dict)
    """What the generator's turn leaves for the discriminators' and the inverter's."""


class Gar(Recipe):
    """Each step redraws photos from their own codes. Every few, random codes are drawn on random meshes.

    Args:
        size: the pictures' side, which also sets the generator's widths: 256, 512 or 1024.
        cache: where the photos' fits are kept; by default in the run's folder.
        start: a folder of weights to go on from.
        warm_up: the share of the schedule that only reconstructs, at 128².
        every: steps between batches of quartets.
        normals, landmarks, identity: the weights of the consistency losses.
    """

    minutes = 300
    exports = ("gar", "inverter", "features")
    clip = 10.0

    def __init__(
        self,
        setup: Setup,
        size: int = 256,
        batch_size: int = 8,
        cache: str | None = None,
        start: str | None = None,
        warm_up: float = 0.15,
        rate: float = 2e-3,
        adversarial: float = 0.2,
        every: int = 4,
        normals: float = 1.0,
        landmarks: float = 0.1,
        identity: float = 0.5,
    ):
        if batch_size < 4 or batch_size % 4:
            raise OptionError(f"batch_size is a multiple of 4, not {batch_size}")
        self.device, self.batch_size, self.warm_up, self.every = setup.device, batch_size, warm_up, every
        self.adversarial = adversarial
        self.weights = {"normals": normals, "landmarks": landmarks, "identity": identity}
        self.head = load_model("builtin", setup.device)
        self.generator = Generator(size)
        self.inverter = Inverter(self.generator.config.latent)
        self.features = PerceptualNetwork(pretrained=start is None)
        self.pixel_critic = ResidualDiscriminator((16, 32, 64, 128))
        self.feature_critic = FeatureDiscriminator(CHANNELS[1:])
        critics = nn.ModuleList([self.pixel_critic, self.feature_critic])
        self.path = nn.Module()
        self.path.register_buffer("length", torch.zeros(()))
        self.networks = {
            "gar": self.generator,
            "inverter": self.inverter,
            "features": self.features,
            "critics": critics,
            "path": self.path,
        }
        for name in self.exports if start else ():
            self.networks[name].load_state_dict(load_file(Path(str(start), f"{name}.safetensors")))
        for network in self.networks.values():
            network.to(setup.device)
        for network in (self.generator, self.features, self.pixel_critic):
            network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

        self.photos = FittedPhotos.load(setup, size, cache)
        # A code cannot hold glasses sharply, and random codes would draw ghosts of them.
        self.chances = self.photos.chances * torch.where(self.photos.glasses, 0.1, 1.0)
        self.consistency = Consistency(self.head)
        self.optimisers = {
            "generator": Muon(styled_groups(self.generator, rate), (0.7, 0.99)),
            "critics": adamw(critics, 1e-3, (0.0, 0.99)),
            "inverter": adamw(self.inverter, 3e-4, weight_decay=0.1),
        }

    @cached_property
    def codes(self) -> Tensor:
        """Worked out after any checkpoint is read, since it holds their components."""
        return photo_codes(self.photos, self.features, self.inverter, self.chances)

    @property
    def warming(self) -> bool:
        return self.progress < self.warm_up

    def rate(self) -> float:
        """Level between a short rise and a last third that falls, since a GAN never settles."""
        return min(self.progress / 0.005 + 0.05, 1.0, 0.05 + 3 * (1 - self.progress))

    def batch(self) -> Batch:
        paired = not self.warming and self.step % self.every == 0
        return self.sample(self.batch_size, SIZE if self.warming else self.generator.size, paired)

    def sample(self, count: int, size: int, paired: bool) -> Batch:
        chance = Chance(count, self.device)
        who, mirror = chance.pick(self.chances), chance.coin(0.5, 1, 1, 1)
        views = random_views(self.head, self.photos, who, chance.coin(0.35))
        guides = draw_guides(self.head, views.params, size)
        pictures, known = views.pictures, views.known
        if (step := self.generator.size // size) > 1:
            pictures, known = F.avg_pool2d(pictures, step), F.avg_pool2d(known, step).floor()
        pictures, known = (torch.where(mirror, x.flip(3), x) for x in (pictures, known))
        codes = self.codes[mirror.flatten().long(), who]
        quartets = None
        if paired:
            others = Chance(count // 2, self.device)
            meshes = edited(self.head, self.photos.params[others.pick(self.chances)], others.coin(0.45))
            quartets = draw_quartets(self.head, meshes, codes.shape[1], size)
        guides = torch.where(mirror, mirrored(guides), guides).contiguous(memory_format=torch.channels_last)
        return Batch(pictures, known, guides, codes + 0.3 * torch.randn_like(codes), quartets)

    def losses(self, optimiser: str, batch: Batch) -> dict[str, Tensor]:
        turn = {"generator": self._generator, "critics": self._critics, "inverter": self._inverter}
        return turn[optimiser](batch)

    def _generator(self, batch: Batch) -> dict[str, Tensor]:
        squares = _random_squares(batch.pictures)
        drawn = self._drawn(batch.codes, batch.guides)
        real, fake = (_looks(pictures, batch.known, squares) for pictures in (batch.pictures, drawn))
        with torch.no_grad():
            real_maps = self.features(real)
        maps = self.features(fake)
        losses = {
            "pixels": 2 * ((drawn - batch.pictures).abs() * batch.known).mean(),
            "perceptual": 2 * perceptual_loss(maps, real_maps),
        }
        batch.seen = {"real": (real, real_maps), "fakes": [_detached(fake, maps)]}
        if self.warming:
            return losses
        losses["adversarial"] = self.adversarial * self._judged(fake, maps, real=True)
        if quartets := batch.quartets:
            drawn = self._drawn(quartets.codes, quartets.guides)
            fake = _looks(drawn, batch.known, squares)
            maps = self.features(fake)
            batch.seen["fakes"].append(_detached(fake, maps))
            losses["sampled"] = 2 * self.adversarial * self._judged(fake, maps, real=True)
            for name, error in self.consistency(drawn, quartets).items():
                losses[name] = self.weights[name] * error
                losses[f"{name}_error"] = error.detach()
        if self.step % LAZY == 1:
            losses["path_length"] = self._path_length(batch)
        return losses

    def _drawn(self, codes: Tensor, guides: Tensor) -> Tensor:
        guides = guides.contiguous(memory_format=torch.channels_last)
        return self.generator(
            self.generator.styles(codes), guides, self.generator.noise(len(codes), guides.shape[-1])
        )

    def _judged(self, pictures: Tensor, maps: list[Tensor], real: bool) -> Tensor:
        return logistic_loss([self.pixel_critic(pictures), *self.feature_critic(maps[1:])], real)

    def _path_length(self, batch: Batch) -> Tensor:
        """Equal steps in style should change the picture equally. It is measured at 128², on a quarter."""
        count = len(batch.codes) // 4 + 1
        styles = self.generator.styles(torch.randn_like(batch.codes[:count]))
        guides = F.adaptive_avg_pool2d(batch.guides[:count], SIZE)
        drawn = self.generator(styles, guides, self.generator.noise(count, SIZE))
        (gradient,) = torch.autograd.grad(
            (drawn * torch.randn_like(drawn)).sum() / SIZE, styles, create_graph=True
        )
        lengths = gradient.square().sum(2).mean(1).sqrt()
        mean = self.path.get_buffer("length")
        mean.copy_(torch.where(mean > 0, mean.lerp(lengths.detach().mean(), 0.1), lengths.detach().mean()))
        return 0.5 * (lengths / mean.clone() - 1).square().mean()

    def _critics(self, batch: Batch) -> dict[str, Tensor]:
        if self.progress < 0.9 * self.warm_up:
            return {}
        real, maps = batch.seen["real"]
        fakes = [self._judged(fake, of_fake, real=False) for fake, of_fake in batch.seen["fakes"]]
        losses = {"real": self._judged(real, maps, real=True), "fake": torch.stack(fakes).mean()}
        if self.step % LAZY == 2:
            losses["r1"] = LAZY * 0.05 * r1_penalty(self.pixel_critic, real)
        return losses

    def _inverter(self, batch: Batch) -> dict[str, Tensor]:
        """It learns from the generator's samples, whose codes are known, and from the photos' views."""
        if batch.quartets is None:
            return {}
        count, losses = len(batch.codes), {}
        sources = {
            "sampled": (batch.seen["fakes"][1], batch.quartets.codes),
            "photos": (batch.seen["real"], batch.codes),
        }
        for name, ((pictures, maps), codes) in sources.items():
            found = self.inverter(statistics(pictures[:count], [one[:count] for one in maps]))
            losses[name] = 1 - F.cosine_similarity(found, codes).mean()
        return losses

    def sheet(self) -> Tensor:
        """Rows: photos' views, their redrawings, and random codes on those meshes, three times."""
        with torch.random.fork_rng(range(torch.cuda.device_count())):
            torch.manual_seed(0)
            batch = self.sample(8, SIZE if self.warming else self.generator.size, paired=False)
            rows = [batch.pictures * batch.known, batch.guides[:, NORMALS] * -0.5 + 0.5]
            for codes in (batch.codes, *torch.randn(2, *batch.codes.shape, device=self.device)):
                noise = self.generator.noise(8, batch.guides.shape[-1])
                rows.append(self.generator(self.generator.styles(codes), batch.guides, noise))
        return torch.stack(rows).clamp(0, 1)


def _random_squares(pictures: Tensor) -> Tensor:
    """(B, 2, 128) the rows and columns of squares that mostly lie on the faces."""
    chance = Chance(len(pictures), pictures.device)
    corners = (chance.normal(0.25, 2) + chance.of(0.55, 0.5)).clamp(0, 1) * (pictures.shape[-1] - SIZE)
    return corners.long()[..., None] + torch.arange(SIZE, device=pictures.device)


def _looks(pictures: Tensor, known: Tensor, squares: Tensor) -> Tensor:
    """What the losses see, 128² each: all pictures reduced, then a square of each at its own resolution."""
    looks, side = [BACKGROUND + (pictures - BACKGROUND) * known], pictures.shape[-1]
    if side > SIZE:
        strips = looks[0].gather(2, squares[:, None, 0, :, None].expand(-1, 3, -1, side))
        close = strips.gather(3, squares[:, None, 1, None].expand(-1, 3, SIZE, -1))
        looks = [F.avg_pool2d(looks[0], side // SIZE), close]
    return torch.cat(looks).contiguous(memory_format=torch.channels_last)


def _detached(pictures: Tensor, maps: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    return pictures.detach(), [one.detach() for one in maps]


RECIPE = Gar
