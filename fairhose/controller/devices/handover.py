"""Grants change hands safely: one rises only into room that the hosts have confirmed as free.

The room is that of each VM's minimum, of each host's link, and of each leaf's and pod's
uplinks together. The links matter after a reload, while a host that does not answer may hold more
than the new file allows.
"""

from collections.abc import Iterator

import numpy as np

from fairhose.fabric.keys import Keys, ends
from fairhose.fabric.topology import Flags, Floats, Indices, Topology

_ROUNDING = 1 + 1e-7

# For each pair the number of a link, whether it crosses that link, and all such links' rates.
_Tier = tuple[Indices, Flags | bool, Floats]


def safe_grants(
    topology: Topology, keys: Keys, wanted: Floats, held: Floats, fixed: Flags
) -> Floats:
    """As much of `wanted` as the hosts may be given together, in any order.

    `held` is the most that each pair's host may now hold. A `fixed` pair's cannot be changed.
    """
    tiers, stuck = list(_tiers(topology, keys)), held * fixed
    if stuck.any():
        wanted = _fitted(tiers, wanted * ~fixed, stuck)
    rise = np.maximum(wanted - held, 0)
    if not rise.any():
        return wanted
    fitting = _fitted(tiers, rise, held)
    return np.where(fitting < rise, held + fitting, wanted)


def _fitted(tiers: list[_Tier], mbps: Floats, taken: Floats) -> Floats:
    """`mbps`, scaled down on each link where it does not fit beside what is taken."""
    part = np.ones(len(mbps))
    for link, crosses, capacity in tiers:
        asked, used = (np.bincount(link, each * crosses, len(capacity)) for each in (mbps, taken))
        over = (asked > 0) & (asked + used > capacity * _ROUNDING)
        if over.any():
            fits = np.divide(np.maximum(capacity - used, 0), asked, np.ones(len(used)), where=over)
            part = np.minimum(part, np.where(crosses, fits[link], 1))
    return mbps * part


def _tiers(topology: Topology, keys: Keys) -> Iterator[_Tier]:
    t, pair = topology, ends(keys)
    yield from ((end, True, t.vm_min) for end in pair)
    above = t.vm_host, t.host_leaf, t.leaf_pod
    rates = t.host_mbps, t.uplink_mbps.sum(axis=1), t.core_mbps.sum(axis=1)
    for parent, capacity in zip(above, rates, strict=True):
        pair = parent[pair[0]], parent[pair[1]]
        yield from ((end, pair[0] != pair[1], capacity) for end in pair)
