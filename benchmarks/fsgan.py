"""FSGAN's four metrics, and what each of its parts adds.

    python benchmarks/fsgan.py DATA [--pairs N] [--test NAME ...] [--pictures DIR]

DATA is the Face Research Lab London Set, with the pairs of transfer.py. Prints JSON. The tests:

    methods   swaps onto smiling targets, for every method
    prior     reenactments with and without the rendered prior, and in one step
    views     one source view against five, on smiling three-quarter drivers
    covered   swaps onto targets with something in front of the face, without inpainting or blending
    time      milliseconds from fitted faces to a drawing, with a source that has been used before
"""

import argparse
import json
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from skimage import data as stock
from transfer import London, fitted, likeness, mouth_width, photographed

from facerecon.devices import resolve_device
from facerecon.errors import NoFaceError
from facerecon.evaluation.pictures import ssim
from facerecon.fitting.texture.morphology import least_within
from facerecon.geometry.affines import transform_points
from facerecon.geometry.view import head_affines
from facerecon.io.pictures import marked, to_image, write_picture
from facerecon.perception.crop import crop_photos
from facerecon.perception.identity import embed_faces
from facerecon.synthesis import fsgan, mesh
from facerecon.synthesis.fsgan.faces import Parts
from facerecon.synthesis.fsgan.networks import EXTENT
from facerecon.synthesis.options import METHODS, SwapOptions
from facerecon.synthesis.pasting import paste_back
from facerecon.synthesis.subjects import Subject
from facerecon.synthesis.transfer import load_method

SIDE = 256
"""Of the crops in which SSIM and landmark errors are measured. They span `EXTENT`."""
Trials = Iterator[tuple[str, Subject, dict[str, float]]]
"""A row's name, a picture for that row, and its figures."""


def crop(face: Subject, like: Subject) -> torch.Tensor:
    affine = head_affines(like.params.camera, SIDE, EXTENT)
    return crop_photos([face.photo], affine, SIDE, affine.device, extend=True)


def four_metrics(data: London, person: str, result: Subject, target: Subject) -> dict[str, float]:
    """Identity against the source. The rest are against the target, with MediaPipe's landmarks."""
    affine, row = head_affines(target.params.camera, SIDE, EXTENT), likeness(data, person, result, target)
    ours, theirs = (transform_points(affine, face.sighting.landmarks[None])[0] for face in (result, target))
    return {
        "top_1": row["top_1"],
        "identity": row["distance"],
        "ssim": float(ssim(crop(result, target), crop(target, target))),
        "pose_error_degrees": row["pose_error_degrees"],
        "landmark_error_pixels": float((ours - theirs).norm(dim=1).mean()),
    }


def against_truth(data: London, person: str, result: Subject, driver: Subject, view: str) -> dict[str, float]:
    """Also against a photo of the person in the driver's view, which is not among the sources."""
    truth, row = photographed(data.path(person, view), data.device), likeness(data, person, result, driver)
    ours, real = embed_faces([result.photo, truth.photo], [result.sighting, truth.sighting])
    return {
        "identity": row["distance"],
        "identity_to_truth": float(ours.dist(real)),
        "ssim_to_truth": float(ssim(crop(result, result), crop(truth, truth))),
        "pose_error_degrees": row["pose_error_degrees"],
        "mouth_width_to_truth": mouth_width(result) / mouth_width(truth),
    }


def methods(data: London, person: str, other: str, side: str) -> Trials:
    source = photographed(data.path(person), data.device)
    target = photographed(data.path(other, "smiling_front"), data.device)
    yield from (("source", source, {}), ("target", target, {}))
    for name in METHODS:
        result = fitted(paste_back(load_method(name).swap(source, target, SwapOptions())), data.device)
        yield name, result, four_metrics(data, person, result, target)


def prior(data: London, person: str, other: str, side: str) -> Trials:
    source = photographed(data.path(person), data.device)
    variants = {"fsgan": Parts(), "no prior": Parts(prior=False)}
    turned = {"one step": Parts(stepwise=False), "no prior, one step": Parts(prior=False, stepwise=False)}
    for task, view in {"smile": "smiling_front", "turn": f"neutral_{side}_3quarter"}.items():
        driver, drawings = photographed(data.path(other, view), data.device), {}
        drawings["prior alone"] = mesh.reenact(source, driver)
        for name, parts in (variants | turned if task == "turn" else variants).items():
            drawings[name] = fsgan.reenact(source, driver, parts)
        for name, drawing in drawings.items():
            result = fitted(paste_back(drawing), data.device)
            yield f"{task}, {name}", result, against_truth(data, person, result, driver, view)


def views(data: London, person: str, other: str, side: str) -> Trials:
    names = ["front", "left_3quarter", "right_3quarter", "left_profile", "right_profile"]
    sources, view = [], f"smiling_{side}_3quarter"
    for name in names:
        try:
            sources.append(photographed(data.path(person, f"neutral_{name}"), data.device))
        except NoFaceError:
            continue  # The figure `views` counts those that are left.
    driver = photographed(data.path(other, view), data.device)
    for count, given in {"one view": sources[:1], "five views": fsgan.prune(sources)}.items():
        swapped = fsgan.swap_views(given, driver, SwapOptions())
        for task, drawing in {"reenact": fsgan.reenact_views(given, driver), "swap": swapped}.items():
            result = fitted(paste_back(drawing), data.device)
            yield (
                f"{task}, {count}",
                result,
                against_truth(data, person, result, driver, view) | {"views": len(given)},
            )


def covered(data: London, person: str, other: str, side: str) -> Trials:
    source = photographed(data.path(person), data.device)
    picture, cover = covering(
        photographed(data.path(other, "smiling_front"), data.device), random.Random(other)
    )
    target = fitted(picture, data.device)
    yield from (("source", source, {}), ("target", target, {}))
    variants = {
        "neither": Parts(inpainting=False, blending=False),
        "inpainting": Parts(blending=False),
        "blending": Parts(inpainting=False),
        "both": Parts(),
    }
    for name, parts in variants.items():
        result = fitted(paste_back(fsgan.swap(source, target, SwapOptions(), parts)), data.device)
        change = np.abs(result.photo.pixels.astype(float) - target.photo.pixels).mean(2)
        figures = {"cover_change": float(change[cover].mean()), "seam": seam(result, target)}
        yield name, result, four_metrics(data, person, result, target) | figures


def covering(face: Subject, chance: random.Random) -> tuple[Image.Image, np.ndarray]:
    """The photo with a strip of a stock picture before the cheek, jaw or brow, and the strip's pixels."""
    image, marks = Image.fromarray(face.photo.pixels), face.sighting.landmarks.cpu()
    tip = marks[chance.choice([205, 425, 204, 424, 108, 337])]
    end = tip + 5 * (tip - marks[4])
    mask = Image.new("L", image.size)
    ImageDraw.Draw(mask).line([*tip.tolist(), *end.tolist()], 255, round(0.03 * face.resolution))
    texture = Image.fromarray(chance.choice([stock.coffee, stock.rocket, stock.brick])()).convert("RGB")
    image.paste(texture.resize(image.size), mask=mask)
    return image, np.asarray(mask) > 0


def seam(result: Subject, target: Subject) -> float:
    """The mean change, of 255, in the outermost 4 mm of what has changed."""
    change = 255 * (crop(result, target) - crop(target, target)).abs().mean(1, keepdim=True)
    changed = (torch.nn.functional.avg_pool2d(change, 3, 1, 1) > 0.2).float()
    rim = changed * (1 - least_within(changed, round(0.004 * SIDE / EXTENT)))
    return float((change * rim).sum() / rim.sum())


def milliseconds(data: London, pairs: list[tuple[str, str]]) -> dict[str, float]:
    """Medians, with each picture at half its size: about a video call's."""
    times = defaultdict(list)
    for person, other in pairs:
        paths = data.path(person), data.path(other, "smiling_front")
        source, target = (fitted(Image.open(path).reduce(2), data.device) for path in paths)
        for name, extra in {"reenact": (), "swap": (SwapOptions(),)}.items():
            for _ in range(2):
                start = time.perf_counter()
                getattr(fsgan, name)(source, replace(target), *extra).picture.cpu()
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: round(statistics.median(own)) for name, own in times.items()}


def score(data: London, test: str, pairs: list[tuple[str, str]], pictures: Path | None) -> dict:
    rows, shown = defaultdict(list), defaultdict(list)
    for index, (person, other) in enumerate(pairs):
        for name, face, figures in TESTS[test](data, person, other, ("left", "right")[index % 2]):
            rows[name].append(figures)
            shown[name].append(crop(face, face)[0])
    if pictures:
        grid = torch.cat([torch.cat(row, 2) for row in shown.values()], 1)
        write_picture(pictures / f"fsgan-{test}.png", marked(to_image(grid)))
    return {
        name: {key: round(float(np.mean([row[key] for row in own])), 3) for key in own[0]}
        for name, own in rows.items()
        if own[0]
    }


TESTS = {test.__name__: test for test in (methods, prior, views, covered)}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--test", nargs="+", choices=[*TESTS, "time"], default=list(TESTS))
    parser.add_argument("--pictures", type=Path, metavar="DIR")
    parser.add_argument("--device")
    args = parser.parse_args()
    data = London(args.data, resolve_device(args.device))
    people = random.Random(0).sample(data.people(), len(data.people()))
    pairs = list(zip(people, people[25:] + people[:25], strict=True))[: args.pairs]
    scores = {
        test: milliseconds(data, pairs) if test == "time" else score(data, test, pairs, args.pictures)
        for test in args.test
    }
    print(json.dumps(scores, indent=2))


if __name__ == "__main__":
    main()
