"""A latent code for each training photo, from which GAR learns to draw it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from facerecon.devices import quick_precision
from facerecon.nn.perceptual import PerceptualNetwork
from facerecon.renderers.gar.generator import BACKGROUND
from facerecon.renderers.gar.inverter import SIZE, Inverter, statistics
from facerecon.training.fitted import FittedPhotos
from facerecon.training.views import plain_layers, seen_yaws


@torch.no_grad()
def photo_codes(
    photos: FittedPhotos, features: PerceptualNetwork, inverter: Inverter, chances: Tensor
) -> Tensor:
    """(2, P, Z) for the photos and for their mirror images: white, and free of pose and expression.

    They are principal components of the inverter's statistics. A new inverter is given those components.
    """
    values = torch.cat([_statistics(photos, features, who) for who in torch.arange(len(photos)).split(32)], 1)
    values, weights = values.flatten(0, 1), (chances / chances.sum() / 2).repeat(2)[:, None]
    new = not inverter.components.any()
    if new:
        inverter.mean.copy_((values * weights).sum(0))
        spread = ((values - inverter.mean).square() * weights).sum(0).sqrt()
        inverter.deviation.copy_(spread + 0.05 * spread.median())
    values = inverter.standardised(values)

    # What the mesh already tells the generator is taken out.
    yaw, expression = seen_yaws(photos.params)[:, None] / 30, photos.params.expression
    expression = (expression - expression.mean(0)).repeat(2, 1)
    known = torch.cat([torch.cat([yaw, -yaw]), expression], 1)
    gram = known.T @ (known * weights) + 2e-3 * torch.eye(known.shape[1], device=known.device)
    values = values - known @ torch.linalg.solve(gram, known.T @ (values * weights))
    if new:
        variances, axes = torch.linalg.eigh(values.T @ (values * weights))
        count = inverter.components.shape[1]
        inverter.components.copy_((axes * (variances.clamp_min(0) + 1e-3).rsqrt())[:, -count:].flip(1))
    codes = values @ inverter.components
    return (F.normalize(codes, dim=1) * codes.shape[1] ** 0.5).unflatten(0, (2, -1))


def _statistics(photos: FittedPhotos, features: PerceptualNetwork, who: Tensor) -> Tensor:
    layers = plain_layers(photos, who.to(photos.affines.device))
    pictures = F.adaptive_avg_pool2d(BACKGROUND + (layers[:, :3] - BACKGROUND) * layers[:, 3:], SIZE)
    pictures = torch.cat([pictures, pictures.flip(3)])
    with quick_precision(pictures.device):
        return statistics(pictures, features(pictures)).unflatten(0, (2, -1))
