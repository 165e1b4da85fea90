"""Result folders on disk. A folder is a result once it holds face.json, which lists its files."""

import json
import re
from collections.abc import Mapping
from os.path import lexists
from pathlib import Path
from typing import Any

from facerecon.errors import ResultError
from facerecon.io.files import can_swap, swap_folder, write_files

FORMAT_VERSION = 1
DESCRIPTION = "face.json"
_UNFINISHED = ".unfinished.json"
"""Stands in for face.json while a result is replaced file by file, so that a rerun knows what is ours."""
_FILE_NAME = re.compile(r"(face-\d+/)?\w[\w.-]*")

Description = dict[str, Any]
"""The content of face.json."""


def encode_description(description: Description) -> bytes:
    """JSON with one field a line."""
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in description.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def read_description(folder: Path, name: str = DESCRIPTION) -> Description:
    path = folder / name
    if not path.is_file():
        raise ResultError(f"{folder}: not a result folder, as it has no {name}")
    try:
        description = json.loads(path.read_bytes())
        version, names = description["format_version"], description["files"]
        if version > FORMAT_VERSION:
            raise ResultError(f"{path}: format {version} needs a newer facerecon")
        if not all(map(_FILE_NAME.fullmatch, names)):
            raise ValueError("a listed file lies outside the folder")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ResultError(f"{path}: damaged, or not written by facerecon ({error!r})") from error
    return description


def find_description(folder: Path) -> Description:
    """The description, or an empty one where `folder` is not a result that this version reads."""
    try:
        return read_description(folder, DESCRIPTION if lexists(folder / DESCRIPTION) else _UNFINISHED)
    except ResultError:
        return {}


def result_files(folder: Path) -> list[str]:
    """The files of the result in `folder`, face.json first; none if there is no result."""
    description = find_description(folder)
    return [DESCRIPTION, *description["files"]] if description else []


def write_result(folder: Path, files: Mapping[str, bytes], replaces: list[str], tidy: bool = True) -> None:
    """Writes `files` in place of those in `replaces`. Any other file in their way is an error.

    A folder that holds nothing else is swapped whole. In any other, face.json goes first and comes last,
    so that no folder with one ever mixes two results. `tidy` is as for `swap_folder`.
    """
    if folder.exists() and not folder.is_dir():
        raise ResultError(f"{folder}: a file is in the way of the result folder")
    if taken := [name for name in files if name not in replaces and lexists(folder / name)]:
        raise ResultError(f"{folder}: holds a {taken[0]} that is not part of a result; choose another folder")
    if can_swap(folder, replaces):
        return swap_folder(folder, files, tidy)
    source = json.loads(files[DESCRIPTION]).get("source")
    claim = {"format_version": FORMAT_VERSION, "files": sorted({*replaces, *files}), "source": source}
    write_files(folder, {_UNFINISHED: encode_description(claim)})
    ordered = {name: files[name] for name in sorted(files, key=lambda name: name == DESCRIPTION)}
    write_files(folder, ordered, remove=replaces)
    (folder / _UNFINISHED).unlink()
