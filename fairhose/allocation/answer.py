"""The names of the objectives and solvers, and what a solver answers. A client needs no more."""

from dataclasses import dataclass
from typing import Literal, get_args

from fairhose.errors import InputError
from fairhose.fabric.topology import Floats

Objective = Literal["fair", "throughput"]
OBJECTIVES: tuple[Objective, ...] = get_args(Objective)
DEFAULT_SOLVER = "gnn"
SOLVERS = ("gnn", "prices", "greedy", "lp", "lp-highs", "gperfisol")
THROUGHPUT_ONLY = ("lp", "lp-highs", "gperfisol")


@dataclass(frozen=True, eq=False)
class Allocation:
    """Rates that keep the promises, and how far from the optimum they can at most be.

    Under `throughput`, the total rate is at least `1 - gap` of the optimum. Under `fair`, the
    weighted geometric mean of the rates is at least `exp(-gap)` of the optimum's.
    """

    rate: Floats  # [pairs]
    prices: Floats  # [links]: the next interval's starting point
    gap: float
    rounds: int
    shortfall_mbps: float
    solver: str


def checked_objective(name: str) -> Objective:
    if name not in OBJECTIVES:
        raise InputError(f"unknown objective {name!r}: choose {' or '.join(OBJECTIVES)}")
    return name
