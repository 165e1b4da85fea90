"""From a photo to its identity feature, and from that to a new view."""

import torch
from torch import Tensor

from facerecon.bfm import FaceParams
from facerecon.fitting.inversion.likeness import cut_out, wide_crop
from facerecon.synthesis.faceid_gan.networks import (
    FACE,
    WIDE,
    Reading,
    balanced,
    chip_statistics,
    face_chips,
    face_guides,
)
from facerecon.synthesis.faceid_gan.weights import load_networks
from facerecon.synthesis.subjects import Subject
from facerecon.synthesis.windows import resized


def aligned_face(subject: Subject) -> Tensor:
    """(1, 3, 128, 128) sRGB on grey, cut as in training."""
    crop = cut_out(wide_crop(subject.photo, subject.params, 256))
    return resized(crop[:, :3], (WIDE, WIDE))[..., FACE, FACE]


def identity_features(subject: Subject, face: Tensor) -> Tensor:
    """(1, F) of unit length: the classifier's mean for a subject's `aligned_face` and its mirror image."""
    chips = face_chips(subject.model, subject.params)
    statistics = chip_statistics(face.expand(2, -1, -1, -1), torch.cat([chips, chips.flip(2)]))
    return balanced(load_networks(face.device).classifier(statistics).mean(0, keepdim=True))


def generate(source: Subject, posed: FaceParams) -> Tensor:
    """(B, 3, 128, 128) sRGB: the aligned faces of the source at B parameters. The noise never varies."""
    networks, face = load_networks(source.model.device), aligned_face(source)
    features, traits = identity_features(source, face), Reading.of(networks.regressor, face).traits
    chance = torch.Generator().manual_seed(0)
    noise = [torch.randn(one.shape, generator=chance).to(face) for one in networks.generator.silence()]
    return networks.generator.draw(features, traits, face_guides(source.model, posed), noise).clamp(0, 1)
