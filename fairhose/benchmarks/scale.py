"""Time and memory per pair, from small fabrics to 100,000 hosts."""

import math
import resource
import tracemalloc
from dataclasses import dataclass
from functools import partial

from rich.table import Table

from fairhose.allocation.problem import OBJECTIVES, Allocation, Objective, build_problem
from fairhose.allocation.promises import broken_promises
from fairhose.allocation.solve import warm_up
from fairhose.benchmarks.timing import timed
from fairhose.fabric.generate import sparse_sample
from fairhose.models.solvers import load_solver
from fairhose.models.workers import in_own_process

_PAIRS_PER_HOST = 100
_MOST_GROWTH, _MOST_BYTES = 2, 4e9


@dataclass(frozen=True)
class AllocationCost:
    ms: float
    rounds: int
    gap: float
    broken: int
    allocated_bytes: int  # the peak during one call
    process_bytes: int  # the peak of the whole process, its inputs and libraries included


def scale(hosts: list[int], seed: int) -> Table:
    """Each run has a process of its own, so that its peak memory is its own."""
    table = Table(
        *("objective", "hosts", "pairs", "ms", "rounds", "gap", "broken"),
        *("ns/pair", "B/pair", "peak GB"),
        box=None,
    )
    verdicts = []
    for goal in OBJECTIVES:
        per_pair = []
        for count in sorted(hosts):
            cost = in_own_process(partial(_cost, count, goal, seed))
            pairs = count * _PAIRS_PER_HOST
            per_pair.append((cost.ms * 1e6 / pairs, cost.allocated_bytes / pairs))
            table.add_row(
                *(goal, f"{count:,}", f"{pairs:,}", f"{cost.ms:,.0f}", str(cost.rounds)),
                *(f"{cost.gap:.0e}", str(cost.broken)),
                *(f"{figure:.0f}" for figure in per_pair[-1]),
                f"{cost.process_bytes / 1e9:.2f}",
            )
        slower, larger = (
            last / first for first, last in zip(per_pair[0], per_pair[-1], strict=True)
        )
        met = max(slower, larger) <= _MOST_GROWTH and cost.process_bytes <= _MOST_BYTES
        verdicts.append(
            f"{goal}, per pair: time {slower:.2f}x, memory {larger:.2f}x "
            f"(target {_MOST_GROWTH}x within 4 GB: {'met' if met else 'MISSED'})"
        )
    table.caption = "\n".join(verdicts)
    return table


def _cost(hosts: int, objective: Objective, seed: int) -> AllocationCost:
    solver = load_solver("gnn")
    warm_up(solver)
    sample = sparse_sample(hosts, hosts * _PAIRS_PER_HOST, seed)

    def solve() -> Allocation:
        return solver(build_problem(sample.topology, sample.demands), objective, None, math.inf)

    tracemalloc.start()
    solve()
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    answer, ms = timed(solve, min(max(100_000 // hosts, 1), 9))
    process = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    broken = broken_promises(build_problem(sample.topology, sample.demands), answer.rate)
    return AllocationCost(ms, answer.rounds, answer.gap, len(broken), allocated, process)
