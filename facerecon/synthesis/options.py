"""The choices of `reenact` and `swap`. The command's help reads them without torch."""

from dataclasses import dataclass

from facerecon.errors import OptionError
from facerecon.reconstruction.options import check_choice

METHODS = ("mesh", "e4s", "fsgan")
"""Each names a package here that is a `transfer.Method`. The first is the default."""
FEATURES = ("brows", "eyes", "nose", "lips")
"""Those of `bfm.regions.REGIONS` that can be swapped alone."""


@dataclass(frozen=True)
class SwapOptions:
    regions: tuple[str, ...] = ()
    """Some of `FEATURES`, or none for the whole face."""
    amount: float = 1.0
    relight: bool = False

    def __post_init__(self) -> None:
        for region in self.regions:
            check_choice("a region", region, FEATURES)
        if not 0 <= self.amount <= 1:
            raise OptionError(f"amount runs from 0 to 1, not {self.amount}")
