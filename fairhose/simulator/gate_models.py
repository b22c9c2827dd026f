"""The gate's two models for use without a controller: in this process, or behind a server."""

import math
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from fairhose.allocation.problem import Allocation
from fairhose.client import DEFAULT_TIMEOUT_S, Client
from fairhose.controller.assembly import served_by
from fairhose.controller.loop import AllocationRequest, Policy
from fairhose.controller.routing.gate.evaluation import Models
from fairhose.controller.settings import Settings
from fairhose.models.solvers import DEFAULT_SOLVER, load_solver
from fairhose.queueing.network import Flows, Network
from fairhose.queueing.prediction import Prediction

if TYPE_CHECKING:
    from fairhose.models.delay.predictor import DelayModel


def local_models(policy: Policy, solver: str = DEFAULT_SOLVER) -> Models:
    solve = load_solver(solver)

    def allocator(request: AllocationRequest) -> Allocation:
        return solve(request.problem, request.policy.objective, request.prices, math.inf)

    return Models(allocator, predict_locally, policy)


def served_models(client: Client, policy: Policy) -> Models:
    return Models(served_by(client, Settings(), DEFAULT_TIMEOUT_S), client.predict_delays, policy)


def predict_locally(network: Network, candidates: Sequence[Flows]) -> list[Prediction]:
    return [_delay_model().predict(network, flows) for flows in candidates]


@cache
def _delay_model() -> "DelayModel":
    """Loaded on first use: torch takes seconds to import."""
    from fairhose.models.delay.predictor import DelayModel

    return DelayModel()
