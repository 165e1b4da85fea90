"""`repose`: the person of one photo, in another pose or expression."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from facerecon.bfm import FaceParams, load_model
from facerecon.devices import Device, ordinary_torch, resolve_device
from facerecon.fitting.inversion.appearance import invert
from facerecon.fitting.inversion.likeness import wide_crop
from facerecon.fitting.texture.morphology import blurred, least_within, ramp
from facerecon.geometry.affines import source_points
from facerecon.geometry.view import WIDE_EXTENT, head_affines
from facerecon.io.photos import PhotoSource
from facerecon.reconstruction.options import check_choice
from facerecon.renderers.gar.guides import HEAD, PLACES, draw_guides
from facerecon.renderers.gar.weights import load_networks
from facerecon.synthesis.faceid_gan import drawing as faceid_gan
from facerecon.synthesis.faceid_gan.networks import EXTENT
from facerecon.synthesis.mesh.carrying import landmarks
from facerecon.synthesis.mesh.posing import draw_posed, posed_params
from facerecon.synthesis.pasting import Drawing, paste_back
from facerecon.synthesis.poses import REPOSE_METHODS, Pose
from facerecon.synthesis.subjects import Subject, find_subjects
from facerecon.synthesis.windows import Layer, spread


def repose(
    photo: PhotoSource,
    yaw: float | None = None,
    *,
    pitch: float | None = None,
    expression: Mapping[str, float] | None = None,
    method: str = REPOSE_METHODS[0],
    face: int | None = None,
    device: Device = None,
) -> Image.Image:
    """The photo with its person in another pose or expression. For people who have agreed to it.

    What is not given stays as in the photo.

    Args:
        yaw: absolute degrees: 0 faces the camera, and positive turns the nose to the picture's right.
        pitch: absolute degrees: 0 is level, and positive lifts the nose.
        expression: weights from 0 to 1, by ARKit's names.
        method: `mesh` warps the photo. `gar` and `faceid-gan` draw the face anew within that warp.
        face: a face of a group, counted from 1 at the left. By default the largest.

    Raises:
        PhotoError: the picture cannot be read.
        NoFaceError: it holds no face.
        ModelError: the method's weights cannot be read.
        OptionError: a value is out of range, there is no such face, or the head would turn too far.
    """
    check_choice("method", method, REPOSE_METHODS)
    pose, device = Pose(yaw, pitch, {} if expression is None else expression), resolve_device(device)
    with ordinary_torch(), torch.no_grad():
        for name in pose.expression:
            check_choice("an expression", name, load_model("builtin", device).expression_names)
        if method == "faceid-gan":
            faceid_gan.load_networks(device)  # Missing weights are reported before any work.
        (source,) = find_subjects([("photo", photo, face)], device)
        return paste_back(draw(source, posed_params(source, pose), method))


def draw(source: Subject, posed: FaceParams, method: str) -> Drawing:
    """By one of `REPOSE_METHODS`. Hair, neck and background are always the mesh's."""
    drawing = draw_posed(source, posed)
    if method == "gar":
        crop = wide_crop(source.photo, source.params, load_networks(source.model.device).generator.size)
        generated = invert(source.model, source.params, crop).draw(source.model, posed).clamp(0, 1)
        return with_face(drawing, source, posed, generated, WIDE_EXTENT)
    if method == "faceid-gan":
        return with_face(drawing, source, posed, faceid_gan.generate(source, posed), EXTENT)
    return drawing


def with_face(drawing: Drawing, source: Subject, posed: FaceParams, crop: Tensor, extent: float) -> Drawing:
    """The mesh's drawing, with the face of a generator's (1, 3, S, S) crop that spans `extent` metres.

    The face takes the drawing's broad colours, and stays behind its hair, glasses and hands.
    """
    size = crop.shape[-1]
    affine, centimetre = head_affines(posed.camera, size, extent), 0.01 * size / extent
    marks = posed.camera.project(landmarks(source, posed.expression)[None])[0]
    photo = replace(source.photo, pixels=np.asarray(paste_back(drawing)))
    skin = Subject(photo, replace(source.sighting, landmarks=marks), source.model, posed).skin
    bare = Layer(skin.likely, skin.affine).at(source_points(affine, size, 1)[0])
    guides = draw_guides(source.model, posed, size, affine)
    _, y, z = (guides[:, PLACES] / 10).split(1, 1)
    front = ramp(z, 0.015, 0.04) * ramp(y, 0.095, 0.075) * ramp(y + 0.35 * z, -0.07, -0.055)
    inside = least_within(guides[:, HEAD], round(0.4 * centimetre))
    share = blurred(least_within(bare * front * inside, 1), round(0.35 * centimetre))
    warped = drawing.crop(affine, size)
    theirs, ours = spread(torch.cat([warped, crop], 1), share, 2 * centimetre).split(3, 1)
    crop = (crop * (theirs + 0.02) / (ours + 0.02)).clamp(max=1)
    return drawing.redrawn(warped.lerp(crop, share), affine)
