"""Data echoing (Choi et al. 2019): using a batch several times, where making it costs more than a step."""

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

import torch

T = TypeVar("T")
_KEPT = 32


class Echo(Generic[T]):
    """Each call gives a batch. One in `times` is fresh, and the others are drawn from the latest ones."""

    def __init__(self, make: Callable[[], T], times: int):
        self.make, self.times, self.calls = make, max(times, 1), 0
        self.kept: deque[T] = deque(maxlen=_KEPT if times > 1 else 1)

    def __call__(self) -> T:
        self.calls += 1
        if (self.calls - 1) % self.times:
            return self.kept[int(torch.randint(len(self.kept), ()))]
        self.kept.append(self.make())
        return self.kept[-1]
