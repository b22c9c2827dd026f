"""The trained network as a price rule, compiled: a round is too short to pay for a call to torch.

`network.py` defines the same layers in PyTorch Geometric, and a test holds the two equal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numba import njit

from fairhose.allocation.problem import OBJECTIVES, Objective
from fairhose.allocation.rules import GAINS, SIGNALS, Constants, Table, fixed_gains
from fairhose.fabric.topology import Floats
from fairhose.models.weights import Tensors, load_weights

FORMAT = "fairhose-prices/1"
SHIPPED = Path(__file__).with_name("weights.safetensors")

STATE, WIDTH = 7, 24  # every layer has a multiple of 4 inputs
LAYERS = ((SIGNALS + STATE, WIDTH), (WIDTH, WIDTH), (WIDTH, GAINS + STATE))  # inputs, outputs
SHAPES = {
    f"{objective}.layers.{depth}.{part}": shape
    for objective in OBJECTIVES
    for depth, (inputs, outputs) in enumerate(LAYERS)
    for part, shape in (("weight", (outputs, inputs)), ("bias", (outputs,)))
} | {f"{objective}.constants": (len(Constants._fields),) for objective in OBJECTIVES}

_BLOCK = 128  # links at a time, so that their activations stay in the first-level cache
_vectorised = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})


@dataclass(frozen=True)
class LearnedRule:
    tensors: Tensors  # in `SHAPES`
    name: str = "gnn"

    def start(self, objective: Objective, links: int) -> Callable[[Table], Table]:
        weights, biases = (
            tuple(self.tensors[f"{objective}.layers.{depth}.{part}"] for depth in range(3))
            for part in ("weight", "bias")
        )
        constants = Constants(*self.tensors[f"{objective}.constants"].tolist())
        trust, state = np.ones(links), np.zeros((STATE, links), np.float32)

        def gains(signals: Table) -> Table:
            fixed = fixed_gains(signals, trust, constants)
            return _correct(fixed, trust, signals, state, weights, biases)

        return gains


def load_rule(path: Path = SHIPPED) -> LearnedRule:
    return LearnedRule(load_weights(path, FORMAT, SHAPES))


@_vectorised
def _correct(
    gains: Table,
    trust: Floats,
    signals: Table,
    state: Table,
    weights: tuple[Table, ...],
    biases: tuple[Table, ...],
) -> Table:
    """Adds `trust * MLP(signals, state)` to `gains` [GAINS, links], and updates `state`."""
    links = signals.shape[1]
    left, right = np.zeros((WIDTH, _BLOCK), np.float32), np.zeros((WIDTH, _BLOCK), np.float32)
    for first in range(0, links, _BLOCK):
        count = min(_BLOCK, links - first)
        for row in range(SIGNALS + STATE):
            values = signals[row, first:] if row < SIGNALS else state[row - SIGNALS, first:]
            for link in range(count):
                left[row, link] = values[link]
        _layer(weights[0], biases[0], left, right, count, np.float32(0))
        _layer(weights[1], biases[1], right, left, count, np.float32(0))
        _layer(weights[2], biases[2], left, right, count, np.float32(-np.inf))
        for row in range(GAINS):
            values = gains[row, first:]
            for link in range(count):
                values[link] += np.float32(trust[first + link]) * right[row, link]
        for row in range(STATE):
            values, raw = state[row, first:], right[GAINS + row]
            for link in range(count):
                values[link] = raw[link] / (np.float32(1) + abs(raw[link]))
    return gains


@_vectorised
def _layer(
    weight: Table, bias: Table, inputs: Table, outputs: Table, count: int, least: np.float32
) -> None:
    """`max(weight @ inputs + bias, least)`, four inputs at a time to save loads and stores."""
    for row in range(len(weight)):
        total = outputs[row]
        for link in range(count):
            total[link] = bias[row]
        for at in range(0, weight.shape[1], 4):
            w0, w1, w2, w3 = (
                weight[row, at],
                weight[row, at + 1],
                weight[row, at + 2],
                weight[row, at + 3],
            )
            x0, x1, x2, x3 = inputs[at], inputs[at + 1], inputs[at + 2], inputs[at + 3]
            for link in range(count):
                total[link] += w0 * x0[link] + w1 * x1[link] + w2 * x2[link] + w3 * x3[link]
        for link in range(count):
            total[link] = max(total[link], least)
