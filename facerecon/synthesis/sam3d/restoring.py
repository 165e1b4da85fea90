"""The trained network, run on a window about each head and blended into the enlarged picture."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor

from facerecon.bfm import FaceParams
from facerecon.devices import quick_precision
from facerecon.io.photos import Photo
from facerecon.io.pictures import to_image, to_tensor
from facerecon.nn.blocks import frozen
from facerecon.nn.trained import SHIPPED
from facerecon.synthesis.sam3d.finding import LARGEST_HEAD, Head
from facerecon.synthesis.sam3d.networks import Inputs, Sam3d
from facerecon.synthesis.sam3d.prior import network_inputs
from facerecon.synthesis.sam3d.scaling import bicubic

WEIGHTS = SHIPPED / "sam3d.safetensors"
EIGHTFOLD_BELOW = 28
"""Smaller heads are restored at 8 times their size and others at 4, whichever scale is asked for: the
network knows faces of one range of sizes in its output."""

_LARGEST_LEARNT = 70
"""The network takes larger heads for blurred ones and sharpens them too much, so their detail is damped."""
_WINDOW = 1.3
"""A window's side over its head's."""
_PIXELS_AT_ONCE = {"cpu": 1 << 18, "cuda": 1 << 22}


@dataclass(frozen=True, eq=False)
class Window:
    """A square of a photo's own pixels. It leaves the photo only where that is too narrow."""

    photo: Photo
    head: Head
    left: int
    top: int
    side: int

    @staticmethod
    def about(photo: Photo, head: Head) -> "Window":
        height, width, _ = photo.pixels.shape
        side = max(16, min(8 * math.ceil(_WINDOW * head.side / 8), 2 * math.ceil(max(height, width) / 2)))
        left, top = (
            max(0, min(round(middle - (side - 1) / 2), length - side))
            for middle, length in zip(head.centre, (width, height), strict=True)
        )
        return Window(photo, head, left, top, side)

    @property
    def inside(self) -> np.ndarray:
        """(H, W, 3) what the photo has of it."""
        return self.photo.pixels[self.top : self.top + self.side, self.left : self.left + self.side]

    @property
    def pixels(self) -> np.ndarray:
        """(side, side, 3) with the photo's edge repeated."""
        height, width, _ = self.inside.shape
        return np.pad(self.inside, ((0, self.side - height), (0, self.side - width), (0, 0)), "edge")


@functools.cache
def load_network(weights: Path, device: torch.device) -> Sam3d:
    state = load_file(weights)
    network = Sam3d("transform.scale.bias" in state, len(state["read.bias"]))
    frozen(network, state, device)
    return network


def predict_details(windows: Sequence[Window], scale: int, network: Sam3d) -> list[Tensor]:
    """For each window, on the CPU, the (3, H, W) that bicubic enlargement of its `inside` lacks."""
    device, alike = network.write.weight.device, defaultdict(list)
    for window in windows:
        alike[window.side, 8 if window.head.side < EIGHTFOLD_BELOW else 4].append(window)
    details: dict[Window, Tensor] = {}
    for (side, own), group in alike.items():
        count = max(1, _PIXELS_AT_ONCE.get(device.type, 1 << 20) // (side * own) ** 2)
        for some in (group[first : first + count] for first in range(0, len(group), count)):
            pictures = (
                torch.from_numpy(np.stack([w.pixels for w in some])).to(device).permute(0, 3, 1, 2) / 255
            )
            heads = FaceParams.cat([window.head.params for window in some])
            corners = pictures.new_tensor([(window.left, window.top) for window in some])
            inputs = network_inputs(pictures, heads.replace(centre=heads.centre - corners), own)
            detail = _both_ways(network, inputs)
            details |= dict(
                zip(some, (detail if own == scale else bicubic(detail, scale / own)).cpu(), strict=True)
            )
    return [details[w][:, : scale * w.inside.shape[0], : scale * w.inside.shape[1]] for w in windows]


def _both_ways(network: Sam3d, inputs: Inputs) -> Tensor:
    """The mean over a picture and its mirror image."""
    with quick_precision(inputs.pictures.device):
        return (network(inputs) + network(inputs.mirrored()).flip(3)) / 2


def blend(enlarged: Image.Image, windows: Sequence[Window], details: Sequence[Tensor], scale: int) -> None:
    """Adds the details to one photo's bicubic enlargement, in place."""
    layers = []
    for window, detail in zip(windows, details, strict=True):
        left, top = scale * window.left, scale * window.top
        box = left, top, left + detail.shape[2], top + detail.shape[1]
        if (window.inside == window.inside[..., :1]).all():
            detail = detail.mean(0)
        detail = detail * np.interp(window.head.side, (_LARGEST_LEARNT, LARGEST_HEAD), (1, 0.5))
        layers.append((box, to_image(to_tensor(enlarged.crop(box)) + detail), *_masks(window, scale)))
    # Windows overlap in a crowd, so each face is laid again over its neighbours' surroundings.
    for box, restored, surroundings, _ in layers:
        enlarged.paste(restored, box, surroundings)
    for box, restored, _, face in layers[:-1]:
        enlarged.paste(restored, box, face)


def _masks(window: Window, scale: int) -> tuple[Image.Image, Image.Image]:
    """The window and its face. Both fade out towards the window's edges, but for those of the photo."""
    fades, offsets = [], []
    for axis, start in enumerate((window.top, window.left)):
        length, whole = window.inside.shape[axis], window.photo.pixels.shape[axis]
        at = (np.arange(scale * length) + 0.5) / scale
        gap = np.minimum(at if start else np.inf, length - at if start + length < whole else np.inf)
        fades.append(np.broadcast_to((gap / (0.15 * window.side)).clip(0, 1), at.shape))
        offsets.append((start + at - 0.5 - window.head.centre[1 - axis]) / window.head.side)
    fade = 255 * np.outer(*fades)
    face = ((0.38 - np.hypot(offsets[0][:, None], 1.2 * offsets[1])) / 0.08).clip(0, 1)
    return Image.fromarray(fade.round().astype(np.uint8)), Image.fromarray(
        (fade * face).round().astype(np.uint8)
    )
