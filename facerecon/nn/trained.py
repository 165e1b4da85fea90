"""Loading the generative networks. Their weights are non-commercial, and the core never reads them."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from facerecon.errors import ModelError
from facerecon.nn.blocks import frozen

SHIPPED = Path(__file__).parents[1] / "assets" / "generative"
Network = TypeVar("Network", bound=nn.Module)


def weights_folder(recipe: str) -> Path:
    """The folder that the recipe's environment variable names, or else the shipped one."""
    return Path(os.environ.get(_variable(recipe)) or SHIPPED)


@torch.inference_mode(False)  # Whoever calls first, later callers may want gradients.
def load_trained(
    recipe: str, path: Path, build: Callable[[dict[str, Tensor]], Network], device: torch.device
) -> Network:
    """What `build` makes for a file's weights, holding them and frozen."""
    try:
        weights = load_file(path)
        with torch.random.fork_rng([]):
            network = build(weights)
        frozen(network, weights, device)
    except (OSError, SafetensorError, RuntimeError, ValueError, KeyError) as error:
        raise ModelError(
            f"{path.parent}: does not hold {recipe}'s weights ({str(error).splitlines()[0]}). "
            f"`facerecon train {recipe.lower()}` makes them, and {_variable(recipe)} names their folder"
        ) from error
    return network


def _variable(recipe: str) -> str:
    return f"FACERECON_{recipe.upper().replace('-', '_')}"
