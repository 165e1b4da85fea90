"""Differentiable 3D face reconstruction: a photo in, a textured head out.

    face = facerecon.reconstruct("photo.jpg")
    face.export("head.glb")

The names that need torch are imported when they are first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from facerecon.errors import FaceReconError, NoFaceError, NoFaceWarning, PhotoError

if TYPE_CHECKING:
    from facerecon.reconstruction.face import Face
    from facerecon.reconstruction.pipeline import reconstruct, reconstruct_many
    from facerecon.reconstruction.saved import load
    from facerecon.reconstruction.tracking import Tracker, track
    from facerecon.synthesis.e4s.editing import edit, region_map
    from facerecon.synthesis.reposing import repose
    from facerecon.synthesis.sam3d.pipeline import upscale
    from facerecon.synthesis.transfer import reenact, swap

__version__ = "0.1.0"
__all__ = [
    "Face",
    "FaceReconError",
    "NoFaceError",
    "NoFaceWarning",
    "PhotoError",
    "Tracker",
    "edit",
    "load",
    "reconstruct",
    "reconstruct_many",
    "reenact",
    "region_map",
    "repose",
    "swap",
    "track",
    "upscale",
]

_MODULES = {
    "Face": "reconstruction.face",
    "edit": "synthesis.e4s.editing",
    "region_map": "synthesis.e4s.editing",
    "load": "reconstruction.saved",
    "reconstruct": "reconstruction.pipeline",
    "reconstruct_many": "reconstruction.pipeline",
    "reenact": "synthesis.transfer",
    "repose": "synthesis.reposing",
    "track": "reconstruction.tracking",
    "Tracker": "reconstruction.tracking",
    "swap": "synthesis.transfer",
    "upscale": "synthesis.sam3d.pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'facerecon' has no attribute '{name}'")
    return getattr(import_module(f"facerecon.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
