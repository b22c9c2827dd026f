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
                    state = self.state[parameter]
                    steps = int(state.setdefault("step", torch.zeros(())).add_(1))
                    _observe(state, parameter.grad)
                    if steps % _STEPS_PER_BASIS == 0:
                        _turn_bases(state)
                    unbias = (1 - _MEMORY**steps) ** 0.5 / (1 - _MOMENTUM**steps)
                    direction = _direction(state, parameter.grad, unbias)
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    parameter.sub_(direction, alpha=group["lr"])


class ReplayableSoap(Soap):
    """SOAP whose step does the same work every time, so that a GPU can record and replay it.

    The rate is a tensor, and the caller says when to `turn_bases`. The moments are not corrected
    for starting at zero, so the rate must warm up.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                state = self.state[parameter]
                _observe(state, parameter.grad)
                parameter.addcmul_(_direction(state, parameter.grad), group["lr"], value=-1)

    def turn_bases(self) -> None:
        for state in self.state.values():
            _turn_bases(state)


def _observe(state: dict[str, Tensor], gradient: Tensor) -> None:
    if "mean" not in state:
        state.update(mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
    state["mean"].lerp_(gradient, 1 - _MOMENTUM)
    if gradient.ndim == 2:
        for side, rows in (("left", gradient), ("right", gradient.T)):
            if side not in state:
                state[side] = rows.new_zeros(len(rows), len(rows))
                state[f"{side}_basis"] = torch.eye(len(rows), device=rows.device)
            state[side].addmm_(rows, rows.T, beta=_MEMORY, alpha=1 - _MEMORY)


def _direction(state: dict[str, Tensor], gradient: Tensor, unbias: float | None = None) -> Tensor:
    mean = state["mean"]
    if gradient.ndim == 2:
        gradient, mean = (
            state["left_basis"].T @ m @ state["right_basis"] for m in (gradient, mean)
        )
    state["square"].lerp_(gradient.square(), 1 - _MEMORY)
    direction = mean / state["square"].sqrt().add_(1e-10)
    if unbias is not None:
        direction *= unbias
    if gradient.ndim == 2:
        return state["left_basis"] @ direction @ state["right_basis"].T
    return direction


def _turn_bases(state: dict[str, Tensor]) -> None:
    """One step of orthogonal iteration, in place. The second moments follow their vectors."""
    for axis, side in enumerate(("left", "right")):
        if side in state:
            basis = state[f"{side}_basis"]
            image = state[side] @ basis
            order = (basis * image).sum(dim=0).argsort(descending=True)
            state["square"].copy_(state["square"].index_select(axis, order))
            basis.copy_(torch.linalg.qr(image[:, order].double()).Q)
