"""Scores of `repose`, and of verification by FaceID-GAN's classifier.

    python benchmarks/repose.py DATA [--method NAME ...] [--people N] [--pictures DIR]
        [--verification | --time]

DATA is the Face Research Lab London Set, as PERSON_EXPRESSION_VIEW.jpg. One neutral three-quarter view of
each person, left and right by turns, is brought to a yaw of 0 and compared with all the real frontal photos.
`generator` is FaceID-GAN's own crop, with nothing of the photo round it. FACERECON_FACEID_GAN names a folder
of other weights. Prints JSON. `--verification` and `--time` each measure nothing else.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import torch
from PIL import Image, ImageFilter, ImageOps
from transfer import London, fitted, gallery, photographed, sheet

import facerecon
from facerecon.devices import resolve_device
from facerecon.errors import NoFaceError
from facerecon.evaluation.verification import SAME_PERSON as SAME_FEATURES
from facerecon.evaluation.verification import verification_scores
from facerecon.io.photos import read_photo
from facerecon.io.pictures import to_image, write_picture
from facerecon.perception.identity import SAME_PERSON, embed_faces
from facerecon.synthesis.faceid_gan.drawing import aligned_face, generate, identity_features
from facerecon.synthesis.mesh.posing import posed_params
from facerecon.synthesis.pasting import paste_back
from facerecon.synthesis.poses import REPOSE_METHODS, Pose
from facerecon.synthesis.reposing import draw
from facerecon.synthesis.subjects import Subject

FRONTAL = 10
"""Degrees of fitted yaw."""
BLUR = 0.002
"""Metres: the deviation of a blur that leaves a face, and wipes out a fine pattern that only dlib sees."""


def turned_view(data: London, index: int, view: str = "3quarter", expression: str = "neutral") -> Path:
    return data.path(data.people()[index], f"{expression}_{('left', 'right')[index % 2]}_{view}")


def frontalised(source: Subject, method: str) -> Image.Image:
    posed = posed_params(source, Pose(yaw=0))
    if method != "generator":
        return paste_back(draw(source, posed, method))
    crop = to_image(generate(source, posed)[0]).resize((384, 384), Image.Resampling.BICUBIC)
    return ImageOps.expand(crop, 64, "grey")


def judged(data: London, index: int, image: Image.Image) -> dict[str, float]:
    result = fitted(image, data.device)
    soft = image.filter(ImageFilter.GaussianBlur(BLUR * result.resolution))
    photos = [result.photo, read_photo(soft)]
    distances, blurred = torch.cdist(embed_faces(photos, [result.sighting] * 2), gallery(data))
    own = distances[index]
    return {
        "frontal": abs(result.yaw) < FRONTAL,
        "passes": abs(result.yaw) < FRONTAL and bool(own < SAME_PERSON),
        "top_1": bool((distances < own).sum() < 1),
        "top_5": bool((distances < own).sum() < 5),
        "blurred_top_1": bool((blurred < blurred[index]).sum() < 1),
        "distance": float(own),
        "blurred_distance": float(blurred[index]),
    }


def score(data: London, method: str, count: int, pictures: Path | None) -> dict[str, float]:
    """Counts of people, and mean distances. A result in which no face is found counts as failing."""
    rows, images = [], []
    for index in range(count):
        images.append(frontalised(photographed(turned_view(data, index), data.device), method))
        try:
            rows.append(judged(data, index, images[-1]))
        except NoFaceError:
            continue
    if pictures:
        write_picture(pictures / f"{method}.png", sheet([image.reduce(2) for image in images]))
    scores: dict[str, float] = {"people": count, "faces_found": len(rows)}
    for key in rows[0] if rows else ():
        total = sum(row[key] for row in rows)
        scores[key] = round(total / len(rows), 3) if "distance" in key else total
    return scores


def verification(data: London, count: int) -> dict:
    """Each neutral frontal photo against everybody's smiling photo from a view, beside dlib's distance."""

    def described(paths: list[Path]) -> tuple[torch.Tensor, torch.Tensor]:
        faces = [photographed(path, data.device) for path in paths]
        ours = torch.cat([identity_features(face, aligned_face(face)) for face in faces])
        return ours, embed_faces([face.photo for face in faces], [face.sighting for face in faces])

    people, scores = data.people()[:count], {}
    views = {"front": [data.path(person, "smiling_front") for person in people]}
    views |= {v: [turned_view(data, n, v, "smiling") for n in range(count)] for v in ("3quarter", "profile")}
    features, embeddings = described([data.path(person) for person in people])
    own = torch.eye(count, dtype=torch.bool, device=data.device)
    for view, paths in views.items():
        ours, theirs = described(paths)
        cosines, nearness = ours @ features.T, -torch.cdist(theirs, embeddings)
        scores[view] = {
            "classifier": verification_scores(cosines[own], cosines[~own]),
            "dlib": verification_scores(nearness[own], nearness[~own]),
            "accepted_by_verify": float(cosines[own].gt(SAME_FEATURES).float().mean()),
            "strangers_accepted_by_verify": float(cosines[~own].gt(SAME_FEATURES).float().mean()),
        }
    return scores


def seconds(data: London, method: str, count: int) -> float:
    """The median from a file to a picture, with the fit, after one call that is not counted."""
    times = []
    for index in [0, *range(count)]:
        start = time.perf_counter()
        facerecon.repose(turned_view(data, index), yaw=0, method=method, device=data.device)
        times.append(time.perf_counter() - start)
    return round(statistics.median(times[1:]), 2)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--method", nargs="+", choices=[*REPOSE_METHODS, "generator"], default=REPOSE_METHODS)
    parser.add_argument("--people", type=int, metavar="N", help="only the first N (default: all)")
    parser.add_argument("--pictures", type=Path, metavar="DIR")
    parser.add_argument("--verification", action="store_true")
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--device")
    args = parser.parse_args()
    data = London(args.data, resolve_device(args.device))
    count = len(data.people()[: args.people])
    if args.verification:
        scores = verification(data, count)
    elif args.time:
        scores = {method: seconds(data, method, count) for method in args.method}
    else:
        scores = {method: score(data, method, count, args.pictures) for method in args.method}
    print(json.dumps(scores, indent=2))


if __name__ == "__main__":
    main()
