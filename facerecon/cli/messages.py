"""What the commands say."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename2 or error.filename}: {error.strerror}"
    return str(error)


def printable(message: object) -> str:
    """One line. Control characters, which a file's name may hold, are spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(message))


def report(message: object) -> None:
    """Prints one line on standard error."""
    print(f"facerecon: {printable(message)}", file=sys.stderr)


@contextmanager
def reported_warnings() -> Iterator[None]:
    """Prints the warnings of a block after it, one line each."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for warning in caught:
        report(warning.message)


def progress(frames: Iterable[Any], count: int | None, task: str) -> Iterable[Any]:
    """The frames, with a bar on a terminal."""
    from tqdm import tqdm

    return tqdm(frames, task, count, leave=False, unit="frame", disable=None)
