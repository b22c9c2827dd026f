"""Grants change hands safely: one rises only into room that the hosts have confirmed as free.

The room is that of each VM's minimum, of each host's link, and of each leaf's and pod's
uplinks together. The links matter after a reload, while a host that does not answer may hold more
than the new file allows.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fairhose.fabric.keys import Keys
from fairhose.fabric.topology import Flags, Floats, Indices, Topology

_ROUNDING = 1 + 1e-7

_Rows = NDArray[np.intp]
_Ends = tuple[Keys, Keys]  # each pair's sender and receiver


def safe_grants(
    topology: Topology, keys: Keys, wanted: Floats, held: Floats, fixed: Flags
) -> Floats:
    """As much of `wanted` as the hosts may be given together, in any order.

    `held` is the most that each pair's host may now hold. A `fixed` pair's cannot be changed.
    """
    pair = keys >> 32, keys & 0xFFFFFFFF
    if fixed.any() and (stuck := held * fixed).any():
        wanted = wanted * ~fixed
        rows = np.flatnonzero(wanted > 0)
        wanted[rows] *= _fitting_part(topology, pair, rows, wanted[rows], stuck)
    rows = np.flatnonzero(wanted > held)
    if not len(rows):
        return wanted
    rise, safe = wanted[rows] - held[rows], wanted.copy()
    part = _fitting_part(topology, pair, rows, rise, held)
    safe[rows] = np.where(part < 1, held[rows] + part * rise, wanted[rows])
    return safe


def _fitting_part(
    topology: Topology, pair: _Ends, rows: _Rows, mbps: Floats, taken: Floats
) -> Floats:
    """How much of these rows' `mbps` fits on every link, beside what all pairs have taken."""
    part, vms = np.ones(len(rows)), len(topology.vm_min)
    asking = pair[0][rows], pair[1][rows]
    for side in (0, 1):
        by_vm = np.bincount(asking[side], mbps, vms), np.bincount(pair[side], taken, vms)
        for place, capacity in _tiers(topology):
            # All that the VMs below a link have bounds what crosses it, and is quick to add up.
            asked, used = (np.bincount(place, each, len(capacity)) for each in by_vm)
            if not _over(asked, used, capacity).any():
                continue
            link, crosses = place[asking[side]], place[asking[0]] != place[asking[1]]
            if capacity is not topology.vm_min:
                places = place[pair[0]], place[pair[1]]
                asked = np.bincount(link, mbps * crosses, len(capacity))
                used = np.bincount(places[side], taken * (places[0] != places[1]), len(capacity))
            over = _over(asked, used, capacity)
            fits = np.divide(np.maximum(capacity - used, 0), asked, np.ones(len(used)), where=over)
            part = np.minimum(part, np.where(crosses, fits[link], 1))
    return part


def _over(asked: NDArray, used: NDArray, capacity: Floats) -> Flags:
    return (asked > 0) & (asked + used > capacity * _ROUNDING)


def _tiers(t: Topology) -> Iterator[tuple[Indices, Floats]]:
    """For each VM the number of its link in that tier, and the rates of the tier's links."""
    yield np.arange(len(t.vm_min), dtype=np.int32), t.vm_min
    yield t.vm_host, t.host_mbps
    yield (leaf := t.host_leaf[t.vm_host]), t.uplink_mbps.sum(axis=1)
    if len(t.core_mbps) > 1:
        yield t.leaf_pod[leaf], t.core_mbps.sum(axis=1)
