"""Many photos into one output folder, with reruns that skip what is finished."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from facerecon.bfm import MorphableModel, load_model
from facerecon.devices import Device, resolve_device
from facerecon.errors import FaceReconError, PhotoError, ResultError
from facerecon.io.files import clear_staging, file_digest, name_digest
from facerecon.io.photos import PHOTO_SUFFIXES
from facerecon.reconstruction import pipeline
from facerecon.reconstruction.face import Face
from facerecon.reconstruction.folders import find_description, result_files, write_result
from facerecon.reconstruction.landmark_sources import LandmarkSource

_CHUNK_PHOTOS = 8
_PHOTO_BYTES = 1 << 20
"""What a chunk allows for each photo. They are all decoded at once, so large files go through alone."""


@dataclass(frozen=True)
class Outcome:
    """What became of one photo, or of one person's photos."""

    folder: Path | None = None
    error: FaceReconError | None = None
    skipped: bool = False
    left_out: tuple[str, ...] = ()


@dataclass
class Job:
    photos: Sequence[Path]
    source: dict[str, Any]
    """What face.json records in order to recognise the job: digests of its place and content, and options."""
    folder: Path | None = None
    """Where an earlier run put its result."""


def find_photos(inputs: Iterable[Path], out: Path) -> tuple[list[Path], list[PhotoError]]:
    """Each named file and each photo under the named folders, once, and errors for what holds none.

    Hidden files, the files of results and an output folder inside an input are passed over.
    """
    photos: dict[Path, Path] = {}
    errors: list[PhotoError] = []
    for path in inputs:
        found = list(_photos_under(path, out.resolve(), errors)) if path.is_dir() else [path]
        if not found:
            errors.append(PhotoError(f"{path}: the folder holds no photos"))
        for photo in found:
            photos.setdefault(_place(photo), photo)
    return list(photos.values()), errors


def _photos_under(top: Path, out: Path, errors: list[PhotoError]) -> Iterator[Path]:
    for name, children, files in os.walk(top, onerror=lambda e: errors.append(unreadable(e))):
        folder = Path(name)
        children[:] = sorted(c for c in children if c[0] != "." and (folder / c).resolve() != out)
        for file in sorted(set(files) - set(result_files(folder))):
            if file[0] != "." and Path(file).suffix.lower() in PHOTO_SUFFIXES:
                yield folder / file


def reconstruct_into(
    out: Path,
    photos: Sequence[Path],
    *,
    all_faces: bool = False,
    same_person: bool = False,
    device: Device = None,
    model: str = "builtin",
    landmarks: str | None = None,
    **options: str,
) -> Iterator[Outcome]:
    """Writes `out/<stem>` for each photo, or one folder for all, and yields an outcome for each folder."""
    device = resolve_device(device)
    points, head = LandmarkSource(landmarks), load_model(model, device)
    points.check_files(photos)
    make_output_folder(out)
    recorded = recorded_options(head, all_faces, options)
    jobs = []
    for group in [photos] if same_person else [[photo] for photo in photos]:
        try:
            source = {
                "place": place_digest(group[0], out),
                "content": content_digest(group),
                "landmarks": points.record(group),
            }
            jobs.append(Job(group, source | recorded))
        except OSError as error:
            yield Outcome(error=unreadable(error))
    finished = recognise(out, jobs)
    clear_staging(out, (folder.name for folder in finished))
    yield from (Outcome(job.folder, skipped=True) for job in jobs if job.folder in finished)

    stems = {photo_stem(photo) for photo in photos}
    for chunk in chunks(job for job in jobs if job.folder not in finished):
        results = reconstruct_chunk(
            chunk, all_faces, same_person, model=head, landmarks=landmarks, device=device, **options
        )
        for job in chunk:
            faces = results.pop(0)  # frees each photo as soon as it is saved
            if isinstance(faces, FaceReconError):
                yield Outcome(job.folder, error=faces)
            else:
                yield save(job, faces, out, stems)


def make_output_folder(out: Path) -> None:
    if out.is_file():
        raise ResultError(f"{out}: a file is in the way of the output folder")
    out.mkdir(parents=True, exist_ok=True)


def recorded_options(head: MorphableModel, all_faces: bool, options: dict[str, str]) -> dict[str, Any]:
    """The options as a job's `source` holds them."""
    return {"all_faces": all_faces, **options, "model": head.file.sha256 if head.file else head.name}


def reconstruct_chunk(
    chunk: Sequence[Job], all_faces: bool, same_person: bool, **options: Any
) -> list[list[Face] | FaceReconError]:
    """A photo that runs out of memory or breaks a solver fails alone, or no rerun would ever get past it."""
    try:
        if same_person:
            return [[pipeline.reconstruct(list(chunk[0].photos), **options)]]
        return pipeline.reconstruct_each([job.photos[0] for job in chunk], all_faces=all_faces, **options)
    except (RuntimeError, MemoryError) as error:
        if len(chunk) == 1:
            return [FaceReconError(f"{chunk[0].photos[0]}: could not be fitted: {error!r}")]
    return [reconstruct_chunk([job], all_faces, same_person, **options)[0] for job in chunk]


def save(job: Job, faces: list[Face], out: Path, stems: set[str], tidy: bool = True) -> Outcome:
    """Writes the job's folder, or else a free one that none of the `stems` would want."""
    try:
        files = faces[0].files(source=job.source | {"faces": len(faces)})
        for number, face in enumerate(faces[1:], 2):
            files |= {f"face-{number}/{name}": content for name, content in face.files().items()}
        folder = job.folder or _free_folder(out, photo_stem(job.photos[0]), stems, files)
        write_result(folder, files, replaces=_all_files(folder) if job.folder else [], tidy=tidy)
    except (FaceReconError, OSError, RuntimeError, MemoryError) as error:
        return Outcome(error=FaceReconError(f"{job.photos[0]}: could not be saved: {error}"))
    return Outcome(folder, left_out=faces[0].left_out)


def recognise(out: Path, jobs: Sequence[Job]) -> set[Path]:
    """Gives each job the folder of its earlier result, and returns the folders that need no more work.

    A photo is the same where its place is, so an edited one is redone; or else where its name and content
    are, so a moved one is not.
    """
    sources = {f: s for f in sorted(out.iterdir()) if (s := find_description(f).get("source"))}
    finished = set()
    for key in ("place", "content"):
        folders = {source.get(key): folder for folder, source in reversed(sources.items())}
        for job in jobs:
            if not job.folder and (folder := folders.pop(job.source[key], None)):
                job.folder, source = folder, sources.pop(folder)
                if is_finished(job, folder, source):
                    finished.add(folder)
    return finished


def is_finished(job: Job, folder: Path, source: dict[str, Any]) -> bool:
    """Whether `folder`, whose face.json has this `source`, is the job's whole result."""
    unchanged = all(source.get(key) == value for key, value in job.source.items() if key != "place")
    return unchanged and _is_whole(folder, source["faces"])


def face_folders(faces: int) -> list[str]:
    return ["", *(f"face-{number}/" for number in range(2, faces + 1))]


def _all_files(folder: Path) -> list[str]:
    """The files of the result in `folder`, with those of its other faces."""
    faces = (find_description(folder).get("source") or {}).get("faces", 1)
    return [inner + name for inner in face_folders(faces) for name in result_files(folder / inner)]


def _is_whole(folder: Path, faces: int) -> bool:
    described = all(find_description(folder / inner) for inner in face_folders(faces))
    return described and all((folder / name).is_file() for name in _all_files(folder))


def folder_names(stem: str, stems: set[str]) -> Iterator[str]:
    """stem, stem-2, ..., leaving other photos their own names."""
    yield stem
    yield from (name for n in itertools.count(2) if (name := f"{stem}-{n}") not in stems)


def _free_folder(out: Path, stem: str, stems: set[str], files: Iterable[str]) -> Path:
    """The first where nothing is in the way."""
    folders = (out / name for name in folder_names(stem, stems))
    return next(
        f for f in folders if not f.is_file() and not any(os.path.lexists(f / name) for name in files)
    )


def chunks(jobs: Iterable[Job], photos: int = _CHUNK_PHOTOS) -> Iterator[list[Job]]:
    chunk: list[Job] = []
    held = 0
    for job in jobs:
        size = sum(photo.stat().st_size for photo in job.photos if photo.is_file())
        if chunk and (len(chunk) == photos or held + size > max(photos, _CHUNK_PHOTOS) * _PHOTO_BYTES):
            yield chunk
            chunk, held = [], 0
        chunk.append(job)
        held += size
    if chunk:
        yield chunk


def place_digest(photo: Path, out: Path) -> str:
    """Stands for where a photo lies, as seen from the output folder."""
    return name_digest(f"{photo_stem(photo)}/{relative_place(photo, out)}")


def content_digest(photos: Sequence[Path]) -> str:
    """Stands for the photos' names and bytes."""
    return name_digest("".join(name_digest(photo_stem(photo)) + _content(photo) for photo in photos))


def relative_place(photo: Path, out: Path) -> str:
    """A photo's path from the output folder."""
    return _relative(_place(photo), out.resolve())


def photo_stem(photo: Path) -> str:
    return photo.stem if photo.stem.strip(".") else photo.name


def _place(photo: Path) -> Path:
    return photo.parent.resolve() / photo.name


def _relative(path: Path, start: Path) -> str:
    """Stays the same when a project moves with its photos and results."""
    return os.path.relpath(path, start) if path.drive == start.drive else str(path)


def _content(photo: Path) -> str:
    """A pipe can be read only once, so it always counts as changed."""
    return os.urandom(8).hex() if photo.is_fifo() or photo.is_char_device() else file_digest(photo)


def unreadable(error: OSError) -> PhotoError:
    return PhotoError(f"{error.filename}: {error.strerror}")
