"""The routes that need no approval: first placement and repair, and their load on the links.

Tables of routes are sorted by pair of hosts, and hold the active pairs on different leaves.
"""

from dataclasses import replace

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fairhose.allocation.problem import BIT_PER_SECOND
from fairhose.fabric.keys import Keys, distinct, ends, find, pair_keys
from fairhose.fabric.topology import Flags, Floats, Indices, Routes, Topology

BUCKETS = 256  # a split deals this many hash values to the planes

Spine = tuple[int, int]  # its pod and plane
TrunkArrays = tuple[NDArray[np.intp], Floats, Floats, Floats, Floats]

FITS = 1 + 1e-6  # of a link's rate


def no_routes(planes: int) -> Routes:
    return Routes(np.empty(0, np.int32), np.empty(0, np.int32), np.empty((0, planes)))


def route_keys(routes: Routes) -> Keys:
    return pair_keys(routes.src_host, routes.dst_host)


def without_spines(topology: Topology, drained: frozenset[Spine]) -> Topology:
    """The topology with the drained spines' links down, unless that would cut leaves off."""
    if not drained:
        return topology
    uplinks, core = topology.uplink_mbps.copy(), topology.core_mbps.copy()
    for pod, plane in drained:
        uplinks[topology.leaf_pod == pod, plane] = core[pod, plane] = 0
    smaller = replace(topology, uplink_mbps=uplinks, core_mbps=core)
    src, dst = (end.astype(np.int32) for end in np.triu_indices(len(uplinks), 1))
    before, after = (t.plane_mbps(src, dst).any(axis=1) for t in (topology, smaller))
    return topology if (before & ~after).any() else smaller


def planes_up(topology: Topology, src_leaf: Indices, dst_leaf: Indices) -> Flags:
    return topology.plane_mbps(src_leaf, dst_leaf) > 0


def default_plane(topology: Topology, src_leaf: Indices, dst_host: Indices) -> NDArray[np.intp]:
    """Where a leaf sends packets for a host, unless a route says otherwise."""
    up = planes_up(topology, src_leaf, topology.host_leaf[dst_host])
    turn = (src_leaf + dst_host).astype(np.intp)
    plane = turn % topology.planes
    # Those that a failure displaces spread over the planes that are left.
    moved = np.flatnonzero(~up[np.arange(len(up)), plane] & up.any(axis=1))
    nth = turn[moved] // topology.planes % up[moved].sum(axis=1)
    plane[moved] = (up[moved].cumsum(axis=1) > nth[:, None]).argmax(axis=1)
    return plane


def host_pairs(topology: Topology, src: Indices, dst: Indices) -> tuple[Keys, Flags]:
    """The pair of hosts of each pair of VMs, and whether they are on different leaves."""
    src_host, dst_host = topology.vm_host.take(src), topology.vm_host.take(dst)
    crossing = topology.host_leaf.take(src_host) != topology.host_leaf.take(dst_host)
    return pair_keys(src_host, dst_host), crossing


def routes_for(topology: Topology, src: Indices, dst: Indices, before: Routes) -> Routes:
    """Routes for these pairs of VMs. A pair of hosts keeps the route that it had."""
    hosts, crossing = host_pairs(topology, src, dst)
    keys, known = distinct(hosts[crossing]), route_keys(before)
    if np.array_equal(keys, known):
        return repaired(topology, before)
    row, found = find(known, keys)
    share = before.share.take(row, axis=0) if len(known) else np.empty((len(keys), topology.planes))
    src_host, dst_host = ends(keys)
    new = np.flatnonzero(~found)
    share[new] = 0
    share[new, default_plane(topology, topology.host_leaf[src_host[new]], dst_host[new])] = 1
    return repaired(topology, Routes(src_host, dst_host, share))


def repaired(topology: Topology, routes: Routes) -> Routes:
    """The routes with nothing left on a plane that is down, where another is up."""
    if topology.uplink_mbps.all() and (len(topology.core_mbps) == 1 or topology.core_mbps.all()):
        return routes
    src_leaf = topology.host_leaf[routes.src_host]
    up = planes_up(topology, src_leaf, topology.host_leaf[routes.dst_host])
    broken = np.flatnonzero(((routes.share > 0) & ~up).any(axis=1) & up.any(axis=1))
    if not len(broken):
        return routes
    left = routes.share[broken] * up[broken]
    lost = np.flatnonzero(~left.any(axis=1))
    left[lost, default_plane(topology, src_leaf[broken[lost]], routes.dst_host[broken[lost]])] = 1
    share = routes.share.copy()
    share[broken] = in_buckets(left)
    return replace(routes, share=share)


@njit(cache=True, nogil=True)
def in_buckets(weights: Floats) -> Floats:
    """Rows of weights as the shares that whole buckets can give.

    Each spare bucket goes where it overshoots least, so no share exceeds its weight's part by more
    than `(planes - 1) / BUCKETS` of that part. Rows break ties in turn, so their errors cancel.
    """
    rows, planes = weights.shape
    buckets = np.empty((rows, planes))
    for row in range(rows):
        weight = weights[row]
        buckets[row] = np.floor(weight / weight.sum() * BUCKETS)
        spare = BUCKETS - int(buckets[row].sum())
        for _ in range(spare):
            best, most = 0, 0.0
            for turn in range(planes):
                plane = (row * spare + turn) % planes
                per_bucket = weight[plane] / (buckets[row, plane] + 1)
                if per_bucket > most:
                    best, most = plane, per_bucket
            buckets[row, best] += 1
    return buckets / BUCKETS


def per_route(
    topology: Topology, routes: Routes, src: Indices, dst: Indices, mbps: Floats
) -> Floats:
    """Sums a rate of each pair of VMs over the routes that carry them."""
    row, found = find(route_keys(routes), host_pairs(topology, src, dst)[0])
    return np.bincount(row[found], mbps[found], len(routes.share)).astype(float)


class Trunks:
    """The directed links above the leaves, [nodes, planes], and what routes put on them."""

    def __init__(self, topology: Topology, routes: Routes, mbps: Floats) -> None:
        leaves, pods = len(topology.leaf_pod), len(topology.core_mbps)
        src, dst = topology.host_leaf[routes.src_host], topology.host_leaf[routes.dst_host]
        src_pod, dst_pod = topology.leaf_pod[src], topology.leaf_pod[dst]
        boundless = 2 * (leaves + pods)  # stands in for the core links of a route inside a pod
        core = 2 * leaves + np.stack([src_pod, pods + dst_pod], axis=1)
        core[src_pod == dst_pod] = boundless
        nodes = np.column_stack([src, leaves + dst, core])  # [routes, 4]
        self.nodes = nodes.astype(np.intp, order="C")
        self.capacity = np.concatenate(
            [topology.uplink_mbps] * 2
            + [topology.core_mbps] * 2
            + [np.full((1, topology.planes), np.inf)]
        )
        self.mbps = mbps
        self.share = routes.share.copy()
        self.load = np.stack(
            [
                np.bincount(self.nodes.ravel(), np.repeat(mbps * share, 4), boundless + 1)
                for share in self.share.T
            ],
            axis=1,
            dtype=float,
        )

    def overloaded(self) -> Flags:
        return self.load > self.capacity * FITS

    def fullness(self) -> float:
        """The load of the fullest link, as a fraction of its rate."""
        return float((self.load / np.maximum(self.capacity, BIT_PER_SECOND)).max())

    def overload_mbps(self) -> float:
        return float(np.maximum(self.load - self.capacity, 0).sum())

    def arrays(self) -> TrunkArrays:
        return self.nodes, self.capacity, self.load, self.share, self.mbps


@njit(cache=True, nogil=True)
def set_share(trunks: TrunkArrays, route: int, plane: int, part: float) -> None:
    nodes, _, load, share, mbps = trunks
    for node in nodes[route]:
        load[node, plane] += mbps[route] * (part - share[route, plane])
    share[route, plane] = part
