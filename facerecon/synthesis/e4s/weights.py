"""E4S's trained networks."""

import functools
from pathlib import Path

import torch

from facerecon.nn.perceptual import PerceptualNetwork
from facerecon.nn.trained import SHIPPED, load_trained, weights_folder
from facerecon.synthesis.e4s.networks import Rgi


def load_network(device: torch.device) -> Rgi:
    """The shipped one, or that in the folder that `FACERECON_E4S` names."""
    return _network(weights_folder("E4S"), device)


@functools.cache
def load_features(device: torch.device) -> PerceptualNetwork:
    """The encoder's frozen stages."""
    return load_trained("GAR", SHIPPED / "features.safetensors", lambda _: PerceptualNetwork(), device)


@functools.cache
def _network(folder: Path, device: torch.device) -> Rgi:
    return load_trained(
        "E4S", folder / "e4s.safetensors", lambda weights: Rgi(int(weights["guided"])), device
    )
