"""The peer without prices: one pass over the pairs, those on the least crowded paths first."""

import numpy as np

from fairhose.allocation import passes
from fairhose.allocation.contest import find_contest
from fairhose.allocation.problem import Allocation, Objective, Problem
from fairhose.allocation.repair import fill
from fairhose.allocation.solve import settle
from fairhose.fabric.topology import Floats


def allocate_greedily(
    problem: Problem, objective: Objective, prices: Floats | None, deadline_s: float
) -> Allocation:
    """Under `fair`, each pair first gets its weight's share of its most crowded link."""
    contest = find_contest(problem)
    extra = np.zeros(len(contest.room))
    if objective == "fair":
        per_weight = passes.path_min(contest.paths, contest.spare / contest.link_weight, False)
        np.multiply(contest.weight, per_weight, out=extra, where=contest.room > 0)
        extra = np.minimum(extra, contest.room)
    crowding = passes.path_sum(contest.paths, 1 - contest.spare / contest.offered)
    free = contest.spare - passes.link_load(contest.paths, extra)
    fill(contest, extra, free, np.argsort(crowding).astype(np.uint32))
    return settle(problem, objective, problem.floor + extra, prices, "greedy")
