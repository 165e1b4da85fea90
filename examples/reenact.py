"""Reenacts a portrait and swaps its face, and writes each result under the picture that led to it.

    python examples/reenact.py [PORTRAIT OTHER] [--method NAME ...] [--out DIR]

Use it on people who have agreed to it. Without pictures it takes NASA's portrait of Eileen Collins, which is
in the public domain and comes with scikit-image (the `examples` extra), and renders of the built-in head.
"""

import argparse
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageOps

import facerecon
from facerecon.bfm import load_model
from facerecon.geometry.rotations import angles_to_matrix, matrix_to_rotvec
from facerecon.io.photos import read_photo
from facerecon.io.pictures import marked, to_image
from facerecon.renderers.mesh import render_mesh
from facerecon.synthesis.options import METHODS

SIDE = 256


def built_in_head(yaw=0.0, roll=0.0, tone=0.8, **expression):
    model = load_model(device="cpu")
    params = model.mean_params(size=(512, 512))
    params.rotation[0] = matrix_to_rotvec(angles_to_matrix(torch.tensor([yaw, 0.0, roll])))
    params.albedo[0, 0], params.light[0, 0], params.light[0, 3] = tone, 0.6, -0.25
    for name, weight in expression.items():
        params.expression[0, model.expression_names.index(name)] = weight
    return to_image(render_mesh(model, params, (512, 512)).over(0.5)[0])


parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("pictures", nargs="*", metavar="PORTRAIT OTHER")
parser.add_argument("--method", nargs="+", choices=METHODS, default=METHODS)
parser.add_argument("--out", type=Path, default=Path("out/reenact"))
args = parser.parse_args()
if len(args.pictures) not in (0, 2):
    parser.error("give two pictures, or none")

if args.pictures:
    portrait, donor = (Image.fromarray(read_photo(path).pixels) for path in args.pictures)
    drivers = [donor]
else:
    import skimage.data

    portrait, donor = Image.fromarray(skimage.data.astronaut()).crop((96, 0, 352, 256)), built_in_head(tone=0)
    drivers = [
        built_in_head(),
        built_in_head(yaw=25, roll=8, mouthSmileLeft=0.8, mouthSmileRight=0.8, jawOpen=0.2),
    ]

rows = [[portrait, *drivers, donor]]
for method in args.method:
    acted = [facerecon.reenact(portrait, driver, method=method) for driver in drivers]
    rows.append([None, *acted, facerecon.swap(donor, portrait, method=method)])

sheet = Image.new("RGB", (len(rows[0]) * SIDE, len(rows) * SIDE), "grey")
for y, row in enumerate(rows):
    for x, picture in enumerate(row):
        if picture:
            sheet.paste(ImageOps.pad(picture, (SIDE, SIDE)), (x * SIDE, y * SIDE))
for y, method in enumerate(args.method, 1):
    ImageDraw.Draw(sheet).text((SIDE / 2, (y + 0.5) * SIDE), method, anchor="mm", font_size=32)
args.out.mkdir(parents=True, exist_ok=True)
marked(sheet).save(args.out / "sheet.jpg", quality=90)
print(f"See {args.out / 'sheet.jpg'}: each method's reenactment and, last, its swap.")
