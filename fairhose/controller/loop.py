"""The control loop as functions of data. Real switches and the fluid simulator both drive it.

In each interval, `observe` turns what the counters show into estimates of demand, and `step` turns
those into routes, grants and limits.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from fairhose.allocation.answer import Allocation, Objective
from fairhose.allocation.problem import Problem, build_problem, with_overhead
from fairhose.allocation.promises import broken_promises
from fairhose.allocation.solve import allocate
from fairhose.controller.demand.estimates import Estimates, Usage, estimate
from fairhose.controller.demand.framing import Framing
from fairhose.controller.demand.grants import bookings_for
from fairhose.controller.demand.limits import Limits, Overheads, limits_for
from fairhose.controller.routing import placement
from fairhose.controller.routing.refit import refitted
from fairhose.errors import InputError, UnavailableError
from fairhose.fabric.keys import Keys, ends, find, pair_keys, take
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Demands, Floats, Indices, Routes, Topology

if TYPE_CHECKING:
    from fairhose.controller.routing.steering import Steering

_OVERBOOKED = 1.025  # half way into the default headroom
_NEARLY = 0.95


@dataclass(frozen=True)
class Policy:
    objective: Objective = "fair"
    headroom: float = 0.05
    routed: bool = True  # False where something else forwards, and is taken to spread evenly
    coloured: bool = False  # whether the hosts colour packets, and the switches honour that


@dataclass(frozen=True, eq=False)
class AllocationRequest:
    """One interval's problem, and the inputs from which a server builds the same one."""

    topology: Topology
    demands: Demands
    routes: Routes | None
    policy: Policy
    problem: Problem
    prices: Floats | None


Allocator = Callable[[AllocationRequest], Allocation]


@dataclass(frozen=True, eq=False)
class Plan:
    keys: Keys
    request: AllocationRequest
    allocation: Allocation
    fallback: str | None  # why the local price rule answered instead of the allocator
    refitted: bool  # whether routes moved to restore a minimum
    granting: Problem  # in which the grants were booked


@dataclass(frozen=True, eq=False)
class State:
    topology: Topology  # with links at their present rates
    estimates: Estimates
    routes: Routes
    limits: Limits
    drained: frozenset[placement.Spine] = frozenset()
    plan: Plan | None = None
    framing: Framing = field(default_factory=Framing)

    @classmethod
    def start(cls, topology: Topology, coloured: bool = False) -> "State":
        """On links that add no framing."""
        routes = placement.no_routes(topology.planes)
        return cls(topology, Estimates.none(), routes, Limits.none(topology, coloured))

    @classmethod
    def of(cls, fabric: Fabric, coloured: bool = False) -> "State":
        return replace(cls.start(fabric.topology, coloured), framing=Framing.of(fabric))

    @property
    def usable(self) -> Topology:
        """The links that routes may use."""
        return placement.without_spines(self.topology, self.drained)


def local_rule(request: AllocationRequest) -> Allocation:
    return allocate(request.problem, request.policy.objective, prices=request.prices)


def observe(state: State, usage: Usage) -> State:
    congested = np.empty(0, np.int64)
    if plan := state.plan:
        problem = plan.request.problem
        # A pair that started in between was measured over only a part of the interval.
        was_sending = take(state.estimates.sent_mbps, *find(state.estimates.keys, plan.keys), 0) > 0
        sent = take(usage.sent_mbps, *find(usage.keys, plan.keys), 0.0)
        load = problem.link_load(sent * was_sending)
        congested = plan.keys[problem.path_min(_OVERBOOKED * problem.capacity - load) < 0]
    return replace(
        state,
        estimates=estimate(state.estimates, usage, state.topology, congested),
        framing=state.framing.after(usage, state.topology.vm_min),
    )


def with_notices(state: State, keys: Keys, policy: Policy) -> State:
    """Marks those of these sorted pairs that a new plan could help. If none, returns `state`."""
    pairs, limits = state.estimates.including(keys), state.limits
    rows, listed = find(pairs.keys, keys)[0], find(limits.keys, keys)
    if policy.coloured:
        has = np.where(
            pairs.greedy[rows], *(take(c, *listed, 0) for c in (limits.mbps, limits.grant_mbps))
        )
    else:
        has = pairs.mbps[rows]
    helped = ~listed[1] | (has < _NEARLY * pairs.claims_mbps(state.topology, rows))
    helped &= ~pairs.noticed[rows]
    if not helped.any():
        return state
    return replace(state, estimates=state.estimates.with_notices(keys[helped]))


def step(
    fabric: Fabric,
    state: State,
    allocator: Allocator,
    policy: Policy,
    steering: "Steering | None",
    now_s: float,
) -> State:
    """Takes in the moves that the gate has approved, plans, and shows the gate the new plan.

    What to install is in the new state's `limits` and `routes`.
    """
    before = steering.before_plan(fabric, state, now_s) if steering else state
    after = replan(before, allocator, policy)
    if steering:
        steering.after_plan(fabric, before, after, now_s)
    return after


def replan(state: State, allocator: Allocator, policy: Policy) -> State:
    """New routes, grants and limits for the present estimates. No answer is trusted unchecked.

    A pair that was just noticed is granted as if it wanted its whole minimum. Unless packets are
    coloured, that is also allocated to it, since nothing else makes the others give way.
    """
    topology, active, before = state.usable, state.estimates, state.limits
    if not (policy.routed or topology.planes_alike):
        topology = topology.evenly_used()
    pairs = active.including(before.keys[before.grant_mbps > 0])
    is_active = find(active.keys, pairs.keys)[1]
    owed = np.zeros(len(pairs.keys))
    owed[is_active] = active.owed_mbps(topology)
    claims, demands = Demands(*ends(pairs.keys), owed), active.demands()
    if not policy.coloured:
        demands = replace(demands, mbps=owed[is_active])

    routes = placed = None
    earlier = state.plan.granting if state.plan else None
    if policy.routed:
        placed = _placed(state, topology, demands)
        routes, granting = refitted(topology, claims, placed, policy.headroom, earlier)
    else:
        granting = build_problem(topology, claims, None, policy.headroom, earlier)
    problem = granting
    if not np.array_equal(owed, demands.mbps):
        problem = build_problem(topology, demands, routes, policy.headroom, granting)
    framing, vms = state.framing, len(topology.vm_min)
    overhead = framing.overhead(pairs, owed, vms)
    problem = with_overhead(problem, None if overhead is None else overhead[is_active])

    prices = state.plan.allocation.prices if state.plan else None
    request = AllocationRequest(topology, demands, routes, policy, problem, prices)
    allocation, fallback = _checked_answer(allocator, request)

    had = before.grant_mbps if before.booked_mbps is None else before.booked_mbps
    had = take(had, *find(before.keys, pairs.keys), 0.0)
    booked = bookings_for(granting, had, sending=pairs.idle == 0)
    overheads = Overheads(
        overhead, framing.overhead(pairs, np.maximum(owed, booked), vms), framing.vm_overhead(vms)
    )
    rate = np.zeros(len(owed))
    rate[is_active] = allocation.rate
    return replace(
        state,
        routes=state.routes if routes is None else routes,
        limits=limits_for(pairs, granting, rate, booked, overheads, before, policy.coloured),
        plan=Plan(active.keys, request, allocation, fallback, routes is not placed, granting),
    )


def _placed(state: State, topology: Topology, demands: Demands) -> Routes:
    """Routes for the active pairs. The last plan's will do while nothing has changed."""
    plan = state.plan
    if (
        plan
        and plan.request.routes is state.routes
        and plan.request.topology is topology
        and np.array_equal(plan.keys, state.estimates.keys)
    ):
        return state.routes
    return placement.routes_for(topology, demands.src, demands.dst, state.routes)


def _checked_answer(
    allocator: Allocator, request: AllocationRequest
) -> tuple[Allocation, str | None]:
    """The allocator's answer, or the local rule's and the reason."""
    try:
        allocation = allocator(request)
        fallback = "; ".join(broken_promises(request.problem, allocation.rate))
    except (InputError, UnavailableError) as error:
        fallback = str(error)
    return (local_rule(request), fallback) if fallback else (allocation, None)


def with_links(state: State, topology: Topology) -> State:
    """The state after links changed their rates or went down, with its routes repaired."""
    state = replace(state, topology=topology)
    return replace(state, routes=placement.repaired(state.usable, state.routes))


def carried_over(
    state: State, old: Fabric, new: Fabric, topology: Topology, drained: frozenset[placement.Spine]
) -> State:
    """The state for an edited fabric. VMs, hosts and spines are recognised by name."""
    vm = np.array([new.vm_index.get(name, -1) for name in old.vms], np.int32)
    keys, rows = _renumbered(state.estimates.keys, vm, topology.vm_tenant, together=True)
    estimates = replace(state.estimates.rows(rows), keys=keys)

    keys, rows = _renumbered(state.limits.keys, vm, topology.vm_tenant, together=True)
    unlisted = Limits.none(topology, coloured=False).unlisted_mbps
    limits = Limits(keys, state.limits.mbps[rows], state.limits.grant_mbps[rows], unlisted)

    routes = placement.no_routes(topology.planes)
    if old.spines == new.spines:
        host = np.array([new.host_index.get(name, -1) for name in old.hosts], np.int32)
        known = placement.route_keys(state.routes)
        keys, rows = _renumbered(known, host, topology.host_leaf, together=False)
        routes = Routes(*ends(keys), state.routes.share[rows])
    framing = state.framing.carried_over(new, vm)
    state = State(topology, estimates, routes, limits, drained, framing=framing)
    return with_links(state, topology)


def _renumbered(
    keys: Keys, number: Indices, group: Indices, together: bool
) -> tuple[Keys, np.ndarray]:
    """The new keys and the old rows of the pairs that remain, inside a group or across two."""
    src, dst = (number[end] for end in ends(keys))
    rows = np.flatnonzero((src >= 0) & (dst >= 0))
    rows = rows[(group[src[rows]] == group[dst[rows]]) == together]
    renumbered = pair_keys(src[rows], dst[rows])
    order = np.argsort(renumbered)
    return renumbered[order], rows[order]
