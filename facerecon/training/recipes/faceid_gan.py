"""FaceID-GAN's generator and classifier. See docs/repose.md."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from facerecon.bfm import FaceParams
from facerecon.devices import quick_precision
from facerecon.errors import OptionError
from facerecon.nn.discriminators import AutoEncoderDiscriminator, FeatureDiscriminator, logistic_loss
from facerecon.nn.perceptual import CHANNELS, perceptual_loss
from facerecon.perception.regressor import load_regressor_network
from facerecon.renderers.gar.generator import BACKGROUND
from facerecon.renderers.gar.guides import face_weights, mirrored
from facerecon.renderers.gar.weights import load_networks
from facerecon.synthesis.faceid_gan.networks import (
    FACE,
    FEATURES,
    SIZE,
    WIDE,
    Classifier,
    Generator,
    Reading,
    balanced,
    chip_statistics,
    face_chips,
    face_guides,
)
from facerecon.synthesis.faceid_gan.weights import NAMES
from facerecon.training.muon import Muon, styled_groups
from facerecon.training.people import People
from facerecon.training.recipe import Recipe, Setup, adamw
from facerecon.training.synthetic.chance import Chance

GAMMA, K_RATE = 0.95, 0.2
"""The equilibrium's ratio of errors, and how fast it is steered."""


class Logits(nn.Module):
    """The classifier's last layer: (B, F) features to scaled cosines with N classes, or with 2N.

    Class N + y holds the generated faces of person y. A person comes up only a few dozen times in a short
    run, so that class is the real one plus an offset of its own and one that all people share.
    """

    def __init__(self, people: int, generated: bool):
        super().__init__()
        self.centres = nn.Parameter(torch.randn(people, FEATURES) * 0.5 / FEATURES**0.5)
        self.offsets = nn.Parameter(torch.zeros(people, FEATURES)) if generated else None
        self.shared = nn.Parameter(torch.zeros(FEATURES))

    def forward(self, features: Tensor) -> Tensor:
        classes = F.normalize(self.centres)
        if self.offsets is not None:
            classes = F.normalize(torch.cat([classes - self.shared, classes + self.offsets + self.shared]))
        with torch.autocast(features.device.type, enabled=False):
            return 16 * features @ classes.T


@dataclass
class Batch:
    """B pairs of views. The generator draws R = 1.5 B rows: each second view, then mixtures of two people."""

    who: Tensor
    """(B,)"""
    sources: Tensor
    targets: Tensor
    statistics: Tensor
    """(2B, N) of the sources and then of the targets."""
    features: Tensor
    """(R, F) to be drawn. The fields below have R rows too."""
    wanted: Reading
    known: Tensor
    guides: Tensor
    chips: Tensor
    seen: dict[str, list[Tensor]] = field(default_factory=dict)
    """What the generator's turn leaves for the others'."""


class FaceIdGan(Recipe):
    """A generator against an auto-encoder, and against a classifier that tells its faces from real ones.

    Args:
        players: 3, or 2 for a classifier of N classes that never sees a generated face.
        cache, people: as for `People.load`.
        start: a folder of weights to go on from.
        energy, identity, shape: the weights of the paper's three terms.
        paired, texture: those of the two that it lacks. Zero leaves one out.
    """

    minutes = 120
    exports = NAMES
    clip = 10.0

    def __init__(
        self,
        setup: Setup,
        players: int = 3,
        batch_size: int = 48,
        cache: str | None = None,
        people: str | None = None,
        start: str | None = None,
        rate: float = 2e-3,
        energy: float = 0.5,
        identity: float = 1.5,
        shape: float = 0.2,
        paired: float = 2.0,
        texture: float = 0.2,
    ):
        if players not in (2, 3):
            raise OptionError(f"players is 2 or 3, not {players!r}")
        if batch_size < 2 or batch_size % 2:
            raise OptionError(f"batch_size is even, not {batch_size}")
        self.device, self.players, self.batch_size = setup.device, players, batch_size
        self.weights = {
            "energy": energy,
            "identity": identity,
            "shape": shape,
            "pixels": paired,
            "perceptual": paired,
            "texture": texture,
        }
        self.people = People.load(setup, cache, people)
        self.head, self.chances, count = (
            self.people.head,
            self.people.chances.clone(),
            len(self.people.photos),
        )
        self.chances[count : 2 * count] /= 3  # GAR's people turn furthest, but are softer than photos.
        self.regressor, self.maps = load_regressor_network(), load_networks(setup.device).features
        self.generator, self.classifier = Generator(), Classifier()
        self.logits = Logits(len(self.people), generated=players == 3)
        self.discriminator = AutoEncoderDiscriminator(SIZE, (32, 64, 96, 128), 128)
        self.critic = FeatureDiscriminator(CHANNELS)
        self.networks = dict(zip(self.exports, (self.generator, self.classifier), strict=True)) | {
            "logits": self.logits,
            "discriminator": self.discriminator,
            "critic": self.critic,
        }
        for name in self.exports if start else ():
            self.networks[name].load_state_dict(load_file(Path(str(start), f"{name}.safetensors")))
        for network in (*self.networks.values(), self.regressor):
            network.to(setup.device)
        for network in (self.generator, self.discriminator, self.regressor):
            network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if not start:
            with torch.no_grad():
                self.classifier.calibrate(torch.cat([self.batch().statistics for _ in range(6)]))

        classes = [weight for weight in self.logits.parameters() if weight.ndim > 1]
        classifying = [
            {"params": [*self.classifier.parameters(), self.logits.shared], "lr": 3e-4},
            # With so large an epsilon, a class moves when its person comes up, and rests in between.
            {"params": classes, "lr": 0.05, "eps": 0.01},
        ]
        self.optimisers = {
            "generator": Muon(styled_groups(self.generator, rate), (0.7, 0.99)),
            "discriminator": adamw(nn.ModuleList([self.discriminator, self.critic]), 8e-4, (0.3, 0.99)),
            "classifier": torch.optim.AdamW(classifying, betas=(0.5, 0.99), weight_decay=0, fused=True),
        }

    def rate(self) -> float:
        """Level between a short rise and a second half that falls."""
        return min(self.progress / 0.01 + 0.05, 1.0, 0.03 + 2 * (1 - self.progress))

    def batch(self) -> Batch:
        return self.sample(self.batch_size)

    def sample(self, count: int) -> Batch:
        chance, half = Chance(count, self.device), count // 2
        who, mirror = chance.pick(self.chances), chance.coin(0.5, 1, 1, 1)
        views = self.people.views(who.repeat(2), WIDE)
        share = Chance(half, self.device).uniform(0.1, 0.5, 1)

        def mixed(values: Tensor) -> Tensor:
            return torch.cat([values, values[:half].lerp(values[half:], share)])

        def repeated(values: Tensor) -> Tensor:
            return torch.cat([values, values[:half]])

        posed = views.params[count:]
        posed = posed.map(repeated).replace(shape=mixed(posed.shape))
        chips = face_chips(self.head, FaceParams.cat([views.params[:count], posed]))
        guides, known = face_guides(self.head, posed), views.known[..., FACE, FACE]
        pictures = _masked(views.pictures[..., FACE, FACE], known)
        pictures, known = (torch.where(mirror.repeat(2, 1, 1, 1), x.flip(3), x) for x in (pictures, known))
        guides = torch.where(repeated(mirror), mirrored(guides), guides)
        chips = _jittered(chips, torch.cat([mirror, repeated(mirror)]))
        with quick_precision(self.device):
            statistics = chip_statistics(pictures, chips[: 2 * count])
            reading = Reading.of(self.regressor, pictures)
        # The paper's transform: the source's shape, with the target's pose and expression.
        wanted = Reading(
            mixed(reading.traits[:count]), mixed(reading.shape[:count]), repeated(reading.attitude[count:])
        )
        features = balanced(mixed(self.classifier(statistics[:count])))
        sources, targets = pictures.split(count)
        known = repeated(known[count:])
        return Batch(who, sources, targets, statistics, features, wanted, known, guides, chips[count:])

    def losses(self, optimiser: str, batch: Batch) -> dict[str, Tensor]:
        turns = {
            "generator": self._generator,
            "discriminator": self._discriminator,
            "classifier": self._classifier,
        }
        return turns[optimiser](batch)

    def _drawn(self, batch: Batch, doubt: float) -> Tensor:
        """With noise of `doubt` deviations on what tells people apart, lest they be learnt by heart."""
        features = batch.features + doubt / FEATURES**0.5 * torch.randn_like(batch.features)
        traits = batch.wanted.traits + doubt * torch.randn_like(batch.wanted.traits)
        return self.generator.draw(features, traits, batch.guides, self.generator.noise(len(features)))

    def _generator(self, batch: Batch) -> dict[str, Tensor]:
        count, fake = len(batch.who), _masked(self._drawn(batch, 0.2), batch.known)
        with torch.no_grad():
            real_maps = self.maps(batch.targets)
        maps, statistics = self.maps(fake), chip_statistics(fake, batch.chips)
        reading, wanted = Reading.of(self.regressor, fake), batch.wanted
        likeness = (self.classifier(statistics) * batch.features).sum(1)
        on_face = 0.6 + face_weights(batch.guides[:count])
        turned = F.smooth_l1_loss(reading.attitude, wanted.attitude, beta=0.2, reduction="none").sum(1)
        # A network can be fooled by what is no face at all, so its verdict counts once there is one.
        judged = min(self.progress / 0.1, 1) ** 2
        errors = {
            "energy": judged * self.discriminator(fake),
            "identity": judged * (1 - likeness.mean()),
            "shape": judged * (F.smooth_l1_loss(reading.shape, wanted.shape) + 0.3 * turned.mean()),
            "pixels": ((fake[:count] - batch.targets).abs() * on_face).mean(),
            "perceptual": perceptual_loss([one[:count] for one in maps], real_maps),
            "texture": judged * logistic_loss(self.critic(maps), real=True),
        }
        batch.seen = {
            "real": [batch.targets, *real_maps],
            "fake": [one.detach() for one in (fake, *maps)],
            "statistics": [statistics[:count].detach()],
        }
        return {name: self.weights[name] * error for name, error in errors.items() if self.weights[name]}

    def _discriminator(self, batch: Batch) -> dict[str, Tensor]:
        (real, *real_maps), (fake, *fake_maps) = batch.seen["real"], batch.seen["fake"]
        on_real, on_fake, k = self.discriminator(real), self.discriminator(fake), self.discriminator.k.clone()
        self.discriminator.balance(on_real, on_fake, GAMMA, K_RATE)
        logits = self.critic([torch.cat(pair) for pair in zip(real_maps, fake_maps, strict=True)])
        return {
            "real": on_real,
            "fake": -k * on_fake,
            "k": k,
            "texture_real": logistic_loss([one[: len(real)] for one in logits], real=True),
            "texture_fake": logistic_loss([one[len(real) :] for one in logits], real=False),
        }

    def _classifier(self, batch: Batch) -> dict[str, Tensor]:
        features, correction = self.classifier.parts(torch.cat([batch.statistics, *batch.seen["statistics"]]))
        real, fake = self.logits(features).split(len(batch.statistics))
        losses = {
            "real": F.cross_entropy(real, batch.who.repeat(2)),
            # The identity network has met far more people than this run will.
            "correction": 5 * correction[: len(real)].square().mean(),
        }
        if self.players == 3:
            # Its weight falls, as a person's two classes should end up side by side.
            weight = 1 - 0.95 * self.progress
            losses["generated"] = weight * F.cross_entropy(fake, len(self.people) + batch.who)
            losses["caught"] = (fake.argmax(1) >= len(self.people)).float().mean()
        return losses

    def sheet(self) -> Tensor:
        """Rows: sources, targets, the targets as drawn from the sources, and mixtures of two people."""
        with torch.random.fork_rng(range(torch.cuda.device_count())):
            torch.manual_seed(0)
            shown = min(self.batch_size // 2, 10)
            batch = self.sample(2 * shown)
            drawn = self._drawn(batch, 0)
        rows = batch.sources[:shown], batch.targets[:shown], drawn[:shown], drawn[2 * shown :]
        return torch.stack(rows).clamp(0, 1)


def _masked(pictures: Tensor, known: Tensor) -> Tensor:
    return (BACKGROUND + (pictures - BACKGROUND) * known).contiguous(memory_format=torch.channels_last)


def _jittered(chips: Tensor, mirror: Tensor) -> Tensor:
    """Chips of faces that are mirrored where (B, 1, 1, 1) says so, each slightly off and perhaps flipped.

    A pattern that fools the identity network in one exact place then earns the generator nothing.
    """
    chance = Chance(len(chips), chips.device)
    chips = torch.where(mirror, chips * chance.of(-1, 1), chips)
    chips = torch.where(chance.coin(0.5, 1, 1, 1), chips.flip(2), chips)
    tilt = chance.normal(0.03, 1, 1, 1) * chips.flip(3) * chance.of(-1, 1)
    return chips * chance.scale(0.95, 1.05, 1, 1, 1) + tilt + chance.normal(0.015, 1, 1, 2)


RECIPE = FaceIdGan
