"""One person's head as a rig: the face at rest, and a morph target for each of ARKit's shapes."""

import numpy as np
import torch

from facerecon.bfm.model import MorphableModel
from facerecon.bfm.params import FaceParams
from facerecon.io.meshes.mesh import Morphs


def rig(model: MorphableModel, params: FaceParams) -> tuple[np.ndarray, Morphs]:
    """One face's (V, 3) vertices at rest, and targets whose weights start at its expression."""
    names = model.expression_names
    each = torch.eye(len(names), len(model.expression), device=model.device)
    expressions = torch.cat([torch.zeros_like(each[:1]), each])
    shapes = model(params[[0] * len(expressions)].replace(expression=expressions)).double().numpy(force=True)
    weights = params.expression[0, : len(names)].numpy(force=True)
    return shapes[0], Morphs(names, shapes[1:] - shapes[0], weights)
