"""The three promises, checked on any rates, wherever they came from."""

import numpy as np

from fairhose.allocation.problem import Problem
from fairhose.fabric.topology import Flags, Floats, Indices

_SLACK = 1e-6  # relative
_GRAIN_MBPS = 1e-9


def broken_promises(problem: Problem, rate: Floats) -> list[str]:
    """One line for each promise that `rate` breaks.

    Where failures or routes have shrunk the floors, the promises shrink by as much.
    """
    rate = np.asarray(rate, np.float64)
    if rate.shape != problem.demand.shape:
        return [f"{rate.size} rates for {len(problem.demand)} pairs"]
    if (invalid := ~(np.isfinite(rate) & (rate >= 0))).any():
        return [_describe(invalid, "pair", "a negative or non-finite rate")]

    lost = problem.promised - problem.floor
    counted = rate + lost
    kept = np.divide(problem.floor, problem.promised, out=np.ones(len(rate)), where=lost > 0)
    pair_floor = np.minimum(problem.demand, problem.share) * kept

    def below_minimum(end: Indices) -> Flags:
        vm_min = problem.vm_min
        return _less(np.bincount(end, counted, len(vm_min)).astype(float), vm_min).take(end)

    held = _less(counted, problem.demand)
    faults = [
        (_less(problem.demand, rate), "pair", "a rate above its demand"),
        (_less(problem.capacity, problem.link_load(rate)), "link", "a load above its capacity"),
        (_less(rate, pair_floor), "pair", "a rate below its floor"),
        (
            held & below_minimum(problem.src) & below_minimum(problem.dst),
            "pair",
            "unmet demand while both its ends are below their minimums",
        ),
    ]
    return [_describe(*fault) for fault in faults if fault[0].any()]


def _less(left: Floats, right: Floats) -> Flags:
    return left < right * (1 - _SLACK) - _GRAIN_MBPS


def _describe(broken: Flags, item: str, fault: str) -> str:
    return f"{item} {broken.argmax()} has {fault} ({broken.sum()} in all)"
