"""Price rounds, until the answer is provably close to the optimum or time runs out."""

import itertools
import math
import time
from collections.abc import Callable

import numpy as np

from fairhose.allocation import kernels
from fairhose.allocation.answer import OBJECTIVES, Allocation, Objective, checked_objective
from fairhose.allocation.objectives import UTILITIES, Utility
from fairhose.allocation.problem import Problem, build_problem, with_overhead
from fairhose.allocation.residual import Residual, find_residual
from fairhose.allocation.rules import FIXED_RULE, Pricing, Rule
from fairhose.fabric.topology import Demands, Floats, Routes, Topology

# From the problem, the objective, the last interval's prices and a deadline in seconds.
Solver = Callable[[Problem, Objective, Floats | None, float], Allocation]

MOST_ROUNDS = 2000
_PATIENCE = 12  # rounds without progress before the fixed rule takes over
_PROGRESS = 0.8


def allocate(
    problem: Problem,
    objective: Objective = "fair",
    rule: Rule = FIXED_RULE,
    prices: Floats | None = None,
    deadline_s: float = math.inf,
    *,
    most_rounds: int = MOST_ROUNDS,
    target_gap: float | None = None,
    before_round: Callable[[], None] = lambda: None,
) -> Allocation:
    """Rates that keep the promises whatever `rule` and `prices` hold.

    `prices` are those of an earlier answer. No round starts later than `deadline_s` seconds
    from now, but there is always one, and the repair. `target_gap` replaces the objective's own.
    `before_round` may raise, to abandon the work.
    """
    stop = time.monotonic() + deadline_s
    utility_type, residual = UTILITIES[checked_objective(objective)], find_residual(problem)
    if not residual.paths.links:
        return _answer(problem, residual, residual.room, np.zeros(0), 0.0, 0, rule.name)
    utility = utility_type(residual)
    prices = _carried_over(prices, utility)
    pricing = Pricing(utility, rule, objective, prices)
    target = utility.target if target_gap is None else target_gap
    trigger = utility.first_try * target
    solver, least, progressed = rule.name, math.inf, 0
    provisional = rule is not FIXED_RULE or prices is not None

    for rounds in itertools.count(1):
        before_round()
        response = utility.respond(pricing.prices)
        likely_gap = utility.likely_gap
        last = rounds >= most_rounds or time.monotonic() >= stop
        if (likely_gap <= trigger or last) and utility.gap > target:
            utility.settle(utility.extra, response.load)
            trigger = likely_gap * utility.retry
        if utility.gap <= target or last:
            break
        if likely_gap < _PROGRESS * least:
            least, progressed = likely_gap, rounds
        if provisional and rounds - progressed >= _PATIENCE + rounds // 2:
            provisional = False
            solver = rule.name if rule is FIXED_RULE else f"{rule.name}+{FIXED_RULE.name}"
            pricing = Pricing(utility, FIXED_RULE, objective, None)
        else:
            pricing.advance(response)
    return _answer(problem, residual, utility.repaired, pricing.prices, utility.gap, rounds, solver)


def settle(
    problem: Problem, objective: Objective, rate: Floats, prices: Floats | None, solver: str
) -> Allocation:
    """Puts another solver's rates, whatever they hold, through the same repair and bound."""
    utility_type, residual = UTILITIES[checked_objective(objective)], find_residual(problem)
    if not residual.paths.links:
        return _answer(problem, residual, residual.room, np.zeros(0), 0.0, 0, solver)
    utility = utility_type(residual)
    proof = _carried_over(prices, utility)
    proof = utility.opening_prices if proof is None else proof
    utility.respond(proof)
    extra = np.clip(np.nan_to_num(rate - problem.floor), 0, residual.room)
    utility.settle(extra, kernels.link_load(residual.paths, extra))
    return _answer(problem, residual, utility.repaired, proof, utility.gap, 0, solver)


def solver_of(rule: Rule, before_round: Callable[[], None] = lambda: None) -> Solver:
    return lambda problem, objective, prices, deadline_s: allocate(
        problem, objective, rule, prices, deadline_s, before_round=before_round
    )


def warm_up(solver: Solver | None = None) -> None:
    """Compiles or loads the kernels of `solver`, or of the fixed rule, so that no deadline pays."""
    # Once glibc has freed one large block, it keeps smaller ones for reuse. Otherwise every call
    # gets its arrays as fresh pages, and a quarter of its time goes to page faults.
    np.empty(30 * 2**20, np.uint8)
    zero, one = np.zeros(1, np.int32), np.ones(1)
    host = np.array([0, 0, 1], np.int32)
    topology = Topology(
        vm_host=host,
        vm_tenant=zero.repeat(3),
        vm_min=0.1 * one.repeat(3),
        vm_max=one.repeat(3),
        host_leaf=zero.repeat(2),
        host_mbps=one.repeat(2),
        leaf_pod=zero,
        uplink_mbps=np.ones((1, 2)),
        core_mbps=np.ones((1, 2)),
    )
    demands = Demands(np.arange(2, dtype=np.int32), np.full(2, 2, np.int32), one.repeat(2))
    problem = build_problem(topology, demands, Routes(zero, zero + 1, np.eye(1, 2)))
    with_overhead(problem, one.repeat(2)).path_min(problem.capacity)
    for objective in OBJECTIVES:
        (solver or solver_of(FIXED_RULE))(problem, objective, None, math.inf)


def _carried_over(prices: Floats | None, utility: Utility) -> Floats | None:
    """Earlier prices of the congested links, if they can be prices of this problem."""
    congested = utility.residual.congested
    if prices is None or np.shape(prices) != congested.shape:
        return None
    kept = np.asarray(prices, np.float64)[congested]
    return kept if kept.any() and ((kept >= 0) & (kept <= 1e9 * utility.scale)).all() else None


def _answer(
    problem: Problem,
    residual: Residual,
    extra: Floats,
    prices: Floats,
    gap: float,
    rounds: int,
    solver: str,
) -> Allocation:
    rate = problem.floor + extra
    np.minimum(rate, problem.demand, out=rate)
    every_price = np.zeros(len(problem.capacity))
    every_price[residual.congested] = prices
    return Allocation(rate, every_price, gap, rounds, problem.shortfall_mbps(rate), solver)
