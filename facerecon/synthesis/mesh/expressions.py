"""One person's expression on another's head."""

import itertools

import torch
from torch import Tensor

from facerecon.fitting.texture.morphology import ramp
from facerecon.synthesis.mesh.carrying import landmarks
from facerecon.synthesis.mesh.openings import EYES
from facerecon.synthesis.subjects import Subject

_AT_REST = {"mouthSmile": 0.19, "mouthPucker": 0.19, "browInnerUp": 0.19, "browOuterUp": 0.19}
_OTHERS_AT_REST = 0.09


def driven_expression(source: Subject, driver: Subject) -> Tensor:
    """(1, E) the source at rest, plus what the driver does.

    A fit takes some of a resting face, such as a wide mouth or high brows, for expression. So weights as
    small as those stay with their owner.
    """
    names = source.model.expression_names
    kinds = [name.removesuffix("Left").removesuffix("Right") for name in names]
    weights = torch.cat([source.params.expression, driver.params.expression])
    rest = weights.new_tensor([_AT_REST.get(kind, _OTHERS_AT_REST) for kind in kinds])
    # A smile is judged by both of its corners, lest one alone pass.
    smiles = [index for index, kind in enumerate(kinds) if kind == "mouthSmile"]
    strength = weights.clone()
    strength[:, smiles] = weights[:, smiles].mean(1, keepdim=True)
    own, lent = weights * ramp(strength, rest, 1.7 * rest)
    return torch.where(shut_lids(source), weights[:1], weights[:1] - own + lent).clamp(0, 1)


def shut_eyes(subject: Subject) -> list[bool]:
    """Whether the right and the left eye are shut in the photo, and so have nothing to show."""
    marks = landmarks(subject)
    return [eye.shut(marks) > 0.8 for eye in EYES]


def shut_lids(subject: Subject) -> Tensor:
    """(E,) true for the weights of the lids of `shut_eyes`."""
    sides = itertools.compress(("Right", "Left"), shut_eyes(subject))
    held = [f"eye{kind}{side}" for side in sides for kind in ("Blink", "Wide")]
    return torch.tensor(
        [name in held for name in subject.model.expression_names], device=subject.model.device
    )
