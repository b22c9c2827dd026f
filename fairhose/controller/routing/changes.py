"""A change of routes as data: applying it, naming it, and reading it from an operator's words."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fairhose.controller.loop import State
from fairhose.controller.routing import placement
from fairhose.errors import InputError
from fairhose.fabric.keys import ends, find, pair_keys
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Floats, Routes
from fairhose.formats.document import unknown
from fairhose.formats.text import canonical

Cause = Literal[
    "operator", "held back", "hot uplink", "delay objective", "link back", "failure", "minimum"
]
Move = tuple[str, str, str]  # the sending host, the receiving host, and a spine

_MOVES_NAMED = 3


@dataclass(frozen=True, eq=False)
class RouteChange:
    cause: Cause
    moves: Routes  # sorted, like every table of routes
    drain: placement.Spine | None = None
    undrain: placement.Spine | None = None

    def applied_to(self, state: State) -> State:
        """Pairs of hosts that have since fallen silent are left out."""
        if self.drain:
            state = replace(state, drained=state.drained | {self.drain})
        if self.undrain:
            state = replace(state, drained=state.drained - {self.undrain})
        row, found = find(placement.route_keys(state.routes), placement.route_keys(self.moves))
        share = state.routes.share.copy()
        share[row[found]] = self.moves.share[found]
        routes = placement.repaired(state.usable, replace(state.routes, share=share))
        return replace(state, routes=routes)

    def describe(self, fabric: Fabric, before: Routes) -> str:
        for verb, spine in (("drain", self.drain), ("undrain", self.undrain)):
            if spine:
                return f"{verb} {fabric.spines[spine[0]][spine[1]]}"
        old = shares_in(before, self.moves)
        named = []
        for row in range(min(len(old), _MOVES_NAMED)):
            src, dst = self.moves.src_host[row], self.moves.dst_host[row]
            was, now = (_spines(fabric, src, share[row]) for share in (old, self.moves.share))
            named.append(f"{fabric.hosts[src]} to {fabric.hosts[dst]}: {was} -> {now}")
        if len(old) > _MOVES_NAMED:
            named.append(f"and {len(old) - _MOVES_NAMED:,} more")
        return "; ".join(named) or "none"


def shares_in(table: Routes, wanted: Routes) -> Floats:
    """The shares that `table` gives the pairs of `wanted`; zeros for those that it lacks."""
    row, found = find(placement.route_keys(table), placement.route_keys(wanted))
    share = np.zeros_like(wanted.share)
    share[found] = table.share[row[found]]
    return share


def moves_between(before: Routes, after: Routes) -> Routes:
    """The rows of `after` that `before` has too, but with other shares."""
    old = shares_in(before, after)
    return after.subset(old.any(axis=1) & (old != after.share).any(axis=1))


def named_routes(fabric: Fabric, state: State, moves: Iterable[Move]) -> Routes:
    """A VM stands for its host. A pair that is named with several spines is split evenly."""
    topology, weights = state.usable, dict[int, Floats]()
    active = placement.route_keys(state.routes)
    for src_name, dst_name, spine in moves:
        hosts = np.array([_host(fabric, src_name), _host(fabric, dst_name)], np.int32)
        leaves, (pod, plane) = topology.host_leaf[hosts], _spine(fabric, spine)
        pair = f"{fabric.hosts[hosts[0]]!r} to {fabric.hosts[hosts[1]]!r}"
        key = pair_keys(hosts[:1], hosts[1:])
        if leaves[0] == leaves[1]:
            raise InputError(f"{pair} stays inside {fabric.leaves[leaves[0]]!r}, and uses no spine")
        if pod not in topology.leaf_pod[leaves]:
            raise InputError(f"{pair} cannot use {spine!r}, which is in another pod")
        if not placement.planes_up(topology, leaves[:1], leaves[1:])[0, plane]:
            raise InputError(f"{pair} cannot use {spine!r}: it is drained, or a link is down")
        if not find(active, key)[1][0]:
            raise InputError(f"{pair} carries no traffic, so it has no route to change")
        weights.setdefault(int(key[0]), np.zeros(topology.planes))[plane] = 1
    keys = sorted(weights)
    shares = np.array([weights[key] for key in keys]).reshape(-1, topology.planes)
    return Routes(*ends(np.array(keys, np.int64)), placement.in_buckets(shares))


def proposal(fabric: Fabric, state: State, moves: Iterable[Move]) -> RouteChange:
    changed = moves_between(state.routes, named_routes(fabric, state, moves))
    if not len(changed.share):
        raise InputError("nothing to change: the traffic already takes these routes")
    return RouteChange("operator", changed)


def draining(fabric: Fabric, state: State, name: str) -> RouteChange:
    spine = _spine(fabric, name)
    if spine in state.drained:
        raise InputError(f"{name!r} is already drained")
    if placement.without_spines(state.topology, state.drained | {spine}) is state.topology:
        raise InputError(f"draining {name!r} would leave some leaves without a path between them")
    return RouteChange("operator", placement.no_routes(state.topology.planes), drain=spine)


def undraining(fabric: Fabric, state: State, name: str) -> RouteChange:
    spine = _spine(fabric, name)
    if spine not in state.drained:
        raise InputError(f"{name!r} is not drained")
    return RouteChange("operator", placement.no_routes(state.topology.planes), undrain=spine)


def _host(fabric: Fabric, name: str) -> int:
    name = canonical(name)
    if name in fabric.host_index:
        return fabric.host_index[name]
    if name in fabric.vm_index:
        return int(fabric.topology.vm_host[fabric.vm_index[name]])
    raise InputError(unknown("host or VM", name, (*fabric.hosts, *fabric.vms)))


def _spine(fabric: Fabric, name: str) -> placement.Spine:
    name = canonical(name)
    if name not in fabric.spine_place:
        raise InputError(unknown("spine", name, fabric.spine_place))
    return fabric.spine_place[name]


def _spines(fabric: Fabric, host: int, share: Floats) -> str:
    names = fabric.spines[fabric.topology.leaf_pod[fabric.topology.host_leaf[host]]]
    parts = [(name, part) for name, part in zip(names, share, strict=True) if part]
    return " + ".join(name if part == 1 else f"{name} {part:.0%}" for name, part in parts)
