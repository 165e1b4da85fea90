"""GAR's trained networks."""

import functools
from dataclasses import dataclass
from pathlib import Path

import torch

from facerecon.io.files import file_digest
from facerecon.nn.perceptual import PerceptualNetwork
from facerecon.nn.trained import load_trained, weights_folder
from facerecon.renderers.gar.generator import Generator, generator_for
from facerecon.renderers.gar.inverter import Inverter

NAMES = ("gar", "inverter", "features")


@dataclass(frozen=True)
class Networks:
    """All frozen."""

    generator: Generator
    inverter: Inverter
    features: PerceptualNetwork
    digests: dict[str, str]
    """The SHA-256 of each file, by its name."""


def load_networks(device: torch.device) -> Networks:
    """The shipped networks, or those in the folder that `FACERECON_GAR` names."""
    return _networks(weights_folder("GAR"), device)


@functools.cache
def _networks(folder: Path, device: torch.device) -> Networks:
    paths = [folder / f"{name}.safetensors" for name in NAMES]
    generator = load_trained("GAR", paths[0], generator_for, device)
    inverter = load_trained("GAR", paths[1], lambda _: Inverter(generator.config.latent), device)
    features = load_trained("GAR", paths[2], lambda _: PerceptualNetwork(), device)
    return Networks(generator, inverter, features, {path.name: file_digest(path) for path in paths})
