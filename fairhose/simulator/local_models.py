"""The gate's two models in this process, for use without a server."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from fairhose.allocation.answer import DEFAULT_SOLVER
from fairhose.controller.inference import solved_by
from fairhose.controller.loop import Policy
from fairhose.controller.routing.gate.evaluation import Models
from fairhose.models.solvers import load_solver
from fairhose.queueing.network import Flows, Network
from fairhose.queueing.prediction import Prediction

if TYPE_CHECKING:
    from fairhose.models.delay.predictor import DelayModel


def local_models(policy: Policy) -> Models:
    return Models(solved_by(load_solver(DEFAULT_SOLVER)), predict_locally, policy)


def predict_locally(network: Network, candidates: Sequence[Flows]) -> list[Prediction]:
    return [_delay_model().predict(network, flows) for flows in candidates]


@cache
def _delay_model() -> "DelayModel":
    """Loaded on first use: torch takes seconds to import."""
    from fairhose.models.delay.predictor import DelayModel

    return DelayModel()
