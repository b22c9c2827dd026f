"""A few placements that may be better than the present one. The gate decides whether they are.

Routes are balanced by what they would send if traffic could spread over all spines. What they send
now would not do: a full link looks the same whether two pairs want it or twenty.
"""

from dataclasses import replace

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fairhose.controller.loop import State
from fairhose.controller.routing import placement, refit
from fairhose.controller.routing.changes import Cause, RouteChange, moves_between
from fairhose.controller.routing.gate.evaluation import Evaluation, Models
from fairhose.controller.routing.gate.verdicts import objectives_ms
from fairhose.controller.routing.placement import set_share
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Flags, Floats, Routes, Topology

HOT = 0.8  # of a link's rate
MOST_MOVES = 512  # in one change; each may cost a leaf one more flow

_BETTER = 0.02  # of a link's rate: the least that a move must take off the fullest link of a path
_AVOIDED = 100  # a link that a drain should avoid is made to look this many times full

Step = tuple[int, int]  # a row of the routes, and the plane that it moves to


def search(
    models: Models, fabric: Fabric, now: Evaluation, barred: Flags, link_back: bool
) -> list[RouteChange]:
    """`barred` is [routes, planes]: the moves that may not be made."""
    return _distinct(_for_rates(models, now, barred, link_back) + _for_delay(fabric, now, barred))


def around_drain(fabric: Fabric, now: Evaluation, drain: RouteChange) -> list[RouteChange]:
    """The displaced routes on their default spines, on the emptiest, or clear of objectives."""
    state = drain.applied_to(now.state)
    displaced = (state.routes.share != now.state.routes.share).any(axis=1)
    sent, free = now.per_route(now.sent_mbps), np.zeros(state.routes.share.shape, bool)
    plans = [_balance(placement.Trunks(state.usable, state.routes, sent), displaced, free)]

    with_objective = now.per_route(np.isfinite(objectives_ms(fabric))[now.tenant].astype(float))
    avoided = placement.Trunks(state.usable, state.routes, with_objective).load[:-1] > 0
    trunks = placement.Trunks(state.usable, state.routes, sent)
    trunks.load[:-1] += avoided * trunks.capacity[:-1] * _AVOIDED
    plans.append(_balance(trunks, displaced & (with_objective == 0), free))
    return _distinct([drain, *(replace(drain, moves=_moves(state.routes, p)) for p in plans if p)])


def _distinct(changes: list[RouteChange]) -> list[RouteChange]:
    by_moves = {b"".join(a.tobytes() for a in vars(c.moves).values()): c for c in changes}
    return list(by_moves.values())


def _for_rates(
    models: Models, now: Evaluation, barred: Flags, link_back: bool
) -> list[RouteChange]:
    state = now.state
    trunks = placement.Trunks(state.usable, state.routes, now.per_route(now.sent_mbps))
    heat = _heat(trunks)
    movable = ((heat >= HOT) | link_back) & ~barred.all(axis=1)
    if not movable.any():
        return []
    spread = models.allocation(state, None, models.problem(state, None)).rate
    wanted = now.per_route(np.minimum(np.maximum(spread, now.problem.floor), now.offered_mbps))
    held = now.per_route(now.held.astype(float)) > 0

    def balanced(bars: Flags) -> list[Step]:
        return _balance(placement.Trunks(state.usable, state.routes, wanted), movable, bars)

    if not (steps := balanced(barred)):
        return []
    # The delay model may veto the boldest plan, so a smaller and a different one go with it.
    without_first = barred.copy()
    without_first[steps[0]] = True
    plans = [steps, steps[: len(steps) // 4 + 1], balanced(without_first)[:1]]
    changes = []
    for plan in (*plans, _back_to_default(state, trunks, barred)):
        if plan:
            first = plan[0][0]
            cause: Cause = "held back" if held[first] and heat[first] >= HOT else "hot uplink"
            moves = _moves(state.routes, plan)
            changes.append(RouteChange("link back" if link_back else cause, moves))
    return changes


def _for_delay(fabric: Fabric, now: Evaluation, barred: Flags) -> list[RouteChange]:
    """Late pairs leave for the emptiest spine, or the heaviest neighbour of the latest does."""
    if now.delay_s is None:
        return []
    state, sent = now.state, now.per_route(now.sent_mbps)
    of_objective = 1e3 * now.delay_s / objectives_ms(fabric)[now.tenant]
    lateness = now.per_route(np.maximum(of_objective - 1, 0))
    if not (late := lateness > 0).any():
        return []
    trunks = placement.Trunks(state.usable, state.routes, sent)
    latest = lateness.argmax()
    same_switch = (trunks.nodes == trunks.nodes[latest]) & (trunks.nodes < len(trunks.load) - 1)
    beside = same_switch.any(axis=1) & (state.routes.share @ state.routes.share[latest] > 0)
    plans = (
        _balance(trunks, late, barred),
        _balance(placement.Trunks(state.usable, state.routes, sent), beside & ~late, barred)[:1],
    )
    return [RouteChange("delay objective", _moves(state.routes, plan)) for plan in plans if plan]


def _back_to_default(state: State, trunks: placement.Trunks, barred: Flags) -> list[Step]:
    """After a large failure has ended: the pinned routes whose default path is emptier.

    A route on its default needs no flow, so there may be any number of these.
    """
    t, routes = state.usable, state.routes
    default = placement.default_plane(t, t.host_leaf[routes.src_host], routes.dst_host)
    every = np.arange(len(default))
    full = _fullness(trunks).sum(axis=1)  # not the fullest link, which is often the far one
    emptier = full[every, default] < (full * routes.share).sum(axis=1) - _BETTER
    rows = np.flatnonzero(emptier & (routes.share.max(axis=1) == 1) & ~barred[every, default])
    steps = zip(rows.tolist(), default[rows].tolist(), strict=True)
    return list(steps) if len(rows) > MOST_MOVES else []


def _fullness(trunks: placement.Trunks) -> Floats:
    """[routes, links of a path, planes]"""
    full = np.divide(trunks.load, trunks.capacity, out=0 * trunks.load, where=trunks.capacity > 0)
    return full[trunks.nodes]


def _heat(trunks: placement.Trunks) -> Floats:
    """How full the fullest link of each route is."""
    return (_fullness(trunks).max(axis=1) * (trunks.share > 0)).max(axis=1)


def _balance(trunks: placement.Trunks, movable: Flags, barred: Flags) -> list[Step]:
    """Pins routes, the largest on the fullest links first, wherever their path is then emptier."""
    rows = np.flatnonzero(movable & (trunks.mbps > 0))
    rows = rows[np.lexsort((-trunks.mbps[rows], -_heat(trunks)[rows].round(2)))]
    planes = np.full(len(rows), -1)
    _pin(trunks.arrays(), rows, barred, planes)
    return list(zip(rows[planes >= 0].tolist(), planes[planes >= 0].tolist(), strict=True))


@njit(cache=True, nogil=True)  # a loop in Python would keep the interpreter from the control loop
def _pin(
    trunks: placement.TrunkArrays, routes: NDArray[np.intp], barred: Flags, chosen: NDArray[np.intp]
) -> None:
    nodes, capacity, load, share, mbps = trunks
    moves = 0
    for turn, route in enumerate(routes):
        now, best, least = 0.0, -1, np.inf
        for plane in range(share.shape[1]):
            then, part = 0.0, share[route, plane]
            for node in nodes[route]:
                rate = max(capacity[node, plane], 1e-12)
                now = max(now, load[node, plane] / rate if part > 0 else 0.0)
                full = (load[node, plane] + mbps[route] * (1 - part)) / rate
                then = max(then, full if capacity[node, plane] > 0 else np.inf)
            if then < least and not barred[route, plane]:
                best, least = plane, then
        if least < now - _BETTER and moves < MOST_MOVES:
            for plane in range(share.shape[1]):
                set_share(trunks, route, plane, 1.0 if plane == best else 0.0)
            chosen[turn], moves = best, moves + 1


def warm_up(topology: Topology) -> None:
    """Compiles the kernels, so that the first failure does not wait for that."""
    routes, nothing = placement.no_routes(topology.planes), np.empty(0)
    refit.warm_up(topology)
    _balance(placement.Trunks(topology, routes, nothing), nothing > 0, routes.share > 0)


def _moves(routes: Routes, steps: list[Step]) -> Routes:
    rows, planes = np.array(steps).T
    share = routes.share.copy()
    share[rows] = np.eye(share.shape[1])[planes]
    return moves_between(routes, replace(routes, share=share))
