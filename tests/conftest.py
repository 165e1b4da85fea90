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
