"""Who a face is: dlib's ResNet, batched and differentiable. Its first use downloads 100 MB."""

from collections.abc import Iterator, Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from facerecon.geometry.affines import source_points
from facerecon.io.downloads import DLIB_MODELS
from facerecon.io.photos import Photo
from facerecon.perception.crop import crop_photos
from facerecon.perception.dlib_reader import read_parameters
from facerecon.perception.landmarks import Sighting

CHIP_SIZE = 150
SAME_PERSON = 0.6
"""Embeddings of one person lie less than this far apart, by the L2 norm."""

_PADDING = 0.25
# dlib's mean face in a unit box: nose, eyes and upper lip. Each row is an iBUG point, its twin on the other
# side, its distance from the midline, and its height.
_MIDLINE = 0.4901
_MEAN_FACE = (
    (27, 27, 0.0, 0.2034), (28, 28, 0.0, 0.3070), (29, 29, 0.0, 0.4098), (30, 30, 0.0, 0.5156),
    (31, 35, 0.1232, 0.5873), (32, 34, 0.0641, 0.6093), (33, 33, 0.0, 0.6281),
    (36, 45, 0.3684, 0.2164), (37, 44, 0.3030, 0.1788), (38, 43, 0.2243, 0.1799),
    (39, 42, 0.1555, 0.2317), (40, 47, 0.2292, 0.2451), (41, 46, 0.3074, 0.2441),
    (48, 54, 0.2360, 0.7802), (49, 53, 0.1491, 0.7454), (50, 52, 0.0613, 0.7274), (51, 51, 0.0, 0.7426),
    (60, 64, 0.1997, 0.7848), (61, 63, 0.0620, 0.7787), (62, 62, 0.0, 0.7853),
)  # fmt: skip
_TEMPLATE = {
    index: complex(_MIDLINE + sign * across, down)
    for right, left, across, down in _MEAN_FACE
    for index, sign in ((right, -1), (left, 1))
}
# MediaPipe's landmark for each of those iBUG points.
_FROM_MEDIAPIPE = dict(zip(
    [*range(27, 55), *range(60, 65)],
    [168, 197, 5, 4, 75, 97, 2, 326, 305, 33, 160, 158, 133, 153, 144, 362, 385, 387, 263, 373, 380,
     61, 39, 37, 0, 267, 269, 291, 78, 82, 13, 312, 308],
    strict=True,
))  # fmt: skip


def chip_affines(landmarks: Tensor) -> Tensor:
    """(B, 2, 3) crops to the network's chips, from (B, 68, 2) iBUG or (B, 478, 2) MediaPipe pixels."""
    indices = list(_TEMPLATE) if landmarks.shape[1] == 68 else [_FROM_MEDIAPIPE[index] for index in _TEMPLATE]
    seen = torch.view_as_complex(landmarks[:, indices].contiguous())
    chip = (seen.new_tensor(list(_TEMPLATE.values())) + _PADDING * (1 + 1j)) * (
        CHIP_SIZE / (1 + 2 * _PADDING)
    )
    # As in dlib, the template is fitted to the landmarks, and not they to it.
    spread = chip - chip.mean()
    scale = spread.abs().square().sum() / (seen * spread.conj()).sum(1)
    shift = chip.mean() - (0.5 + 0.5j) - scale * seen.mean(1)
    rows = [scale.real, -scale.imag, shift.real, scale.imag, scale.real, shift.imag]
    return torch.stack(rows, 1).unflatten(1, (2, 3))


def chip_grid(landmarks: Tensor, size: int) -> Tensor:
    """(B, 150, 150, 2) `chip_affines` as a grid for `grid_sample`, in pictures of `size`² pixels."""
    return (2 * source_points(chip_affines(landmarks), CHIP_SIZE, 1) + 1) / size - 1


def embed(chips: Tensor) -> Tensor:
    """(B, 3, 150, 150) sRGB chips from 0 to 1 to (B, 128) embeddings, differentiably."""
    return embed_stages(chips)[-1]


def embed_stages(chips: Tensor) -> list[Tensor]:
    """The maps of 32, 64, 128 and 256 channels on the way to `embed`'s result, and then that."""
    return _network(chips.device)(chips)


def embed_faces(photos: Sequence[Photo], faces: Sequence[Sighting]) -> Tensor:
    """(B, 128) embeddings of one face in each photo, on the device of its landmarks."""
    landmarks = torch.stack([face.landmarks for face in faces])
    return embed(crop_photos(photos, chip_affines(landmarks), CHIP_SIZE, landmarks.device))


@cache
@torch.inference_mode(False)  # Whoever calls first, later callers may want gradients.
def _network(device: torch.device) -> nn.Module:
    content = DLIB_MODELS.file("dlib_face_recognition_resnet_model_v1.dat").read_bytes()
    return _ResNet(map(torch.from_numpy, read_parameters(content))).to(device)


class _Convolution(nn.Module):
    """The file's next convolution, with the affine layer after it folded in."""

    weight: Tensor
    bias: Tensor

    def __init__(self, parameters: Iterator[Tensor], kernel: int, stride: int) -> None:
        super().__init__()
        values, (gain, shift) = next(parameters), next(parameters).chunk(2)
        weight, bias = values[: -len(gain)].view(len(gain), -1, kernel, kernel), values[-len(gain) :]
        weight = weight * gain[:, None, None, None]
        self.register_buffer("weight", weight.contiguous(memory_format=torch.channels_last))
        self.register_buffer("bias", bias * gain + shift)
        self.stride, self.padding = stride, kernel // 2 if stride == 1 else 0

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight, self.bias, self.stride, self.padding)


class _Block(nn.Module):
    def __init__(self, parameters: Iterator[Tensor], stride: int) -> None:
        super().__init__()
        self.first, self.second = _Convolution(parameters, 3, stride), _Convolution(parameters, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        change = self.second(F.relu(self.first(x)))
        if self.first.stride == 2:  # dlib adds tensors of unlike shapes by padding them with zeros.
            x = F.avg_pool2d(x, 2)
            change = F.pad(change, (0, x.shape[3] - change.shape[3], 0, x.shape[2] - change.shape[2]))
            x = F.pad(x, (0, 0, 0, 0, 0, change.shape[1] - x.shape[1]))
        return F.relu(x + change)


class _ResNet(nn.Module):
    mean: Tensor
    projection: Tensor

    def __init__(self, parameters: Iterator[Tensor]) -> None:
        super().__init__()
        self.stem = _Convolution(parameters, 7, 2)
        strides = (1, 1, 1, 2, 1, 1, 1, 2, 1, 1, 2, 1, 1, 2)
        self.blocks = nn.Sequential(*(_Block(parameters, stride) for stride in strides))
        self.register_buffer("projection", next(parameters).view(256, 128))
        self.register_buffer("mean", torch.tensor([122.782, 117.001, 104.298])[:, None, None])

    def forward(self, chips: Tensor) -> list[Tensor]:
        x = F.max_pool2d(F.relu(self.stem((chips * 255 - self.mean) / 256)), 3, 2)
        maps = [x := block(x) for block in self.blocks]
        return [maps[2], maps[6], maps[9], maps[12], x.mean((2, 3)) @ self.projection]
