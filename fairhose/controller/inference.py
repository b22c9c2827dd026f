"""The solvers and the delay model, in the form in which the loop and the gate call them."""

import math
import secrets
from functools import lru_cache, partial

from fairhose.allocation.answer import DEFAULT_SOLVER, Allocation
from fairhose.allocation.solve import Solver
from fairhose.client import DEFAULT_TIMEOUT_S, Client
from fairhose.controller.loop import AllocationRequest, Allocator, Policy
from fairhose.controller.routing.gate.evaluation import Models
from fairhose.fabric.topology import Routes


def solved_by(solver: Solver) -> Allocator:
    return lambda asked: solver(asked.problem, asked.policy.objective, asked.prices, math.inf)


def served_by(
    client: Client,
    solver: str = DEFAULT_SOLVER,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    keep_routes: bool = True,
) -> Allocator:
    """The server keeps the loop's routes, which last. The gate's are new in almost every call."""

    @lru_cache(maxsize=1)
    def id_of(_: Routes | None) -> str:
        return secrets.token_hex(16) if keep_routes else ""

    def allocator(request: AllocationRequest) -> Allocation:
        return client.allocate(
            request.topology,
            request.demands,
            routes=request.routes,
            objective=request.policy.objective,
            solver=solver,
            headroom=request.policy.headroom,
            prices=request.prices,
            overhead=request.problem.overhead,
            routes_id=id_of(request.routes),
            timeout_s=timeout_s,
        )

    return allocator


def served_models(
    client: Client,
    policy: Policy,
    solver: str = DEFAULT_SOLVER,
    timeout_s: float = DEFAULT_TIMEOUT_S,
) -> Models:
    predictor = partial(client.predict_delays, timeout_s=timeout_s)
    return Models(served_by(client, solver, timeout_s, keep_routes=False), predictor, policy)
