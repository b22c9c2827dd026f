"""Whether a change did what was expected, by what the pairs that it affects then really sent."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fairhose.allocation.answer import Objective
from fairhose.allocation.problem import BIT_PER_SECOND
from fairhose.controller.loop import State
from fairhose.controller.routing import placement
from fairhose.controller.routing.changes import RouteChange, shares_in
from fairhose.controller.routing.gate.evaluation import Evaluation
from fairhose.fabric.keys import Keys, find, take
from fairhose.fabric.model import Fabric
from fairhose.fabric.propagation import longest_round_trip_s
from fairhose.fabric.topology import Flags, Floats

MEASURED_INTERVALS = 2
WORSE = 0.1

_AFFECTED = 0.02
_COLLAPSE = 0.5  # a pair that was not held back may vary; only a fall below this counts
_BELOW_FLOORS = 0.2
_MOST = 8.0  # one pair that stops or starts must not outweigh all the others
_SETTLING_ROUND_TRIPS = 20
_MOST_SETTLING_INTERVALS = 20  # well inside the hold-down after a move


def settling_intervals(fabric: Fabric, interval_s: float) -> int:
    """How long TCP may take to find its new rate. These intervals are not counted."""
    needed = math.ceil(_SETTLING_ROUND_TRIPS * longest_round_trip_s(fabric) / interval_s)
    return min(max(needed, 1), _MOST_SETTLING_INTERVALS)


@dataclass(frozen=True, eq=False)
class RollbackCheck:
    undo: RouteChange
    keys: Keys
    weight: Floats
    floor_mbps: Floats
    held: Flags
    before_mbps: Floats
    settling: int  # intervals
    seen_mbps: tuple[Floats, ...] = ()

    @classmethod
    def of(
        cls,
        change: RouteChange,
        before: Evaluation,
        after: Evaluation,
        latest: State,
        settling: int,
    ) -> "RollbackCheck":
        """`latest` has the last measurements under the old routes.

        They count only up to the present limits: a link may have slowed since they were taken.
        """
        problem, old, new = before.problem, before.allocation.rate, after.allocation.rate
        hosts = placement.host_pairs(latest.topology, problem.src, problem.dst)[0]
        moved = find(placement.route_keys(change.moves), hosts)[1]
        affected = moved | (np.abs(new - old) > _AFFECTED * old)
        keys = before.state.estimates.keys[affected]
        row = find(latest.estimates.keys, keys)
        limit = take(latest.limits.mbps, *find(latest.limits.keys, keys), np.inf)
        old_routes = replace(change.moves, share=shares_in(latest.routes, change.moves))
        return cls(
            replace(change, moves=old_routes),
            keys,
            problem.weight[affected],
            problem.floor[affected],
            take(latest.estimates.greedy, *row, False),
            np.minimum(take(latest.estimates.sent_mbps, *row, 0.0), limit),
            settling,
        )

    def after_interval(self, state: State) -> "RollbackCheck":
        sent = take(state.estimates.sent_mbps, *find(state.estimates.keys, self.keys), 0.0)
        return replace(self, seen_mbps=(*self.seen_mbps, sent))

    @property
    def over(self) -> bool:
        return len(self.seen_mbps) >= self.settling + MEASURED_INTERVALS

    def outcome(self, objective: Objective) -> tuple[bool, str]:
        """Whether things got worse, and what was measured."""
        old, seen = self.before_mbps, np.mean(self.seen_mbps[self.settling :], axis=0)
        said = f"the pairs that it affects sent {old.sum():.3g} Mbit/s before"
        said += f" and {seen.sum():.3g} after"
        new = np.where(self.held | (seen < _COLLAPSE * old), seen, old)
        ratio = np.clip((new + BIT_PER_SECOND) / (old + BIT_PER_SECOND), 1 / _MOST, _MOST)
        if objective == "throughput":
            growth = (new.sum() + BIT_PER_SECOND) / (old.sum() + BIT_PER_SECOND)
        else:
            growth = np.exp(np.average(np.log(ratio), weights=self.weight))
        had = np.minimum(self.floor_mbps, old)
        if (lost := np.maximum(had - new, 0).sum()) > _BELOW_FLOORS * had.sum():
            return True, f"{said}, and fell {lost:.3g} below their minimums"
        if growth < 1 - WORSE:
            return True, f"{said}, a loss of {1 - growth:.0%} in the objective"
        return False, said
