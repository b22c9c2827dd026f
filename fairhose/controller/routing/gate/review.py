"""One review by the gate: allocate for every candidate, predict all in one call, and judge."""

from collections.abc import Sequence

import numpy as np

from fairhose.controller.loop import State
from fairhose.controller.routing import placement
from fairhose.controller.routing.changes import RouteChange
from fairhose.controller.routing.gate import candidates
from fairhose.controller.routing.gate.evaluation import Evaluation, Models
from fairhose.controller.routing.gate.verdicts import Assessment, assess, objectives_ms
from fairhose.errors import InputError, UnavailableError
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Flags

_RANK = {"accepted": 3, "unknown": 2, "pointless": 1, "vetoed": 0}


def review_proposal(
    models: Models, fabric: Fabric, state: State, change: RouteChange
) -> Assessment:
    if change.undrain:
        return Assessment(change, "accepted", "it moves nothing by itself")
    try:
        now = _present(models, state)
        changes = candidates.around_drain(fabric, now, change) if change.drain else [change]
        return _judged(models, fabric, now, changes)[0]
    except (InputError, UnavailableError) as error:
        return Assessment(change, "unknown", f"no allocation: {error}")


def review_candidates(
    models: Models, fabric: Fabric, state: State, barred: Flags, link_back: bool = False
) -> list[Assessment]:
    """The controller's own candidates, the best first. `barred` is [routes, planes]."""
    try:
        now = _present(models, state)
        if np.isfinite(objectives_ms(fabric)[now.tenant]).any():
            now = models.with_delays(fabric, [now])[0]  # to see who is past an objective
        changes = candidates.search(models, fabric, now, barred, link_back)
        return _judged(models, fabric, now, changes) if changes else []
    except (InputError, UnavailableError) as error:
        nothing = RouteChange("hot uplink", placement.no_routes(state.topology.planes))
        return [Assessment(nothing, "unknown", f"no allocation: {error}")]


def _present(models: Models, state: State) -> Evaluation:
    if state.plan and state.plan.request.routes is state.routes:
        return Evaluation(state, state.plan.request.problem, state.plan.allocation)
    return models.evaluate(state)


def _judged(
    models: Models, fabric: Fabric, now: Evaluation, changes: Sequence[RouteChange]
) -> list[Assessment]:
    evaluations = [models.evaluate(c.applied_to(now.state), refit=bool(c.drain)) for c in changes]
    now, *evaluations = models.with_delays(fabric, [now, *evaluations])
    assessments = [
        assess(fabric, change, now, evaluation, models.policy.objective)
        for change, evaluation in zip(changes, evaluations, strict=True)
    ]
    return sorted(assessments, key=lambda a: (_RANK[a.finding], a.merit), reverse=True)
