"""Score results against scans, landmarks or pictures.

Scores are printed as JSON.
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any

from facerecon.cli.messages import report
from facerecon.errors import NoFaceError, OptionError, PhotoError
from facerecon.evaluation import PROTOCOLS
from facerecon.reconstruction.options import QUALITIES

Scores = dict[str, Any]


def configure(parser: argparse.ArgumentParser) -> None:
    tasks = parser.add_subparsers(title="tasks", metavar="TASK", required=True)

    def task(score: Any, **paths: str) -> argparse.ArgumentParser:
        name = score.__name__.replace("_", "-")
        added = tasks.add_parser(name, help=score.__doc__, description=score.__doc__)
        for path, about in paths.items():
            added.add_argument(path, type=Path, metavar=path.upper(), help=about)
        added.add_argument("--device", default=argparse.SUPPRESS, help="cpu, cuda or cuda:N")
        added.set_defaults(score=score)
        return added

    marks = "seven points, as .pp, .npy or .txt"
    add = task(
        scan, result="a result folder, or a mesh", scan="a mesh in millimetres", landmarks=marks
    ).add_argument
    add("--result-landmarks", type=Path, metavar="FILE", help=f"where RESULT is a mesh: its {marks}")
    add("--protocol", choices=PROTOCOLS, default="now", help="(default: %(default)s)")
    add("--heat-map", type=Path, metavar="FILE", help="draw the errors on the scan")

    add = task(now_predict, dataset="NoW's folder").add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="where the meshes go")
    add("--split", choices=("validation", "test"), default="validation", help="(default: %(default)s)")
    add("--quality", choices=QUALITIES, default="standard", help="(default: %(default)s)")

    add = task(now, dataset="NoW's folder", predictions="meshes in its submission format").add_argument
    add("--protocol", choices=PROTOCOLS, default="now", help="(default: %(default)s)")

    task(aflw2000, dataset="its .jpg and .mat files", results="from `reconstruct DATASET --all-faces`")
    task(identity, first="a photo", second="another")
    task(verify, first="a photo", second="another")
    task(verification, people="a folder with a sub-folder of photos for each person")
    task(pictures, first="a picture", second="another of the same size")


def run(args: argparse.Namespace) -> int:
    scores = args.score(args)
    print(json.dumps(_rounded(scores), indent=2))
    if missing := scores.get("missing"):
        report(f"{len(missing)} of the photos have no result")
    return int(bool(missing))


def scan(args: argparse.Namespace) -> Scores:
    """Scan-to-mesh error of one result."""
    from facerecon import load
    from facerecon.evaluation.heat_map import heat_map
    from facerecon.evaluation.meshes import neutral_mesh, read_marked_mesh
    from facerecon.evaluation.scans import scan_error, summarise
    from facerecon.io.pictures import write_picture

    if args.result_landmarks:
        prediction = read_marked_mesh(args.result, args.result_landmarks)
    elif args.result.is_file():
        raise OptionError(f"{args.result}: a mesh needs --result-landmarks")
    else:
        prediction = neutral_mesh(load(args.result, args.device))
    error = scan_error(prediction, read_marked_mesh(args.scan, args.landmarks), args.protocol)
    if args.heat_map:
        write_picture(args.heat_map, heat_map(error))
    return summarise(error.distances)


def now_predict(args: argparse.Namespace) -> Scores:
    """Reconstruct NoW's photos, in its submission format."""
    from tqdm import tqdm

    from facerecon import reconstruct
    from facerecon.evaluation.now import list_cases, pictures_folder, remove_prediction, write_prediction

    cases, folder, missing = list_cases(args.dataset, args.split), pictures_folder(args.dataset), []
    for case in tqdm(cases, unit="photo", leave=False, disable=None):
        try:
            write_prediction(
                args.out, case, reconstruct(folder / case, quality=args.quality, device=args.device)
            )
        except (PhotoError, NoFaceError) as error:
            report(error)
            remove_prediction(args.out, case)
            missing.append(str(case))
    return {"written": len(cases) - len(missing), "missing": missing}


def now(args: argparse.Namespace) -> Scores:
    """Scan-to-mesh error on NoW's validation set."""
    from tqdm import tqdm

    from facerecon.evaluation.now import list_cases, score_now

    cases = tqdm(list_cases(args.dataset), unit="mesh", leave=False, disable=None)
    return score_now(args.dataset, args.predictions, cases, args.protocol)


def aflw2000(args: argparse.Namespace) -> Scores:
    """Landmark error on AFLW2000-3D."""
    from facerecon.evaluation.aflw2000 import score_aflw2000

    return score_aflw2000(args.dataset, args.results)


def identity(args: argparse.Namespace) -> Scores:
    """Identity distance between the main faces of two photos."""
    from facerecon.evaluation.pictures import identity_distance

    return {"distance": identity_distance(args.first, args.second, args.device)}


def verify(args: argparse.Namespace) -> Scores:
    """Whether the main faces of two photos are one person's, by FaceID-GAN's classifier."""
    from facerecon.evaluation.verification import verify_pair

    return verify_pair(args.first, args.second, args.device)


def verification(args: argparse.Namespace) -> Scores:
    """Verification accuracy of FaceID-GAN's classifier, over all pairs of a folder's photos."""
    from tqdm import tqdm

    from facerecon.evaluation.verification import list_people, score_people

    photos = tqdm(list_people(args.people), unit="photo", leave=False, disable=None)
    return score_people(photos, args.device, report)


def pictures(args: argparse.Namespace) -> Scores:
    """PSNR and SSIM between two pictures."""
    from facerecon.evaluation.pictures import compare_pictures

    return compare_pictures(args.first, args.second, args.device)


def _rounded(value: Any) -> Any:
    """JSON has no infinity, so the PSNR of equal pictures is null."""
    if isinstance(value, dict):
        return {name: _rounded(each) for name, each in value.items()}
    if isinstance(value, float):
        return round(value, 4) if math.isfinite(value) else None
    return value
