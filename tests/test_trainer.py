import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from facerecon.cli import main
from facerecon.devices import has_bf16
from facerecon.errors import OptionError, PhotoError, ResultError, TrainingError
from facerecon.training import trainer
from facerecon.training.recipe import Recipe, Setup, adamw
from facerecon.training.trainer import train
from facerecon.training.trainer_files import export_weights, load_checkpoint, save_checkpoint
from facerecon.training.trainer_state import TrainingState

SECOND = 1 / 60


class Toy(Recipe):
    """Learns to double a picture."""

    def __init__(self, setup, width=8, poison=0):
        self.setup, self.poison = setup, poison
        layers = nn.Conv2d(3, width, 3, padding=1), nn.BatchNorm2d(width), nn.Conv2d(width, 3, 1)
        self.net = nn.Sequential(*layers).to(setup.device, memory_format=torch.channels_last)
        self.networks, self.exports = {"toy": self.net}, ("toy",)
        self.optimisers = {"toy": adamw(self.net, 0.03)}

    def batch(self):
        self.last = torch.rand(16, 3, 4, 4, device=self.setup.device)
        return self.last * (torch.nan if self.poison and self.step % self.poison == 0 else 1)

    def losses(self, optimiser, batch):
        output = self.net(batch)
        self.dtype = output.dtype
        return {"error": (output - 2 * batch).square().mean(), "peak": output.detach().max()}

    def sheet(self):
        pictures = torch.rand(2, 3, 4, 4, device=self.setup.device)
        return torch.stack([pictures, self.net(pictures) / 2, pictures], 1)

    def scores(self):
        pictures = torch.rand(64, 3, 4, 4, device=self.setup.device)
        return {"error": (self.net(pictures) - 2 * pictures).square().mean().item()}


class Game(Toy):
    """A generator of one number, against a critic that learns on every second step."""

    def __init__(self, setup):
        self.networks = {"generator": nn.Linear(1, 1), "critic": nn.Linear(1, 1)}
        self.optimisers = {name: adamw(net, 0.1) for name, net in self.networks.items()}
        self.exports = ("generator",)

    def batch(self):
        return torch.ones(1, 1)

    def losses(self, optimiser, batch):
        score = self.networks["critic"](self.networks["generator"](batch)).sum()
        return {"fool": -score} if optimiser == "generator" else {"judge": score} if self.step % 2 else {}


class Witness(Toy):
    """Leaves each process's weights and data on disk."""

    def batch(self):
        batch = super().batch()
        seen = {"weights": [p.detach() for p in self.net.parameters()], "batch": batch, "step": self.step}
        torch.save(seen, self.setup.folder / f"rank-{self.setup.rank}-{min(self.step, 5)}.pt")
        return batch


@pytest.fixture
def ticking(monkeypatch):
    """The trainer's clock moves by a hundredth of a second in each step, and stands still otherwise."""
    now, step = [0.0], TrainingState.step

    def timed(self):
        now[0] += 0.01
        return step(self)

    monkeypatch.setattr(TrainingState, "step", timed)
    monkeypatch.setattr(trainer, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    monkeypatch.setattr(trainer, "EXPORTS", 2)


def state_of(recipe=Toy, device="cpu", **options):
    torch.manual_seed(0)
    setup = Setup(torch.device(device), Path())
    state = TrainingState(recipe(setup, **options), setup, bf16=False)
    state.recipe.progress = 0.1
    return state


def same(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


def copy(network):
    return [value.clone() for value in network.state_dict().values()]


def test_a_run_learns_and_writes_its_folder(tmp_path, ticking, device):
    recipe = train(Toy, tmp_path, minutes=2 * SECOND, device=device)
    assert (recipe.progress, recipe.dtype) == (
        1,
        torch.bfloat16 if has_bf16(torch.device(device)) else torch.float32,
    )
    weights = load_file(tmp_path / "toy.safetensors")
    assert weights["0.weight"].dtype == torch.float16
    recipe.net.eval().load_state_dict(weights)
    assert recipe.scores()["error"] < 0.02
    assert [Image.open(path).size for path in (tmp_path / "sheets").iterdir()] == [(12, 8)] * 2
    curves = EventAccumulator(str(tmp_path / "curves")).Reload()
    assert curves.Scalars("toy/error")[-1].value < curves.Scalars("toy/error")[0].value
    assert curves.Scalars("scores/error")[-1].step == recipe.step


def test_the_schedule_spans_runs_and_data_does_not_repeat(tmp_path, ticking):
    runs = [train(Toy, tmp_path, minutes=SECOND, stop_after=0.405 * SECOND, device="cpu") for _ in range(4)]
    assert [run.progress for run in runs] == pytest.approx([0.4, 0.8, 1, 1])
    assert runs[2].step == runs[3].step == pytest.approx(103, abs=1)
    assert not torch.equal(runs[0].last, runs[1].last)


def test_a_checkpoint_continues_exactly_in_another_memory_format(tmp_path):
    first, second = state_of(), state_of()
    second.recipe.net.to(memory_format=torch.contiguous_format)
    second = TrainingState(second.recipe, second.setup, bf16=False)
    for _ in range(3):
        first.step()
    save_checkpoint(tmp_path, first.state_dict())
    second.load_state_dict(load_checkpoint(tmp_path))
    for state in first, second:
        torch.manual_seed(1)
        state.step()
    # The first bias has no effect under BatchNorm, so Adam moves it by rounding noise alone.
    for index in 0, 2, 4, 5:
        torch.testing.assert_close(first.weights[index], second.weights[index])
        torch.testing.assert_close(first.average[index], second.average[index])


def test_bad_batches_change_nothing(device):
    state = state_of(device=device, poison=2)
    for _ in range(2):
        state.step()
    before = copy(state.networks)
    assert state.step()["toy/skipped"] == 1
    assert same(*([v for v in values if v.is_floating_point()] for values in (before, copy(state.networks))))
    assert state.step()["toy/skipped"] == 0
    assert all(value.isfinite().all() for value in copy(state.networks))


def test_a_run_of_bad_batches_is_an_error(tmp_path, ticking):
    with pytest.raises(TrainingError, match="'toy' were not finite"):
        train(Toy, tmp_path, minutes=SECOND, options={"poison": 1}, device="cpu")


def test_gradients_are_clipped():
    state = state_of()
    state.recipe.clip = 0.01
    assert state.step()["toy/gradient_norm"] > 0.1
    moments = [moment["exp_avg"] for moment in state.recipe.optimisers["toy"].state.values()]
    assert nn.utils.get_total_norm(moments) == pytest.approx(0.1 * 0.01, rel=1e-3)


def test_averaged_weights_get_their_own_statistics_and_are_put_back():
    state = state_of()
    state.step()
    state.average[1] += 5
    net, before = state.recipe.net, copy(state.networks)
    with state.averaged():
        assert same(state.weights, state.average) and not net.training
        features = net[0](torch.rand(512, 3, 4, 4))
        torch.testing.assert_close(net[1].running_mean, features.mean((0, 2, 3)), atol=0.02, rtol=0)
    assert same(before, copy(state.networks)) and net.training and net[1].momentum == 0.1


def test_each_optimiser_moves_only_its_own_network():
    state = state_of(Game)
    generator, critic = state.recipe.networks.values()
    before = copy(generator), copy(critic)
    assert "critic/judge" not in state.step()
    assert not same(before[0], copy(generator)) and same(before[1], copy(critic))
    assert all(parameter.grad is None for parameter in critic.parameters())
    assert "critic/judge" in state.step()
    assert not same(before[1], copy(critic))


@pytest.mark.cuda
def test_a_step_does_not_wait_for_the_device():
    state = state_of(device="cuda")
    state.step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        plots = state.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert plots["toy/error"].is_cuda


def test_values_past_fp16_are_exported_whole(tmp_path):
    norm = nn.BatchNorm1d(1)
    norm.running_var.fill_(1e6)
    export_weights(tmp_path / "norm.safetensors", norm, {})
    assert load_file(tmp_path / "norm.safetensors")["running_var"] == 1e6


def test_a_checkpoint_that_holds_code_is_refused(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save(Trap(), tmp_path / "checkpoint.pt")
    with pytest.raises(ResultError, match="more than tensors"):
        train(Toy, tmp_path, device="cpu")
    assert not (tmp_path / "ran").exists()


def test_mistakes_are_named(tmp_path, ticking):
    train(Toy, tmp_path, minutes=0.05 * SECOND, device="cpu")
    saved = (tmp_path / "checkpoint.pt").read_bytes()
    for recipe, arguments, error, message in [
        (Game, {}, OptionError, "other networks"),
        (Toy, {"options": {"width": 4}}, OptionError, "other networks"),
        (Toy, {"options": {"depth": 4}}, OptionError, "no option 'depth'"),
        (Toy, {"minutes": 0}, OptionError, "more than zero"),
        (Toy, {"photos": [tmp_path / "absent"]}, PhotoError, "not a folder"),
        ("absent", {}, OptionError, "no recipe is named"),
        ("absent:Recipe", {}, OptionError, "cannot be imported"),
    ]:
        with pytest.raises(error, match=message):
            train(recipe, tmp_path, device="cpu", **arguments)
    assert (tmp_path / "checkpoint.pt").read_bytes() == saved


def test_the_command_passes_photos_and_options(tmp_path, ticking, monkeypatch):
    setups, build = [], Toy.__init__
    monkeypatch.setattr(
        Toy, "__init__", lambda s, setup, width: (setups.append(setup), build(s, setup, width))[1]
    )
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setitem(sys.modules, "toys", sys.modules[__name__])
    options = ["--photos", str(tmp_path), "--set", "width=5", "--minutes", "0.001"]
    assert main(["train", "toys:Toy", "--out", str(tmp_path), *options]) == 0
    assert setups[0].photos == (tmp_path,)
    assert len(load_file(tmp_path / "toy.safetensors")["0.bias"]) == 5


ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "OMP_NUM_THREADS": "1"}


def test_a_killed_run_resumes(tmp_path):
    script = (
        "import sys; from facerecon.training import trainer; trainer.CHECKPOINT_SECONDS = 0;"
        "trainer.train('test_trainer:Toy', sys.argv[1], device='cpu')"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], env=ENVIRONMENT) as process:
        while not (tmp_path / "checkpoint.pt").exists() and process.poll() is None:
            time.sleep(0.2)
        process.kill()
    step = load_checkpoint(tmp_path)["step"]
    assert train(Toy, tmp_path, stop_after=1e-6, device="cpu").step == step + 1


def test_two_processes_share_weights_but_not_data(tmp_path):
    save_checkpoint(tmp_path, state_of(Witness).state_dict() | {"step": 1})
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = ["--nproc-per-node=2", "-m", "facerecon", "train", "test_trainer:Witness", "--device=cpu"]
    options = ["--out", tmp_path, "--minutes", str(SECOND)]
    subprocess.run([*launch, *command, *options], env=ENVIRONMENT, check=True, timeout=300)
    start, first, second = (torch.load(tmp_path / f"rank-{name}.pt") for name in ("1-1", "0-4", "1-4"))
    assert same(first["weights"], second["weights"]) and not same(start["weights"], second["weights"])
    assert not torch.equal(first["batch"], second["batch"])
    assert load_checkpoint(tmp_path)["seconds"] >= 1
