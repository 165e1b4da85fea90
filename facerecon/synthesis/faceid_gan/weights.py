"""FaceID-GAN's trained networks. They are for non-commercial use."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from facerecon.errors import ModelError
from facerecon.nn.blocks import frozen
from facerecon.perception.regressor import load_regressor_network
from facerecon.perception.regressor_network import RegressorNetwork
from facerecon.renderers.gar.weights import SHIPPED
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
    return _networks(Path(os.environ.get("FACERECON_FACEID_GAN") or SHIPPED), device)


@functools.cache
@torch.inference_mode(False)
def _networks(folder: Path, device: torch.device) -> Networks:
    with torch.random.fork_rng([]):
        networks, regressor = (Generator(), Classifier()), load_regressor_network()
    try:
        for network, name in zip(networks, NAMES, strict=True):
            frozen(network, load_file(folder / f"{name}.safetensors"), device)
    except (OSError, SafetensorError, RuntimeError) as error:
        raise ModelError(
            f"{folder}: does not hold FaceID-GAN's weights ({str(error).splitlines()[0]}). "
            "`facerecon train faceid-gan` makes them, and FACERECON_FACEID_GAN names their folder"
        ) from error
    return Networks(*networks, regressor.to(device))
