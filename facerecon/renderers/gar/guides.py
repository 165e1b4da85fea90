"""The maps of the built-in head that steer the generator."""

import functools

import torch
from torch import Tensor
from torch.nn import functional as F

from facerecon.bfm import FaceParams, MorphableModel, load_model
from facerecon.geometry.camera import Camera
from facerecon.geometry.normals import vertex_normals
from facerecon.geometry.view import WIDE_EXTENT, head_affines, view_frames
from facerecon.renderers import raster
from facerecon.renderers.reposing import with_teeth

GUIDE_CHANNELS = 12
"""Unit normals in the view frame; the place on the mean head, decimetres; and marks for the head, lips,
brows, the whites of the eyes, irises, and the mouth (1 on teeth, -1 behind them). Off the head, 0."""
NORMALS, PLACES, HEAD, EYEBALLS = slice(0, 3), slice(3, 6), slice(6, 7), slice(9, 11)


def draw_guides(head: MorphableModel, params: FaceParams, size: int, affines: Tensor | None = None) -> Tensor:
    """(B, 12, size, size) in (B, 2, 3) crops of the photos: by default, the faces' own wide crops.

    Gradients reach the parameters, at outlines too. They do not move the crops.
    """
    camera = params.camera
    affines = head_affines(camera, size, WIDE_EXTENT).detach() if affines is None else affines
    return mesh_guides(head, camera.transform(with_teeth(head, params)), camera, size, affines)


def mesh_guides(head: MorphableModel, points: Tensor, camera: Camera, size: int, affines: Tensor) -> Tensor:
    """The same for any (B, V, 3) camera-frame vertices."""
    triangles = head.topology.triangles
    fragments = raster.rasterize(points, triangles, camera.cropped(affines).K, (size, size))
    normals = vertex_normals(points, triangles) @ view_frames(affines, camera.K, size)
    marks = _marks(head.device)
    values = torch.cat([normals * marks[:, 3:4], marks.expand(len(points), -1, -1)], 2)
    return raster.visibility_gradients(raster.interpolate(values, fragments), fragments)


def mirrored(guides: Tensor) -> Tensor:
    """The guides of the heads' mirror images."""
    flipped = guides.flip(3)
    flipped[:, 0].neg_()
    flipped[:, 3].neg_()
    return flipped


def middle(pictures: Tensor, size: int) -> Tensor:
    """The part of (B, C, S, S) crops that the dense predictor looks at, `size` pixels a side."""
    margin = round(0.09 * pictures.shape[-1])
    return F.interpolate(pictures[..., margin:-margin, margin:-margin], (size, size), mode="bilinear")


def face_weights(guides: Tensor) -> Tensor:
    """(B, 1, H, W) 1 on the front of the face, where hair is rare, and 0 elsewhere."""
    _, y, z = guides[:, PLACES].detach().split(1, 1)
    return ((z > 0.55) & (y < 0.75) & (y > -0.8)).to(guides.dtype)


@functools.cache
@torch.inference_mode(False)
def _marks(device: torch.device) -> Tensor:
    """(V, 9) all but the normals. They fade towards the neck's cut edge, which no photo shows."""
    head = load_model("builtin", device)
    part, mean = head.topology.vertex_mask, head.shape.mean
    lips, eyes = part("upper_lip", "lower_lip"), part("left_eye", "right_eye")
    white = (head.albedo.mean.mean(1) / 0.4).clamp(0, 1)
    mouth = 2.0 * part("teeth") - 1.0 * (part("mouth", "tongue", "teeth") & ~lips)
    marks = [
        torch.ones_like(white),
        lips,
        part("left_brow", "right_brow"),
        eyes * white,
        eyes * (1 - white),
        mouth,
    ]
    rim = torch.where(part("neck"), ((mean[:, 1] + 0.115) / 0.03).clamp(0, 1), 1.0)
    return torch.cat([10 * mean, torch.stack([mark.float() for mark in marks], 1)], 1) * rim[:, None]
