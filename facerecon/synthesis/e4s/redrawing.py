"""Reenactment and swapping: the mesh's drawing is the driven face, and goes through the inversion."""

from dataclasses import replace

import torch
from torch import Tensor

from facerecon.bfm.regions import REGIONS
from facerecon.fitting.texture.morphology import blurred, greatest_within, least_within, ramp
from facerecon.geometry.camera import Camera
from facerecon.geometry.normals import vertex_facing
from facerecon.geometry.view import WIDE_EXTENT, head_affines
from facerecon.perception.crop import crop_photos
from facerecon.renderers import raster
from facerecon.renderers.gar.guides import EYEBALLS, PLACES, mesh_guides
from facerecon.renderers.reposing import with_teeth
from facerecon.synthesis import mesh
from facerecon.synthesis.e4s.inversion import Inversion, encode, invert_subject
from facerecon.synthesis.e4s.networks import SIZE, one_hot, region_fill, region_means
from facerecon.synthesis.e4s.parsing import among, parse
from facerecon.synthesis.e4s.weights import load_network
from facerecon.synthesis.mesh.expressions import shut_eyes, shut_lids
from facerecon.synthesis.mesh.reenacting import driven_params
from facerecon.synthesis.mesh.swapping import morphed_head
from facerecon.synthesis.options import SwapOptions
from facerecon.synthesis.pasting import Drawing
from facerecon.synthesis.subjects import Subject

_FACE = ("skin", "brows", "eyes", "nose", "lips", "mouth")
_SWAPPED = (*_FACE, "neck", "ears")


def reenact(source: Subject, driver: Subject) -> Drawing:
    drawing, posed = mesh.reenact(source, driver), driven_params(source, driver)
    points = posed.camera.transform(with_teeth(source.model, posed))
    driven = _encoded(drawing, source, driver, points, posed.camera)
    unseen = _unseen(source, points, posed.camera, driven.affine)
    return _finished(drawing, driven, driven, unseen, _opened(source, driver, driven))


def swap(source: Subject, target: Subject, options: SwapOptions) -> Drawing:
    camera = target.params.camera

    def driven_by(options: SwapOptions) -> tuple[Drawing, Inversion, Tensor]:
        drawing, points = (
            mesh.swap(source, target, options),
            morphed_head(source, target, options).points[None],
        )
        return drawing, _encoded(drawing, source, target, points, camera), points

    drawing, driven, points = driven_by(options)
    if options.regions or options.amount < 1:
        own = invert_subject(target)
        whole = driven if options.amount == 1 else driven_by(replace(options, amount=1.0))[1]
        labels, codes = own.labels, exchanged(whole, own, options.regions or _SWAPPED, options.amount)
    else:  # The regions that stay are the target's in the driven face too.
        labels = parse(crop_photos([target.photo], driven.affine, SIZE, points.device, extend=True))
        codes = driven.codes
    swapped = replace(driven, labels=recomposed(driven.labels, labels), codes=codes)
    reach = options.amount * (_soft(among(swapped.labels, *options.regions)) if options.regions else 1)
    unseen = _unseen(source, points, camera, driven.affine)
    return _finished(drawing, driven, swapped, unseen, _opened(source, target, driven), reach)


def exchanged(giver: Inversion, taker: Inversion, regions: tuple[str, ...], amount: float) -> Tensor:
    """(1, 12, CODE) the taker's codes, moved by `amount` to the giver's in those regions that it shows."""
    chosen = among(torch.arange(len(REGIONS), device=giver.codes.device), *regions)[:, None]
    share = torch.where(taker.present, amount * chosen, 1.0) * giver.present
    return taker.codes.lerp(giver.codes, share)


def recomposed(driven: Tensor, target: Tensor) -> Tensor:
    """Labels: the target's background and neck, the driven face on them, and what the target wears on top.

    What neither paints is skin.
    """
    labels = torch.where(among(target, "background", "neck"), target, REGIONS.index("skin"))
    labels = torch.where(among(driven, *_FACE), driven, labels)
    return torch.where(among(target, "hair", "glasses", "ears", "earrings"), target, labels)


def _encoded(drawing: Drawing, source: Subject, other: Subject, points: Tensor, camera: Camera) -> Inversion:
    """The driven face. Lids that the mesh had to leave shut are as the other's in its guides."""
    affine, model = head_affines(camera, SIZE, WIDE_EXTENT), source.model
    lids = (other.params.expression - source.params.expression) * shut_lids(source)
    points = points + torch.einsum("be,evc->bvc", lids, model.expression.basis) @ camera.R.mT
    return encode(drawing.crop(affine, SIZE), affine, mesh_guides(model, points, camera, SIZE, affine))


def _unseen(source: Subject, points: Tensor, camera: Camera, affine: Tensor) -> Tensor:
    """(1, 1, S, S) from 0 to 1: where the new head shows squarely what the source shows at a slant."""
    topology = source.model.topology
    facing = vertex_facing(points[0], topology.triangles, camera.t)
    stretch = facing / source.facing.clamp_min(0.1)
    fragments = raster.rasterize(points, topology.triangles, camera.cropped(affine).K, (SIZE, SIZE))
    return blurred(raster.interpolate(ramp(stretch, 1.5, 2.5)[None], fragments), 4)


def _opened(source: Subject, other: Subject, driven: Inversion) -> Tensor:
    """(1, 1, S, S) true on bare eyes that are shut in the source's photo and open in the other's."""
    right, left = (was and not now for was, now in zip(shut_eyes(source), shut_eyes(other), strict=True))
    sides = torch.where(driven.guides[:, PLACES][:, :1] > 0, left, right)
    return sides & (driven.guides[:, EYEBALLS].sum(1, keepdim=True) > 0.5) & among(driven.labels, *_FACE)


def _soft(mask: Tensor) -> Tensor:
    return blurred(greatest_within(mask.float(), 1), 2)


def _finished(
    drawing: Drawing,
    driven: Inversion,
    new: Inversion,
    unseen: Tensor,
    eyes: Tensor,
    reach: Tensor | float = 1,
) -> Drawing:
    """The generator's head in the drawing. Regions keep their tone, and what the photo shows its detail."""
    if eyes.any():  # The photo has no texture for them.
        region, codes = REGIONS.index("eyes"), new.codes.clone()
        codes[:, region] = load_network(codes.device).typical[region]
        new = replace(new, labels=new.labels.masked_fill(eyes, region), codes=codes)
    change = new.draw().clamp(0, 1) - driven.picture
    head = (among(new.labels, *_SWAPPED) & among(driven.labels, *_SWAPPED)).float()
    masks = one_hot(new.labels) * head * ~eyes
    change = change - _smooth(region_fill(region_means(change, masks), masks), head, 2)
    change = change - _smooth(change, head, 24)
    fresh = _soft(greatest_within(eyes.float(), 3))
    made = unseen.maximum(_soft(among(new.labels, "mouth"))).maximum(fresh)
    change = _smooth(change, head, 4).lerp(change, made) * blurred(least_within(head, 3), 3)
    return drawing.redrawn(driven.picture + change * reach, driven.affine, fresh * reach)


def _smooth(values: Tensor, weights: Tensor, radius: int) -> Tensor:
    return blurred(values * weights, radius) / (blurred(weights, radius) + 1e-3)
