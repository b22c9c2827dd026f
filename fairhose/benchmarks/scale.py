"""Time and memory per pair, from small fabrics to 100,000 hosts."""

import math
import resource
import tracemalloc
from functools import partial

import numpy as np

from fairhose.allocation.answer import OBJECTIVES, Allocation, Objective
from fairhose.allocation.problem import build_problem
from fairhose.allocation.promises import broken_promises
from fairhose.allocation.solve import warm_up
from fairhose.benchmarks.timing import timed
from fairhose.fabric.generate import sparse_sample
from fairhose.fabric.topology import Floats
from fairhose.models.solvers import load_solver
from fairhose.models.workers import in_own_process
from fairhose.reports.terminal import show

_PAIRS_PER_HOST = 100
_HEADS = ("hosts", "pairs", "ms", "rounds", "gap", "broken", "ns/pair", "B/pair", "peak GB")


def run(hosts: list[int], seed: int) -> None:
    """Each size has a process of its own, so that its peak memory is its own."""
    for goal in OBJECTIVES:
        costs = [in_own_process(partial(_cost, count, goal, seed)) for count in sorted(hosts)]
        show(goal, _HEADS, (row for row, _ in costs))
        slower, larger = costs[-1][1] / costs[0][1]
        print(f"{goal}, per pair: time {slower:.2f}x, memory {larger:.2f}x")


def _cost(hosts: int, objective: Objective, seed: int) -> tuple[list[str], Floats]:
    """A row of the table, and the nanoseconds and the bytes for each pair."""
    solver = load_solver("gnn")
    warm_up(solver)
    pairs = hosts * _PAIRS_PER_HOST
    sample = sparse_sample(hosts, pairs, seed)

    def solve() -> Allocation:
        return solver(build_problem(sample.topology, sample.demands), objective, None, math.inf)

    tracemalloc.start()
    solve()
    allocated = tracemalloc.get_traced_memory()[1]  # the peak during one call
    tracemalloc.stop()
    answer, ms = timed(solve, min(max(100_000 // hosts, 1), 9))
    process = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # with the libraries
    broken = broken_promises(build_problem(sample.topology, sample.demands), answer.rate)
    per_pair = np.array([ms * 1e6, allocated]) / pairs
    row = [f"{count:,.0f}" for count in (hosts, pairs, ms, answer.rounds)]
    row += [f"{answer.gap:.0e}", str(len(broken)), *(f"{each:.0f}" for each in per_pair)]
    return [*row, f"{process / 1e9:.2f}"], per_pair
