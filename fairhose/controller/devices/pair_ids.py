"""Translates between pairs of VMs and the 64-bit ids by which their hosts know them."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fairhose.controller.demand.limits import Limits
from fairhose.controller.devices.host_rows import AllLimits, HostRows
from fairhose.fabric.keys import Keys, ends, find, pair_keys, take
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Flags, Floats
from fairhose.proto.agent import MAC_BITS, HostLimits, Ids

_REMEMBERED = 5  # translations: an interval needs those of sent, metered, arrived, held and wanted


@dataclass(frozen=True, eq=False)
class PairRows:
    """The pairs of VMs in a table of all hosts."""

    table: HostRows
    keys: Keys  # sorted
    rows: NDArray[np.intp]  # the row of each key

    @cached_property
    def backwards(self) -> "PairRows":
        """For a table of receivers, whose ids name the sender's MAC."""
        keys = pair_keys(*ends(self.keys)[::-1])
        order = np.argsort(keys)
        return PairRows(self.table, keys[order], self.rows[order])


class PairIds:
    """Translates between one fabric's pairs of VMs and its hosts' ids."""

    def __init__(self, fabric: Fabric) -> None:
        self.topology = t = fabric.topology
        port = np.array([vm.port for vm in fabric.wiring.vms], np.uint64)
        self.unlisted = port << 48
        self.mac = np.array([vm.mac for vm in fabric.wiring.vms], np.uint64)
        self.macs, self.mac_rank = np.unique(self.mac, return_inverse=True)
        self.senders = _Index(pair_keys(t.vm_host, port.astype(np.int64)))
        self.receivers = _Index(pair_keys(t.vm_tenant, self.mac_rank))
        self._recent: deque[PairRows] = deque(maxlen=_REMEMBERED)
        self._wanted, self._order = self._laid_out(np.empty(0, np.int64))

    def keys(self, host: NDArray[np.integer], ids: Ids) -> tuple[Keys, Flags]:
        """The pair that each id stands for on its host, and whether there is one."""
        src, has_src = self.senders.find(pair_keys(host, (ids >> 48).astype(np.int64)))
        rank, has_mac = find(self.macs, ids & MAC_BITS)
        tenant = take(self.topology.vm_tenant, src, has_src, 0)
        dst, has_dst = self.receivers.find(pair_keys(tenant, rank))
        return pair_keys(src, dst), has_src & has_mac & has_dst & (src != dst)

    def pairs_in(self, table: HostRows) -> PairRows:
        if not len(table):
            return PairRows(table, np.empty(0, np.int64), np.empty(0, np.intp))
        if self._wanted.table.equals(table):
            return self._wanted
        pairs = next((each for each in self._recent if each.table.equals(table)), None)
        if pairs is None:
            keys, valid = self.keys(table.host, table.ids)
            rows = np.flatnonzero(valid)
            rows = rows[np.argsort(keys[rows])]
            pairs = PairRows(table, keys[rows], rows)
        else:
            self._recent.remove(pairs)
        self._recent.append(pairs)
        return pairs

    def on_hosts(self, limits: Limits) -> AllLimits:
        """Each host has a row for each of its pairs, and one for each VM's unlisted pairs."""
        if not np.array_equal(limits.keys, self._wanted.keys):
            self._recent.append(self._wanted)  # the hosts still hold these
            self._wanted, self._order = self._laid_out(limits.keys)
        mbps = np.concatenate([limits.unlisted_mbps, limits.mbps])[self._order]
        return AllLimits(self._wanted.table, mbps, self.grants_on_hosts(limits.grant_mbps))

    def grants_on_hosts(self, grant_mbps: Floats) -> Floats:
        """Other grants for the pairs that `on_hosts` was last given."""
        return np.concatenate([np.zeros(len(self.unlisted)), grant_mbps])[self._order]

    def by_host(self, limits: Limits) -> list[HostLimits]:
        return self.on_hosts(limits).by_host()

    def _laid_out(self, keys: Keys) -> tuple[PairRows, NDArray[np.intp]]:
        """The hosts' table, and for each of its rows a VM, or the VMs' number plus a pair."""
        t, (src, dst), vms = self.topology, ends(keys), len(self.unlisted)
        # One sort key in place of two: senders in order of host and port, then MACs in order.
        sender = np.concatenate([np.arange(vms), src])
        receiver = np.concatenate([np.zeros(vms, np.intp), self.mac_rank[dst] + 1])
        order = np.argsort(pair_keys(self.senders.rank[sender], receiver))
        sizes = np.bincount(t.vm_host[sender], minlength=len(t.host_leaf))
        ids = np.concatenate([self.unlisted, self.unlisted[src] | self.mac[dst]], dtype=np.uint64)
        row = np.empty_like(order)
        row[order] = np.arange(len(order))
        return PairRows(HostRows(ids[order], np.cumsum([0, *sizes])), keys, row[vms:]), order


class _Index:
    def __init__(self, keys: Keys) -> None:
        self.order = np.argsort(keys)
        self.rank = np.argsort(self.order)
        self.sorted = keys[self.order]

    def find(self, keys: Keys) -> tuple[NDArray[np.intp], Flags]:
        row, found = find(self.sorted, keys)
        return take(self.order, row, found, 0), found
