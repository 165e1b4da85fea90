"""One training step, and all that it changes. Nothing in a step waits for the device."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from facerecon.devices import quick_precision
from facerecon.training.recipe import Recipe, Setup

AVERAGE_POWER = 17
"""Step t counts in the average as t ** 17, so that it spans about the last tenth of a run of any length
(Karras et al. 2024, "Analyzing and Improving the Training Dynamics of Diffusion Models", section 3.1)."""
STATISTICS_BATCHES = 24
"""Batches on which BatchNorm statistics are measured for the averaged weights."""


class TrainingState:
    """A recipe with its averaged weights and its clock."""

    def __init__(self, recipe: Recipe, setup: Setup, bf16: bool):
        self.recipe, self.setup, self.bf16 = recipe, setup, bf16
        self.seconds = 0.0
        self.networks = nn.ModuleDict(recipe.networks)
        self.exported = nn.ModuleDict({name: recipe.networks[name] for name in recipe.exports})
        self.weights = [weight.detach() for weight in self.exported.parameters() if weight.requires_grad]
        self.average = [weight.clone() for weight in self.weights]
        self.rates = [group["lr"] for group in self._groups()]
        saved = self.networks.state_dict()
        self.buffers = [
            b for name, b in self.networks.named_buffers() if name in saved and b.is_floating_point()
        ]

    def step(self) -> dict[str, Tensor]:
        """Runs each optimiser on one batch. Returns the scalars to plot, still on the device."""
        recipe = self.recipe
        plots: dict[str, Tensor] = {}
        factor = recipe.rate()
        for group, rate in zip(self._groups(), self.rates, strict=True):
            group["lr"] = rate * factor
        with torch.no_grad():
            batch = recipe.batch()
        with _kept_finite(self.buffers):
            for name, optimiser in recipe.optimisers.items():
                if losses := self._losses(name, batch):
                    losses |= self._descend(optimiser, losses)
                    plots |= {f"{name}/{key}": value.detach() for key, value in losses.items()}
        recipe.step += 1
        torch._foreach_lerp_(self.average, self.weights, 1 - (1 - 1 / recipe.step) ** (AVERAGE_POWER + 1))
        return plots

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimiser in self.recipe.optimisers.values() for group in optimiser.param_groups]

    def _losses(self, optimiser: str, batch: Any) -> dict[str, Tensor]:
        with quick_precision(self.setup.device) if self.bf16 else nullcontext():
            return self.recipe.losses(optimiser, batch)

    def _descend(self, optimiser: torch.optim.Optimizer, losses: Mapping[str, Tensor]) -> dict[str, Tensor]:
        parameters = [p for group in optimiser.param_groups for p in group["params"] if p.requires_grad]
        torch.autograd.backward([loss for loss in losses.values() if loss.requires_grad], inputs=parameters)
        if self.setup.processes > 1:
            _share_gradients(parameters)
        norm = nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None], foreach=True)
        skipped = (~norm.isfinite()).float()
        # As for torch.amp.GradScaler, a fused optimiser divides by `grad_scale` and skips on `found_inf`.
        vars(optimiser).update(grad_scale=(norm / self.recipe.clip).clamp_min(1), found_inf=skipped)
        optimiser.step()
        optimiser.zero_grad()
        return {"gradient_norm": norm, "skipped": skipped}

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Puts the averaged weights into the networks, in evaluation mode, and afterwards undoes it."""
        live = {name: value.clone() for name, value in self.networks.state_dict().items()}
        modes = [(module, module.training) for module in self.networks.modules()]
        try:
            torch._foreach_copy_(self.weights, self.average)
            self._measure_statistics()
            self.networks.eval()
            with torch.no_grad():
                yield
        finally:
            self.networks.load_state_dict(live)
            for module, training in modes:
                module.training = training

    def _measure_statistics(self) -> None:
        """Replaces BatchNorm's running statistics, which describe the live weights, by the present ones'."""
        norms = [m for m in self.exported.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
        momenta = {norm: norm.momentum for norm in norms if norm.training}
        if not momenta:
            return
        for index in range(STATISTICS_BATCHES):
            for norm in momenta:
                norm.momentum = 1 / (index + 1)
            with torch.no_grad():
                batch = self.recipe.batch()
            # Eagerly, as each new momentum would compile the network again.
            with torch.compiler.set_stance("force_eager"), _kept_finite(self.buffers):
                for name in self.recipe.optimisers:
                    self._losses(name, batch)
        for norm, momentum in momenta.items():
            norm.momentum = momentum

    def state_dict(self) -> dict[str, Any]:
        return {
            "recipe": type(self.recipe).__name__,
            "step": self.recipe.step,
            "seconds": self.seconds,
            "networks": self.networks.state_dict(),
            "average": self.average,
            "optimisers": {name: o.state_dict()["state"] for name, o in self.recipe.optimisers.items()},
        }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Learning rates and other settings stay the recipe's."""
        self.recipe.step, self.seconds = saved["step"], saved["seconds"]
        self.networks.load_state_dict(saved["networks"])
        for average, value in zip(self.average, saved["average"], strict=True):
            average.copy_(value)
        for name, optimiser in self.recipe.optimisers.items():
            optimiser.load_state_dict(optimiser.state_dict() | {"state": saved["optimisers"][name]})
            # Fused kernels need moments in their parameter's memory format, which can differ by device.
            for parameter, moments in optimiser.state.items():
                for key in moments.keys() - {"step"}:
                    moments[key] = torch.empty_like(parameter).copy_(moments[key])


@contextmanager
def _kept_finite(buffers: list[Tensor]) -> Iterator[None]:
    """Undoes every change to the buffers if one of them turns non-finite, as BatchNorm's do on bad data."""
    if not buffers:
        yield
        return
    before = _flatten(buffers)
    yield
    after = _flatten(buffers)
    _unflatten(torch.where(after.isfinite().all(), after, before), buffers)


def _share_gradients(parameters: list[Tensor]) -> None:
    """Averages gradients over processes. One that a process did not compute counts as zero."""
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    flat = _flatten(gradients) / dist.get_world_size()
    dist.all_reduce(flat)
    _unflatten(flat, gradients)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient


def _flatten(tensors: list[Tensor]) -> Tensor:
    return torch._utils._flatten_dense_tensors(tensors)


def _unflatten(flat: Tensor, tensors: list[Tensor]) -> None:
    torch._foreach_copy_(tensors, torch._utils._unflatten_dense_tensors(flat, tensors))
