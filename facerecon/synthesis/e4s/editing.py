"""Changing a face's shape by repainting its map of regions."""

from dataclasses import replace

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from facerecon.bfm.regions import REGION_COLOURS, REGIONS
from facerecon.devices import Device, ordinary_torch, resolve_device
from facerecon.errors import OptionError
from facerecon.fitting.texture.morphology import blurred, greatest_within, least_within, ramp
from facerecon.geometry.affines import source_points
from facerecon.geometry.colour import luma
from facerecon.io.photos import Photo, PhotoSource, read_photo
from facerecon.io.pictures import to_image
from facerecon.perception.crop import crop_photos, inside_photos
from facerecon.synthesis.e4s.inversion import Inversion, check_steps, invert_subject
from facerecon.synthesis.e4s.networks import SIZE, one_hot
from facerecon.synthesis.e4s.parsing import among
from facerecon.synthesis.pasting import Drawing, paste_back
from facerecon.synthesis.subjects import find_subjects
from facerecon.synthesis.windows import Layer, Window, spread

_NEAR = 0.2
"""How far in sRGB a painted colour may be from its region's."""


def region_map(photo: PhotoSource, *, face: int | None = None, device: Device = None) -> Image.Image:
    """A picture of the photo's size, with each region of a head in its colour, to repaint for `edit`.

    `face` is a face of a group, counted from 1 at the left. By default it is the largest.
    """
    with ordinary_torch(), torch.no_grad():
        (subject,) = find_subjects([("photo", photo, face)], resolve_device(device))
        return _painted(invert_subject(subject), subject.photo)


def edit(
    photo: PhotoSource,
    regions: PhotoSource,
    *,
    face: int | None = None,
    steps: int = 0,
    device: Device = None,
) -> Image.Image:
    """The photo, redrawn where `regions` differs from its `region_map`. For people who have agreed to it.

    `steps` optimises the texture codes first, as in `invert`.

    Raises:
        OptionError: the map has another size than the photo, or a colour that is no region's.
    """
    check_steps(steps)
    photo, painted = read_photo(photo), read_photo(regions)
    if painted.pixels.shape != photo.pixels.shape:
        sizes = [" x ".join(map(str, one.pixels.shape[1::-1])) for one in (painted, photo)]
        raise OptionError(f"{painted.name} has {sizes[0]} pixels, and must have the photo's {sizes[1]}")
    with ordinary_torch(), torch.no_grad():
        (subject,) = find_subjects([("photo", photo, face)], resolve_device(device))
        before = invert_subject(subject, steps=steps, guided=False)
        maps = [read_photo(_painted(before, photo)), painted]
        old, new = crop_photos(maps, before.affine.expand(2, 2, 3), SIZE, before.affine.device).split(1)
        changed = _repainted(new - old)
        labels = torch.where(changed, _labels(new, painted, before.affine), before.labels)
        if (among(labels, "earrings") & changed).sum() > 8:
            raise OptionError(f"{painted.name}: earrings cannot be drawn, as the parser knows none")
        return paste_back(_redrawn(before, replace(before, labels=labels), changed.float(), photo))


def _redrawn(before: Inversion, after: Inversion, changed: Tensor, photo: Photo) -> Drawing:
    """Round the change, the photo keeps what the generator misses. Within it, a region keeps its tone."""
    missed, inner = before.picture - before.draw(), blurred(greatest_within(changed, 2), 2)
    tones = torch.zeros_like(missed)
    for region in after.labels[inner > 0].unique():
        tones = torch.where(
            after.labels == region, spread(missed, (before.labels == region).float(), 4), tones
        )
    crop = after.draw() + missed.lerp(blurred(tones, 2), inner)
    window, cover = _window(before, photo), ramp(blurred(greatest_within(changed, 4), 3), 0.1, 0.9)
    cover = Layer(cover, before.affine).at(window.places)
    return Drawing(window, window.picture, cover).redrawn(crop, before.affine, inner)


def _window(inversion: Inversion, photo: Photo) -> Window:
    return Window.around(photo, source_points(inversion.affine, SIZE, 1).flatten(0, 2))


def _painted(inversion: Inversion, photo: Photo) -> Image.Image:
    window = _window(inversion, photo)
    window = replace(window, size=tuple(min(side, 4 * SIZE) for side in window.size))  # type: ignore[arg-type]
    masks = one_hot(F.pad(inversion.labels[..., 1:-1, 1:-1], (1, 1, 1, 1)))
    labels = Layer(masks, inversion.affine).at(window.places).argmax(1)[0]
    patch = to_image(masks.new_tensor(REGION_COLOURS)[labels].permute(2, 0, 1) / 255)
    left, top, right, bottom = window.box
    image = Image.new("RGB", photo.pixels.shape[1::-1])
    image.paste(patch.resize((right - left, bottom - top), Image.Resampling.NEAREST), (left, top))
    return image


def _repainted(difference: Tensor) -> Tensor:
    """(1, 1, S, S) true where two maps differ by more than JPEG makes them. It smears hue most."""
    near, wide = (F.avg_pool2d(difference, side, 1, side // 2) for side in (3, 7))
    plain = (luma(near).abs() > 0.12) | (wide.norm(dim=1, keepdim=True) > 0.3)
    return plain & (near.norm(dim=1, keepdim=True) > 0.26)


def _labels(colours: Tensor, painted: Photo, affine: Tensor) -> Tensor:
    """(1, 1, S, S) regions from the (1, 3, S, S) crop of a map. Blended colours at an edge are outvoted."""
    palette = colours.new_tensor(REGION_COLOURS)[None, ..., None, None] / 255
    apart = (colours[:, None] - palette).norm(dim=2)
    stray = (apart.amin(1, keepdim=True) > _NEAR) & inside_photos([painted], affine, SIZE, affine.device)
    # A small photo's pixels are each several of the crop's, and so are their blended edges.
    if (blots := least_within(stray.float(), 2 + round(float(affine[0, 0, :2].norm())))).any():
        colour = bytes((255 * colours[0, :, blots[0, 0] > 0][:, 0]).round().byte().tolist()).hex()
        known = ", ".join(
            f"{name} #{bytes(rgb).hex()}" for name, rgb in zip(REGIONS, REGION_COLOURS, strict=True)
        )
        raise OptionError(f"{painted.name}: #{colour} is no region's colour. They are {known}")
    votes = F.avg_pool2d((-(apart / _NEAR).square().clamp(max=30)).exp(), 3, 1, 1)
    return votes.argmax(1, keepdim=True)
