"""Draw a head's regions in flat colours, to repaint for `edit`."""

import argparse
from pathlib import Path

from facerecon.cli.transfer import check_out


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("photo", type=Path, metavar="PHOTO")
    add("--out", required=True, type=Path, metavar="FILE", help="a PNG, JPEG, WebP or TIFF file")
    add("--face", type=int, metavar="N", help="counted from 1 at the left (default: the largest)")


def run(args: argparse.Namespace) -> None:
    from facerecon.io.pictures import write_picture
    from facerecon.synthesis.e4s.editing import region_map

    check_out(args.out, args.photo)
    write_picture(args.out, region_map(args.photo, face=args.face, device=args.device))
