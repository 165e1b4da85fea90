"""Writing files so that a kill leaves none half-written."""

import errno
import hashlib
import os
import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path


def name_digest(name: str) -> str:
    """16 hex digits that stand for a file's name or path."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_files(folder: Path, files: Mapping[str, bytes], remove: Collection[str] = ()) -> None:
    """Puts `files`, by relative path, into `folder`, and leaves its other content alone.

    Nothing changes until all of the bytes are on disk. Then `remove` is deleted in order, and `files`
    are renamed into place in order.
    """
    with _staged(folder, "".join(files), files) as staging:
        for path in (folder / name for name in remove):
            path.unlink(missing_ok=True)
            if path.parent != folder:
                with suppress(OSError):  # still holds something
                    path.parent.rmdir()
        for name in files:
            (folder / name).parent.mkdir(exist_ok=True)
            (staging / name).replace(folder / name)


@contextmanager
def growing_file(path: Path) -> Iterator[Path]:
    """A hidden file for what is too large to hold. It becomes `path` if the block ends without an error."""
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    with _staged(path.parent, path.name, {path.name: b""}) as staging:
        yield staging / path.name
        (staging / path.name).replace(path)


def can_swap(folder: Path, expendable: Collection[str]) -> bool:
    """Whether `swap_folder` would lose nothing but the `expendable` files."""
    if not os.path.lexists(folder):
        return True
    if folder.is_symlink() or os.path.ismount(folder) or Path.cwd().is_relative_to(folder.resolve()):
        return False
    known = {folder / part for name in expendable for part in (name, Path(name).parent)}
    return os.access(folder.parent, os.W_OK) and all(path in known for path in folder.rglob("*"))


def swap_folder(folder: Path, files: Mapping[str, bytes], tidy: bool = True) -> None:
    """Makes `files` the whole content of `folder`, which is at every moment old, absent or new.

    `tidy` calls `clear_staging`, which lists the parent: who fills that with many folders does it once.
    """
    content = {f"new/{name}": files[name] for name in files}
    with _staged(folder.parent, folder.name, content, tidy) as staging:
        try:
            if folder.exists():
                shutil.copymode(folder, staging / "new")
                folder.rename(staging / "old")
            (staging / "new").rename(folder)
        finally:
            if not folder.exists() and (staging / "old").exists():
                (staging / "old").rename(folder)


def clear_staging(parent: Path, names: Iterable[str]) -> None:
    """Deletes what killed writers of `names` left in `parent`."""
    digests = set(map(name_digest, names))
    for path in parent.glob(".facerecon-*-*"):
        if path.name.split("-")[1] in digests:
            shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _staged(parent: Path, key: str, files: Mapping[str, bytes], tidy: bool = True) -> Iterator[Path]:
    """A hidden folder that holds `files`."""
    if parent.is_file():
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(parent))
    if tidy:
        clear_staging(parent, [key])
    staging = parent / f".facerecon-{name_digest(key)}-{secrets.token_hex(4)}"
    try:
        for name, content in files.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_bytes(content)
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)
