"""SOAP: Adam in the eigenbasis of each weight matrix's gradient statistics.

Vyas and others, "SOAP: Improving and Stabilizing Shampoo using Adam" (arXiv 2409.11321). With
gradient G, it tracks L = mean(G G') and R = mean(G' G), and runs Adam on U' G V, where U and V
hold the eigenvectors of L and R.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.95, 0.99
_STEPS_PER_BASIS = 25


class Soap(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    direction = _direction(self.state[parameter], parameter.grad)
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    parameter.sub_(direction, alpha=group["lr"])


def _direction(state: dict[str, Tensor], gradient: Tensor) -> Tensor:
    if not state:
        state.update(
            step=torch.zeros(()), mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient)
        )
    steps = int(state["step"].add_(1))
    mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM)
    if gradient.ndim == 2:
        _track_bases(state, gradient, steps)
        gradient, mean = (
            state["left_basis"].T @ m @ state["right_basis"] for m in (gradient, mean)
        )
    state["square"].lerp_(gradient.square(), 1 - _MEMORY)
    unbias = (1 - _MEMORY**steps) ** 0.5 / (1 - _MOMENTUM**steps)
    direction = mean / state["square"].sqrt().add_(1e-10) * unbias
    if gradient.ndim == 2:
        return state["left_basis"] @ direction @ state["right_basis"].T
    return direction


def _track_bases(state: dict[str, Tensor], gradient: Tensor, steps: int) -> None:
    for axis, (side, rows) in enumerate((("left", gradient), ("right", gradient.T))):
        if steps == 1:
            state[side] = rows.new_zeros(len(rows), len(rows))
            state[f"{side}_basis"] = torch.eye(len(rows), device=rows.device)
        state[side].addmm_(rows, rows.T, beta=_MEMORY, alpha=1 - _MEMORY)
        if steps % _STEPS_PER_BASIS == 0:
            # One step of orthogonal iteration, with the second moments following their vectors.
            image = state[side] @ state[f"{side}_basis"]
            order = (state[f"{side}_basis"] * image).sum(dim=0).argsort(descending=True)
            state["square"] = state["square"].index_select(axis, order)
            state[f"{side}_basis"] = torch.linalg.qr(image[:, order].double()).Q.float()
