"""What `repose` can be asked for. The command's help reads it without torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real

from facerecon.errors import OptionError

REPOSE_METHODS = ("mesh", "gar", "faceid-gan")
"""The first is the default."""
MAX_YAW, MAX_PITCH = 60, 30
"""Degrees, to either side."""


@dataclass(frozen=True)
class Pose:
    """Absolute degrees, and weights by name. What is not given stays as in the photo."""

    yaw: float | None = None
    pitch: float | None = None
    expression: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.expression, Mapping):
            raise OptionError(
                f"expression maps names to weights, as {{'jawOpen': 0.5}}, not {self.expression!r}"
            )
        if self.yaw is None and self.pitch is None and not self.expression:
            raise OptionError("there is nothing to change: give a yaw, a pitch or an expression")
        for name, angle, limit in (("yaw", self.yaw, MAX_YAW), ("pitch", self.pitch, MAX_PITCH)):
            if angle is not None:
                _check_range(name, angle, -limit, limit)
        for name, weight in self.expression.items():
            _check_range(name, weight, 0, 1)


def _check_range(name: str, value: float, low: float, high: float) -> None:
    if not isinstance(value, Real) or not low <= value <= high:
        raise OptionError(f"{name} runs from {low} to {high}, not {value!r}")
