import pytest
import torch

from facerecon.errors import OptionError
from facerecon.nn.trained import SHIPPED
from facerecon.renderers.gar.weights import load_networks
from facerecon.training import fitted
from facerecon.training.fitted import FittedPhotos
from facerecon.training.recipe import Setup
from facerecon.training.recipes.gar import Gar
from facerecon.training.trainer import train

CPU = torch.device("cpu")


def test_a_set_too_large_to_hold_gives_the_same_crops(fitted_cache, monkeypatch):
    held = FittedPhotos.load(Setup(CPU, fitted_cache), 256, fitted_cache)
    monkeypatch.setattr(fitted, "MAX_HELD", 0)
    stored, rows = FittedPhotos.load(Setup(CPU, fitted_cache), 256, fitted_cache), torch.tensor([1, 1, 0])
    assert isinstance(stored.pictures, fitted.Stored)
    for name in "pictures", "person", "inside":
        assert torch.equal(getattr(stored, name)[rows], getattr(held, name)[rows])


def test_a_cache_of_another_size_is_refused(fitted_cache):
    with pytest.raises(OptionError, match="crops of 256 pixels, not 512"):
        FittedPhotos.load(Setup(CPU, fitted_cache), 512, fitted_cache)


def test_each_consistency_loss_trains_the_generator(fitted_cache, device):
    torch.manual_seed(0)
    recipe = Gar(
        Setup(torch.device(device), fitted_cache), batch_size=4, cache=fitted_cache, start=SHIPPED, warm_up=0
    )
    with torch.no_grad():
        batch = recipe.batch()
    losses = recipe.losses("generator", batch)
    for name in "normals", "landmarks", "identity":
        (gradient,) = torch.autograd.grad(losses[name], recipe.generator.constant, retain_graph=True)
        assert 0 < gradient.norm() < torch.inf
    assert recipe.losses("inverter", batch)["sampled"] < 0.9
    recipe.step = 2
    assert recipe.losses("critics", batch)["r1"].requires_grad


def test_a_run_writes_weights_that_the_renderer_takes(fitted_cache, tmp_path, monkeypatch):
    shipped = load_networks(CPU).generator.constant
    monkeypatch.setattr(Gar, "sheet", lambda self: torch.zeros(1, 1, 3, 8, 8))
    options = {"batch_size": 4, "cache": fitted_cache, "start": SHIPPED, "warm_up": 0}
    assert train("gar", tmp_path, options=options, minutes=1e-4, bf16=False).step == 2
    monkeypatch.setenv("FACERECON_GAR", str(tmp_path))
    assert 0 < (load_networks(CPU).generator.constant - shipped).abs().max() < 0.05
