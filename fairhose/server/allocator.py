"""The Allocate call. It keeps nothing but caches, so any replica can answer any request."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import grpc

from fairhose.allocation.answer import DEFAULT_SOLVER, THROUGHPUT_ONLY
from fairhose.allocation.checks import MAX_PAIRS, checked_topology
from fairhose.allocation.problem import Problem, build_problem, with_overhead
from fairhose.allocation.rules import FIXED_RULE, Rule
from fairhose.allocation.solve import Solver, solver_of
from fairhose.errors import InputError
from fairhose.fabric.topology import Routes, Topology
from fairhose.models.solvers import check_solver, load_solver
from fairhose.proto.allocation import (
    WireRequest,
    decode_request,
    encode_allocation,
    with_named_parts,
)
from fairhose.server.cache import ArrayCache
from fairhose.server.calls import CallError, Job, check_active
from fairhose.server.costs import allocation_cost, array_bytes

_MOST_SOLVING_S = 60.0
_SOLVING_SHARE = 0.5  # of the time that the caller has left; the rest is for repair and the reply
_MOST_WORKER_ONLY_PAIRS = 1_000_000  # as those solvers have it, which this process never loads


class AllocatorService:
    def __init__(self, gnn: Rule) -> None:
        self._rules = {rule.name: rule for rule in (gnn, FIXED_RULE)}
        self._topologies = ArrayCache[Topology](most_entries=64, most_bytes=512 * 2**20)
        self._routes = ArrayCache[Routes](most_entries=4, most_bytes=128 * 2**20)
        self._last: Problem | None = None  # a controller's next call often has the same paths

    def plan(self, data: bytes) -> Job:
        request = decode_request(data)
        name = request.solver or DEFAULT_SOLVER
        check_solver(name)
        worker_only = name in THROUGHPUT_ONLY
        most = _MOST_WORKER_ONLY_PAIRS if worker_only else MAX_PAIRS
        if (pairs := len(request.demands.src)) > most:
            raise InputError(f"demands: {pairs:,} pairs are past the limit of {most:,} for {name}")
        topology, routes = self._topology_of(request), self._routes_of(request)
        complete = partial(
            with_named_parts,
            topology=topology if isinstance(request.topology, str) else None,
            routes=None if request.routes else routes,
        )
        request = replace(request, routes=routes)

        def run(context: grpc.ServicerContext) -> bytes:
            rule = self._rules.get(name)
            solve = solver_of(rule, partial(check_active, context)) if rule else load_solver(name)
            remaining_s = context.time_remaining
            reply, self._last = allocate(solve, request, topology, remaining_s, self._last)
            return reply

        cost = allocation_cost(name, topology, request.demands, request.routes, request.overhead)
        decoded_bytes = array_bytes(topology, request.demands, request.routes)
        decoded_bytes += 0 if request.overhead is None else request.overhead.nbytes
        return Job(name, cost, data, decoded_bytes, None if worker_only else run, complete)

    def _topology_of(self, request: WireRequest) -> Topology:
        if not isinstance(request.topology, str):
            checked = checked_topology(request.topology)
            return self._topologies.add(checked.digest, checked)
        if (topology := self._topologies.get(request.topology)) is None:
            raise CallError(grpc.StatusCode.NOT_FOUND, "unknown topology_digest: send the topology")
        return topology

    def _routes_of(self, request: WireRequest) -> Routes | None:
        if not request.routes_id:
            return request.routes
        if request.routes:
            return self._routes.add(request.routes_id, request.routes)
        if (routes := self._routes.get(request.routes_id)) is None:
            raise CallError(grpc.StatusCode.NOT_FOUND, "unknown routes_id: send the routes")
        return routes


def allocate(
    solve: Solver,
    request: WireRequest,
    topology: Topology,
    remaining_s: Callable[[], float],
    earlier: Problem | None = None,
) -> tuple[bytes, Problem]:
    """The serialised reply, in the server or in a worker, and the problem for a later call."""
    problem = build_problem(topology, request.demands, request.routes, request.headroom, earlier)
    charged = with_overhead(problem, request.overhead)
    deadline_s = min(remaining_s() * _SOLVING_SHARE, _MOST_SOLVING_S)
    allocation = solve(charged, request.objective, request.prices, deadline_s)
    return encode_allocation(allocation, topology.digest), problem
