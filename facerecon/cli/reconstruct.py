"""Turn photos into textured heads.

Each photo gets a folder DIR/<stem>. A second run skips what is finished, and redoes a photo or an option
that has changed. Large batches run on Ray, and also write the table DIR/faces.parquet.
"""

import argparse
from pathlib import Path

from facerecon.cli.messages import printable, report
from facerecon.errors import OptionError
from facerecon.reconstruction.options import QUALITIES, RENDERERS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="INPUT", help="a photo, or a folder of photos"
    )
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="where the results go")
    people = parser.add_mutually_exclusive_group()
    people.add_argument(
        "--all-faces", action="store_true", help="the other faces too, in DIR/<stem>/face-2 ..."
    )
    people.add_argument("--same-person", action="store_true", help="one head, named after the first photo")
    parser.add_argument("--quality", choices=QUALITIES, default="standard", help="(default: %(default)s)")
    parser.add_argument("--renderer", choices=RENDERERS, default="raster", help="(default: %(default)s)")
    parser.add_argument(
        "--model",
        default="builtin",
        metavar="NAME_OR_PATH",
        help="a file or folder of BFM, FLAME, GNM or ICT-FaceKit (default: %(default)s)",
    )
    parser.add_argument(
        "--landmarks",
        metavar="SOURCE",
        help="face-alignment; or your 68 or 5 points, as a .pts or .txt file or a folder of them",
    )
    add = parser.add_argument_group(
        "large batches", "Any of these runs on Ray, from the extra `ray`."
    ).add_argument
    add("--workers", type=int, metavar="N", help="processes, of one core each (default: all cores)")
    add("--cluster", metavar="ADDRESS", help="local, or an existing one: auto or HOST:PORT (default: local)")
    add("--no-meshes", action="store_true", help="write the table alone")


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from facerecon.reconstruction.batch import find_photos, reconstruct_into

    on_ray = args.workers is not None or args.cluster is not None or args.no_meshes
    if on_ray and args.same_person:
        raise OptionError("--same-person is one fit, so it takes no --workers, --cluster or --no-meshes")
    photos, errors = find_photos(args.inputs, args.out)
    for error in errors:
        report(error)
    if not photos:
        return 1
    names = ("all_faces", "quality", "renderer", "model", "landmarks", "device")
    options = {name: getattr(args, name) for name in names}
    if on_ray:
        from facerecon.reconstruction.cluster.driver import reconstruct_on_ray
        from facerecon.reconstruction.cluster.table import TABLE

        where = {"cluster": args.cluster or "local", "workers": args.workers}
        outcomes = reconstruct_on_ray(args.out, photos, meshes=not args.no_meshes, **where, **options)
    else:
        outcomes = reconstruct_into(args.out, photos, same_person=args.same_person, **options)
    failed, total = bool(errors), 1 if args.same_person else len(photos)
    for outcome in tqdm(outcomes, total=total, unit="photo", leave=False, disable=total == 1 or None):
        with tqdm.external_write_mode():
            for name in outcome.left_out:
                report(f"{name}: left out, as it shows someone else")
            if outcome.error:
                failed = True
                report(
                    f"{outcome.error}"
                    + (f" ({outcome.folder} is of an earlier run)" if outcome.folder else "")
                )
            elif outcome.folder:
                print(printable(outcome.folder) + (" (already done)" if outcome.skipped else ""), flush=True)
    if on_ray:
        print(printable(args.out / TABLE))
    return int(failed)
