"""Setting a reenacted face into a picture: inpainting, blending, and its fine detail."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from facerecon.fitting.texture.morphology import blurred, ramp
from facerecon.geometry.affines import source_points
from facerecon.synthesis.fsgan.faces import Parts, Reenacted, Stage, face_zone
from facerecon.synthesis.fsgan.networks import SIZE, feathered, from_tone, to_tone
from facerecon.synthesis.fsgan.weights import load_networks
from facerecon.synthesis.mesh import openings
from facerecon.synthesis.mesh.carrying import Head
from facerecon.synthesis.pasting import Drawing

_EDGE = SIZE // 32
"""Pixels at the crop's edge, over which `Drawing.redrawn` fades."""


def face_mask(picture: Tensor, stage: Stage) -> Tensor:
    """(1, 1, S, S) what the segmenter calls face in the stage's crop, on the front of its head."""
    zone = ramp(stage.draw(face_zone(stage.subject)), 0.4, 0.6)
    zone = F.pad(zone[..., _EDGE:-_EDGE, _EDGE:-_EDGE], (_EDGE,) * 4)
    return load_networks(picture.device).segmenter.face(picture) * zone


def blended_in(
    face: Reenacted, drawing: Drawing, behind: Tensor, mask: Tensor, share: Tensor | float, parts: Parts
) -> Drawing:
    """The drawing, whose crop is `behind`, with a share of the face inside the (1, 1, S, S) mask."""
    networks, stage, window = load_networks(behind.device), face.stage, drawing.window
    if parts.inpainting:
        whole = networks.inpainter(face.picture, face.valid, mask).clamp(0, 1)
    else:
        whole = behind.lerp(face.picture, face.valid)
    result = behind.lerp(whole, mask)
    if parts.blending:
        kept = _openings(face.head, stage) * feathered(mask)
        result = _levelled(networks.blender(whole, behind, mask), behind, mask).lerp(result, kept)

    # A face that is dimmed has fainter pores too.
    gain = (result.mean(1, keepdim=True) / (whole.mean(1, keepdim=True) + 1e-3)).clamp(0.3, 1)
    taken, gain = stage.laid(torch.cat([feathered(mask * face.valid) * share, gain], 1), window).split(1, 1)
    fine, own = stage.fine(torch.cat([face.carried, drawing.picture], 1), window).split(3, 1)
    drawing = replace(drawing, picture=drawing.picture + taken * (gain * fine - own))
    return drawing.redrawn(behind.lerp(result, share), stage.affine)


def _levelled(blended: Tensor, behind: Tensor, mask: Tensor) -> Tensor:
    """With the mean tone of what it covers, and the same rim.

    Blending matches only the rim. A face that is lit from the front would glow in an evenly lit picture, and
    a video's would flicker with its mask.
    """
    tones, dome = to_tone(blended), feathered(mask) * ramp(blurred(mask, 12), 0.5, 1)
    lacking = ((to_tone(behind) - tones) * dome).sum((2, 3), keepdim=True) / (dome.square().sum() + 1)
    return from_tone(tones + lacking * dome).clamp(0, 1)


def _openings(head: Head, stage: Stage) -> Tensor:
    """(1, 1, S, S) how far the mouth and eyes keep their colours, which do not go with the skin's tone."""
    places, millimetre = source_points(stage.affine, SIZE, 1)[0], head.resolution / 1000
    kept = torch.zeros_like(places[..., 0])
    for indices, share in ((openings.MOUTH, 1.0), *((eye.lids, 0.6) for eye in openings.EYES)):
        close = openings.near(places, ring := head.pixels[indices], 0)
        kept[close] = share * ramp(openings.depth_within(places[close], ring)[0], 0, 2 * millimetre)
    return kept[None, None]
