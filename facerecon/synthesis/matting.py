"""Where a head's bare skin is, down to single pixels: the rest stays in front of a new face.

The dense predictor knows beards, shadows and ears, but is coarse. `skin_mask` goes by colour, and sees
strands and frames. Near their outline, each pixel is placed between the colours on its two sides.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from facerecon.bfm.regions import REGIONS
from facerecon.fitting.texture.filling import typical
from facerecon.fitting.texture.morphology import blurred, greatest_within, least_within, ramp
from facerecon.geometry.affines import source_points, transform_points
from facerecon.geometry.camera import Camera
from facerecon.geometry.view import WIDE_EXTENT, head_affines
from facerecon.io.photos import Photo
from facerecon.perception.crop import crop_photos, inside_photos
from facerecon.perception.dense import predict_dense
from facerecon.perception.dense_network import SIZE as PARSED_SIZE
from facerecon.perception.hands import hand_mask
from facerecon.perception.landmarks import Sighting
from facerecon.perception.masks import skin_mask
from facerecon.synthesis.windows import Layer, Window, spread

SIZE, EXTENT = 320, 0.44
"""The crop's pixels and metres. It reaches to a low neckline."""
_BROW, _NOSE_TIP, _CHIN = 9, 4, 152
_CROWN = SIZE // 5
"""The crop's row at the top of a skull."""
_SHAVEN = 42, 34
"""Square centimetres of hair in the picture: a head of hair, and a shaven one."""


@dataclass(frozen=True)
class Skin:
    """(1, 1, S, S) maps of an upright crop, from 0 to 1."""

    affine: Tensor
    """(1, 2, 3) the crop."""
    crop: Tensor
    """(1, 3, S, S) sRGB."""
    likely: Tensor
    """The face with its features and beard, the ears and the neck."""
    sure: Tensor
    possible: Tensor
    plain: Tensor
    """Skin that shows the person's tone: no feature, beard or deep shadow."""

    @property
    def outline(self) -> Tensor:
        """(N, 2) pixels of the photo that all of it lies between. There is at least one."""
        held = self.possible[0, 0] >= self.possible.max().clamp(max=0.01)
        return source_points(self.affine, SIZE, 1)[0, held]

    def matte(self, window: Window) -> tuple[Tensor, Tensor]:
        """(1, 1, H, W) the skin's share of each sample, and (1, 3, H, W) the sRGB colour of that share."""
        inner, outer = spread(self.crop, self.sure, 2), spread(self.crop, 1 - self.possible, 2)
        maps = torch.cat([inner, outer, self.likely, self.sure, self.possible], 1)
        inner, outer, likely, sure, possible = (
            Layer(maps, self.affine).at(window.places).split([3, 3, 1, 1, 1], 1)
        )
        apart, doubt = inner - outer, 0.004
        along = ((window.picture - outer) * apart).sum(1, keepdim=True)
        grain = round(0.4 * window.zoom / self.affine[0, 0, :2].norm().item())
        along = blurred(along, grain) if grain > 1 else along  # A fine photo's noise would speckle the edge.
        share = (along + doubt * likely) / (apart.square().sum(1, keepdim=True) + doubt)
        share = ramp(share, 0.1, 0.85).maximum(sure).minimum(possible)
        colour = inner.minimum(window.picture / (share + 1e-3))
        return share, colour.lerp(window.picture, ramp(share, 0.7, 1))


def skin_crop(photo: Photo, camera: Camera) -> tuple[Tensor, Tensor]:
    """`Skin.affine` and `Skin.crop`."""
    affine = head_affines(camera, SIZE, EXTENT)
    return affine, crop_photos([photo], affine, SIZE, affine.device, extend=True)


def find_skin(photo: Photo, face: Sighting, camera: Camera) -> Skin:
    device, (affine, crop) = camera.t.device, skin_crop(photo, camera)
    parsed = predict_dense([photo], head_affines(camera, PARSED_SIZE, 0.95 * WIDE_EXTENT), device)
    places = source_points(affine, SIZE, 1)[0]
    regions = Layer(parsed.regions, parsed.affines).at(places)

    def region(*names: str) -> Tensor:
        return regions[:, [REGIONS.index(name) for name in names]].sum(1, keepdim=True)

    marks = transform_points(affine, face.landmarks[None])[0]
    rows = torch.arange(SIZE, device=device).float()[:, None]
    low = ramp(rows, marks[_NOSE_TIP, 1] - 8, marks[_NOSE_TIP, 1])
    coloured, glasses = skin_mask([photo], [face], affine, SIZE), greatest_within(region("glasses"), 2)
    head = region("skin", "nose", "lips", "mouth", "eyes", "brows", "ears", "neck")
    log = (crop + 0.03).log()
    tone = typical(log[0].flatten(1).T, coloured * region("skin", "nose"))[:, None, None]
    light = (log - tone).mean(1, keepdim=True)

    # A frame may cross a brow, which `skin_mask` takes whole.
    frames = ramp(glasses, 0.2, 0.5) * ramp(light, -0.55, -0.8) * (1 - ramp(_eyes(marks), 0.2, 0.6))
    likely = coloured * ramp(greatest_within(head + region("glasses"), 3), 0.2, 0.5) * (1 - frames)
    likely *= ramp(region("hair"), 0.95, 0.5)
    likely = likely.maximum(ramp(head, 0.4, 0.6) * low).maximum(
        ramp(region("ears", "nose"), 0.3, 0.6) * (1 - glasses)
    )
    likely = likely.maximum(
        ramp(region("skin"), 0.8, 0.95) * (1 - ramp(glasses, 0.02, 0.1)) * ramp(light, -0.9, -0.6)
    )
    # On a shaven head, the scalp shows through what the predictor calls hair.
    inside = inside_photos([photo], affine, SIZE, device)
    shaven = (
        ramp(region("hair").sum() * (100 * EXTENT / SIZE) ** 2, *_SHAVEN) * inside[..., _CROWN, SIZE // 2]
    )
    scalp = ramp(region("hair", "skin"), 0.5, 0.8) * ramp(blurred(light, 2), -1.5, -1.0)
    likely = likely.maximum(shaven * scalp * ramp(rows, marks[_BROW, 1], marks[_BROW, 1] - 8))
    chest = ramp(rows, marks[_CHIN, 1] + 5, marks[_CHIN, 1] + 15)
    chest = chest * ramp(tone[0] - tone[2], 0.03, 0.1)  # Without colour, a shirt would pass for skin.
    likely = likely.lerp(_chest(log, likely * region("neck") * coloured, region("hair")), chest)
    free = 1 - least_within(hand_mask([photo], [face], affine, SIZE, device), 3)  # Less of its margin.
    likely = _attached(likely * free, marks) * ramp(rows, SIZE - 1, SIZE - 14)

    narrow = ramp(glasses, 0.05, 0.3)
    sure = ramp(least_within(likely, 2).lerp(least_within(likely, 1), narrow), 0.5, 0.9)
    possible = ramp(greatest_within(likely, 3), 0.1, 0.5) * free * (1 - narrow * ramp(likely, 0.3, 0.05))
    plain = sure * coloured * region("skin", "nose") * inside
    return Skin(affine, crop, likely, sure, possible, plain * ramp(light, -0.7, -0.35))


def _eyes(marks: Tensor) -> Tensor:
    """(S, S) a spot on each eye, from (478, 2) pixels of the crop."""
    along = torch.arange(SIZE).to(marks)
    x, y = ((marks[[33, 263]] + marks[[133, 362]]) / 2)[:, :, None, None].unbind(1)
    return (2 - ((along - x) / 10).square() - ((along[:, None] - y) / 4).square()).amax(0).clamp(0, 1)


def _chest(log: Tensor, neck: Tensor, hair: Tensor) -> Tensor:
    """What has the neck's colour. The predictor's head ends at the collar, and a neckline goes lower."""
    tone = typical(log[0].flatten(1).T, neck)[:, None, None]
    unlike, warmth = log - tone, (log[:, :1] - log[:, 2:]) / (tone[0] - tone[2]).clamp_min(0.05)
    light = unlike.mean(1, keepdim=True)
    hue = blurred(unlike - light, 2).norm(dim=1, keepdim=True) / (1 + light.abs())
    alike = ramp(hue, 0.11, 0.07) * ramp(light.abs(), 0.9, 0.7)
    shining = greatest_within(alike, 5) * ramp(warmth, 0.15, 0.3) * ramp(warmth, 1.2, 1.0) * (light > 0)
    return alike.maximum(shining) * ramp(hair, 0.6, 0.3) * neck.sum().gt(20)


def _attached(mask: Tensor, marks: Tensor) -> Tensor:
    """The pieces of a mask that hold any of the landmarks."""
    pieces, _ = ndimage.label(mask[0, 0].gt(0.3).cpu().numpy())
    x, y = marks.round().long().clamp(0, SIZE - 1).cpu().numpy().T
    kept = torch.from_numpy(np.isin(pieces, pieces[y, x]) & (pieces > 0)).to(mask)
    return mask * greatest_within(kept[None, None], 1)
