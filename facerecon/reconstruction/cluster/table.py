"""The Parquet table of a batch, and the parts that it grows by. docs/batches.md defines the columns."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from facerecon.bfm.builtin import EXPRESSIONS
from facerecon.errors import ResultError
from facerecon.io.files import growing_file
from facerecon.reconstruction.folders import Description

TABLE = "faces.parquet"
PARTS = ".faces-parts"
"""Holds the rows of each finished chunk, until they are merged into the table."""
_GROUP_ROWS = 8192

_VECTOR = pa.list_(pa.float32())
_MATRIX = pa.list_(_VECTOR)
SCHEMA = pa.schema(
    {
        "photo": pa.string(),
        "face": pa.int32(),
        "folder": pa.string(),
        "error": pa.string(),
        "model": pa.string(),
        "quality": pa.string(),
        "size": pa.list_(pa.int32()),
        "yaw": pa.float32(),
        "shape": _VECTOR,
        "albedo": _VECTOR,
        **dict.fromkeys(EXPRESSIONS, pa.float32()),
        "coefficients": pa.map_(pa.string(), _VECTOR),
        "light": _MATRIX,
        "K": _MATRIX,
        "R": _MATRIX,
        "t": _VECTOR,
        "landmarks_2d": _MATRIX,
        "landmarks_3d": _MATRIX,
        "source": pa.string(),
    }
)
Row = dict[str, Any]


class Source(NamedTuple):
    """What a rerun compares, as digests. A failure that may not happen again has none."""

    stamp: str
    """The file's size and time, which vouch for its `content`."""
    content: str
    options: str


class Record(NamedTuple):
    """What the table says of one photo."""

    source: Source | None
    error: str | None
    folder: str | None


def as_text(text: str) -> str:
    """Parquet holds UTF-8, so a name's other bytes are spelled out."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def face_row(photo: str, source: Source, face: int, folder: str | None, description: Description) -> Row:
    fields = description | description["expression"] | description["camera"]
    own = {"photo": photo, "face": face, "folder": folder and as_text(folder), "source": json.dumps(source)}
    return {name: fields.get(name) for name in SCHEMA.names} | own


def error_row(photo: str, source: Source | None, error: object) -> Row:
    return {"photo": photo, "error": as_text(str(error)), "source": source and json.dumps(source)}


def part_path(out: Path, name: str) -> Path:
    return out / PARTS / f"{name}.arrow"


def write_part(path: Path, rows: list[Row]) -> None:
    """Parts are Arrow streams, which are much quicker to open than Parquet files of a few rows."""
    partial = path.with_suffix(f".{os.urandom(4).hex()}")
    with partial.open("wb") as file:
        with pa.ipc.new_stream(file, SCHEMA) as writer:
            writer.write_table(pa.Table.from_pylist(rows, SCHEMA))
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def read_part(path: Path) -> pa.Table:
    return pa.ipc.open_stream(path.read_bytes()).read_all()


def records(rows: pa.Table | pa.RecordBatch) -> dict[str, Record]:
    """By photo, from the row of its first face."""
    found: dict[str, Record] = {}
    for row in rows.select(["photo", *Record._fields]).to_pylist():
        source = Source(*json.loads(row["source"])) if row["source"] else None
        found.setdefault(row["photo"], Record(source, row["error"], row["folder"]))
    return found


def read_records(out: Path) -> dict[str, Record]:
    found: dict[str, Record] = {}
    for rows in _table_rows(out, ["photo", *Record._fields]):
        for photo, record in records(rows).items():
            found.setdefault(photo, record)
    return found


def merge_parts(out: Path) -> None:
    """Moves the parts' rows into the table, in place of those of the same photos, wherever they lay.

    A kill leaves the old table or the new, and merging the same parts twice changes nothing.
    """
    if parts := sorted((out / PARTS).glob("*.arrow")):
        new = {photo: r.source for part in parts for photo, r in records(read_part(part)).items()}
        contents = {source.content for source in new.values() if source}
        replaced = {
            photo
            for photo, (source, _, _) in read_records(out).items()
            if photo in new or (source and source.content in contents and not (out / photo).exists())
        }

        def all_rows() -> Iterator[pa.Table]:
            for rows in _table_rows(out):
                yield rows.filter([photo not in replaced for photo in rows["photo"].to_pylist()])
            yield from map(read_part, parts)

        with growing_file(out / TABLE) as path, path.open("wb") as file:
            with pq.ParquetWriter(file, SCHEMA, compression="zstd") as writer:
                for group in _groups(all_rows()):
                    writer.write_table(group)
            file.flush()
            os.fsync(file.fileno())
    shutil.rmtree(out / PARTS, ignore_errors=True)


def _groups(pieces: Iterator[pa.Table]) -> Iterator[pa.Table]:
    held, count = [], 0
    for piece in pieces:
        held.append(piece)
        if (count := count + len(piece)) >= _GROUP_ROWS:
            yield pa.concat_tables(held)
            held, count = [], 0
    if count:
        yield pa.concat_tables(held)


def _table_rows(out: Path, columns: list[str] | None = None) -> Iterator[pa.Table]:
    path = out / TABLE
    if not path.exists():
        return
    try:
        with path.open("rb") as file:
            table = pq.ParquetFile(file)
            if table.schema_arrow.names != SCHEMA.names:
                raise ValueError("it has other columns")
            for group in range(table.num_row_groups):
                rows = table.read_row_group(group, columns)
                yield rows if columns else rows.cast(SCHEMA)
    except (pa.ArrowException, ValueError) as error:
        raise ResultError(f"{path}: damaged, or not written by facerecon ({error}); move it away") from error
