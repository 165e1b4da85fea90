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
from facerecon.training.face_losses import Judges, Labeller, muon
from facerecon.training.occluders import blobs, occluded, textures
from facerecon.training.people import People, joined
from facerecon.training.poisson import membrane
from facerecon.training.recipe import Recipe, Setup
from facerecon.training.synthetic.chance import Chance, blur
from facerecon.training.synthetic.degrade import degraded, graded
from facerecon.training.views import Views


@dataclass
class Batch:
    """B portraits in the networks' crops."""

    pictures: Tensor
    face: Tensor
    """(B, 1, S, S) their face masks."""
    valid: Tensor
    """Those, with holes."""
    chips: Tensor
    covered: Tensor
    """The pictures behind occluders, and through a poor camera."""
    classes: Tensor
    """What those show."""
    pasted: Tensor
    """Other people's faces on the same heads."""
    mask: Tensor
    """Where they go."""
    blended: Tensor
    """The Poisson solutions."""
    seen: dict[str, Tensor] = field(default_factory=dict)


class FsganSwap(Recipe):
    """Each step labels covered faces, completes faces with holes, and blends faces into other people's heads.

    Args:
        cache: where the photos' fits are kept; by default in the run's folder.
        people: a folder with a sub-folder of photos, or a video, for each person.
        start: a folder of weights to go on from.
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
        adversarial: float = 0.05,
    ):
        self.people = People.load(setup, cache, people)
        self.each = batch_size // (len(self.people.groups) + 1)
        if self.each < 1:
            raise OptionError(f"batch_size is at least {len(self.people.groups) + 1}, not {batch_size}")
        self.device, self.adversarial = setup.device, adversarial
        self.chances = [group.chances for group in self.people.groups]
        self.labeller, self.judges = Labeller(setup.device), Judges(setup.device)
        self.segmenter, self.inpainter, self.blender = Segmenter(), Inpainter(), Blender()
        trained = dict(zip(self.exports, (self.segmenter, self.inpainter, self.blender), strict=True))
        for name, network in trained.items():
            if start:
                network.load_state_dict(load_file(Path(start, f"{name}.safetensors")))
            network.to(setup.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.networks = {**trained, "critic": self.judges.critic}
        generators = muon(nn.ModuleList(trained.values()), rate)
        self.optimisers = {"generators": generators, "critic": self.judges.optimiser}

    def portraits(self) -> Views:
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

    def batch(self) -> Batch:
        views, one = self.portraits(), (1, 1, 1)
        chance = Chance(len(views.params), self.device)
        classes, _, _ = self.labeller(middle(views.pictures))
        wide = graded(views.pictures.contiguous())
        pictures, face = middle(wide), ramp(classes[:, FACE], 0.4, 0.6)
        skin = (pictures * face).sum((2, 3), keepdim=True) / (face.sum((2, 3), keepdim=True) + 1)
        covered, cover = occluded(pictures, skin)
        classes = classes * (1 - cover) + F.pad(cover, (0, 0, 0, 0, 0, 2))
        # A reenacted face lacks its rim, and what hair or glasses hid.
        inner = blur(face, 7) + 0.12 * chance.clouds(1, SIZE, (4, 8)) - chance.uniform(0.3, 0.9, *one)
        holes = (blobs(chance, SIZE) * chance.coin(0.6, *one)).maximum(
            cover.roll(1, 0) * chance.coin(0.3, *one)
        )
        valid = face * ramp(inner, 0, 0.08) * (1 - holes)

        moves = repose(self.people.head, views.params.map(lambda value: value.roll(1, 0)), views.params, WIDE)
        layers = torch.cat([wide, F.pad(face, (MARGIN,) * 4)], 1).roll(1, 0)
        lent, there = warped(layers, middle(moves.flow)).split([3, 1], 1)
        pasted = self.inpainter(lent, ramp(there * middle(moves.seen), 0.5, 1), face).clamp(0, 1)
        # In use, the mask also ends at the mesh's temples, on bare skin.
        mask = ramp(inner + 0.25, 0, 0.04) * face * (1 - cover)
        chips = chip_grid(crop_landmarks(self.people.head, views.params), SIZE)
        blended = poisson_blend(pasted, pictures, mask)
        covered = degraded(covered.contiguous(), chance.scale(64, 600).clamp(max=SIZE))
        mirror = chance.coin(0.5, *one)
        covered, classes = (torch.where(mirror, maps.flip(3), maps) for maps in (covered, classes))
        return Batch(pictures, face, valid, chips, covered, classes, pasted, mask, blended)

    def losses(self, optimiser: str, batch: Batch) -> dict[str, Tensor]:
        if optimiser == "critic":
            return self.judges.critic_losses(batch.seen["fake"], batch.pictures)
        completed = batch.pictures.lerp(self.inpainter(batch.pictures, batch.valid, batch.face), batch.face)
        blended = self.blender(batch.pasted, batch.pictures, batch.mask)
        half = slice(None, None, 2)
        fake = batch.seen["fake"] = torch.cat([completed[half], blended[half]])
        facial, _ = self.judges.facial(completed[half], batch.pictures[half], batch.chips[half])
        return {
            "segmentation": F.cross_entropy(self.segmenter(batch.covered), batch.classes),
            "inpainting": 10 * (completed - batch.pictures).abs().mean(),
            "perceptual": 2 * self.judges.perceptual(completed, batch.pictures),
            "facial": 0.5 * facial,
            "blending": 30 * (blended - batch.blended).abs().mean(),
            "adversarial": self.adversarial * min(5 * self.progress, 1) * self.judges.fooled(fake),
        }

    def sheet(self) -> Tensor:
        """Rows: covered faces and their classes; holed and completed; pasted, blended and Poisson's."""
        with torch.random.fork_rng(range(torch.cuda.device_count())):
            torch.manual_seed(0)
            batch = self.batch()
        rows = [
            batch.covered,
            self.segmenter(batch.covered).softmax(1),
            batch.pictures * batch.valid,
            self.inpainter(batch.pictures, batch.valid, batch.face) * batch.face,
            batch.pictures.lerp(batch.pasted, batch.mask),
            self.blender(batch.pasted, batch.pictures, batch.mask),
            batch.blended,
        ]
        return torch.stack(rows)[:, :: max(len(batch.face) // 8, 1)].clamp(0, 1)


def poisson_blend(pasted: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """(B, 3, S, S) sRGB: the gradients of `pasted` inside the mask's rim, and the target from there on.

    The rim is skin in both pictures, so no hair or background bleeds in. It is solved at half the size.
    """
    tones = to_tone(pasted)
    free = (F.avg_pool2d(F.avg_pool2d(mask, 2), 5, 1, 2) > 0.98).float()
    offset = membrane(F.avg_pool2d(to_tone(target) - tones, 2), free)
    return target.lerp(from_tone(tones + doubled(offset)), feathered(mask))


RECIPE = FsganSwap
