"""Which photos of a batch are left to do, and into which folders."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from facerecon.errors import FaceReconError
from facerecon.io.files import name_digest
from facerecon.reconstruction import batch
from facerecon.reconstruction.batch import Job, Outcome
from facerecon.reconstruction.cluster.table import TABLE, Record, Source, as_text
from facerecon.reconstruction.landmark_sources import LandmarkSource


@dataclass(kw_only=True)
class Task(Job):
    """One photo. Reading a million takes hours, so its content's digest is mostly left to the worker."""

    name: str
    """The photo, as the table calls it."""
    stamp: str

    @property
    def digests(self) -> Source:
        options = {key: value for key, value in self.source.items() if key not in ("place", "content")}
        return Source(self.stamp, self.source["content"], name_digest(repr(sorted(options.items()))))


def plan(
    out: Path,
    photos: Sequence[Path],
    known: dict[str, Record],
    points: LandmarkSource,
    recorded: dict[str, Any],
    meshes: bool,
) -> tuple[list[Task], list[Outcome]]:
    """The tasks, and the outcomes of the photos that need none."""
    present = set(os.listdir(out)) if meshes else set()
    seen_stems = present | {name.rpartition("-")[0] for name in present}
    tasks = []
    for photo in photos:
        source = {"place": batch.place_digest(photo, out), "content": None, **recorded}
        source["landmarks"] = points.record([photo])
        task = Task([photo.absolute()], source, name=as_text(batch.relative_place(photo, out)), stamp="")
        earlier = known[task.name].source if task.name in known else None
        try:
            status = photo.stat()
            task.stamp = name_digest(f"{status.st_size} {status.st_mtime_ns}")
            if earlier and earlier.stamp == task.stamp:
                source["content"] = earlier.content
            elif earlier or batch.photo_stem(photo) in seen_stems:
                source["content"] = batch.content_digest([photo])
        except OSError:
            pass  # The worker meets the same error, and gives it a row.
        tasks.append(task)

    finished = batch.recognise(out, tasks) if meshes else set()
    pending, settled = [], []
    for task in tasks:
        earlier, error, folder = known.get(task.name, (None, None, None))
        unchanged = earlier and earlier._replace(stamp=task.stamp) == task.digests
        if unchanged and error:
            settled.append(Outcome(task.folder, error=FaceReconError(error)))
        elif unchanged and (not meshes or (folder and task.folder in finished)):
            settled.append(Outcome(task.folder, skipped=True))
        else:
            pending.append(task)
    if meshes:
        _assign_folders(out, pending, present, {batch.photo_stem(photo) for photo in photos})
    return pending, settled


def _assign_folders(out: Path, tasks: list[Task], present: set[str], stems: set[str]) -> None:
    """Here and not in the workers, which would race for a name. Some file systems ignore case."""
    taken = {name.casefold() for name in (*present, TABLE)}
    names: dict[str, Iterator[str]] = {}
    for task in tasks:
        if not task.folder:
            stem = batch.photo_stem(task.photos[0])
            if stem.casefold() in taken:
                candidates = names.setdefault(stem, batch.folder_names(stem, stems))
                stem = next(name for name in candidates if name.casefold() not in taken)
            taken.add(stem.casefold())
            task.folder = out / stem
