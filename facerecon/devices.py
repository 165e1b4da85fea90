"""Choosing the torch device, and how torch runs on it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from facerecon.errors import DeviceError

Device = str | torch.device | None
_changing_threads = threading.Lock()


def resolve_device(device: Device = None) -> torch.device:
    """The named device, with its index. None means CUDA where it is there, else the CPU."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise DeviceError(
            f"device '{device}' is not available to torch {torch.__version__}: "
            "use --device cpu, or install a build of torch for that device"
        ) from error


@contextmanager
def ordinary_torch() -> Iterator[None]:
    """Lifts a caller's autocast and inference mode: a fit needs full precision, and autograd."""
    with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
        gpu = torch.autocast("cuda", enabled=False) if torch.is_autocast_enabled("cuda") else nullcontext()
        with gpu:
            yield


@contextmanager
def one_thread() -> Iterator[None]:
    """For long runs of small operations, where torch's threads gain little and stall on a busy machine.

    torch keeps its count for each thread, and starts a new thread at the last count that any has set. So
    another thread sets the usual one again at once, and only the caller is held to one.
    """
    with _changing_threads:
        usual = torch.get_num_threads()
        torch.set_num_threads(1)
        restorer = threading.Thread(target=torch.set_num_threads, args=(usual,))
        restorer.start()
        restorer.join()
    try:
        yield
    finally:
        torch.set_num_threads(usual)


def has_bf16(device: torch.device) -> bool:
    """Whether the device has instructions for it. Emulated, it is many times slower than full precision."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def quick_precision(device: torch.device) -> torch.autocast:
    """bf16 autocast where the device `has_bf16`."""
    # Inside another autocast block, the cache would keep casts of weights that an optimiser has since moved.
    kind = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(kind, torch.bfloat16, has_bf16(device), cache_enabled=False)
