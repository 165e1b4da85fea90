"""FSGAN's segmenter, inpainter and blender. See docs/fsgan.md."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from facerecon.errors import OptionError
from facerecon.fitting.texture.morphology import ramp
from facerecon.nn.modulated import doubled
from facerecon.perception.identity import chip_grid
from facerecon.renderers.gar.generator import BACKGROUND
from facerecon.renderers.relief import warped
from facerecon.renderers.reposing import repose
from facerecon.synthesis.fsgan.networks import (
    FACE,
    MARGIN,
    SIZE,
    WIDE,
    Blender,
    Inpainter,
    Segmenter,
    feathered,
    from_tone,
    middle,
    to_tone,
)
from facerecon.synthesis.fsgan.poses import crop_landmarks
from facerecon.training.echo import Echo
from facerecon.training.face_losses import Judges, Labeller, muon
from facerecon.training.occluders import blobs, occluded, textures
from facerecon.training.people import People, joined
from facerecon.training.poisson import membrane
from facerecon.training.recipe import Recipe, Setup
from facerecon.training.synthetic.chance import Chance, blur
from facerecon.training.synthetic.degrade import degraded, graded
from facerecon.training.views import Views

_HALF = slice(None, None, 2)


@dataclass
class Portraits:
    """B portraits in the networks' crops, and other people's faces on half of them."""

    pictures: Tensor
    classes: Tensor
    chips: Tensor
    pasted: Tensor
    mask: Tensor
    """Where those go."""
    blended: Tensor
    """The Poisson solutions."""


@dataclass
class Batch:
    portraits: Portraits
    covered: Tensor
    """All of them behind occluders, and through a poor camera."""
    classes: Tensor
    """What those show."""
    pictures: Tensor
    """The half that is inpainted, and blended into."""
    face: Tensor
    """Their face masks."""
    valid: Tensor
    """Those, with holes."""
    seen: dict[str, Tensor] = field(default_factory=dict)


class FsganSwap(Recipe):
    """Each step labels covered faces, completes faces with holes, and blends faces into other people's heads.

    Args:
        cache: where the photos' fits are kept; by default in the run's folder.
        people: a folder with a sub-folder of photos, or a video, for each person.
        start: a folder of weights to go on from.
        perceptual, adversarial: the weights of those losses. At 0 their networks are not run.
        echo: how often each batch is used.
    """

    minutes = 120
    exports = ("fsgan-segmenter", "fsgan-inpainter", "fsgan-blender")
    clip = 5.0

    def __init__(
        self,
        setup: Setup,
        batch_size: int = 8,
        cache: str | None = None,
        people: str | None = None,
        start: str | None = None,
        rate: float = 2e-3,
        perceptual: float = 2.0,
        adversarial: float = 0.05,
        echo: int = 1,
    ):
        self.people = People.load(setup, cache, people)
        self.each = batch_size // (len(self.people.groups) + 1)
        if self.each < 1:
            raise OptionError(f"batch_size is at least {len(self.people.groups) + 1}, not {batch_size}")
        self.device, self.echo = setup.device, Echo(self.portraits, echo)
        self.chances = [group.chances for group in self.people.groups]
        self.labeller, self.judges = Labeller(setup.device), Judges(setup.device, perceptual, adversarial)
        self.segmenter, self.inpainter, self.blender = Segmenter(), Inpainter(), Blender()
        trained = dict(zip(self.exports, (self.segmenter, self.inpainter, self.blender), strict=True))
        for name, network in trained.items():
            if start:
                network.load_state_dict(load_file(Path(start, f"{name}.safetensors")))
            network.to(setup.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.networks = {**trained, "critic": self.judges.critic}
        generators = muon(nn.ModuleList(trained.values()), rate)
        self.optimisers = {"generators": generators, "critic": self.judges.optimiser}

    def views(self) -> Views:
        """Photos as they are, twice as many as the views of each other group."""
        chance, photos = Chance(self.each, self.device), self.people.photos
        who = chance.pick(self.chances[0], 2).flatten()
        parts = [Views(photos.pictures[who] / 255, photos.inside[who].float(), photos.params[who])]
        for group, chances in zip(self.people.groups[1:], self.chances[1:], strict=True):
            views = group.views(chance.pick(chances))
            unlike = F.avg_pool2d((views.pictures - BACKGROUND).abs().amax(1, keepdim=True), 5, 1, 2)
            wall = textures(chance, parts[0].pictures[: self.each])
            parts.append(
                Views(views.pictures.lerp(wall, ramp(unlike, 0.06, 0.02)), views.known, views.params)
            )
        return joined(parts, WIDE)

    def portraits(self) -> Portraits:
        views = self.views()
        classes, _, _ = self.labeller(middle(views.pictures))
        wide, face = graded(views.pictures.contiguous()), ramp(classes[:, FACE], 0.4, 0.6)
        params, givers = views.params[_HALF], views.params.map(lambda value: value.roll(1, 0))[_HALF]
        moves = repose(self.people.head, givers, params, WIDE)
        layers = torch.cat([wide, F.pad(face, (MARGIN,) * 4)], 1).roll(1, 0)[_HALF]
        lent, there = warped(layers, middle(moves.flow)).split([3, 1], 1)
        pasted = self.inpainter(lent, ramp(there * middle(moves.seen), 0.5, 1), face[_HALF]).clamp(0, 1)
        # In use, the mask also ends on bare skin, at the mesh's temples, and at what covers the face.
        mask, pictures = _gnawed(face[_HALF], 0.05, 0.65, 0.3), middle(wide).clone()
        chips = chip_grid(crop_landmarks(self.people.head, params), SIZE)
        return Portraits(pictures, classes, chips, pasted, mask, poisson_blend(pasted, pictures[_HALF], mask))

    def batch(self) -> Batch:
        portraits = self.echo()
        pictures, face = portraits.pictures, ramp(portraits.classes[:, FACE], 0.4, 0.6)
        chance, lit = Chance(len(pictures), self.device), graded(pictures)
        skin = (lit * face).sum((2, 3), keepdim=True) / (face.sum((2, 3), keepdim=True) + 1)
        covered, cover = occluded(lit, skin)
        classes = portraits.classes * (1 - cover) + F.pad(cover, (0, 0, 0, 0, 0, 2))
        covered = degraded(covered.contiguous(), chance.scale(64, 600).clamp(max=SIZE))
        mirror = chance.coin(0.5, 1, 1, 1)
        covered, classes = (torch.where(mirror, maps.flip(3), maps) for maps in (covered, classes))
        # A reenacted face lacks its rim, and what hair or glasses hid.
        return Batch(
            portraits, covered, classes, pictures[_HALF], face[_HALF], _gnawed(face[_HALF], 0.5, 0.95, 0.7)
        )

    def losses(self, optimiser: str, batch: Batch) -> dict[str, Tensor]:
        if optimiser == "critic":
            return self.judges.critic_losses(batch.seen["fake"], batch.pictures)
        real, given = batch.pictures, batch.portraits
        completed = real.lerp(self.inpainter(real, batch.valid, batch.face), batch.face)
        blended = self.blender(given.pasted, real, given.mask)
        fake = batch.seen["fake"] = torch.cat([completed, blended])
        facial = {}
        if weight := self.judges.perceptual / 4:
            facial["facial"] = weight * self.judges.facial(completed, real, given.chips)[0]
        return {
            "segmentation": F.cross_entropy(self.segmenter(batch.covered), batch.classes),
            "inpainting": 10 * (completed - real).abs().mean(),
            **facial,
            "blending": 30 * (blended - given.blended).abs().mean(),
            **self.judges.compared(completed, real),
            **self.judges.fooled(fake, self.progress),
        }

    def sheet(self) -> Tensor:
        """Rows: covered faces and their classes; holed and completed; pasted, blended and Poisson's."""
        batch = self.batch()
        real, given = batch.pictures, batch.portraits
        rows = [
            batch.covered[_HALF],
            self.segmenter(batch.covered[_HALF]).softmax(1),
            real * batch.valid,
            self.inpainter(real, batch.valid, batch.face) * batch.face,
            real.lerp(given.pasted, given.mask),
            self.blender(given.pasted, real, given.mask),
            given.blended,
        ]
        return torch.stack(rows)[:, :8].clamp(0, 1)


def _gnawed(masks: Tensor, least: float, most: float, holed: float) -> Tensor:
    """(B, 1, S, S) masks cut at a random level of their blur, and a share of them with a hole."""
    chance, one = Chance(len(masks), masks.device), (1, 1, 1)
    inner = blur(masks, 7) + 0.12 * chance.clouds(1, SIZE, (4, 8)) - chance.uniform(least, most, *one)
    return masks * ramp(inner, 0, 0.06) * (1 - blobs(chance, SIZE) * chance.coin(holed, *one))


def poisson_blend(pasted: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """(B, 3, S, S) sRGB: the gradients of `pasted` inside the mask's rim, and the target from there on.

    The rim is skin in both pictures, so no hair or background bleeds in. It is solved at half the size.
    """
    tones = to_tone(pasted)
    free = (F.avg_pool2d(F.avg_pool2d(mask, 2), 5, 1, 2) > 0.98).float()
    offset = membrane(F.avg_pool2d(to_tone(target) - tones, 2), free)
    return target.lerp(from_tone(tones + doubled(offset)), feathered(mask))


RECIPE = FsganSwap
