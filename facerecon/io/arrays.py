"""Named arrays from the files that researchers keep them in. No reader runs code from a file."""

import collections
import io
import json
import pickle
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from facerecon.errors import FaceReconError

PICKLE_STARTS = (b"\x80", b"(", b"}")
"""How a pickled dictionary begins, in each protocol."""


@contextmanager
def reading(path: Path, error: type[FaceReconError], advice: str = "") -> Iterator[None]:
    """Turns whatever a parser raises on a bad file into one line that names the file."""
    try:
        yield
    except (FaceReconError, MemoryError):
        raise
    except Exception as cause:
        if isinstance(cause, OSError) and cause.filename:
            problem = str(cause.strerror)
        elif isinstance(cause, KeyError):
            problem = f"it lacks {cause.args[0]}"
        elif isinstance(cause, _Refused):
            problem = f"it is a pickle of more than arrays ({cause}), which could run code"
        else:
            problem = (
                f"it is cut off or damaged ({' '.join(str(cause).split())[:120] or type(cause).__name__})"
            )
        raise error(f"{path}: {problem}{advice}") from cause


def read_arrays(path: Path, names: Collection[str] | None = None) -> dict[str, Any]:
    """The entries of a MATLAB, NumPy, torch, JSON or pickle file; with `names`, perhaps only those."""
    with path.open("rb") as file:
        start = file.read(32)
        file.seek(0)
        if start.startswith(b"MATLAB"):
            from scipy.io import loadmat

            content = loadmat(file, variable_names=names and list(names))
        elif start.startswith(b"\x93NUMPY"):
            content = _read_npy(file)
        elif start.startswith(b"PK"):
            content = _read_zip(file, names)
        elif start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            content = json.load(file)
        elif start.startswith(PICKLE_STARTS):
            content = _ArrayUnpickler(file, encoding="latin1").load()
        else:
            raise ValueError("it does not start as a MATLAB, NumPy, torch, JSON or pickle file does")
    return {str(name): _plain(value) for name, value in content.items()}


def _read_npy(file: BinaryIO) -> dict[str, Any]:
    """A dictionary that was pickled as an array, or else the array under the name `array`."""
    version = np.lib.format.read_magic(file)
    header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    if header(file)[2].hasobject:
        return _ArrayUnpickler(file, encoding="latin1").load().item()
    file.seek(0)
    return {"array": np.load(file)}


def _read_zip(file: BinaryIO, names: Collection[str] | None) -> dict[str, Any]:
    archive = np.load(file)
    if not any(name.endswith("/data.pkl") for name in archive.files):
        return {name: archive[name] for name in archive.files if names is None or name in names}
    file.seek(0)
    return torch.load(file, "cpu", weights_only=True)


class _Refused(pickle.UnpicklingError):
    pass


class _Wrapped:
    """Takes the state of a chumpy array or a SciPy matrix, without their code."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.state = state


class _Columns(_Wrapped):
    """A CSC matrix."""


def _plain(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.numpy(force=True)
    if isinstance(value, _Columns):
        from scipy.sparse import csc_array

        state = value.state
        parts = state["data"], state["indices"], state["indptr"]
        matrix = csc_array(parts, state.get("_shape") or state["shape"])
        matrix.check_format()
        return matrix.toarray()
    return _plain(value.state["x"]) if isinstance(value, _Wrapped) else value


def _storage(content: bytes) -> torch.Tensor:
    """The flat values of a pickled tensor. They are in torch's old format, which torch reads only unsafely.

    That is five pickles, of which the fourth names the type, then a count in 8 bytes, and the values.
    """
    file = io.BytesIO(content)
    _, kind, *_ = [_ArrayUnpickler(file).load() for _ in range(5)][3]
    return torch.from_numpy(np.frombuffer(content, kind, offset=file.tell() + 8).copy())


def _from_buffer(
    content: bytes, dtype: np.dtype, shape: tuple[int, ...] = (), order: Any = "C"
) -> np.ndarray:
    return np.frombuffer(content.encode("latin1") if isinstance(content, str) else content, dtype).reshape(
        shape, order=order
    )


_ADMITTED: dict[str, Callable[..., Any]] = {
    # Pickles only name ndarray. Called, it would make objects out of raw bytes.
    "numpy.ndarray": _Wrapped,
    "numpy.dtype": np.dtype,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": lambda dtype, content: _from_buffer(content, dtype),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "chumpy.ch.Ch": _Wrapped,
    "scipy.sparse.csc.csc_matrix": _Columns,
    "scipy.sparse.csc.csc_array": _Columns,
    "builtins.set": set,
    "builtins.bytes": lambda: b"",
    "builtins.object": _Wrapped,
    "copyreg._reconstructor": lambda kind, *_: kind(),
    "collections.OrderedDict": collections.OrderedDict,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "torch.storage._load_from_bytes": _storage,
    "torch._utils._rebuild_tensor_v2": lambda flat, first, size, steps, *_: flat.as_strided(
        size, steps, first
    ),
    "torch.FloatStorage": np.float32,
    "torch.DoubleStorage": np.float64,
    "torch.HalfStorage": np.float16,
    "torch.LongStorage": np.int64,
    "torch.IntStorage": np.int32,
    "torch.ByteStorage": np.uint8,
    "torch.BoolStorage": np.bool_,
}
_RENAMED = {"numpy._core": "numpy.core", "._csc": ".csc", "__builtin__": "builtins", "copy_reg": "copyreg"}


class _ArrayUnpickler(pickle.Unpickler):
    def persistent_load(self, description: Any) -> Any:
        return description

    def find_class(self, module: str, name: str) -> Any:
        usual = module
        for other, ours in _RENAMED.items():
            usual = usual.replace(other, ours)
        if f"{usual}.{name}" not in _ADMITTED:
            raise _Refused(f"{module}.{name}")
        return _ADMITTED[f"{usual}.{name}"]
