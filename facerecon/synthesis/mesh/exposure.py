"""How much brighter one photo is than another, apart from its subject's skin tone."""

import torch
from torch import Tensor

from facerecon.synthesis.subjects import Subject


def exposure_gain(giver: Subject, taker: Subject) -> Tensor:
    """(3, 1, 1) the sRGB factor that takes what one photo shows into the other's exposure and colour cast.

    Skin misleads by its tone, and the eyes' whites by a squint, so it goes only as far as both agree.
    """
    ratios = (taker.probes + 0.02) / (giver.probes + 0.02)
    gain = torch.cat([ratios, torch.ones_like(ratios[:1])]).median(0).values
    return gain.clamp(0.5, 2)[:, None, None]
