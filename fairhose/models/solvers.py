"""Every allocator by name. Each loads what it needs only when it is asked for."""

from functools import cache, partial
from pathlib import Path

from fairhose.allocation.answer import SOLVERS
from fairhose.allocation.greedy import allocate_greedily
from fairhose.allocation.rules import FIXED_RULE
from fairhose.allocation.solve import Solver, solver_of
from fairhose.errors import InputError
from fairhose.models.prices import rule


def check_solver(name: str) -> None:
    if name not in SOLVERS:
        raise InputError(f"unknown solver {name!r}: choose from {', '.join(SOLVERS)}")


def load_solver(name: str, weights: Path | None = None) -> Solver:
    """`weights` replaces the shipped ones of `gnn` or `gperfisol`."""
    check_solver(name)
    if weights is None:
        return _shipped(name)
    if name not in ("gnn", "gperfisol"):
        raise InputError(f"solver {name!r} has no weights")
    return _build(name, weights)


def _build(name: str, weights: Path | None = None) -> Solver:
    if name == "gnn":
        return solver_of(rule.load_rule(weights or rule.SHIPPED))
    if name == "prices":
        return solver_of(FIXED_RULE)
    if name == "greedy":
        return allocate_greedily
    if name == "gperfisol":
        from fairhose.models.gperfisol import network

        return network.load_network(weights or network.SHIPPED).allocate
    from fairhose.allocation.lp import allocate_by_lp

    return partial(allocate_by_lp, "cbc" if name == "lp" else "highs-ipm")


_shipped = cache(_build)
