"""One person's head as a rig: the face at rest, and a morph target for each of ARKit's shapes."""

import numpy as np
import torch

from facerecon.bfm.model import MorphableModel
from facerecon.bfm.params import FaceParams
from facerecon.io.meshes.mesh import Morphs

_LIDS = {"eyeBlinkRight": ([37, 38], [41, 40]), "eyeBlinkLeft": ([43, 44], [47, 46])}
"""The iBUG points on the upper and lower lid that each blink brings together."""
_BLINK_SCALES = 0.4, 1.7


def rig(model: MorphableModel, params: FaceParams) -> tuple[np.ndarray, Morphs]:
    """One face's (V, 3) vertices at rest, and targets whose weights start at its expression.

    A target is what the model does to this person at a weight of 1, about their own joints if it has any.
    A model's blink suits its mean eye, and would leave a wide one open and push a narrow one's lids through
    each other. So each blink is scaled by how far this person's lids are apart.
    """
    names = model.expression_names
    each = torch.eye(len(names), len(model.expression), device=model.device)
    expressions = torch.cat([torch.zeros_like(each[:1]), each])
    shapes = model(params[[0] * len(expressions)].replace(expression=expressions))
    rest, offsets = shapes[0], shapes[1:] - shapes[0]
    heights = model.landmarks().on(torch.stack([rest, model(model.mean_params())[0]]))[..., 1]
    for name, (upper, lower) in _LIDS.items():
        own, usual = (heights[:, upper] - heights[:, lower]).mean(1)
        offsets[names.index(name)] *= (own / usual.clamp(min=1e-4)).clamp(*_BLINK_SCALES)
    weights = params.expression[0, : len(names)]
    return rest.numpy(force=True), Morphs(
        names, offsets.double().numpy(force=True), weights.numpy(force=True)
    )
