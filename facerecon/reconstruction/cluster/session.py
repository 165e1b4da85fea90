"""Starting or joining a Ray cluster, without the connections that Ray would make by itself."""

import logging
import math
import os
import secrets
import socket
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from unittest import mock
from urllib.parse import urlsplit

import torch

from facerecon.devices import Device, resolve_device
from facerecon.errors import ClusterError, DeviceError, FaceReconError, OptionError

_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On Linux too, this has Ray listen on loopback, and not look for its route to a public name server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Under `uv run`, Ray would copy the current folder to the cluster, photos and all.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # At Ray's 15, any other busy program would all but stop the batch.
    "RAY_worker_niceness": "0",
}
_WORKERS_A_GPU = 4
"""Reading photos and writing results take a core each, so one worker leaves a GPU idle."""


@dataclass(frozen=True)
class Pool:
    """How many workers there are, each with one core and this share of a GPU."""

    workers: int
    gpu_share: float


def check_options(cluster: str, workers: int | None, device: Device) -> None:
    if workers is not None and workers < 1:
        raise OptionError(f"workers must be 1 or more, not {workers}")
    if device is not None and str(device) not in ("cpu", "cuda"):
        raise OptionError(
            f"Ray shares the GPUs out, so the device is cpu or cuda, not {device}: "
            "choose GPUs with CUDA_VISIBLE_DEVICES"
        )
    if cluster not in ("local", "auto"):
        _host_and_port(cluster)


@contextmanager
def ray_pool(cluster: str, workers: int | None, device: Device) -> Iterator[Pool]:
    """Connects to `local` (a new cluster, which ends with the block), `auto` or `HOST:PORT`."""
    # The token keeps this machine's other users from running code in the workers.
    private = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()} if cluster == "local" else {}
    with mock.patch.dict(os.environ, _SETTINGS | private):
        # Ray's core otherwise prints an error about how Ray Data starts any worker that may restart.
        os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
        import ray

        if ray.is_initialized() or ray._private.ray_constants.ENABLE_RAY_CLUSTER:
            raise ClusterError("Ray was already imported with other settings: use a process of its own")
        try:
            _connect(cluster, workers, device)
            with _notices_on_stderr():
                yield plan_pool(ray.cluster_resources(), workers, device)
        except ray.exceptions.RayError as error:
            cause = (str(error).strip() or repr(error)).splitlines()[-1]
            raise ClusterError(f"Ray stopped the batch: {cause}") from error
        finally:
            ray.shutdown()


def plan_pool(resources: Mapping[str, float], workers: int | None, device: Device) -> Pool:
    """By default all of a cluster's cores, or with GPUs a few workers for each."""
    cores, gpus = int(resources.get("CPU", 0)), 0 if str(device) == "cpu" else int(resources.get("GPU", 0))
    if str(device) == "cuda" and not gpus:
        raise DeviceError("the cluster has no GPU: use --device cpu")
    workers = workers or min(cores, gpus * _WORKERS_A_GPU or cores)
    if not workers:
        raise ClusterError("the cluster offers no cores yet: say how many to wait for with --workers")
    # Ray counts resources in steps of 1e-4.
    return Pool(workers, 10_000 // math.ceil(workers / gpus) / 10_000 if gpus else 0)


def _connect(cluster: str, workers: int | None, device: Device) -> None:
    # The core announces its log level straight to the file descriptor.
    stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        return _start(workers, device) if cluster == "local" else _join(cluster)
    except FaceReconError:
        raise
    except Exception as error:  # Ray raises this very class.
        raise ClusterError(f"cannot reach the Ray cluster '{cluster}' from this machine: {error}") from error
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def _start(workers: int | None, device: Device) -> None:
    import ray
    from ray._private.node import Node

    gpus = torch.cuda.device_count() if resolve_device(device).type == "cuda" else 0
    # Even without dashboard and usage statistics, this server asks three clouds' metadata addresses where it
    # runs. No setting stops it, and Ray Data does not need it. A TPU's detection would ask one of them too.
    with mock.patch.object(Node, "start_api_server"):
        ray.init(
            "local",
            num_cpus=workers,
            num_gpus=gpus,
            resources={"TPU": 0},
            object_store_memory=256 << 20,  # It holds only the photos' names.
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )


def _join(cluster: str) -> None:
    import ray

    if cluster != "auto":  # Ray would keep trying for minutes.
        socket.create_connection(_host_and_port(cluster), timeout=10).close()
    ray.init(cluster, logging_level=logging.ERROR, log_to_driver=False)


def _notices_on_stderr() -> AbstractContextManager:
    """Ray tells of a dead worker on standard output, which is for the results' paths."""
    from ray._private import worker

    show = worker.print_to_stdstream
    return mock.patch.object(
        worker, "print_to_stdstream", lambda data, ignore_prefix: show(data | {"is_err": True}, ignore_prefix)
    )


def _host_and_port(cluster: str) -> tuple[str, int]:
    try:
        address = urlsplit(f"//{cluster}")
        if address.hostname and address.port and not address.path:
            return address.hostname, address.port
    except ValueError:
        pass
    raise OptionError(f"cluster is local, auto or the HOST:PORT that `ray start` printed, not '{cluster}'")
