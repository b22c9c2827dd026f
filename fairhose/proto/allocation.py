"""Allocation requests and answers, to and from the wire."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from google.protobuf.message import DecodeError

from fairhose.allocation.answer import OBJECTIVES, Allocation, Objective, checked_objective
from fairhose.errors import InputError
from fairhose.fabric.topology import Demands, Floats, Indices, Routes, Topology
from fairhose.proto.packed import serialise
from fairhose.proto.v1 import allocator_pb2 as wire

SERVICE = wire.DESCRIPTOR.services_by_name["Allocator"].full_name

_MOST_SPARSE_PLANES = 32  # which bounds how far a message grows when it is decoded
_LONGEST_ROUTES_ID = 64


@dataclass(frozen=True, eq=False)
class WireRequest:
    """Decoding gives arrays of the right types. `build_problem` checks what they hold."""

    topology: Topology | str  # itself, or its digest
    demands: Demands
    routes: Routes | None
    objective: Objective
    solver: str
    headroom: float
    prices: Floats | None
    overhead: Floats | None = None
    routes_id: str = ""  # names `routes`, or stands for them


def encode_request(request: WireRequest) -> bytes:
    message = wire.AllocateRequest(
        objective=f"OBJECTIVE_{checked_objective(request.objective).upper()}",
        solver=request.solver,
        headroom=request.headroom,
        routes_id=request.routes_id,
    )
    topology = None
    if isinstance(request.topology, str):
        message.topology_digest = request.topology
    else:
        topology = _serialised(request.topology)
    return serialise(
        message,
        topology=topology,
        src=request.demands.src,
        dst=request.demands.dst,
        demand_mbps=request.demands.mbps,
        routes=_serialised_routes(request.routes) if request.routes else None,
        prices=request.prices,
        overhead=request.overhead,
    )


def with_named_parts(request: bytes, topology: Topology | None, routes: Routes | None) -> bytes:
    """A serialised request, with the topology or the routes that it only named."""
    parts = serialise(
        wire.AllocateRequest(),
        topology=_serialised(topology) if topology else None,
        routes=_serialised_routes(routes) if routes else None,
    )
    # Of two fields in one `oneof`, the later counts. Unlike `+`, `join` lets other threads run.
    return b"".join([request, parts]) if parts else request


def decode_request(data: bytes) -> WireRequest:
    try:
        message = wire.AllocateRequest.FromString(data)
    except DecodeError:
        raise InputError("the request is not a fairhose.v1.AllocateRequest") from None
    if not (message.HasField("topology") or message.topology_digest):
        raise InputError("the request needs a topology or a topology_digest")
    if not 0 <= message.objective < len(OBJECTIVES):
        raise InputError(f"unknown objective {message.objective}")
    if len(message.routes_id) > _LONGEST_ROUTES_ID:
        raise InputError(f"routes_id may have at most {_LONGEST_ROUTES_ID} characters")
    return WireRequest(
        topology=message.topology_digest or _topology(message.topology),
        demands=Demands(_indices(message.src), _indices(message.dst), _floats(message.demand_mbps)),
        routes=_routes(message.routes) if message.HasField("routes") else None,
        objective=OBJECTIVES[message.objective],
        solver=message.solver,
        headroom=message.headroom,
        prices=_floats(message.prices) if message.prices else None,
        overhead=_floats(message.overhead) if message.overhead else None,
        routes_id=message.routes_id,
    )


def encode_allocation(allocation: Allocation, topology_digest: str) -> bytes:
    message = wire.AllocateResponse(
        gap=allocation.gap,
        rounds=allocation.rounds,
        shortfall_mbps=allocation.shortfall_mbps,
        solver=allocation.solver,
        topology_digest=topology_digest,
    )
    return serialise(message, rate_mbps=allocation.rate, prices=allocation.prices)


def decode_allocation(data: bytes) -> Allocation:
    message = wire.AllocateResponse.FromString(data)
    return Allocation(
        rate=_floats(message.rate_mbps),
        prices=_floats(message.prices),
        gap=message.gap,
        rounds=message.rounds,
        shortfall_mbps=message.shortfall_mbps,
        solver=message.solver,
    )


def _serialised(topology: Topology) -> bytes:
    return serialise(wire.Topology(planes=topology.planes), **_arrays(topology))


def _serialised_routes(routes: Routes) -> bytes:
    """Most routes use one plane, and their zeros would be most of a request."""
    arrays, share = _arrays(routes), np.asarray(routes.share)
    planes = share.shape[1] if share.ndim == 2 and len(share) == np.size(routes.src_host) else 0
    if 0 < planes <= _MOST_SPARSE_PLANES:
        position = np.flatnonzero(share != 0)
        if len(position) < share.size / 2:
            arrays |= {"position": position, "share": share.take(position)}
            return serialise(wire.Routes(planes=planes), **arrays)
    return serialise(wire.Routes(), **arrays)


def _arrays(record: Topology | Routes) -> dict[str, np.ndarray]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _topology(message: wire.Topology) -> Topology:
    if not message.planes:
        raise InputError("topology.planes must be at least 1")
    # A leaf-spine fabric may leave out its one pod.
    leaves = len(message.uplink_mbps) // message.planes
    uplinks = _rows("topology.uplink_mbps", message.uplink_mbps, leaves)
    if not leaves or uplinks.shape[1] != message.planes:
        raise InputError("topology.uplink_mbps needs one rate for each leaf and plane")
    core, vms = message.core_mbps or [0.0] * message.planes, len(message.vm_host)
    return Topology(
        vm_host=_indices(message.vm_host),
        vm_tenant=_indices(message.vm_tenant),
        vm_min=_floats(message.vm_min) if message.vm_min else np.zeros(vms),
        vm_max=_floats(message.vm_max) if message.vm_max else np.full(vms, np.inf),
        host_leaf=_indices(message.host_leaf),
        host_mbps=_floats(message.host_mbps),
        leaf_pod=_indices(message.leaf_pod) if message.leaf_pod else np.zeros(leaves, np.int32),
        uplink_mbps=uplinks,
        core_mbps=_rows("topology.core_mbps", core, len(core) // message.planes),
    )


def _routes(message: wire.Routes) -> Routes:
    if not (message.planes or message.position):
        share = _rows("routes.share", message.share, len(message.src_host))
        return Routes(_indices(message.src_host), _indices(message.dst_host), share)
    return _with_zeros(message)


def _with_zeros(message: wire.Routes) -> Routes:
    if not 1 <= message.planes <= _MOST_SPARSE_PLANES:
        raise InputError(f"with positions, routes.planes must be from 1 to {_MOST_SPARSE_PLANES}")
    position, size = _indices(message.position), len(message.src_host) * message.planes
    if len(position) != len(message.share):
        raise InputError("routes.position needs one value for each of routes.share")
    if (np.diff(position, prepend=-1, append=size) <= 0).any():
        raise InputError(f"routes.position must ascend, from 0 to at most {size - 1}")
    if len(position) < len(message.src_host):
        raise InputError("routes.share has a route without any share")
    share = np.zeros((len(message.src_host), message.planes))
    share.put(position, _floats(message.share))
    return Routes(_indices(message.src_host), _indices(message.dst_host), share)


def _rows(place: str, values: Sequence[float], rows: int) -> Floats:
    width = len(values) // max(rows, 1)
    if rows * width != len(values):
        raise InputError(f"{place} has {len(values)} values, which do not make {rows} equal rows")
    return _floats(values).reshape(rows, width)


def _indices(values: Sequence[int]) -> Indices:
    return np.asarray(values, np.int32)


def _floats(values: Sequence[float]) -> Floats:
    return np.asarray(values, np.float64)
