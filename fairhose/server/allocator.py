"""The Allocate call. It keeps nothing but caches, so any replica can answer any request."""

import threading
from collections import OrderedDict
from dataclasses import fields

import grpc

from fairhose.allocation.checks import checked_topology
from fairhose.allocation.problem import build_problem
from fairhose.errors import InputError, UnavailableError
from fairhose.fabric.topology import Topology
from fairhose.models.solvers import DEFAULT_SOLVER, Solver, load_solver
from fairhose.proto.allocation import SERVICE, decode_request, encode_allocation

_MOST_SOLVING_S = 60.0
_SOLVING_SHARE = 0.5  # of the time that the caller has left; the rest is for repair and the reply


class TopologyCache:
    """The topologies used last, by digest."""

    def __init__(self, most_entries: int = 64, most_bytes: int = 512 * 2**20) -> None:
        self._most_entries, self._most_bytes = most_entries, most_bytes
        self._held: OrderedDict[str, Topology] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, topology: Topology) -> Topology:
        digest = topology.digest
        with self._lock:
            self._held[digest] = topology
            self._held.move_to_end(digest)
            while len(self._held) > self._most_entries or self._bytes() > self._most_bytes:
                self._held.popitem(last=False)
        return topology

    def get(self, digest: str) -> Topology | None:
        with self._lock:
            if digest in self._held:
                self._held.move_to_end(digest)
            return self._held.get(digest)

    def _bytes(self) -> int:
        names = [field.name for field in fields(Topology)]
        return sum(getattr(held, name).nbytes for held in self._held.values() for name in names)


class AllocatorService:
    """Takes and returns serialised messages, so that arrays never become Python objects."""

    def __init__(self, gnn: Solver) -> None:
        self._gnn = gnn
        self._topologies = TopologyCache()

    def add_to(self, server: grpc.Server) -> str:
        """Returns the service's name."""
        handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            "Allocate": grpc.unary_unary_rpc_method_handler(self.allocate)
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
        return SERVICE

    def allocate(self, data: bytes, context: grpc.ServicerContext) -> bytes:
        try:
            return self._answer(data, context)
        except InputError as error:
            # A status message travels in a header, which has little room.
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:500])
        except UnavailableError as error:
            context.abort(grpc.StatusCode.ABORTED, str(error))

    def _answer(self, data: bytes, context: grpc.ServicerContext) -> bytes:
        request = decode_request(data)
        solve = self._gnn if request.solver in ("", DEFAULT_SOLVER) else load_solver(request.solver)
        topology: Topology | None
        if isinstance(request.topology, str):
            topology = self._topologies.get(request.topology)
        else:
            topology = self._topologies.add(checked_topology(request.topology))
        if topology is None:
            context.abort(grpc.StatusCode.NOT_FOUND, "unknown topology_digest: send the topology")
        problem = build_problem(topology, request.demands, request.routes, request.headroom)
        deadline_s = min(context.time_remaining() * _SOLVING_SHARE, _MOST_SOLVING_S)
        allocation = solve(problem, request.objective, request.prices, deadline_s)
        return encode_allocation(allocation, topology.digest)
