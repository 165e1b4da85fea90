"""What `reenact` and `swap` share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from facerecon.cli.messages import progress, reported_warnings
from facerecon.errors import OptionError
from facerecon.synthesis.options import METHODS


def configure_pair(parser: argparse.ArgumentParser, other: str, about: str) -> None:
    """The source and the `other` picture, their faces, the output and the method."""
    add = parser.add_argument
    add("source", nargs="+", type=Path, metavar="SOURCE", help="photos or videos of the person to show")
    add(other, type=Path, metavar=other.upper(), help=about)
    add("--out", required=True, type=Path, metavar="FILE", help="PNG, JPEG, WebP or TIFF; MP4 for a video")
    add("--method", choices=METHODS, default=METHODS[0], help="(default: %(default)s)")
    for role in ("source", other):
        add(f"--{role}-face", type=int, metavar="N", help="counted from 1 at the left (default: the largest)")


def write_result(out: Path, sources: list[Path], other: Path, make: Callable[[], Any]) -> None:
    """Saves the picture or film that `make` gives for the `other` photo or video."""
    from facerecon.io.pictures import write_picture
    from facerecon.io.video import is_video

    check_out(out, *sources, other, video=is_video(other))
    with reported_warnings():
        if is_video(other):
            make().save(out, progress)
        else:
            write_picture(out, make())


def check_out(out: Path, *photos: Path, video: bool = False) -> None:
    """Refuses, before any work, a file that cannot be marked or is one of the photos."""
    from facerecon.io.pictures import check_suffix
    from facerecon.io.video import check_video_suffix

    if video:
        check_video_suffix(out.suffix)
    else:
        check_suffix(out.suffix, generated=True)
    if out.exists() and any(photo.exists() and out.samefile(photo) for photo in photos):
        raise OptionError(f"{out}: the result would overwrite one of its own photos")
