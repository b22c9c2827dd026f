"""The linear programme of the gPerfIsol paper: the most throughput that the links can carry.

Paths are given, so flow conservation needs no constraint. The paper's minimum per demand, which
is often infeasible, is replaced by the floors. A linear programme cannot express `fair`.
"""

import math
import tempfile
from typing import Literal

import numpy as np
import pulp
from scipy import optimize, sparse

from fairhose.allocation.answer import Allocation, Objective
from fairhose.allocation.problem import Problem
from fairhose.allocation.solve import settle
from fairhose.errors import InputError, UnavailableError
from fairhose.fabric.paths import Paths
from fairhose.fabric.topology import Floats

Engine = Literal["cbc", "highs-ipm", "highs-ds"]

MAX_LP_PAIRS = 1_000_000


def allocate_by_lp(
    engine: Engine, problem: Problem, objective: Objective, prices: Floats | None, deadline_s: float
) -> Allocation:
    """Maximises throughput under either objective. The gap is that of the one asked for."""
    rate, duals = solve_lp(problem, engine, deadline_s)
    proof = duals if objective == "throughput" else None
    return settle(problem, objective, rate, proof, "lp" if engine == "cbc" else "lp-highs")


def solve_lp(
    problem: Problem, engine: Engine, deadline_s: float = math.inf
) -> tuple[Floats, Floats]:
    """The optimal rates and link prices, as the engine returns them."""
    if len(problem.demand) > MAX_LP_PAIRS:
        raise InputError(f"{len(problem.demand):,} pairs are past the LP's limit, {MAX_LP_PAIRS:,}")
    if not problem.demand.any():
        return problem.floor, np.zeros(len(problem.capacity))
    uses = incidence(problem.paths)
    if engine == "cbc":
        return _solve_with_pulp(problem, uses, deadline_s)
    result = optimize.linprog(
        -np.ones(len(problem.demand)),
        uses,
        problem.spare,
        bounds=np.c_[np.zeros(len(problem.demand)), problem.demand - problem.floor],
        method=engine,
        options={"time_limit": max(deadline_s, 0.0)},
    )
    if not result.success:
        raise UnavailableError(f"HiGHS found no optimum: {result.message}")
    return problem.floor + result.x, np.abs(result.ineqlin.marginals)


def incidence(paths: Paths) -> sparse.csr_array:
    """The fraction of each pair on each link: [links, pairs]."""
    shape = (len(paths.start) - 1, paths.links)
    rows = sparse.csr_array((paths.fraction, paths.link, paths.start), shape=shape)
    return (rows[paths.head] + rows[paths.trunk] + rows[paths.tail]).T.tocsr()


def _solve_with_pulp(
    problem: Problem, uses: sparse.csr_array, deadline_s: float
) -> tuple[Floats, Floats]:
    model = pulp.LpProblem("rates", pulp.LpMaximize)
    rooms = (problem.demand - problem.floor).tolist()
    extra = [model.add_variable(f"x{pair}", 0, room) for pair, room in enumerate(rooms)]
    model += pulp.LpAffineExpression((variable, 1) for variable in extra)
    limits = {}
    for link in np.flatnonzero(np.diff(uses.indptr)):
        row = slice(uses.indptr[link], uses.indptr[link + 1])
        variables = (extra[pair] for pair in uses.indices[row])
        terms = zip(variables, uses.data[row].tolist(), strict=True)
        limits[link] = pulp.LpAffineExpression(terms) <= float(problem.spare[link])
        model += limits[link]
    limit_s = deadline_s if math.isfinite(deadline_s) else None
    cbc = pulp.PULP_CBC_CMD(msg=False, mip=False, timeLimit=limit_s)
    # PuLP removes its files only after a success.
    with tempfile.TemporaryDirectory(prefix="fairhose-lp-") as cbc.tmpDir:
        try:
            status = model.solve(cbc)
        except pulp.PulpSolverError:
            raise UnavailableError("CBC could not start, or ended without an answer") from None
    if status != pulp.LpStatusOptimal:
        raise UnavailableError(f"CBC found no optimum: {pulp.LpStatus[status]}")
    duals = np.zeros(len(problem.capacity))
    duals[list(limits)] = [abs(limit.pi) for limit in limits.values()]
    return problem.floor + np.array([variable.value() for variable in extra]), duals
