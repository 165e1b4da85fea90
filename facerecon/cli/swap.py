"""Put one photo's face into another photo, or a video.

It is for people who have agreed to it. The result is marked as generated.
"""

import argparse

from facerecon.cli.transfer import configure_pair, write_result
from facerecon.synthesis.options import FEATURES


def configure(parser: argparse.ArgumentParser) -> None:
    configure_pair(parser, "target", "the photo or video that gets the face")
    add = parser.add_argument
    add("--regions", nargs="+", choices=FEATURES, default=(), help="swap only these, in the target's tone")
    add("--amount", type=float, default=1.0, help="from 0, the target's face, to 1 (default: %(default)s)")
    add("--relight", action="store_true", help="shade the face as the target's light does")


def run(args: argparse.Namespace) -> None:
    from facerecon.synthesis.transfer import swap

    names = "method", "source_face", "target_face", "regions", "amount", "relight", "device"
    options = {name: vars(args)[name] for name in names}
    write_result(args.out, args.source, args.target, lambda: swap(args.source, args.target, **options))
