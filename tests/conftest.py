import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import skimage.data
import torch
from hypothesis import settings
from PIL import Image

from facerecon.training.fitted import FittedPhotos
from facerecon.training.recipe import Setup

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def astronaut():
    """A (512, 512, 3) uint8 portrait with one face, shared by all tests: copy it before changing it."""
    return skimage.data.astronaut()


@pytest.fixture(scope="module")
def portrait(astronaut):
    """The (256, 256, 3) part of it round the head."""
    return astronaut[:256, 96:352].copy()


@pytest.fixture(scope="session")
def astronaut_file(astronaut, tmp_path_factory):
    path = tmp_path_factory.mktemp("photos") / "astronaut.png"
    Image.fromarray(astronaut).save(path)
    return path


@pytest.fixture(scope="session")
def fitted_cache(astronaut, tmp_path_factory):
    """Two fitted photos, for the generative recipes."""
    photos, cache = tmp_path_factory.mktemp("photos"), tmp_path_factory.mktemp("fitted")
    Image.fromarray(astronaut).save(photos / "a.png")
    Image.fromarray(astronaut[:, ::-1]).save(photos / "b.png")
    assert len(FittedPhotos.load(Setup(torch.device("cpu"), cache, (photos,)), 256, cache)) == 2
    return cache


class Watched:
    """Runs facerecon in a process of its own, under tests/watched/sitecustomize.py."""

    def __init__(self, folder):
        self.notes, self.started = folder, []
        paths = [str(Path(__file__).with_name("watched")), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "WATCHED_NOTES": str(folder)}

    def start(self, *arguments, cwd=None, **variables):
        command = [sys.executable, "-m", "facerecon", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.started.append(subprocess.Popen(command, cwd=cwd, env=self.environment | variables, **pipes))
        return self.started[-1]

    def noted(self, name):
        path = self.notes / name
        return path.read_text().splitlines() if path.exists() else []

    def listening(self, process):
        """The addresses on which a process and its descendants listen."""
        import psutil

        family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
        addresses = set()
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                addresses |= {c.laddr.ip for c in member.net_connections() if c.status == "LISTEN"}
        return {address.removeprefix("::ffff:") for address in addresses}


@pytest.fixture
def watched(tmp_path_factory):
    runner = Watched(tmp_path_factory.mktemp("notes"))
    yield runner
    for process in runner.started:
        process.terminate()
        process.wait()
    assert runner.noted("outside") == []
