"""FSGAN's trained networks."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from facerecon.errors import ModelError
from facerecon.nn.blocks import frozen
from facerecon.nn.trained import SHIPPED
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
    return _networks(Path(os.environ.get("FACERECON_FSGAN") or SHIPPED), device)


@functools.cache
@torch.inference_mode(False)
def _networks(folder: Path, device: torch.device) -> Networks:
    with torch.random.fork_rng([]):
        networks = Networks(Reenactor(), Segmenter(), Inpainter(), Blender())
    for name, network in vars(networks).items():
        path = folder / f"fsgan-{name}.safetensors"
        try:
            frozen(network, load_file(path), device)
        except (OSError, SafetensorError, RuntimeError) as error:
            raise ModelError(f"{path}: is not FSGAN's {name} ({str(error).splitlines()[0]})") from error
    return networks
