"""The one way back from a method's drawing to the photo."""

from dataclasses import dataclass, replace

import torch
from PIL import Image
from torch import Tensor

from facerecon.geometry.affines import chain_affines, crop_pictures, invert_affines
from facerecon.geometry.colour import luma
from facerecon.io.pictures import marked, to_image
from facerecon.perception.crop import crop_photos
from facerecon.synthesis.windows import Layer, Window


@dataclass(frozen=True)
class Drawing:
    """A new head in a window of a photo, with the detail that the mesh has carried there."""

    window: Window
    picture: Tensor
    """(1, 3, H, W) sRGB."""
    cover: Tensor
    """(1, 1, H, W) from 0 to 1. It is 0 on what stays in front, and away from the head."""

    def crop(self, affine: Tensor, size: int) -> Tensor:
        """(1, 3, size, size) the result so far, as a generator takes it. `affine` crops the photo."""
        to_crop = chain_affines(affine, invert_affines(self.window.affine))
        sums = crop_pictures(torch.cat([self.picture * self.cover, self.cover], 1), to_crop, size)
        behind = crop_photos([self.window.photo], affine, size, self.window.device, extend=True)
        return (sums[:, :3] + behind * (1 - sums[:, 3:])).clamp(0, 1)

    def redrawn(self, crop: Tensor, affine: Tensor, fresh: Tensor | None = None) -> "Drawing":
        """With a generator's (1, 3, S, S) version of that crop.

        Detail too fine for S pixels stays, save where (1, 1, S, S) `fresh` marks something new.
        """
        size = crop.shape[-1]
        edges = torch.linspace(-1, 1, size, device=crop.device).abs()
        fade = ((1 - edges) * 16).clamp(max=1)
        change = (crop - self.crop(affine, size)) * fade * fade[:, None]
        picture = self.picture + Layer(change, affine).at(self.window.places)
        if fresh is not None and fresh.any():
            new, share = (
                Layer(torch.cat([crop, fresh], 1), affine).at(self.window.places, "bicubic").split([3, 1], 1)
            )
            picture = picture.lerp(new, share.clamp(0, 1))
        return replace(self, picture=picture)


def paste_back(drawing: Drawing) -> Image.Image:
    """The whole photo with the drawing in it, marked as generated. Uncovered pixels keep their values."""
    window, picture = drawing.window, drawing.picture
    if window.picture.diff(dim=1).abs().max() < 0.02:  # No colour comes into a grey photo.
        picture = luma(picture)
    left, top, right, bottom = window.box
    # Mixed first, as an edge's colour may lie outside of 0 to 1.
    patch = to_image(window.picture.lerp(picture, drawing.cover)[0])
    covered = to_image(drawing.cover[0].gt(0).float().expand(3, -1, -1)).getchannel(0)
    size = right - left, bottom - top
    image = Image.fromarray(window.photo.pixels)
    image.paste(patch.resize(size, Image.Resampling.LANCZOS), (left, top), covered.resize(size))
    return marked(image)
