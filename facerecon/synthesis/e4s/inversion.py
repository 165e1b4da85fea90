"""A wide crop of a head, taken apart into regions and their codes, and drawn again."""

from dataclasses import dataclass, replace
from numbers import Integral

import torch
from torch import Tensor

from facerecon.devices import Device, ordinary_torch, quick_precision, resolve_device
from facerecon.errors import OptionError
from facerecon.geometry.affines import transform_points
from facerecon.geometry.view import WIDE_EXTENT, head_affines
from facerecon.io.photos import PhotoSource
from facerecon.perception.crop import crop_photos
from facerecon.perception.dense import load_dense_network
from facerecon.perception.identity import chip_grid
from facerecon.renderers.gar.guides import draw_guides
from facerecon.synthesis.e4s.losses import Judge, likeness_losses
from facerecon.synthesis.e4s.networks import SIZE, one_hot
from facerecon.synthesis.e4s.parsing import parse
from facerecon.synthesis.e4s.weights import load_features, load_network
from facerecon.synthesis.subjects import Subject, find_subjects

MAX_STEPS = 10_000
_FEWEST = 4
"""Pixels of a region that give a code."""


@dataclass(frozen=True)
class Inversion:
    """Change it with `dataclasses.replace`, and `draw` it."""

    picture: Tensor
    """(1, 3, 256, 256) sRGB: the crop."""
    affine: Tensor
    """(1, 2, 3) from the photo's pixels to the crop's."""
    labels: Tensor
    """(1, 1, 256, 256) indices into `REGIONS`."""
    codes: Tensor
    """(1, 12, CODE) each region's texture. One that the crop does not show has a typical code."""
    guides: Tensor
    """(1, 12, 256, 256) GAR's maps of the head, or zeros."""

    @property
    def present(self) -> Tensor:
        """(1, 12, 1) true for the regions that `labels` holds."""
        return one_hot(self.labels).sum((2, 3))[..., None] >= _FEWEST

    def draw(self) -> Tensor:
        """(1, 3, 256, 256) sRGB, not clamped. The generator's noise is always the same."""
        network = load_network(self.codes.device)
        chance = torch.Generator().manual_seed(0)
        noise = [torch.randn(one.shape, generator=chance).to(one) for one in network.generator.silence()]
        with quick_precision(self.codes.device):
            return network(self.codes, one_hot(self.labels), self.guides, noise)


def invert(
    photo: PhotoSource, *, face: int | None = None, steps: int = 0, device: Device = None
) -> Inversion:
    """A photo's regions and their texture codes.

    Args:
        face: a face of a group, counted from 1 at the left. By default the largest.
        steps: of optimising the codes; 100 is usual. Any but 0 needs the identity network.
    """
    check_steps(steps)
    with ordinary_torch(), torch.no_grad():
        return invert_subject(*find_subjects([("photo", photo, face)], resolve_device(device)), steps=steps)


def check_steps(steps: int) -> None:
    if not isinstance(steps, Integral) or not 0 <= steps <= MAX_STEPS:
        raise OptionError(f"steps is a whole number from 0 to {MAX_STEPS}, not {steps!r}")


def invert_subject(subject: Subject, *, steps: int = 0, guided: bool = True) -> Inversion:
    affine = head_affines(subject.params.camera, SIZE, WIDE_EXTENT)
    picture = crop_photos([subject.photo], affine, SIZE, affine.device, extend=True)
    inversion = encode(picture, affine, guided * draw_guides(subject.model, subject.params, SIZE))
    marks = transform_points(affine, subject.sighting.landmarks[None])
    return optimised(inversion, chip_grid(marks, SIZE), steps) if steps else inversion


def encode(picture: Tensor, affine: Tensor, guides: Tensor) -> Inversion:
    network, features = load_network(picture.device), load_features(picture.device)
    labels = parse(picture)
    with quick_precision(picture.device):
        codes = network.encode(picture, features(picture), one_hot(labels))
    inversion = Inversion(picture, affine, labels, codes, guides)
    return replace(inversion, codes=torch.where(inversion.present, codes, network.typical))


@torch.enable_grad()
def optimised(inversion: Inversion, chips: Tensor, steps: int) -> Inversion:
    """With codes that lower the four likeness losses. `chips` is where the recogniser looks."""
    device, photo = chips.device, inversion.picture
    judge = Judge(load_features(device), load_dense_network().to(device))
    moving = replace(inversion, codes=inversion.codes.clone().requires_grad_())
    optimiser = torch.optim.Adam([moving.codes], 0.05)
    with quick_precision(device):
        real = judge(photo, chips)
    for _ in range(steps):
        drawn = moving.draw()
        with quick_precision(device):
            losses = likeness_losses(drawn - photo, judge(drawn, chips), real)
        optimiser.zero_grad()
        torch.autograd.backward(list(losses.values()))
        optimiser.step()
    return replace(inversion, codes=moving.codes.detach())
