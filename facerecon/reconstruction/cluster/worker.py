"""What runs in each of Ray's workers.

Ray gives a dead worker's chunks to another. A chunk's rows are written in one step, after its folders, and
whatever is already on disk is kept. So no photo is lost, and none is finished twice.
"""

import pickle
from pathlib import Path
from typing import Any

import torch

from facerecon.errors import ClusterError, FaceReconError, NoFaceError
from facerecon.reconstruction import batch
from facerecon.reconstruction.cluster import table
from facerecon.reconstruction.cluster.table import Row
from facerecon.reconstruction.cluster.tasks import Task
from facerecon.reconstruction.folders import find_description, read_description

_TRIES = 3
"""A photo fails once this many workers have died with it: one in its chunk, and the others on it alone."""


class Worker:
    def __init__(self, out: Path, all_faces: bool, options: dict[str, Any]):
        torch.set_num_threads(1)
        self.out, self.all_faces, self.options = out, all_faces, options

    def __call__(self, item: dict[str, Any]) -> dict[str, Any]:
        """Does the chunk that the driver pickled. It answers with an error that no photo is to blame for."""
        name, tasks = pickle.loads(item["chunk"])
        try:
            if not (self.out / table.PARTS).is_dir():
                raise ClusterError(f"{self.out}: a worker cannot see it; all nodes need the same paths")
            self.finish(name, tasks)
        except (FaceReconError, OSError) as error:
            return {"name": name, "error": table.as_text(str(error))}
        return {"name": name, "error": ""}

    def finish(self, name: str, tasks: list[Task]) -> None:
        """Sees to it that the part of this name holds the tasks' rows."""
        part = table.part_path(self.out, name)
        if part.exists():
            return
        if self._attempt(part.with_suffix(".tries")) == 1:
            rows = self._rows(tasks)
        else:
            rows = [
                row for n, task in enumerate(tasks) for row in self._alone(part.with_suffix(f".{n}"), task)
            ]
        table.write_part(part, rows)
        part.with_suffix(".tries").unlink(missing_ok=True)

    def _alone(self, path: Path, task: Task) -> list[Row]:
        """After a death a chunk goes one by one, so that a deadly photo takes no other along."""
        kept = path.with_name(f"{path.name}.rows")
        if not kept.exists():
            if self._attempt(path) < _TRIES:
                rows = self._rows([task])
            else:
                message = f"{task.photos[0]}: {_TRIES} workers died on it, perhaps for lack of memory"
                rows = [table.error_row(task.name, None, message)]
            table.write_part(kept, rows)
        return table.read_part(kept).to_pylist()

    def _attempt(self, tally: Path) -> int:
        with tally.open("ab") as file:
            file.write(b".")
            return file.tell()

    def _rows(self, tasks: list[Task]) -> list[Row]:
        rows: dict[str, list[Row]] = {}
        for task in tasks:
            try:
                task.source["content"] = task.source["content"] or batch.content_digest(task.photos)
            except OSError as error:
                rows[task.name] = [table.error_row(task.name, None, batch.unreadable(error))]
            else:
                rows[task.name] = self._saved_rows(task)
        left = [task for task in tasks if not rows[task.name]]
        results = batch.reconstruct_chunk(left, self.all_faces, False, **self.options) if left else []
        for task in left:
            faces = results.pop(0)  # frees each photo as soon as it is saved
            if isinstance(faces, FaceReconError):
                lasting = task.digests if isinstance(faces, NoFaceError) else None
                rows[task.name] = [table.error_row(task.name, lasting, faces)]
            elif not task.folder:
                numbered = enumerate((face.describe() for face in faces), 1)
                rows[task.name] = [table.face_row(task.name, task.digests, n, None, d) for n, d in numbered]
            elif failure := batch.save(task, faces, self.out, set(), tidy=False).error:
                rows[task.name] = [table.error_row(task.name, None, failure)]
            else:
                rows[task.name] = self._saved_rows(task)
        return [row for task in tasks for row in rows[task.name]]

    def _saved_rows(self, task: Task) -> list[Row]:
        """The rows of the task's folder, if that is finished."""
        source = task.folder and find_description(task.folder).get("source")
        if not (task.folder and source and batch.is_finished(task, task.folder, source)):
            return []
        folders = [task.folder / inner for inner in batch.face_folders(source["faces"])]
        return [
            table.face_row(
                task.name, task.digests, n, f.relative_to(self.out).as_posix(), read_description(f)
            )
            for n, f in enumerate(folders, 1)
        ]
