"""A batch on Ray Data, from the list of photos to the table."""

import logging
import math
import pickle
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from facerecon.bfm import load_model
from facerecon.devices import Device
from facerecon.errors import ClusterError, FaceReconError, ResultError
from facerecon.io.files import clear_staging
from facerecon.reconstruction import batch
from facerecon.reconstruction.batch import Outcome
from facerecon.reconstruction.cluster import table
from facerecon.reconstruction.cluster.session import Pool, check_options, ray_pool
from facerecon.reconstruction.cluster.tasks import Task, plan
from facerecon.reconstruction.cluster.worker import Worker
from facerecon.reconstruction.landmark_sources import LandmarkSource
from facerecon.reconstruction.options import DETECTORS

_BLOCKS = 20_000
"""Ray schedules whole blocks of chunks, and slows down with many more."""


def reconstruct_on_ray(
    out: Path,
    photos: Sequence[Path],
    *,
    cluster: str = "local",
    workers: int | None = None,
    meshes: bool = True,
    all_faces: bool = False,
    device: Device = None,
    model: str = "builtin",
    landmarks: str | None = None,
    **options: str,
) -> Iterator[Outcome]:
    """As `batch.reconstruct_into`, and writes `out/faces.parquet`. Without `meshes`, only that."""
    check_options(cluster, workers, device)
    points, recorded = (
        LandmarkSource(landmarks),
        batch.recorded_options(load_model(model, "cpu"), all_faces, options),
    )
    points.check_files(photos)
    batch.make_output_folder(out)
    shared = out.resolve()

    def as_typed(outcome: Outcome) -> Outcome:
        return Outcome(outcome.folder and out / outcome.folder.name, outcome.error, outcome.skipped)

    with _alone_in(shared):
        table.merge_parts(shared)
        tasks, settled = plan(shared, photos, table.read_records(shared), points, recorded, meshes)
        yield from map(as_typed, settled)
        if not tasks:
            return
        # Workers have another current folder.
        options["model"] = model if model == "builtin" else str(Path(model).expanduser().absolute())
        if landmarks:
            options["landmarks"] = landmarks if landmarks in DETECTORS else str(Path(landmarks).absolute())
        (shared / table.PARTS).mkdir(exist_ok=True)
        try:
            with ray_pool(cluster, workers, device) as pool:
                placed = options | {"device": "cuda" if pool.gpu_share else "cpu"}
                yield from map(as_typed, _run(tasks, pool, shared, all_faces, placed))
        finally:
            table.merge_parts(shared)
            clear_staging(shared, (task.folder.name for task in tasks if task.folder))


def _run(
    tasks: list[Task], pool: Pool, out: Path, all_faces: bool, options: dict[str, Any]
) -> Iterator[Outcome]:
    # Small batches get small chunks, so that the workers end together.
    size = min(64 if pool.gpu_share else 8, math.ceil(len(tasks) / pool.workers / 4))
    run = secrets.token_hex(4)
    chunks = enumerate(batch.chunks(tasks, size))
    items = [{"chunk": pickle.dumps((f"{number:09}-{run}", chunk))} for number, chunk in chunks]
    for answer in _map(items, pool, (out, all_faces, options)):
        if answer["error"]:
            raise ClusterError(answer["error"])
        for _, error, folder in table.records(table.read_part(table.part_path(out, answer["name"]))).values():
            yield Outcome(out / folder if folder else None, FaceReconError(error) if error else None)


def _map(items: list[dict], pool: Pool, arguments: tuple) -> Iterator[dict]:
    """The answers of a pool of `Worker(*arguments)`, as they come."""
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    actors = ray.data.ActorPoolStrategy(size=min(pool.workers, len(items)), max_tasks_in_flight_per_actor=2)
    yield from (
        ray.data.from_items(items, override_num_blocks=min(len(items), _BLOCKS))
        .map(Worker, fn_constructor_args=arguments, compute=actors, num_cpus=1, num_gpus=pool.gpu_share)
        .iter_rows()
    )


@contextmanager
def _alone_in(out: Path) -> Iterator[None]:
    """A second run would merge this one's parts away. The lock ends with its process."""
    try:
        lock = filelock.FileLock(out / ".faces.lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise ResultError(f"{out}: another batch is writing here") from error
    with lock:
        yield
