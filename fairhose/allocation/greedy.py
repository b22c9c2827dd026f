"""A solver without prices. It fills the pairs in one pass, the least crowded paths first."""

import numpy as np

from fairhose.allocation import kernels
from fairhose.allocation.answer import Allocation, Objective
from fairhose.allocation.problem import Problem
from fairhose.allocation.repair import fill
from fairhose.allocation.residual import find_residual
from fairhose.allocation.solve import settle
from fairhose.fabric.topology import Floats


def allocate_greedily(
    problem: Problem, objective: Objective, prices: Floats | None, deadline_s: float
) -> Allocation:
    """Under `fair`, each pair first gets its weight's share of its most crowded link."""
    residual = find_residual(problem)
    extra = np.zeros(len(residual.room))
    if objective == "fair":
        per_weight = kernels.path_min(residual.paths, residual.spare / residual.link_weight, False)
        np.multiply(residual.weight, per_weight, out=extra, where=residual.room > 0)
        extra = np.minimum(extra, residual.room)
    crowding = kernels.path_sum(residual.paths, 1 - residual.spare / residual.offered)
    free = residual.spare - kernels.link_load(residual.paths, extra)
    fill(residual, extra, free, np.argsort(crowding).astype(np.uint32))
    return settle(problem, objective, problem.floor + extra, prices, "greedy")
