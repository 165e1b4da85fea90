"""Turns a portrait from -60 to 60 degrees by each method, and writes the results as one sheet.

    python examples/repose.py [PORTRAIT] [--out DIR] [--method NAME ...]

Use it on people who have agreed to it. Without a picture it takes NASA's portrait of Eileen Collins, which is
in the public domain and comes with scikit-image (the `examples` extra). `gar` takes half a minute a picture.
"""

import argparse
from pathlib import Path

from PIL import Image, ImageOps

import facerecon
from facerecon.io.pictures import marked

SIDE, YAWS = 192, (-60, -40, -20, 0, 20, 40, 60)

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("portrait", nargs="?", metavar="PORTRAIT")
parser.add_argument("--method", nargs="+", default=["mesh"])
parser.add_argument("--out", type=Path, default=Path("out/repose"))
args = parser.parse_args()

if (portrait := args.portrait) is None:
    import skimage.data

    portrait = Image.fromarray(skimage.data.astronaut()).crop((96, 0, 352, 256))

sheet = Image.new("RGB", (len(YAWS) * SIDE, len(args.method) * SIDE), "grey")
for row, method in enumerate(args.method):
    for column, yaw in enumerate(YAWS):
        try:
            picture = facerecon.repose(portrait, yaw=yaw, method=method)
        except facerecon.FaceReconError as error:  # Such as too far a turn for a face that is not frontal.
            print(error)
            continue
        sheet.paste(ImageOps.pad(picture, (SIDE, SIDE)), (column * SIDE, row * SIDE))
args.out.mkdir(parents=True, exist_ok=True)
marked(sheet).save(args.out / "sheet.jpg", quality=90)
print(f"See {args.out / 'sheet.jpg'}: a row for each of {', '.join(args.method)}.")
