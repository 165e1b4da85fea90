"""Give a photo's face the pose, expression and gaze of another photo, or of a video.

It is for people who have agreed to it. The result is marked as generated.
"""

import argparse

from facerecon.cli.transfer import configure_pair, write_result


def configure(parser: argparse.ArgumentParser) -> None:
    configure_pair(parser, "driver", "a photo or video with the pose and expression")


def run(args: argparse.Namespace) -> None:
    from facerecon.synthesis.transfer import reenact

    names = "method", "source_face", "driver_face", "device"
    options = {name: vars(args)[name] for name in names}
    write_result(args.out, args.source, args.driver, lambda: reenact(args.source, args.driver, **options))
