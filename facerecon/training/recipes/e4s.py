"""E4S's regional GAN inversion. See docs/e4s.md."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from facerecon.bfm import load_model
from facerecon.bfm.regions import REGION_COLOURS
from facerecon.devices import quick_precision
from facerecon.errors import OptionError
from facerecon.geometry.view import WIDE_EXTENT, head_affines
from facerecon.nn.discriminators import FeatureDiscriminator, ResidualDiscriminator, logistic_loss, r1_penalty
from facerecon.nn.perceptual import CHANNELS
from facerecon.perception.dense import load_dense_network
from facerecon.perception.identity import chip_grid
from facerecon.renderers.gar.guides import draw_guides, mirrored
from facerecon.renderers.gar.weights import load_networks
from facerecon.synthesis.e4s.losses import Appearance, Judge, likeness_losses
from facerecon.synthesis.e4s.networks import SIZE, Rgi, one_hot
from facerecon.synthesis.e4s.parsing import parser_input, region_labels
from facerecon.synthesis.e4s.weights import load_features
from facerecon.training.fitted import FittedPhotos
from facerecon.training.muon import Muon, styled_groups
from facerecon.training.recipe import Recipe, Setup, adamw
from facerecon.training.synthetic.chance import Chance
from facerecon.training.views import random_views

LAZY = 16
"""Steps between R1 penalties."""


@dataclass
class Batch:
    pictures: Tensor
    known: Tensor
    masks: Tensor
    guides: Tensor
    chips: Tensor
    seen: dict[bool, tuple[Tensor, list[Tensor]]] = field(default_factory=dict)
    """Pictures with their features, by whether they are real: what the discriminators' turn takes."""


class E4s(Recipe):
    """Each step encodes photos region by region, and redraws them.

    Args:
        guided: how many of the generator's 14 layers are mask-guided.
        cache: where the photos' fits are kept; by default in the run's folder.
        start: a folder with `e4s.safetensors` to go on from, in place of GAR's generator.
        tuning: the factor on the rate for the generator's convolutions, which start out trained.
        held_out: how many photos are kept for validation, and at most a quarter of all.
    """

    minutes = 180
    exports = ("e4s",)
    clip = 10.0

    def __init__(
        self,
        setup: Setup,
        guided: int = 12,
        batch_size: int = 8,
        cache: str | None = None,
        start: str | None = None,
        rate: float = 2e-3,
        tuning: float = 0.3,
        adversarial: float = 0.15,
        held_out: int = 32,
    ):
        if batch_size < 4 or batch_size % 4:
            raise OptionError(f"batch_size is a multiple of 4, not {batch_size}")
        self.device, self.batch_size, self.adversarial = setup.device, batch_size, adversarial
        self.head, self.rgi = load_model("builtin", setup.device), Rgi(guided).to(setup.device)
        if start:
            self.rgi.load_state_dict(load_file(Path(start, "e4s.safetensors")) | {"guided": self.rgi.guided})
        else:
            self.rgi.start_from(load_networks(setup.device).generator)
        self.pixel_critic = ResidualDiscriminator((16, 32, 64, 128, 128))
        self.feature_critic = FeatureDiscriminator(CHANNELS[1:])
        critics, parser = nn.ModuleList([self.pixel_critic, self.feature_critic]), load_dense_network()
        self.networks = {"e4s": self.rgi, "critics": critics.to(setup.device)}
        for network in (self.rgi, self.pixel_critic, parser):
            network.to(setup.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.judge = Judge(load_features(setup.device), parser)

        self.photos = FittedPhotos.load(setup, SIZE, cache)
        self.held = torch.arange(min(held_out, len(self.photos) // 4), device=setup.device)
        self.chances = self.photos.chances.index_fill(0, self.held, 0)
        tuned, rest = styled_groups(self.rgi.generator, rate)
        groups = [
            tuned | {"lr": tuning * rate},
            rest,
            *styled_groups(self.rgi.units, rate),
            {"params": list(self.rgi.parameters(recurse=False)), "lr": rate, "weight_decay": 0.05},
        ]
        self.optimisers = {
            "e4s": Muon(groups, (0.8, 0.99)),
            "critics": adamw(critics, 1e-3, (0.0, 0.99)),
        }

    def rate(self) -> float:
        """Level between a short rise and a second half that falls."""
        return min(self.progress / 0.01 + 0.05, 1.0, 0.03 + 2 * (1 - self.progress))

    def batch(self) -> Batch:
        chance = Chance(self.batch_size, self.device)
        return self.sample(chance.pick(self.chances), chance.coin(0.3))

    def sample(self, who: Tensor, turns: Tensor) -> Batch:
        chance = Chance(len(who), self.device)
        views, mirror = (
            random_views(self.head, self.photos, who, turns, plain=False),
            chance.coin(0.5, 1, 1, 1),
        )
        camera = views.params.camera
        camera = camera.cropped(head_affines(camera, SIZE, WIDE_EXTENT))
        chips = chip_grid(camera.project(self.head.landmarks().on(self.head(views.params))), SIZE)
        guides = draw_guides(self.head, views.params, SIZE)
        guides = torch.where(mirror, mirrored(guides), guides)
        chips = torch.where(mirror, chips.flip(2) * chance.of(-1.0, 1.0), chips)
        pictures, known = (torch.where(mirror, x.flip(3), x) for x in (views.pictures, views.known))
        # Other light and skin tones, so that a code is read and no photo learnt by heart.
        gain = (chance.normal(0.1, 1, 1, 1) + chance.normal(0.035, 3, 1, 1)).exp()
        pictures = (pictures.clamp(0, 1) ** chance.scale(0.8, 1.35, 1, 1, 1) * gain).clamp(0, 1)
        with quick_precision(self.device):
            masks = one_hot(region_labels(self.judge.parser(parser_input(pictures))[1], SIZE))
        # A repainted mask has no head to go with it.
        guides = (guides * chance.coin(0.8, 1, 1, 1)).contiguous(memory_format=torch.channels_last)
        return Batch(pictures.contiguous(memory_format=torch.channels_last), known, masks, guides, chips)

    def losses(self, optimiser: str, batch: Batch) -> dict[str, Tensor]:
        return self._redrawing(batch) if optimiser == "e4s" else self._critics(batch)

    def _redrawing(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            real = self.judge(batch.pictures, batch.chips)
        drawn = self._drawn(batch, real)
        # One code cannot hold a background. Only the pixels' loss asks for it.
        head = F.max_pool2d(1 - batch.masks[:, :1], 5, 1, 2)
        fake = batch.pictures.lerp(drawn, F.avg_pool2d(head, 5, 1, 2) * batch.known)
        seen = self.judge(fake, batch.chips)
        losses = likeness_losses((drawn - batch.pictures) * batch.known * (0.3 + head), seen, real)
        batch.seen = {
            True: (batch.pictures, real.maps),
            False: (fake.detach(), [one.detach() for one in seen.maps]),
        }
        weight = self.adversarial * min(max(self.progress / 0.1 - 0.5, 0.01), 1)
        return losses | {"adversarial": weight * self._judged(fake, seen.maps, real=True)}

    def _drawn(self, batch: Batch, real: Appearance, lenders: slice | Tensor = slice(None)) -> Tensor:
        codes = self.rgi.encode(batch.pictures, real.maps, batch.masks)[lenders]
        if self.rgi.training:
            present = (batch.masks.sum((2, 3)) > 20)[..., None]
            self.rgi.typical += ((codes.detach() - self.rgi.typical) * present).mean(0) * 0.05
        return self.rgi(codes, batch.masks, batch.guides, self.rgi.generator.noise(len(codes)))

    def _judged(self, pictures: Tensor, maps: list[Tensor], real: bool) -> Tensor:
        return logistic_loss([self.pixel_critic(pictures), *self.feature_critic(maps[1:])], real)

    def _critics(self, batch: Batch) -> dict[str, Tensor]:
        losses = {
            name: self._judged(*batch.seen[name == "real"], name == "real") for name in ("real", "fake")
        }
        if self.step % LAZY == 2:
            losses["r1"] = LAZY * 0.05 * r1_penalty(self.pixel_critic, batch.pictures)
        return losses

    def _fixed(self, who: Tensor) -> tuple[Batch, Appearance]:
        with torch.random.fork_rng(range(torch.cuda.device_count())):
            torch.manual_seed(0)
            batch = self.sample(who, who % 4 == 3)
        return batch, self.judge(batch.pictures, batch.chips)

    def scores(self) -> dict[str, float]:
        """On the held-out photos: dlib's distance, and the mean error in levels of 255 on the head."""
        if not len(self.held):
            return {}
        batch, real = self._fixed(self.held)
        drawn, head = self._drawn(batch, real).clamp(0, 1), (1 - batch.masks[:, :1]) * batch.known
        apart = (self.judge(drawn, batch.chips).identity[-1] - real.identity[-1]).norm(dim=1)
        error = ((drawn - batch.pictures).abs().mean(1, keepdim=True) * head).sum() / head.sum()
        return {"distance": float(apart.mean()), "error": float(255 * error)}

    def sheet(self) -> Tensor:
        """Rows: photos, their regions, their redrawings, and those with their neighbours' codes."""
        who = torch.arange(min(8, len(self.photos)), device=self.device)
        batch, real = self._fixed(who)
        colours = batch.pictures.new_tensor(REGION_COLOURS)[batch.masks.argmax(1)].permute(0, 3, 1, 2) / 255
        rows = [batch.pictures, colours, self._drawn(batch, real), self._drawn(batch, real, who.roll(1))]
        return torch.stack(rows).clamp(0, 1)


RECIPE = E4s
