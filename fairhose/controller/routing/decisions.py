"""The decision log: every change of route that was weighed or made, and why."""

import logging
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from fairhose.controller.routing.gate.evaluation import Evaluation
from fairhose.controller.routing.gate.verdicts import Assessment, Finding
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Routes

log = logging.getLogger(__name__)

KEPT = 100
MOST_TENANTS = 64  # in one entry: those whose delay changes most

Verdict = Literal[
    "accepted",  # offline, where nothing is applied
    "applied",
    "forced",  # by an operator, against the gate
    "required",  # by a failure or a minimum; the model was not asked
    "rejected",
    "passed over",  # for a better candidate
    "postponed",
    "withheld",  # accepted by a controller that only observes
    "kept",
    "rolled back",
]
_VERDICTS: dict[Finding, Verdict] = {
    "accepted": "accepted",
    "vetoed": "rejected",
    "pointless": "rejected",
    "unknown": "postponed",
}
# Of one tenant: `delay_ms`, `loss` and `mbps`, each before and after, and `objective_ms`.
Forecast = dict[str, Any]


@dataclass(frozen=True)
class Decision:
    clock_s: float
    change: str
    cause: str
    verdict: Verdict
    reason: str
    gain: float | None = None
    tenants: dict[str, Forecast] = field(default_factory=dict)
    times: int = 1

    @classmethod
    def on(cls, fabric: Fabric, routes: Routes, found: Assessment, most: int | None) -> "Decision":
        """A decision without its time or outcome yet, with forecasts for `most` tenants."""
        change, verdict = found.change, _VERDICTS[found.finding]
        decision = cls(0.0, change.describe(fabric, routes), change.cause, verdict, found.reason)
        if not (found.before and found.after):
            return decision
        tenants = forecasts(fabric, found.before, found.after, most)
        return replace(decision, gain=found.gain, tenants=tenants)


def forecasts(
    fabric: Fabric, before: Evaluation, after: Evaluation, most: int | None = None
) -> dict[str, Forecast]:
    """For the tenants that send. What the model did not predict is None."""
    count = len(fabric.tenants)
    columns = {
        "delay_ms": np.stack([o.tenant_delay_ms(count) for o in (before, after)], axis=1),
        "loss": np.stack([o.tenant_loss(count) for o in (before, after)], axis=1),
        "mbps": np.stack([np.bincount(o.tenant, o.sent_mbps, count) for o in (before, after)], 1),
    }
    active = np.unique(before.tenant)
    shift = np.abs(np.diff(columns["delay_ms"][active], axis=1)).ravel()
    return {
        fabric.tenants[tenant].name: {"objective_ms": fabric.tenants[tenant].delay_objective_ms}
        | {
            name: [float(value) if np.isfinite(value) else None for value in column[tenant]]
            for name, column in columns.items()
        }
        for tenant in np.sort(active[np.argsort(-shift, kind="stable")[:most]])
    }


class DecisionLog:
    def __init__(self) -> None:
        self.entries: deque[Decision] = deque(maxlen=KEPT)
        self.counts: Counter[str] = Counter()  # by verdict, since the start

    def add(self, decision: Decision) -> Decision:
        """A refusal that repeats an earlier one replaces it, so that it crowds nothing out."""
        log.info("routing decision", extra={"decision": vars(decision)})
        self.counts[decision.verdict] += 1
        if decision.verdict in ("rejected", "postponed", "withheld", "passed over"):
            same = decision.change, decision.cause, decision.verdict
            for earlier in [e for e in self.entries if (e.change, e.cause, e.verdict) == same]:
                self.entries.remove(earlier)
                decision = replace(decision, times=earlier.times + 1)
        self.entries.append(decision)
        return decision
