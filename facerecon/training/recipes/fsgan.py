"""FSGAN's reenactment generator. See docs/fsgan.md."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from facerecon.bfm import FaceParams
from facerecon.errors import OptionError
from facerecon.fitting.texture.morphology import ramp
from facerecon.perception.identity import chip_grid
from facerecon.renderers.gar.generator import BACKGROUND
from facerecon.renderers.relief import warped
from facerecon.renderers.reposing import repose
from facerecon.synthesis.fsgan.networks import FACE, MARGIN, SIZE, WIDE, Reenactor, middle
from facerecon.synthesis.fsgan.poses import between, crop_landmarks
from facerecon.training.echo import Echo
from facerecon.training.face_losses import Judges, Labeller, muon
from facerecon.training.people import People, joined
from facerecon.training.recipe import Recipe, Setup
from facerecon.training.synthetic.chance import Chance
from facerecon.training.synthetic.degrade import graded
from facerecon.training.views import Views, plain_layers, random_views

NAME = "fsgan-reenactor"


@dataclass
class Batch:
    """B pairs, and Q more rows in which every fourth pair goes halfway. Maps are of the networks' crops."""

    inputs: tuple[Tensor, Tensor, Tensor, Tensor]
    """The reenactor's, for B + Q rows."""
    around: Tensor
    """(Q, 3, WIDE, WIDE) the halfway priors' wide crops."""
    flow: Tensor
    """(Q, 2, S, S) from those to the targets."""
    shown: Tensor
    """(Q, 1, S, S) the trust in that flow, or 0 for the pairs that get no prior."""
    targets: Tensor
    """(B + Q, 3, S, S). From here on, the last Q rows are those pairs' targets again."""
    known: Tensor
    classes: Tensor
    weights: Tensor
    """1 on the bare head and just round it."""
    marks: Tensor
    chips: Tensor
    seen: dict[str, Tensor] = field(default_factory=dict)


class Fsgan(Recipe):
    """Each step redraws views of people from their other views: directly, and some by way of a halfway pose.

    Args:
        cache: where the photos' fits are kept; by default in the run's folder.
        people: a folder with a sub-folder of photos, or a video, for each person.
        start: a folder of weights to go on from.
        perceptual, adversarial: the weights of those losses. At 0 their networks are not run.
        echo: how often each batch is used.
        unaided: the share of pairs that get no rendered prior.
    """

    minutes = 120
    exports = (NAME,)
    clip = 5.0

    def __init__(
        self,
        setup: Setup,
        batch_size: int = 8,
        cache: str | None = None,
        people: str | None = None,
        start: str | None = None,
        rate: float = 2e-3,
        perceptual: float = 1.5,
        adversarial: float = 0.15,
        echo: int = 1,
        unaided: float = 0.15,
    ):
        self.people = People.load(setup, cache, people)
        self.each = batch_size // len(self.people.groups)
        if self.each < 1:
            raise OptionError(f"batch_size is at least {len(self.people.groups)}, not {batch_size}")
        self.device, self.unaided, self.echo = setup.device, unaided, Echo(self.fresh, echo)
        self.chances = [group.chances for group in self.people.groups]
        self.reenactor, self.labeller = Reenactor(), Labeller(setup.device)
        self.judges = Judges(setup.device, perceptual, adversarial)
        if start:
            self.reenactor.load_state_dict(load_file(Path(start, f"{NAME}.safetensors")))
        self.reenactor.to(setup.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.networks = {NAME: self.reenactor, "critic": self.judges.critic}
        self.optimisers = {"reenactor": muon(self.reenactor, rate), "critic": self.judges.optimiser}

    def pairs(self) -> tuple[Views, Views]:
        """Sources and targets. A warp smears, so the photo itself is always the target of its warps."""
        chance, photos = Chance(self.each, self.device), self.people.photos
        who = chance.pick(self.chances[0])
        sources = [random_views(self.people.head, photos, who, chance.coin(0.75))]
        pictures, known = plain_layers(photos, who).split([3, 1], 1)
        targets = [Views(pictures, known, photos.params[who])]
        for group, chances in zip(self.people.groups[1:], self.chances[1:], strict=True):
            both = group.views(chance.pick(chances).repeat(2))
            for views, half in ((sources, slice(self.each)), (targets, slice(self.each, None))):
                views.append(Views(both.pictures[half], both.known[half], both.params[half]))
        return joined(sources, WIDE), joined(targets, WIDE)

    def batch(self) -> Batch:
        return replace(self.echo(), seen={})

    def fresh(self) -> Batch:
        head, (source, target), few = self.people.head, self.pairs(), slice(None, None, 4)
        count, one = len(source.params), (1, 1, 1)
        chance = Chance(count, self.device)
        classes, mouth, rest = self.labeller(middle(target.pictures))
        before, after = _recoloured(torch.cat([source.pictures, target.pictures], 2)).chunk(2, 2)

        halfway = between(source.params[few], target.params[few], 0.5)
        goals = FaceParams.cat([target.params, halfway, target.params[few]])
        moves = repose(head, FaceParams.cat([source.params, source.params[few], halfway]), goals, WIDE)
        first = slice(count + len(halfway))
        before, after = torch.cat([before, before[few]]), middle(after)
        wide = warped(before, moves.flow[first]) * (1 - moves.cover[first]) + moves.paint[first]
        prior, trust = middle(wide).clone(), middle(moves.shown).clone()

        # In use, the prior is sharp, its mouth is often the driver's, and the halfway steps' is only painted.
        sharp = ramp(trust[:count], 0.7, 1) * chance.coin(0.5, *one)
        sharp[self.each :] = 0
        mouth, choice = ramp(F.avg_pool2d(mouth, 5, 1, 2), 0.1, 0.4), chance.uniform(0, 1, *one)
        lent = after * (1 + mouth * chance.normal(0.1, *one))
        prior[:count] = prior[:count].lerp(lent, sharp.maximum(mouth * (choice < 0.6)))
        trust[:count] = trust[:count].maximum(mouth * (choice < 0.6))
        aided = ~chance.coin(self.unaided, *one)
        aided = torch.cat([aided, aided[few], aided[few]])
        trust, before = trust * aided, middle(before)
        marks = crop_landmarks(head, goals)
        inputs = (before, marks[first], torch.where(aided[first], prior, before), trust[first])

        weights = ramp(F.avg_pool2d(classes[:, FACE] + rest, 11, 1, 5), 0.03, 0.3)
        wanted = (after, middle(target.known), classes, weights, marks[:count])
        targets, known, classes, weights, marks = (torch.cat([maps, maps[few]]) for maps in wanted)
        flow, shown = middle(moves.flow[first.stop :]), trust[first.stop :]
        chips = chip_grid(marks, SIZE)
        return Batch(
            inputs, wide[count:], flow, shown, targets, known, classes, weights * known, marks, chips
        )

    def drawn(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """B direct results and Q of two steps, with their logits."""
        (pictures, logits), count = self.reenactor(*batch.inputs), len(batch.around)
        halfway = pictures[-count:]
        moved = warped(batch.around + F.pad(halfway - middle(batch.around), (MARGIN,) * 4), batch.flow)
        prior = torch.where(batch.shown.amax((2, 3), keepdim=True) > 0, moved, halfway)
        final, final_logits = self.reenactor(halfway, batch.marks[-count:], prior, batch.shown)
        return torch.cat([pictures[:-count], final]), torch.cat([logits[:-count], final_logits])

    def losses(self, optimiser: str, batch: Batch) -> dict[str, Tensor]:
        if optimiser == "critic":
            return self.judges.critic_losses(batch.seen["fake"], batch.targets)
        (pictures, logits), count = self.drawn(batch), len(batch.around)
        fake = batch.seen["fake"] = batch.targets.lerp(pictures, batch.weights)
        errors = ((pictures - batch.targets).abs() * (batch.weights + 0.2 * batch.known)).mean((1, 2, 3))
        facial, distances = self.judges.facial(fake, batch.targets, batch.chips)
        surprise = F.cross_entropy(logits, batch.classes, reduction="none") * batch.known[:, 0]
        return {
            "pixels": 4 * errors[:-count].mean(),
            "stepwise": errors[-count:].mean(),
            **self.judges.compared(fake, batch.targets),
            "facial": facial,
            "identity": 0.3 * distances.mean(),
            "mask": 0.5 * surprise.mean(),
            **self.judges.fooled(fake, self.progress),
        }

    def sheet(self) -> Tensor:
        """Rows: sources, priors, results, results with no prior, their classes, and targets."""
        with torch.random.fork_rng(range(torch.cuda.device_count())):
            torch.manual_seed(0)
            batch = self.fresh()
        count = len(batch.targets) - len(batch.around)
        rows = slice(0, count, max(count // 8, 1))
        source, marks, prior, trust = (one[rows] for one in batch.inputs)
        pictures, logits = self.reenactor(source, marks, prior, trust)
        unaided, _ = self.reenactor(source, marks, source, 0 * trust)
        return torch.stack([source, prior, pictures, unaided, logits.softmax(1), batch.targets[rows]]).clamp(
            0, 1
        )


def _recoloured(pictures: Tensor) -> Tensor:
    """(B, 3, H, W) people on grey, before another colour and in another light."""
    chance = Chance(len(pictures), pictures.device)
    grey = ramp(F.avg_pool2d((pictures - BACKGROUND).abs().amax(1, keepdim=True), 5, 1, 2), 0.06, 0.02)
    wall = chance.uniform(-0.45, 0.45, 1, 1, 1) + chance.normal(0.07, 3, 1, 1)
    return graded((pictures + grey * wall).clamp(0, 1).contiguous())


RECIPE = Fsgan
