"""The method `fsgan` (Nirkin et al. 2019). Its networks are for non-commercial use."""

from facerecon.synthesis.fsgan.interpolation import prune
from facerecon.synthesis.fsgan.reenacting import reenact, reenact_views
from facerecon.synthesis.fsgan.swapping import swap, swap_views

__all__ = ["prune", "reenact", "reenact_views", "swap", "swap_views"]
