"""Muon (Jordan et al. 2024): momentum, with each weight matrix's update made orthogonal."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from facerecon.devices import has_bf16


def orthogonalised(matrices: Tensor) -> Tensor:
    """(..., m, n) with every singular value brought near 1, by Newton-Schulz steps."""
    tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if tall else matrices
    x = (x / (x.norm(dim=(-2, -1), keepdim=True) + 1e-12)).to(
        torch.bfloat16 if has_bf16(x.device) else torch.float32
    )
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


def styled_groups(network: nn.Module, rate: float) -> list[dict[str, Any]]:
    """Muon's groups for a network with modulated layers: its wide matrices, and all else."""

    def wide(name: str, weight: Tensor) -> bool:
        injects = name.endswith(("scale.weight", "shift.weight"))
        return weight.ndim > 1 and min(weight.shape[:2]) >= 12 and name.endswith("weight") and not injects

    return [
        {
            "params": [
                weight for name, weight in network.named_parameters() if wide(name, weight) == matrices
            ],
            "matrices": matrices,
            "weight_decay": 0.1 * matrices,
            "lr": rate,
        }
        for matrices in (True, False)
    ]


class Muon(torch.optim.AdamW):
    """Fused AdamW, save for the groups marked `"matrices": True`. Their steps are sized as AdamW's are.

    torch's own Muon takes no convolutions, and cannot skip a non-finite step without waiting for the device.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], betas: tuple[float, float]):
        super().__init__(groups, betas=betas, fused=True)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        scale, sound = vars(self)["grad_scale"], vars(self)["found_inf"] == 0
        for group in self.param_groups:
            alike = defaultdict(list)
            for weight in group["params"] if group.get("matrices") else ():
                if weight.grad is not None:
                    alike[weight.shape].append(weight)
            for weights in alike.values():
                gradients = torch.where(sound, torch.stack([weight.grad for weight in weights]) / scale, 0.0)
                for weight in weights:
                    weight.grad = None
                    if not self.state[weight]:
                        self.state[weight].update(step=scale.new_zeros(()), momentum=torch.zeros_like(weight))
                momenta, beta = [self.state[weight]["momentum"] for weight in weights], group["betas"][0]
                torch._foreach_lerp_(momenta, gradients.unbind(), 1 - beta)
                steps = orthogonalised(gradients.lerp(torch.stack(momenta), beta).flatten(2))
                size = 0.2 * max(steps.shape[1:]) ** 0.5 * group["lr"]
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_sub_(weights, (size * steps.float()).reshape(gradients.shape).unbind())
        super().step()
