"""Grants change hands safely: one rises only into room that the hosts have confirmed as free.

The room is that of each VM's minimum, of each host's link, and of each leaf's and pod's
uplinks together. The links matter after a reload, while a host that does not answer may hold more
than the new file allows.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fairhose.controller.demand.limits import Limits
from fairhose.controller.devices.host_rows import AllLimits
from fairhose.controller.devices.pair_ids import PairIds
from fairhose.controller.devices.shapers import RemoteShapers
from fairhose.controller.devices.stopped_hosts import StoppedHosts
from fairhose.controller.loop import State
from fairhose.fabric.keys import Keys, ends, find, merged, take
from fairhose.fabric.topology import Flags, Floats, Indices, Topology
from fairhose.proto.agent import NO_LIMITS

_ROUNDING = 1 + 1e-7
_NEARLY = 0.99  # of its floor

_Rows = NDArray[np.intp]
_Ends = tuple[Keys, Keys]  # each pair's sender and receiver


class Handover:
    def __init__(self, ids: PairIds, hosts: list[RemoteShapers], stopped: StoppedHosts) -> None:
        self.ids = ids
        self.hosts = hosts
        self.stopped = stopped

    def held_grants(self) -> tuple[Keys, Floats]:
        held = AllLimits.of([each.most_held() for each in self.hosts] or [NO_LIMITS])
        pairs = self.ids.pairs_in(held.rows)
        return pairs.keys, held.grant_mbps.take(pairs.rows)

    def safe_grants(self, limits: Limits, frozen: Flags) -> Floats:
        """The grants that may be given now. Those of the `frozen` hosts cannot be changed."""
        t, (keys, held), wanted = self.ids.topology, self.held_grants(), limits.grant_mbps
        if not np.array_equal(keys, limits.keys):
            held_keys, keys = keys, merged(limits.keys, keys)
            wanted = take(wanted, *find(limits.keys, keys), 0.0)
            held = take(held, *find(held_keys, keys), 0.0)
        if self.stopped.witnesses:
            held = held * ~self.stopped.written_off(keys)
        if unread := [host for host, each in enumerate(self.hosts) if not each.may_hold]:
            wanted = np.where(self._unsure(keys, unread), np.minimum(wanted, held), wanted)
        fixed = frozen[t.vm_host][keys >> 32] if frozen.any() else np.zeros(len(keys), bool)
        safe = safe_grants(t, keys, wanted, held, fixed)
        return safe if len(keys) == len(limits.keys) else safe[keys.searchsorted(limits.keys)]

    def awaiting_floors(self, state: State, given: Floats) -> Flags:
        """The hosts that must be called again at once, since a grant had to wait for room.

        For the others the next update will do: their pairs have their floors, and none is new.
        """
        t, limits, plan = self.ids.topology, state.limits, state.plan
        rows = np.flatnonzero(given < limits.grant_mbps)
        if not len(rows):
            return np.zeros(len(t.host_leaf), bool)
        keys, given, wanted = limits.keys[rows], given[rows], limits.grant_mbps[rows]
        if plan:
            floor = take(plan.request.problem.floor, *find(plan.keys, keys), 0.0)
            noticed = take(state.estimates.noticed, *find(state.estimates.keys, keys), False)
            wanted = np.where(noticed, wanted, np.minimum(wanted, floor))
        senders = ends(keys[given < _NEARLY * wanted])[0]
        waiting = np.bincount(t.vm_host[senders], minlength=len(self.hosts)) > 0
        return waiting & [each.installed is not None for each in self.hosts]

    def _unsure(self, keys: Keys, unread: list[int]) -> Flags:
        """A host that has never been read may hold any grant of its tenants, unless it stopped."""
        t, nobody = self.ids.topology, np.zeros(len(self.hosts), bool)
        receivers = np.zeros(len(t.vm_host), bool)
        for host in unread:
            spared = self.stopped.witnesses.get(host, nobody)[t.vm_host]
            receivers |= np.isin(t.vm_tenant, t.vm_tenant[t.vm_host == host]) & ~spared
        return receivers[ends(keys)[1]]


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
