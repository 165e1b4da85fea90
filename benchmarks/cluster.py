"""Photos a second on Ray, with one worker and with more.

    python benchmarks/cluster.py PHOTOS [--count 200] [--workers 1 2] [options of reconstruct]

`whole` times the command from start to exit. `steady` leaves out its start: it counts from the moment when
a quarter of the photos are done.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

from facerecon.reconstruction.batch import find_photos
from facerecon.reconstruction.cluster.table import TABLE


def measure(photos: Path, out: Path, workers: int, options: list[str]) -> tuple[float, float]:
    command = [sys.executable, "-m", "facerecon", "reconstruct", photos, "--out", out, "--device", "cpu"]
    start = time.time()
    subprocess.run([*command, "--workers", str(workers), *options], stdout=subprocess.DEVNULL)
    seconds = time.time() - start
    rows = pq.read_table(out / TABLE, columns=["folder"])["folder"].drop_null().to_pylist()
    ends = sorted((out / folder / "face.json").stat().st_mtime for folder in rows)
    later = ends[len(ends) // 4 :]
    return len(ends) / seconds, (len(later) - 1) / (later[-1] - later[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=200, help="photos, repeated if need be")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder, rates = Path(name), []
        (folder / "in").mkdir()
        found = itertools.cycle(find_photos([args.photos], folder)[0])
        for number, photo in enumerate(itertools.islice(found, args.count)):
            (folder / "in" / f"{number}{photo.suffix}").symlink_to(photo.resolve())
        print("| workers | whole | steady |\n|---|---|---|")
        for workers in args.workers:
            rates.append(measure(folder / "in", folder / str(workers), workers, options))
            cells = (
                f"{rate:.2f} ({rate / first:.2f}x)" for rate, first in zip(rates[-1], rates[0], strict=True)
            )
            print(f"| {workers} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
