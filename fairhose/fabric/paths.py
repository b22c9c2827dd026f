"""Which directed links each pair crosses, and with what fraction of its traffic.

Links are numbered by tier, the sending direction first in each:

    VM maximums | host links | leaf uplinks [leaf, bundle] | core links [pod, bundle]

A bundle is a set of planes with the same rates, which the default spread uses evenly, so that it
fills like one link. An even fabric without routes has one. With routes, each plane is its own.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fairhose.errors import InputError
from fairhose.fabric.topology import Demands, Floats, Indices, Routes, Topology

# Unsigned, which spares compiled loops the test for a negative index.
Numbers = NDArray[np.uint32]

MAX_TRUNK_SHARES = 20_000_000  # distinct leaf pairs and routes in use, times bundles
_TIERS = 4
_SCRAMBLER = 0x61C8864680B583EB  # from the golden ratio, as in Fibonacci hashing


class Paths(NamedTuple):
    """A sparse pair-by-link matrix, factored so that a pass over pairs reads three numbers each.

    A pair's path is the union of three segments, which pairs share. A segment is a row of
    (link, fraction) entries. Segment 0 is empty, and no link appears twice on one path.
    """

    head: Numbers  # [pairs]
    trunk: Numbers  # [pairs]
    tail: Numbers  # [pairs]
    start: Numbers  # [segments + 1]: where each segment's entries begin
    segment: Numbers  # [entries]
    link: Numbers  # [entries]
    fraction: Floats  # [entries]
    links: int


def trace_paths(
    topology: Topology, demands: Demands, routes: Routes | None
) -> tuple[Paths, Floats]:
    """The paths of checked inputs, and each link's rate in Mbit/s."""
    if routes is None:
        topology = _bundled(topology)
    tiers = [topology.vm_max, topology.host_mbps, topology.uplink_mbps, topology.core_mbps]
    sides = [tier.ravel() for tier in tiers for _ in range(2)]
    first_link = np.cumsum([0] + [len(side) for side in sides[:-1]]).reshape(_TIERS, 2)
    vm_leaf = topology.host_leaf[topology.vm_host]
    place = np.stack(
        [np.arange(len(vm_leaf)), topology.vm_host, vm_leaf, topology.leaf_pod[vm_leaf]],
        axis=1,
        dtype=np.int32,
    )

    # With one bundle, the links on a VM's side do not depend on the far end, and need no trunk.
    has_trunks = topology.planes > 1
    head, tail, length, link = _trace_ends(
        demands.src.view(np.uint32),
        demands.dst.view(np.uint32),
        place,
        first_link,
        2 if has_trunks else _TIERS,
    )
    trunk, fraction = np.zeros(len(head), np.uint32), np.ones(len(link))
    if has_trunks:
        crossing = np.flatnonzero(vm_leaf[demands.src] != vm_leaf[demands.dst])
        hosts = topology.vm_host[demands.src[crossing]], topology.vm_host[demands.dst[crossing]]
        number, leaves, share = _find_trunks(topology, routes, *hosts)
        trunk[crossing] = len(length) + number
        lengths, links, fractions = _trunk_rows(topology, leaves, share, first_link)
        length, link = np.append(length, lengths), np.append(link, links)
        fraction = np.append(fraction, fractions)
    start = np.zeros(len(length) + 1, np.uint32)
    np.cumsum(length, out=start[1:])
    segment = np.repeat(np.arange(len(length), dtype=np.uint32), length)
    mbps = np.concatenate(sides)
    return Paths(head, trunk, tail, start, segment, link, fraction, len(mbps)), mbps


def _bundled(topology: Topology) -> Topology:
    """The same fabric with one plane for each bundle."""
    first, count = np.array([(planes[0], len(planes)) for planes in topology.bundles()]).T
    uplinks, core = (mbps[:, first] * count for mbps in (topology.uplink_mbps, topology.core_mbps))
    return replace(topology, uplink_mbps=uplinks, core_mbps=core)


@njit(cache=True, nogil=True)
def _trace_ends(
    src: Numbers, dst: Numbers, place: Indices, first_link: NDArray[np.int64], tiers: int
) -> tuple[Numbers, Numbers, NDArray[np.int64], Numbers]:
    """A segment for each VM, direction and number of tiers climbed, in order of first use."""
    ends = np.empty((2, len(src)), np.uint32)
    known = np.zeros((2, _TIERS, len(place)), np.uint32)
    most = min(2 * len(src), known.size)
    length, link = np.zeros(most + 1, np.int64), np.empty(most * tiers, np.uint32)
    segments, entries = 1, 0
    for pair in range(len(src)):
        a, b = src[pair], dst[pair]
        apart = (place[a, 1] != place[b, 1]) + (place[a, 2] != place[b, 2])
        top = np.uint32(min(apart + (place[a, 3] != place[b, 3]), tiers - 1))
        if known[0, top, a] == 0 or known[1, top, b] == 0:
            for side in range(2):
                vm = b if side else a
                if known[side, top, vm] == 0:
                    known[side, top, vm] = segments
                    length[segments] = top + 1
                    segments += 1
                    for tier in range(top + 1):
                        link[entries] = first_link[tier, side] + place[vm, tier]
                        entries += 1
        ends[0, pair], ends[1, pair] = known[0, top, a], known[1, top, b]
    return ends[0], ends[1], length[:segments], link[:entries]


def _find_trunks(
    topology: Topology, routes: Routes | None, src_host: Indices, dst_host: Indices
) -> tuple[NDArray[np.int64], tuple[Indices, Indices], Floats]:
    """Each pair's trunk; and each trunk's two leaves and its share [trunks, bundles]."""
    leaf_of, leaves = topology.host_leaf, len(topology.leaf_pod)
    key = leaf_of[src_host].astype(np.int64) * leaves + leaf_of[dst_host]
    route = np.full(len(key), -1)
    if routes is not None and len(routes.share):
        route = _route_of(routes, src_host, dst_host, len(leaf_of))
        # Routes that pin the same two leaves to the same plane share a trunk.
        rows, plane = np.arange(len(routes.share)), routes.share.argmax(axis=1)
        kind = np.where(routes.share[rows, plane] == 1, plane, topology.planes + rows)
        key = key * (topology.planes + len(rows) + 1) + np.append(kind + 1, 0)[route]
    number, example = _number(key)
    if len(example) * topology.planes > MAX_TRUNK_SHARES:
        raise InputError(
            f"{len(example):,} leaf pairs and routes over {topology.planes:,} unevenly used planes "
            f"are past the limit of {MAX_TRUNK_SHARES:,} for their product"
        )

    ends = leaf_of[src_host[example]], leaf_of[dst_host[example]]
    share = topology.spread(*ends)
    if routes is not None:
        row = route[example]
        share[row >= 0] = routes.share[row[row >= 0]]
    return number, ends, share / share.sum(axis=1, keepdims=True)


def _route_of(routes: Routes, src: Indices, dst: Indices, hosts: int) -> NDArray[np.int64]:
    """The row of `routes` for each pair of hosts, or -1."""
    listed = routes.src_host.astype(np.int64) * hosts + routes.dst_host
    number = _number(np.append(listed, src.astype(np.int64) * hosts + dst))[0][len(listed) :]
    return np.where(number < len(listed), number, -1)


@njit(cache=True, nogil=True)
def _number(keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Numbers distinct keys in order of appearance, by hashing. Also where each first appears."""
    bits = 1
    while 1 << bits < 2 * len(keys):
        bits += 1
    table = np.zeros(1 << bits, np.uint32)  # a number plus one
    number, first, count = np.empty_like(keys), np.empty_like(keys), 0
    for at in range(len(keys)):
        slot = (keys[at] * _SCRAMBLER >> 64 - bits) & (len(table) - 1)
        while table[slot] and keys[first[table[slot] - 1]] != keys[at]:
            slot = (slot + 1) & (len(table) - 1)
        if not table[slot]:
            first[count] = at
            count += 1
            table[slot] = count
        number[at] = table[slot] - 1
    return number, first[:count]


def _trunk_rows(
    topology: Topology,
    leaves: tuple[Indices, Indices],
    share: Floats,
    first_link: NDArray[np.int64],
) -> tuple[NDArray[np.int64], Numbers, Floats]:
    """The length of each trunk, and the links and fractions of all."""
    pods = topology.leaf_pod[leaves[0]], topology.leaf_pod[leaves[1]]
    trunk, bundle = np.nonzero(share)
    nodes = np.stack([*leaves, *pods], axis=1)[trunk]
    link = (first_link[2:].ravel() + nodes * share.shape[1] + bundle[:, None]).astype(np.uint32)
    used = np.ones(link.shape, bool)
    used[:, 2:] = (pods[0] != pods[1])[trunk, None]
    count = used.sum(axis=1)
    length = np.bincount(trunk, count, len(share)).astype(np.int64)
    return length, link[used], np.repeat(share[trunk, bundle], count)
