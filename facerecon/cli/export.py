"""Write a result as one OBJ, PLY or GLB file.

A GLB is rigged with ARKit's 52 morph targets.
"""

import argparse
from pathlib import Path

from facerecon.cli.messages import reported_warnings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("result", type=Path, metavar="RESULT", help="a folder that reconstruct wrote")
    parser.add_argument(
        "--out", required=True, type=Path, metavar="FILE", help="ending in .obj, .ply or .glb"
    )
    parser.add_argument(
        "--subdivide", type=int, default=0, metavar="N", help="levels of Catmull-Clark, up to 4"
    )


def run(args: argparse.Namespace) -> None:
    from facerecon.reconstruction.saved import load

    with reported_warnings():
        load(args.result, args.device).export(args.out, subdivide=args.subdivide)
