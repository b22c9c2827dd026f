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
from fairhose.fabric.hashing import new_table, number_keys, slot_of
from fairhose.fabric.keys import Keys, pair_keys
from fairhose.fabric.topology import Demands, Floats, Indices, Routes, Topology

# Unsigned, which spares compiled loops the test for a negative index.
Numbers = NDArray[np.uint32]

MAX_TRUNK_SHARES = 20_000_000  # distinct leaf pairs and routes in use, times bundles
_TIERS = 4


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
        topology, none = _bundled(topology), np.empty(0, np.int32)
        routes = Routes(none, none, np.empty((0, topology.planes)))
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
        trunk, leaves, share = _find_trunks(topology, demands, routes, place)
        trunk += np.uint32(len(length) - 1) * (trunk > 0)
        lengths, links, fractions = _trunk_rows(leaves, topology.leaf_pod, share, first_link)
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
    topology: Topology, demands: Demands, routes: Routes, place: Indices
) -> tuple[Numbers, tuple[Indices, Indices], Floats]:
    """Each pair's trunk, from 1, or 0; and each trunk's two leaves and share [trunks, bundles]."""
    listed = pair_keys(routes.src_host, routes.dst_host)
    ends = demands.src.view(np.uint32), demands.dst.view(np.uint32)
    trunk, example, row = _number_trunks(*ends, place, len(topology.leaf_pod), listed, routes.share)
    if len(example) * topology.planes > MAX_TRUNK_SHARES:
        raise InputError(
            f"{len(example):,} leaf pairs and routes over {topology.planes:,} unevenly used planes "
            f"are past the limit of {MAX_TRUNK_SHARES:,} for their product"
        )
    leaves = place[demands.src[example], 2], place[demands.dst[example], 2]
    share = routes.share.take(row, axis=0) if len(listed) else np.empty((len(row), topology.planes))
    share[row < 0] = topology.spread(*(leaf[row < 0] for leaf in leaves))
    return trunk, leaves, share


@njit(cache=True, nogil=True)
def _number_trunks(
    src: Numbers, dst: Numbers, place: Indices, leaves: int, listed: Keys, share: Floats
) -> tuple[Numbers, NDArray[np.int64], NDArray[np.int64]]:
    """Each pair's trunk. For each trunk, its first pair, and that pair's route or -1."""
    routes, planes = share.shape
    table, kind = new_table(routes), np.empty(routes + 1, np.int64)
    kind[0] = 0  # the default spread
    for row in range(routes):
        table[slot_of(table, listed, listed[row])] = row + 1
        # Routes that pin the same two leaves to the same plane share a trunk.
        pinned = 0
        for plane in range(planes):
            pinned += (plane + 1) * (share[row, plane] == 1)
        kind[row + 1] = pinned if pinned else 1 + planes + row

    crossing, route, count = np.empty(len(src), np.int64), np.empty(len(src), np.int64), 0
    keys = np.empty(len(src), np.int64)
    for pair in range(len(src)):
        a, b = src[pair], dst[pair]
        if place[a, 2] != place[b, 2]:
            found = table[slot_of(table, listed, np.int64(place[a, 1]) << 32 | place[b, 1])]
            between = np.int64(place[a, 2]) * leaves + place[b, 2]
            keys[count] = between * (1 + planes + routes) + kind[found]
            crossing[count], route[count] = pair, np.int64(found) - 1
            count += 1
    number, first = number_keys(keys[:count])
    trunk = np.zeros(len(src), np.uint32)
    for at in range(count):
        trunk[crossing[at]] = number[at] + 1
    return trunk, crossing[first], route[first]


@njit(cache=True, nogil=True)
def _trunk_rows(
    leaves: tuple[Indices, Indices], leaf_pod: Indices, share: Floats, first_link: NDArray[np.int64]
) -> tuple[NDArray[np.int64], Numbers, Floats]:
    """The length of each trunk, and the links and fractions of all."""
    trunks, bundles = share.shape
    most = 4 * np.count_nonzero(share)
    length, link, fraction = np.zeros(trunks, np.int64), np.empty(most, np.uint32), np.empty(most)
    entries = 0
    for trunk in range(trunks):
        a, b = leaves[0][trunk], leaves[1][trunk]
        nodes, total = (a, b, leaf_pod[a], leaf_pod[b]), share[trunk].sum()
        for bundle in range(bundles):
            if share[trunk, bundle]:
                for hop in range(2 if nodes[2] == nodes[3] else 4):
                    first = first_link[2 + hop // 2, hop % 2]
                    link[entries] = first + nodes[hop] * bundles + bundle
                    fraction[entries] = share[trunk, bundle] / total
                    length[trunk] += 1
                    entries += 1
    return length, link[:entries], fraction[:entries]
