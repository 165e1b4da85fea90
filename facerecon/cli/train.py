"""Train the networks of a recipe.

The same command resumes a run that was stopped or killed. For several GPUs or machines, start it as
`torchrun ... -m facerecon train ...`.
"""

import argparse
import contextlib
import json
import logging
import math
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recipe", metavar="RECIPE", help="a built-in recipe's name, or package.module:Class")
    add("--out", type=Path, required=True, metavar="DIR", help="the run's folder")
    add("--photos", type=Path, action="append", default=[], metavar="FOLDER", help="learn from these photos")
    add("--minutes", type=float, help="the schedule's length, over all runs (default: the recipe's)")
    add("--stop-after", type=float, default=math.inf, metavar="MINUTES", help="save and stop this run then")
    add("--set", type=option, action="append", default=[], metavar="NAME=VALUE", help="a recipe's option")
    add("--fp32", action="store_true", help="do without bf16, even where the device has it")
    add("--seed", type=int, default=0)


def option(text: str) -> tuple[str, object]:
    """NAME=VALUE. A value is JSON where it reads as such, and otherwise text."""
    name, value = text.split("=", 1)
    with contextlib.suppress(ValueError):
        return name, json.loads(value)
    return name, value


def run(args: argparse.Namespace) -> None:
    import torch

    from facerecon.training import trainer

    logging.basicConfig(format="%(message)s")
    trainer.log.setLevel(logging.INFO)
    torch.backends.cudnn.benchmark = True
    recipe = trainer.train(
        args.recipe,
        args.out,
        photos=args.photos,
        options=dict(args.set),
        minutes=args.minutes,
        stop_after=args.stop_after,
        device=args.device,
        bf16=not args.fp32,
        seed=args.seed,
    )
    trainer.log.info("done" if recipe.progress == 1 else "stopped: the same command goes on from here")
