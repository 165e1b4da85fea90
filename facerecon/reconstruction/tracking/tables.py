"""A track as CSV: facerecon's own table, and Live Link Face's."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from facerecon.io.files import growing_file

POSE_COLUMNS = ("yaw", "pitch", "roll", "x", "y", "z", "gaze_yaw", "gaze_pitch")


def _sided(*names: str) -> list[str]:
    return [name + side for name in names for side in ("Left", "Right")]


_EYE = ("Blink", "LookDown", "LookIn", "LookOut", "LookUp", "Squint", "Wide")
LIVE_LINK_SHAPES = (
    *(f"eye{name}{side}" for side in ("Left", "Right") for name in _EYE),
    *("jawForward", "jawRight", "jawLeft", "jawOpen"),
    *("mouthClose", "mouthFunnel", "mouthPucker", "mouthRight", "mouthLeft"),
    *_sided("mouthSmile", "mouthFrown", "mouthDimple", "mouthStretch"),
    *("mouthRollLower", "mouthRollUpper", "mouthShrugLower", "mouthShrugUpper"),
    *_sided("mouthPress", "mouthLowerDown", "mouthUpperUp", "browDown"),
    *("browInnerUp", *_sided("browOuterUp"), "cheekPuff", *_sided("cheekSquint", "noseSneer"), "tongueOut"),
)
"""In the order of the app's own files."""
_LIVE_LINK_TURNS = [
    part + turn for part in ("Head", "LeftEye", "RightEye") for turn in ("Yaw", "Pitch", "Roll")
]


def blendshape_rows(
    names: Sequence[str], times: np.ndarray, tracked: np.ndarray, poses: np.ndarray, weights: np.ndarray
) -> Iterator[list[str]]:
    """`poses` (F, 8) holds `POSE_COLUMNS`, and `weights` (F, 52) the `names`."""
    yield ["frame", "time", "tracked", *POSE_COLUMNS, *names]
    for index, (time, seen, pose, row) in enumerate(zip(times, tracked, poses, weights, strict=True)):
        yield [str(index), f"{time:.6f}", str(int(seen)), *_numbers(pose), *_numbers(row)]


def live_link_rows(
    names: Sequence[str], times: np.ndarray, weights: np.ndarray, head: np.ndarray, eyes: np.ndarray
) -> Iterator[list[str]]:
    """`head` (F, 3) and `eyes` (F, 2, 2) are degrees."""
    order = [names.index(name) for name in LIVE_LINK_SHAPES]
    yield [
        "Timecode",
        "BlendShapeCount",
        *(n[0].upper() + n[1:] for n in LIVE_LINK_SHAPES),
        *_LIVE_LINK_TURNS,
    ]
    # Unreal's importer counts 60 frames to a second if any frame's number is over 30, and else 30.
    rate = 60 if (np.round(times * 60_000) % 60_000 > 30_000).any() else 30
    for time, row, turn, (left, right) in zip(times, weights, head, eyes, strict=True):
        seconds, frames = divmod(round(time * rate * 1000), rate * 1000)
        code = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}:{frames / 1000:06.3f}"
        # As in the app's recordings, each eye's angles go with the other side's weights, and pitch is down.
        turns = np.radians([-turn[0], *turn[1:], *-right, 0, *-left, 0])
        yield [code, str(len(order) + len(turns)), *_numbers(row[order]), *_numbers(turns)]


def write_table(path: Path, rows: Iterable[list[str]]) -> None:
    with growing_file(path) as partial, partial.open("w", encoding="ascii", newline="") as file:
        file.writelines(",".join(row) + "\n" for row in rows)


def _numbers(values: np.ndarray) -> list[str]:
    return [f"{value:z.5f}" for value in values.tolist()]
