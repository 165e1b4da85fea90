"""The twelve face regions of E4S (Liu et al. 2023), and where a head's parts fall among them."""

import torch
from torch import Tensor

from facerecon.bfm.topology import PARTS, Topology

REGIONS = (
    "background", "lips", "brows", "eyes", "hair", "nose",
    "skin", "ears", "neck", "mouth", "glasses", "earrings",
)  # fmt: skip
"""Region labels, by index. `mouth` is all that shows between the lips."""
REGION_COLOURS = (
    (0, 0, 0), (255, 0, 0), (128, 0, 128), (0, 255, 255), (0, 0, 255), (0, 255, 0),
    (255, 192, 128), (255, 255, 0), (255, 128, 0), (255, 255, 255), (0, 128, 128), (255, 0, 255),
)  # fmt: skip
"""Their sRGB colours in a picture of the regions."""

_REGION_OF_PART = {
    "face": "skin", "scalp": "skin", "nose": "nose", "neck": "neck",
    "upper_lip": "lips", "lower_lip": "lips",
    "left_brow": "brows", "right_brow": "brows",
    "left_ear": "ears", "right_ear": "ears",
    "left_eye": "eyes", "right_eye": "eyes", "eye_socket": "eyes",
    "mouth": "mouth", "teeth": "mouth", "tongue": "mouth",
}  # fmt: skip


def triangle_regions(topology: Topology) -> Tensor:
    """(T,) indices into `REGIONS`. A head is bald and bare: it has no hair, glasses or earrings."""
    regions = [REGIONS.index(_REGION_OF_PART[part]) for part in PARTS]
    return torch.tensor(regions, device=topology.triangle_parts.device)[topology.triangle_parts]
