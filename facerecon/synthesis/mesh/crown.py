"""The skull that the drape lacks: it ends flat at the outline, so from the front a head is narrow."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from facerecon.fitting.texture.morphology import blurred, least_within, ramp
from facerecon.perception.masks import person_mask
from facerecon.synthesis.mesh.carrying import Carrier
from facerecon.synthesis.subjects import Subject
from facerecon.synthesis.windows import Layer, Window

_THICKNESSES = 0.004 * torch.arange(9)
"""Metres."""


def person_layer(subject: Subject) -> Layer:
    """From 0 to 1: the person, without their outline's last pixels."""
    return Layer(least_within(person_mask(subject.skin.crop), 1), subject.skin.affine)


def crowned(picture: Tensor, carrier: Carrier, person: Layer, turn: Tensor) -> Tensor:
    """(1, 3, H, W) a head that has come to the front, under a shell as thick as its hair, with both ears.

    `turn` (3, 3) takes the model frame to the new camera's.
    """
    subject, head = carrier.subject, carrier.head
    camera, topology = subject.params.camera, subject.model.topology
    x, y, z = (mean := subject.model.shape.mean).split(1, 1)
    ears = topology.vertex_mask("left_ear", "right_ear").float()[:, None]
    # From 0 on the face and round the ears to 1 on the top of the skull.
    hair = ramp(y - 0.55 * z.clamp_min(0), 0.01, 0.06) * (1 - ears)
    outward = hair * F.normalize(mean - mean.new_tensor([0, 0.03, 0]), dim=1)

    tried = subject.vertices + _THICKNESSES.to(mean)[:, None, None] * outward
    within = person.at(camera.project(tried[:, hair[:, 0] > 0.7]))[0, 0].gt(0.5).float().mean(1)
    outward = outward * _THICKNESSES[int((within[1:] > 0.93).sum())]
    shell = replace(head, points=head.points + outward @ turn.T)
    origins = subject.vertices + outward

    photo = Window.around(subject.photo, camera.project(origins[None])[0], 1.3 * head.window.zoom)
    own, twin = (
        torch.cat([photo.read(flow), person.at(flow)], 1)
        for flow in (shell.flow(origins, camera), shell.flow(origins[topology.mirror], camera))
    )
    side = ramp(x.abs(), 0.052, 0.064) * ramp(y, -0.04, -0.02)
    drawn = torch.maximum(ramp(hair, 0, 0.2), side).maximum(ears)
    drawn, borrowed = shell.draw(torch.cat([drawn, carrier.borrowed], 1)).split(1, 1)
    colour, opacity = own.lerp(twin, borrowed).split([3, 1], 1)
    softness = max(round(0.001 * head.resolution * head.window.zoom), 2)
    edge = ramp(blurred(shell.fragments.index[:, None].ge(0).float(), softness), 0.5, 1)
    return picture.lerp(colour, drawn * edge * ramp(opacity, 0.5, 0.9) * carrier.borrowed.max())
