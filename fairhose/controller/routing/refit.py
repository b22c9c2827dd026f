"""Moves and splits routes until the links can carry their floors. This needs no approval."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fairhose.allocation.problem import Problem, build_problem
from fairhose.controller.routing import placement
from fairhose.controller.routing.placement import BUCKETS, FITS, TrunkArrays, Trunks
from fairhose.fabric.topology import Demands, Floats, Routes, Topology

# Of a link's rate, or of the floors that move. Rounding to buckets alone can gain less.
_WORTH_MOVING = 0.005


def refitted(
    topology: Topology,
    demands: Demands,
    routes: Routes,
    headroom: float,
    earlier: Problem | None = None,
) -> tuple[Routes, Problem]:
    """Routes that carry these demands' floors, and the problem on them. Often `routes` itself."""

    def problem_on(chosen: Routes) -> Problem:
        if not demands.mbps.all():  # silent pairs have no route, and take their leaf's default
            chosen = placement.routes_for(topology, demands.src, demands.dst, chosen)
        return build_problem(topology, demands, chosen, headroom, earlier)

    problem = problem_on(routes)
    if problem.shortfall_mbps(problem.floor) <= 0:
        return routes, problem
    needed_mbps = placement.per_route(topology, routes, demands.src, demands.dst, problem.promised)
    moved = fit_floors(topology, routes, needed_mbps)
    return moved, problem if moved is routes else problem_on(moved)


def fit_floors(topology: Topology, routes: Routes, needed_mbps: Floats) -> Routes:
    """Moves routes off the links that cannot carry their floors, pinning where it can.

    The last resort is the default spread, under which admission has shown that all floors fit.
    Returns `routes` itself when no move is worth making.
    """
    present = Trunks(topology, routes, needed_mbps)
    tried = [present]
    for trunks in _placements(topology, routes, present):
        if not trunks.overloaded().any():
            return replace(routes, share=trunks.share)
        tried.append(trunks)

    best, rounded = min(tried, key=Trunks.fullness), FITS + (topology.planes - 1) / BUCKETS
    if best.fullness() <= rounded:
        worth_it = present.fullness() > min(best.fullness() + _WORTH_MOVING, rounded)
    else:  # a failure has taken capacity that was sold
        best = min(tried, key=Trunks.overload_mbps)
        moved_mbps = needed_mbps[(best.share != routes.share).any(axis=1)].sum()
        worth_it = present.overload_mbps() - best.overload_mbps() > _WORTH_MOVING * moved_mbps
    return replace(routes, share=best.share) if worth_it else routes


def _placements(topology: Topology, routes: Routes, trunks: Trunks) -> Iterator[Trunks]:
    """Other placements for overloaded trunks, from the fewest splits to the most."""
    if not trunks.overloaded().any():
        return
    yield (trunks := _relieved(topology, routes, trunks))
    leaf = topology.host_leaf
    rates = topology.plane_mbps(leaf[routes.src_host], leaf[routes.dst_host])
    may_spread = rates.any(axis=1) & (trunks.mbps > 0)
    # Spreading the routes of one overloaded switch can overload the next.
    while (chosen := trunks.overloaded()[trunks.nodes].any(axis=(1, 2)) & may_spread).any():
        share, may_spread = trunks.share.copy(), may_spread & ~chosen
        share[chosen] = placement.in_buckets(rates[chosen])
        yield (trunks := Trunks(topology, replace(routes, share=share), trunks.mbps))
    yield _relieved(topology, routes, trunks)


def _relieved(topology: Topology, routes: Routes, trunks: Trunks) -> Trunks:
    """After the routes on overloaded links have moved, the largest first."""
    trunks = Trunks(topology, replace(routes, share=trunks.share), trunks.mbps)
    overloaded = trunks.overloaded()[trunks.nodes].any(axis=1)  # [routes, planes]
    crowded = np.flatnonzero((overloaded & (trunks.share > 0)).any(axis=1))
    crowded = crowded[np.argsort(-trunks.mbps[crowded], kind="stable")]
    for may_split in (False, True):
        _relieve(trunks.arrays(), crowded, may_split)
    return trunks


@njit(cache=True, nogil=True)
def _relieve(trunks: TrunkArrays, routes: NDArray[np.intp], may_split: bool) -> None:
    """Each route on an overloaded link goes to the plane with most room, or to all by room."""
    nodes, capacity, load, share, mbps = trunks
    planes = share.shape[1]
    room = np.empty(planes)
    for route in routes:
        crowded, best, total = False, 0, 0.0
        for plane in range(planes):
            free, used = np.inf, share[route, plane] > 0
            for node in nodes[route]:
                free = min(free, capacity[node, plane] - load[node, plane])
                crowded |= used and load[node, plane] > capacity[node, plane] * FITS
            room[plane] = max(free + mbps[route] * share[route, plane], 0.0)
            best, total = plane if room[plane] > room[best] else best, total + room[plane]
        if crowded and room[best] > 0 and room[best] * FITS >= mbps[route]:
            for plane in range(planes):
                placement.set_share(trunks, route, plane, 1.0 if plane == best else 0.0)
        elif crowded and may_split and total > 0:
            reached, dealt = 0.0, 0
            for plane in range(planes):
                reached += room[plane]
                edge = round(reached / total * BUCKETS)
                placement.set_share(trunks, route, plane, (edge - dealt) / BUCKETS)
                dealt = edge


def warm_up(topology: Topology) -> None:
    routes = placement.no_routes(topology.planes)
    _relieved(topology, routes, Trunks(topology, routes, np.empty(0)))
    placement.in_buckets(routes.share)
