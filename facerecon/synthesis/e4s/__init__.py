"""The method `e4s`: regional GAN inversion (Liu et al. 2023). See docs/e4s.md."""

from facerecon.synthesis.e4s.inversion import Inversion, invert
from facerecon.synthesis.e4s.redrawing import reenact, swap

__all__ = ["Inversion", "invert", "reenact", "swap"]
