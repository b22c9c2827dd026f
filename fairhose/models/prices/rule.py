"""The trained network as a price rule, compiled: a round is too short to pay for a call to torch.

`network.py` defines the same layers in PyTorch Geometric, and a test holds the two equal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairhose.allocation.answer import OBJECTIVES, Objective
from fairhose.allocation.kernels import kernel
from fairhose.allocation.rules import GAINS, LEVEL, PRESSURE, SIGNALS, Constants, Table, fixed_gains
from fairhose.fabric.topology import Floats
from fairhose.models.weights import Tensors, load_weights

FORMAT = "fairhose-prices/1"
SHIPPED = Path(__file__).with_name("weights.safetensors")

STATE, WIDTH = 7, 24
LAYERS = ((SIGNALS + STATE, WIDTH), (WIDTH, WIDTH), (WIDTH, GAINS + STATE))  # inputs, outputs
SHAPES = {
    f"{objective}.layers.{depth}.{part}": shape
    for objective in OBJECTIVES
    for depth, (inputs, outputs) in enumerate(LAYERS)
    for part, shape in (("weight", (outputs, inputs)), ("bias", (outputs,)))
} | {f"{objective}.constants": (len(Constants._fields),) for objective in OBJECTIVES}

_BLOCK = 64  # links at a time: their activations stay in cache, and BLAS in one thread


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


@kernel
def _correct(
    gains: Table,
    trust: Floats,
    signals: Table,
    state: Table,
    weights: tuple[Table, ...],
    biases: tuple[Table, ...],
) -> Table:
    """Adds `trust * MLP(signals, state)` to `gains` [GAINS, links], and updates `state`.

    Most links soon have no price and no overload. They are passed over.
    """
    awake, links = np.empty(len(trust), np.uint32), 0
    for link in range(len(trust)):
        awake[links] = link
        links += (signals[LEVEL, link] > 0) | (signals[PRESSURE, link] > 0)
    block = max(min(_BLOCK, links), 1)
    inputs = np.zeros((SIGNALS + STATE, block), np.float32)
    first, second = np.empty((WIDTH, block), np.float32), np.empty((WIDTH, block), np.float32)
    outputs = np.empty((GAINS + STATE, block), np.float32)
    for start in range(0, links, block):
        chosen = awake[start : min(start + block, links)]
        for at, link in enumerate(chosen):
            for row in range(SIGNALS):
                inputs[row, at] = signals[row, link]
            for row in range(STATE):
                inputs[SIGNALS + row, at] = state[row, link]
        _layer(weights[0], biases[0], inputs, first, np.float32(0))
        _layer(weights[1], biases[1], first, second, np.float32(0))
        _layer(weights[2], biases[2], second, outputs, np.float32(-np.inf))
        for at, link in enumerate(chosen):
            for row in range(GAINS):
                gains[row, link] += np.float32(trust[link]) * outputs[row, at]
            for row in range(STATE):
                raw = outputs[GAINS + row, at]
                state[row, link] = raw / (np.float32(1) + abs(raw))
    return gains


@kernel
def _layer(weight: Table, bias: Table, inputs: Table, outputs: Table, least: np.float32) -> None:
    np.dot(weight, inputs, outputs)
    for row in range(len(bias)):
        for link in range(outputs.shape[1]):
            outputs[row, link] = max(outputs[row, link] + bias[row], least)
