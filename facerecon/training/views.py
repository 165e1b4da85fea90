"""Fitted photos on plain grey, some of them turned, blinking or with an open jaw."""

from dataclasses import dataclass

import torch
from torch import Tensor

from facerecon.bfm import FaceParams, MorphableModel
from facerecon.geometry.rotations import angles_to_matrix, matrix_to_rotvec, rotvec_to_matrix
from facerecon.renderers.gar.generator import on_grey
from facerecon.renderers.reposing import repose
from facerecon.training.fitted import FittedPhotos
from facerecon.training.synthetic.chance import Chance

MAX_YAW = 50
"""Degrees."""


@dataclass(frozen=True)
class Views:
    pictures: Tensor
    """(B, 3, S, S) sRGB."""
    known: Tensor
    """(B, 1, S, S) 1 where the photo shows what the view does."""
    params: FaceParams


def seen_yaws(params: FaceParams) -> Tensor:
    """(B,) degrees from facing the camera."""
    towards = -(params.translation[:, None] @ params.camera.R)[:, 0]
    return torch.atan2(-towards[:, 0], towards[:, 2]).rad2deg()


def edited(head: MorphableModel, params: FaceParams, turns: Tensor) -> FaceParams:
    """Each face with a random blink or open jaw now and then, and turned where (B,) `turns` is true."""
    chance, yaw = Chance(len(params), turns.device), seen_yaws(params)
    # A face turns further the way that it already looks, as the photo shows nothing of its far side.
    way = (yaw + chance.normal(2)).sign()
    turn = way * chance.uniform(0.2, 1) * (MAX_YAW - yaw.abs()).clamp(0, 36)
    angles = torch.stack([turn, chance.normal(6), torch.zeros_like(turn)], 1) * turns[:, None]
    expression, column = params.expression.clone(), head.expression_names.index
    expression[:, column("jawOpen")] += chance.coin(0.12) * chance.uniform(0.15, 0.8)
    blinks = chance.coin(0.12) * chance.uniform(0.4, 1.6).clamp(max=1)
    for side in ("Left", "Right"):
        lid = expression[:, column(f"eyeBlink{side}")]
        lid += (1 - lid) * blinks * chance.coin(0.85)
    rotation = matrix_to_rotvec(rotvec_to_matrix(params.rotation) @ angles_to_matrix(angles))
    return params.replace(rotation=rotation, expression=expression.clamp(max=1))


def plain_layers(photos: FittedPhotos, who: Tensor) -> Tensor:
    """(B, 4, S, S) the people on grey, and where their photos reach."""
    return torch.cat([on_grey(photos.pictures[who] / 255, photos.person[who] / 255), photos.inside[who]], 1)


def random_views(
    head: MorphableModel, photos: FittedPhotos, who: Tensor, turns: Tensor, plain: bool = True
) -> Views:
    """Without `plain`, the people keep their backgrounds."""
    source = photos.params[who]
    target = edited(head, source, turns)
    reposed = repose(head, source, target, photos.pictures.shape[-1])
    layers = (
        plain_layers(photos, who) if plain else torch.cat([photos.pictures[who] / 255, photos.inside[who]], 1)
    )
    pictures, inside = reposed(layers).split([3, 1], 1)
    known = (inside > 0.9) & (reposed.flow.abs().amax(1, keepdim=True) < 1)
    return Views(pictures, known.float(), target)
