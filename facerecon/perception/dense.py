"""The dense predictor: where 768 vertices of the built-in head lie in a photo, and what each pixel shows."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from facerecon.devices import Device
from facerecon.geometry.camera import Camera
from facerecon.geometry.view import half_sides, head_affines, photo_pixels, view_frames
from facerecon.io.photos import Photo
from facerecon.nn import blocks, resnet, rotation
from facerecon.perception.crop import crop_photos
from facerecon.perception.dense_network import MAP_CHANNELS, SIZE, DenseNetwork, whitening
from facerecon.perception.runtime import Network

EXTENT = 0.245
"""Metres across a crop. The network also knows crops 14 % smaller and 20 % larger."""
WEIGHTS = Path(__file__).parents[1] / "assets" / "dense.safetensors"


@dataclass(frozen=True)
class DensePrediction:
    """N points, hidden ones too, in pixels of the photos; and maps of the crops, made when read."""

    vertices: Tensor
    """(N,) the points, as vertices of the built-in head."""
    points: Tensor
    """(B, N, 2) pixels."""
    whitening: Tensor
    """(B, N, 2, 2) takes an error in pixels to unit variance. An outline is known across, not along."""
    depth: Tensor
    """(B, N) pixels, as `relative_depth` defines it."""
    depth_sigma: Tensor
    """(B, N) pixels."""
    affines: Tensor
    """(B, 2, 3) the crops."""
    coarse_maps: Tensor
    """(B, 20, 96, 96) as the network gives them."""

    @property
    def sigma(self) -> Tensor:
        """(B, N) pixels: the geometric mean of each point's two standard deviations."""
        return torch.linalg.det(self.whitening).rsqrt()

    @property
    def regions(self) -> Tensor:
        """(B, 12, 192, 192) the probability of each of `bfm.regions.REGIONS`."""
        return self._maps[0].softmax(1)

    @property
    def normals(self) -> Tensor:
        """(B, 3, 192, 192) unit normals, in the crop's view frame. They mean nothing off the head."""
        return F.normalize(self._maps[1], dim=1)

    @property
    def correspondence(self) -> Tensor:
        """(B, 3, 192, 192) each pixel's place on the mean head, metres, model frame."""
        return self._maps[2] / 10

    @property
    def normal_error(self) -> Tensor:
        """(B, 1, 192, 192) the expected error of `normals`, radians."""
        return self._maps[3][:, :1].exp()

    @property
    def correspondence_error(self) -> Tensor:
        """(B, 1, 192, 192) the expected error of `correspondence`, metres."""
        return self._maps[3][:, 1:].exp() / 10

    @cached_property
    def _maps(self) -> Sequence[Tensor]:
        return F.interpolate(self.coarse_maps, (SIZE, SIZE), mode="bilinear").split(list(MAP_CHANNELS), 1)


def dense_affines(camera: Camera) -> Tensor:
    """(B, 2, 3) the crops that the predictor expects, from the cameras of roughly fitted heads."""
    return head_affines(camera, SIZE, EXTENT)


def relative_depth(points: Tensor, affines: Tensor, K: Tensor, size: int = SIZE) -> Tensor:
    """(B, N) how far (B, N, 3) camera-frame points lie behind their mean, along each crop's line of sight.

    The unit is the photo's pixel at that mean, so the head's true size does not enter.
    """
    middle = points.mean(1, keepdim=True)
    along = (points - middle) @ view_frames(affines, K, size)[..., 2:]
    return along[..., 0] * K[:, :1, 0] / middle[..., 2]


def load_dense_network(weights: Path = WEIGHTS) -> DenseNetwork:
    """The trained torch module, for those who need its gradients."""
    network = DenseNetwork()
    network.load_state_dict(load_file(weights))
    return network.eval().requires_grad_(False)


class DensePredictor:
    """Loads nothing before its first call. `weights` may name a file that `facerecon train` wrote."""

    def __init__(self, weights: Path = WEIGHTS):
        self.weights = weights
        sources: list[str | Path] = [
            weights,
            inspect.getfile(DenseNetwork),
            *map(inspect.getfile, (blocks, resnet, rotation)),
        ]
        self._network = Network("dense", lambda: load_dense_network(weights), (3, SIZE, SIZE), sources)

    @cached_property
    def vertices(self) -> Tensor:
        """(N,) the vertices that it places, on the CPU."""
        with safe_open(self.weights, "pt") as file:
            return file.get_tensor("vertices").long()

    def maps(self, crops: Tensor) -> Tensor:
        """(B, 20, 96, 96) as the network gives them, for (B, 3, 192, 192) crops that are already cut."""
        return self._network(crops)[1]

    def __call__(self, photos: Sequence[Photo], affines: Tensor, device: Device = None) -> DensePrediction:
        """One prediction for each photo and its (2, 3) crop, such as `dense_affines` gives."""
        crops = crop_photos(photos, affines, SIZE, device)
        estimates, maps = self._network(crops)
        final, affines = estimates[:, -1], affines.detach().to(crops)
        half = half_sides(affines, SIZE)[:, None]
        return DensePrediction(
            vertices=self.vertices.to(crops.device),
            points=photo_pixels(affines, final[..., :2], SIZE),
            whitening=whitening(final) @ affines[:, None, :, :2] * (2 / SIZE),
            depth=(final[..., 2] - final[..., 2].mean(1, keepdim=True)) * half,
            depth_sigma=final[..., 5].exp() * half,
            affines=affines,
            coarse_maps=maps,
        )


predict_dense = DensePredictor()
