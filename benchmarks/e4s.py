"""How well E4S's inversion redraws photos.

    python benchmarks/e4s.py PHOTO... [--steps N] [--frechet] [--sheet FILE]

Scores are of the whole 256² crop. `--frechet` needs what frechet.py does. FACERECON_E4S names other weights.
"""

import argparse
import json
from pathlib import Path

import torch
from frechet import frechet_distance, vit_features

from facerecon.evaluation.pictures import identity_distance, psnr, ssim
from facerecon.io.pictures import to_image
from facerecon.synthesis.e4s import invert
from facerecon.training.trainer_files import save_sheet


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path, nargs="+", metavar="PHOTO")
    parser.add_argument("--steps", type=int, default=0, help="of optimising the codes")
    parser.add_argument("--frechet", action="store_true")
    parser.add_argument("--sheet", type=Path, help="the first eight photos, over their redrawings")
    parser.add_argument("--device")
    args = parser.parse_args()
    inversions = (invert(photo, steps=args.steps, device=args.device) for photo in args.photos)
    pairs = torch.stack([torch.cat([one.picture, one.draw().clamp(0, 1)]) for one in inversions])
    real, drawn = pairs.unbind(1)
    scores = {
        "psnr": psnr(real, drawn),
        "ssim": ssim(real, drawn),
        "rmse": (real - drawn).square().mean((1, 2, 3)).sqrt(),
        "identity": torch.tensor([identity_distance(*map(to_image, pair), args.device) for pair in pairs]),
    }
    means = {name: round(values.mean().item(), 3) for name, values in scores.items()}
    if args.frechet:
        sets = (torch.cat([*map(vit_features, pictures.split(8))]) for pictures in (real, drawn))
        means["frechet"] = frechet_distance(*sets)
    if args.sheet:
        save_sheet(args.sheet, pairs[:8].transpose(0, 1))
    print(json.dumps(means))


if __name__ == "__main__":
    main()
