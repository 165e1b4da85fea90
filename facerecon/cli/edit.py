"""Redraw a photo where its map of regions was repainted.

It is for people who have agreed to it. The result is marked as generated.
"""

import argparse
from pathlib import Path

from facerecon.cli import regions
from facerecon.cli.transfer import check_out


def configure(parser: argparse.ArgumentParser) -> None:
    regions.configure(parser)
    add = parser.add_argument
    add("regions", type=Path, metavar="REGIONS", help="the picture from `facerecon regions`, repainted")
    add("--steps", type=int, default=0, metavar="N", help="optimise the texture codes first; 100 is usual")


def run(args: argparse.Namespace) -> None:
    from facerecon.io.pictures import write_picture
    from facerecon.synthesis.e4s.editing import edit

    check_out(args.out, args.photo, args.regions)
    write_picture(
        args.out, edit(args.photo, args.regions, face=args.face, steps=args.steps, device=args.device)
    )
