"""Show a photo's person at another yaw or pitch, or in another expression.

What is not given stays as in the photo. It is for people who have agreed to it. The result is marked as
generated.
"""

import argparse
from pathlib import Path

from facerecon.cli.transfer import check_out
from facerecon.synthesis.poses import MAX_PITCH, MAX_YAW, REPOSE_METHODS


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("photo", type=Path, metavar="PHOTO")
    add("--out", required=True, type=Path, metavar="FILE", help="a PNG, JPEG, WebP or TIFF file")
    about = f"0 faces the camera; positive turns the nose to the right; at most {MAX_YAW} either way"
    add("--yaw", type=float, metavar="DEG", help=about)
    about = f"0 is level; positive lifts the nose; at most {MAX_PITCH} either way"
    add("--pitch", type=float, metavar="DEG", help=about)
    about = "ARKit's names with weights from 0 to 1, such as jawOpen=0.5"
    add(
        "--expression", type=weight, nargs="+", action="extend", default=[], metavar="NAME=WEIGHT", help=about
    )
    add("--method", choices=REPOSE_METHODS, default=REPOSE_METHODS[0], help="(default: %(default)s)")
    add("--face", type=int, metavar="N", help="counted from 1 at the left (default: the largest)")


def weight(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        return name, float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=WEIGHT, such as jawOpen=0.5") from None


def run(args: argparse.Namespace) -> None:
    from facerecon.io.pictures import write_picture
    from facerecon.synthesis.reposing import repose

    check_out(args.out, args.photo)
    options = {name: vars(args)[name] for name in ("yaw", "pitch", "method", "face", "device")}
    write_picture(args.out, repose(args.photo, expression=dict(args.expression), **options))
