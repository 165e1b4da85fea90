"""Takes a portrait apart into regions and textures, and edits it by repainting the regions.

    python examples/regions.py [--out DIR]

The portrait is NASA's of Eileen Collins, which is in the public domain and comes with scikit-image.
"""

import argparse
from pathlib import Path

import skimage.data
from PIL import Image, ImageDraw

import facerecon
from facerecon.io.pictures import marked, to_image
from facerecon.synthesis.e4s import invert

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("--out", type=Path, default=Path("out/regions"))
args = parser.parse_args()

portrait = Image.fromarray(skimage.data.astronaut()).crop((96, 0, 352, 256))
regions = facerecon.region_map(portrait)
painted = regions.copy()
ImageDraw.Draw(painted).ellipse((89, 50, 150, 84), "#0000ff")  # hair
pictures = portrait, regions, to_image(invert(portrait).draw()[0]), painted, facerecon.edit(portrait, painted)

sheet = Image.new("RGB", (256 * len(pictures), 256))
for column, picture in enumerate(pictures):
    sheet.paste(picture, (256 * column, 0))
args.out.mkdir(parents=True, exist_ok=True)
marked(sheet).save(args.out / "sheet.jpg", quality=90)
print(f"See {args.out / 'sheet.jpg'}: the portrait, its regions and inversion, the painted map and the edit.")
