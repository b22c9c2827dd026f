"""The gate's rules, applied to the evaluations before and after a change."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fairhose.allocation.answer import Objective
from fairhose.allocation.problem import BIT_PER_SECOND
from fairhose.controller.routing import placement
from fairhose.controller.routing.changes import RouteChange
from fairhose.controller.routing.gate.evaluation import Evaluation
from fairhose.controller.routing.gate.queues import FabricQueues
from fairhose.fabric.keys import find, take
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Flags, Floats

GAIN_MARGIN = 0.03
TIE = 0.01  # a loss this small ties. It is below the margin, so no change can undo another.
DELAY_MARGIN = 0.2
MUCH_WORSE = 2.0
# Times are counted in frames on the slowest link, so that the gate decides alike at any speed.
# Only objectives count propagation. The other rules compare waits, so distance changes no verdict.
HARMLESS_FRAMES = 10

_SAME_WAIT = 0.05

Finding = Literal["accepted", "vetoed", "pointless", "unknown"]


@dataclass(frozen=True, eq=False)
class Assessment:
    change: RouteChange
    finding: Finding
    reason: str
    before: Evaluation | None = None
    after: Evaluation | None = None
    gain: float = 0.0  # relative, in the allocation's objective
    relief: float = 0.0  # relative, in delay

    @property
    def merit(self) -> tuple[float, float]:
        """Gains within a percent of each other tie, and delay decides."""
        return (round(self.gain, 2) if abs(self.gain) >= GAIN_MARGIN else 0.0), self.relief


def objectives_ms(fabric: Fabric) -> Floats:
    return np.array([tenant.delay_objective_ms or np.inf for tenant in fabric.tenants])


def assess(
    fabric: Fabric, change: RouteChange, before: Evaluation, after: Evaluation, objective: Objective
) -> Assessment:
    frame_ms = 1e3 * FabricQueues(fabric, before.state.topology).frame_s
    near = _neighbours(before, after)
    gain = _gain(before, after, near, objective)
    relief = _relief(fabric, before, after, near, frame_ms)

    def found(finding: Finding, reason: str) -> Assessment:
        return Assessment(change, finding, reason, before, after, gain, relief)

    if broken := _broken_minimum(fabric, before, after):
        return found("vetoed", broken)
    if doubt := after.doubt or before.doubt:
        return found("unknown", doubt)
    if harm := _harm(fabric, before, after, frame_ms):
        return found("vetoed", harm)
    if change.drain:
        return found("accepted", "every minimum and delay objective holds without it")
    if gain >= GAIN_MARGIN:
        return found("accepted", f"the pairs that it affects gain {gain:.0%}")
    if gain < -TIE:
        return found("pointless", f"the pairs that it affects lose {-gain:.0%}")
    if relief >= DELAY_MARGIN:
        return found("accepted", f"rates tie, and delay falls by {relief:.0%}")
    margins = f"{GAIN_MARGIN:.0%} in rates nor {DELAY_MARGIN:.0%} in delay"
    return found("pointless", f"it gains neither {margins}")


def _neighbours(before: Evaluation, after: Evaluation) -> Flags:
    """The pairs on a link that some route leaves or joins."""
    state, problem = before.state, before.problem
    old, new = state.routes.share, after.state.routes.share
    trunks = placement.Trunks(state.topology, state.routes, np.zeros(len(old)))
    touched = np.zeros(trunks.capacity.shape, bool)
    route, plane = np.nonzero(old != new)
    touched[trunks.nodes[route], plane[:, None]] = True
    touched &= np.isfinite(trunks.capacity)
    near = (touched[trunks.nodes].any(axis=1) & (old > 0)).sum(axis=1) > 0
    hosts = placement.host_pairs(state.topology, problem.src, problem.dst)[0]
    return take(near, *find(placement.route_keys(state.routes), hosts), False)


def _gain(before: Evaluation, after: Evaluation, near: Flags, objective: Objective) -> float:
    """The change in the objective, relative to the pairs that have a stake in it.

    Relative to all pairs, no move in a large fabric would clear a margin, and the solver's own
    error on distant pairs would drown it.
    """
    old, new = (np.maximum(o.allocation.rate, BIT_PER_SECOND) for o in (before, after))
    growth = np.log(new / old)
    noise = np.clip(np.nan_to_num(before.allocation.gap + after.allocation.gap), 1e-4, 0.05)
    held = np.minimum(old, new) < 0.999 * before.problem.demand
    stake = (near & held) | (np.abs(growth) > noise)
    if not stake.any():
        return 0.0
    if objective == "throughput":
        return float(new[stake].sum() / old[stake].sum() - 1)
    return float(np.expm1(np.average(growth[stake], weights=before.problem.weight[stake])))


def _relief(
    fabric: Fabric, before: Evaluation, after: Evaluation, near: Flags, frame_ms: float
) -> float:
    """The fall in delay: of the tenants past their objectives, or else of the neighbours."""
    old, new = before.wait_ms(fabric), after.wait_ms(fabric)
    if old is None or new is None or not near.any():
        return 0.0
    objective = objectives_ms(fabric)[before.tenant]
    allowed = np.maximum(objective - before.propagation_ms(fabric), 0)
    if (late := near & (old > allowed)).any():
        excess = [
            (np.maximum(ms[late] - allowed[late], 0) / objective[late]).sum() for ms in (old, new)
        ]
        return float(1 - excess[1] / excess[0])
    was, now = (np.average(ms[near], weights=before.problem.weight[near]) for ms in (old, new))
    return float(1 - now / was) if was - now > frame_ms else 0.0


def _broken_minimum(fabric: Fabric, before: Evaluation, after: Evaluation) -> str | None:
    lost = before.problem.floor * 0.999 - after.problem.floor
    if not (lost > 0).any():
        return None
    pair, problem = lost.argmax(), after.problem
    src, dst = fabric.vms[problem.src[pair]], fabric.vms[problem.dst[pair]]
    rates = f"{problem.floor[pair]:.3g} of its minimum of {problem.promised[pair]:.3g} Mbit/s"
    return f"{src} to {dst} would be left {rates}"


def _harm(fabric: Fabric, before: Evaluation, after: Evaluation, frame_ms: float) -> str | None:
    """A tenant that is past its objective already may stay so, but not get slower."""
    old, new = (evaluation.tenant_delay_ms(len(fabric.tenants)) for evaluation in (before, after))
    waited, waits = before.tenant_wait_ms(fabric), after.tenant_wait_ms(fabric)
    objective = objectives_ms(fabric)
    allowed = np.where(old > objective, old + _SAME_WAIT * waited, objective)
    tolerated = np.maximum(MUCH_WORSE * waited, HARMLESS_FRAMES * frame_ms)
    harm = np.where(np.isinf(objective), waits / tolerated, new / allowed)
    if not (harm > 1).any():
        return None
    worst = int(np.nanargmax(harm))
    rise = f"the delay of {fabric.tenants[worst].name} would go from {old[worst]:.3g}"
    rise += f" to {new[worst]:.3g} ms"
    if np.isfinite(objective[worst]):
        return f"{rise}, past its objective of {objective[worst]:g} ms"
    rise += f", more than {MUCH_WORSE:g} times as long"
    if fabric.link_delay_ms:
        rise += f" apart from propagation ({waited[worst]:.3g} to {waits[worst]:.3g} ms)"
    return rise
