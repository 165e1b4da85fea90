"""A head's movement over time, as a GLB file plays it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from facerecon.errors import OptionError
from facerecon.geometry.camera import Camera


@dataclass(frozen=True)
class Animation:
    """F key frames, which players interpolate. Each puts a vertex at `rotation @ vertex + translation`."""

    times: Tensor
    """(F,) seconds, rising from 0 or later."""
    weights: Tensor
    """(F, 52) in the order of the model's `expression_names`."""
    rotations: Tensor
    """(F, 3, 3) of the head, model frame."""
    translations: Tensor
    """(F, 3) of the head, metres, model frame."""
    camera: Camera | None = None
    """One camera that watches the movement. By default the photo's, which is aimed at the unmoved head."""

    def __post_init__(self) -> None:
        frames = self.times.numel()
        if not frames:
            raise OptionError("an animation needs at least one frame")
        for name, tail in {"times": (), "weights": (52,), "rotations": (3, 3), "translations": (3,)}.items():
            values, shape = getattr(self, name), (frames, *tail)
            if values.shape != shape:
                raise OptionError(
                    f"the animation's {name} must have shape {shape}, not {tuple(values.shape)}"
                )
            if not values.float().isfinite().all():
                raise OptionError(f"the animation's {name} must be finite")
        if self.times[0] < 0 or (self.times.float().diff() <= 0).any():
            raise OptionError("the animation's times must rise from 0 or later, also as float32")
        turns = self.rotations.detach().cpu().float()
        if not torch.allclose(turns @ turns.mT, torch.eye(3), atol=1e-2) or (turns.det() < 0).any():
            raise OptionError("the animation's rotations must be rotation matrices")
