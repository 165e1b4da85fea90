"""Tracks a head frame by frame, as from a webcam, and saves the person's rigged head.

    python examples/track.py [VIDEO] [--out DIR] [--frames N]

Without a video it rocks NASA's portrait of Eileen Collins, which is in the public domain and comes with
scikit-image (the `examples` extra). For a whole file, `facerecon.track(VIDEO, DIR)` is quicker and steadier.
"""

import argparse
import itertools
import math
from pathlib import Path

from PIL import Image

import facerecon
from facerecon.io.video import Video

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("video", nargs="?")
parser.add_argument("--out", type=Path, default=Path("out/track"))
parser.add_argument("--frames", type=int, default=50)
args = parser.parse_args()
if args.video:
    frames = ((frame.photo, frame.time) for frame in Video(args.video))
else:
    import skimage.data

    portrait = Image.fromarray(skimage.data.astronaut())
    frames = ((portrait.rotate(10 * math.sin(step / 8)), step / 25) for step in itertools.count())

tracker = facerecon.Tracker()
for picture, time in itertools.islice(frames, args.frames):
    head = tracker.update(picture, time)
    if head.tracked:
        yaw, _, roll = head.angles
        print(f"{time:5.2f} s  yaw {yaw:5.1f}  roll {roll:5.1f}  jawOpen {head.expression['jawOpen']:.2f}")
    else:
        print(f"{time:5.2f} s  not seen")
if tracker.face:
    print(tracker.face.export(args.out / "head.glb"))
