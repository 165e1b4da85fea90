"""Pictures that facerecon makes, as PIL images and as files. Their only metadata is the mark of `marked`."""

from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from PIL import Image, PngImagePlugin, TiffImagePlugin
from torch import Tensor

from facerecon.errors import OptionError
from facerecon.io.files import write_files

_SETTINGS: dict[str, dict] = {
    ".png": {"format": "PNG", "compress_level": 1},
    ".jpg": {"format": "JPEG", "quality": 92},
    ".jpeg": {"format": "JPEG", "quality": 92},
    ".webp": {"format": "WEBP", "quality": 92},
    ".tif": {"format": "TIFF"},
    ".tiff": {"format": "TIFF"},
    ".bmp": {"format": "BMP"},
}
SOURCE_TYPE = "http://cv.iptc.org/newscodes/digitalsourcetype/compositeWithTrainedAlgorithmicMedia"
XMP_MARK = (
    '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/">'
    f"<Iptc4xmpExt:DigitalSourceType>{SOURCE_TYPE}</Iptc4xmpExt:DigitalSourceType>"
    '</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>'
).encode()


def to_image(picture: Tensor) -> Image.Image:
    """(3 or 4, H, W) from 0 to 1 to an RGB or RGBA image."""
    planes = [(plane * 255).clamp_(0, 255).round_().to(torch.uint8) for plane in picture.detach()]
    return Image.fromarray(torch.stack(planes, -1).cpu().numpy())


def to_tensor(image: Image.Image, mode: str = "RGB") -> Tensor:
    """An image to (3 or 4, H, W) from 0 to 1."""
    return torch.from_numpy(np.array(image.convert(mode))).permute(2, 0, 1).contiguous().float().div_(255)


def marked(image: Image.Image) -> Image.Image:
    """The same image, whose `save` now writes IPTC's digital source type into PNG, JPEG, WebP and TIFF."""
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", XMP_MARK.decode())
    image.info["xmp"] = XMP_MARK
    image.encoderinfo = {"xmp": XMP_MARK, "pnginfo": text, "tiffinfo": {TiffImagePlugin.XMP: XMP_MARK}}
    return image


def check_suffix(suffix: str, generated: bool) -> None:
    """A generated picture needs a format that can hold its mark."""
    known = [name for name in _SETTINGS if not (generated and name == ".bmp")]
    if suffix.lower() not in known:
        kind = "a generated picture, with its mark," if generated else "a picture"
        raise OptionError(f"cannot write {kind} as '{suffix}': use one of {', '.join(known)}")


def encode(image: Image.Image, suffix: str) -> bytes:
    """The content of a file with this suffix."""
    check_suffix(suffix, image.info.get("xmp") == XMP_MARK)
    buffer = BytesIO()
    image.save(buffer, **_SETTINGS[suffix.lower()])
    return buffer.getvalue()


def write_picture(path: Path, image: Image.Image) -> None:
    write_files(path.parent, {path.name: encode(image, path.suffix)})
