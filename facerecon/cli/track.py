"""Follow one person's head pose, gaze and expression through a video.

It writes DIR/blendshapes.csv, DIR/head.glb with the animation, and DIR/overlay.mp4.
"""

import argparse
from pathlib import Path

from facerecon.cli.messages import printable, progress, reported_warnings


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("video", type=Path, metavar="VIDEO", help="a video file")
    add("--out", required=True, type=Path, metavar="DIR", help="where the results go")
    add("--face", type=int, metavar="N", help="counted from 1 at the left (default: the largest)")
    add("--no-overlay", dest="overlay", action="store_false", help="skip overlay.mp4, which takes longest")
    add("--live-link", action="store_true", help="also write live_link_face.csv, for Unreal's importer")


def run(args: argparse.Namespace) -> None:
    from facerecon.reconstruction.tracking import track

    options = {name: vars(args)[name] for name in ("face", "overlay", "live_link", "device")}
    with reported_warnings():
        result = track(args.video, args.out, progress=progress, **options)
    print(printable(f"{args.out}: {result.tracked.sum()} of {len(result)} frames tracked"))
