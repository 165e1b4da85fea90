"""FaceID-GAN's trained networks."""

import functools
from dataclasses import dataclass
from pathlib import Path

import torch

from facerecon.nn.trained import load_trained, weights_folder
from facerecon.perception.regressor import load_regressor_network
from facerecon.perception.regressor_network import RegressorNetwork
from facerecon.synthesis.faceid_gan.networks import Classifier, Generator

NAMES = ("faceid-generator", "faceid-classifier")


@dataclass(frozen=True)
class Networks:
    """All frozen."""

    generator: Generator
    classifier: Classifier
    regressor: RegressorNetwork


def load_networks(device: torch.device) -> Networks:
    """The shipped networks, or those in the folder that `FACERECON_FACEID_GAN` names."""
    return _networks(weights_folder("FaceID-GAN"), device)


@functools.cache
@torch.inference_mode(False)
def _networks(folder: Path, device: torch.device) -> Networks:
    paths = [folder / f"{name}.safetensors" for name in NAMES]
    generator = load_trained("FaceID-GAN", paths[0], lambda _: Generator(), device)
    classifier = load_trained("FaceID-GAN", paths[1], lambda _: Classifier(), device)
    with torch.random.fork_rng([]):
        return Networks(generator, classifier, load_regressor_network().to(device))
