"""FSGAN's trained networks."""

import functools
from dataclasses import dataclass
from pathlib import Path

import torch

from facerecon.nn.trained import load_trained, weights_folder
from facerecon.synthesis.fsgan.networks import Blender, Inpainter, Reenactor, Segmenter


@dataclass(frozen=True)
class Networks:
    """All frozen. Each is kept in `fsgan-<name>.safetensors`."""

    reenactor: Reenactor
    segmenter: Segmenter
    inpainter: Inpainter
    blender: Blender


def load_networks(device: torch.device) -> Networks:
    """The shipped networks, or those in the folder that `FACERECON_FSGAN` names."""
    return _networks(weights_folder("FSGAN"), device)


@functools.cache
def _networks(folder: Path, device: torch.device) -> Networks:
    return Networks(
        load_trained("FSGAN", folder / "fsgan-reenactor.safetensors", lambda _: Reenactor(), device),
        load_trained("FSGAN", folder / "fsgan-segmenter.safetensors", lambda _: Segmenter(), device),
        load_trained("FSGAN", folder / "fsgan-inpainter.safetensors", lambda _: Inpainter(), device),
        load_trained("FSGAN", folder / "fsgan-blender.safetensors", lambda _: Blender(), device),
    )
