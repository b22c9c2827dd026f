"""Translates between pairs of VMs and the 64-bit ids by which their hosts know them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fairhose.controller.demand.limits import Limits
from fairhose.fabric.keys import Keys, ends, find, pair_keys, take
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Flags, Floats
from fairhose.proto.agent import MAC_BITS, HostLimits, Ids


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

    def keys(self, host: NDArray[np.integer], ids: Ids) -> tuple[Keys, Flags]:
        """The pair that each id stands for on its host, and whether there is one."""
        src, has_src = self.senders.find(pair_keys(host, (ids >> 48).astype(np.int64)))
        rank, has_mac = find(self.macs, ids & MAC_BITS)
        tenant = take(self.topology.vm_tenant, src, has_src, 0)
        dst, has_dst = self.receivers.find(pair_keys(tenant, rank))
        return pair_keys(src, dst), has_src & has_mac & has_dst & (src != dst)

    def joined(
        self, pieces: Sequence[tuple[int, Ids, np.ndarray]], columns: int
    ) -> tuple[Keys, np.ndarray]:
        """One sorted table of the pairs that exist, from hosts, ids and values [columns, ids]."""
        hosts = np.repeat(np.array([p[0] for p in pieces], np.intp), [len(p[1]) for p in pieces])
        ids = np.concatenate([np.empty(0, np.uint64), *(piece[1] for piece in pieces)])
        values = np.hstack([np.empty((columns, 0)), *(piece[2] for piece in pieces)])
        keys, valid = self.keys(hosts, ids)
        rows = np.flatnonzero(valid)
        rows = rows[np.argsort(keys[rows])]
        return keys[rows], values[:, rows]

    def minimums_mbps(self, host: int) -> Floats:
        """The minimums of the host's VMs, in the order of their ids."""
        first, last = np.searchsorted(self.senders.sorted, [host << 32, host + 1 << 32])
        return self.topology.vm_min[self.senders.order[first:last]]

    def by_host(self, limits: Limits) -> list[HostLimits]:
        t, (src, dst) = self.topology, ends(limits.keys)
        # One sort key in place of two: senders in order of host and port, then MACs in order.
        sender = self.senders.rank[np.concatenate([np.arange(len(t.vm_host)), src])]
        receiver = np.concatenate([np.zeros(len(t.vm_host), np.intp), self.mac_rank[dst] + 1])
        order = np.argsort(pair_keys(sender, receiver))
        host = np.concatenate([t.vm_host, t.vm_host[src]])
        cuts = np.cumsum(np.bincount(host, minlength=len(t.host_leaf)))[:-1]
        columns = (
            (self.unlisted, self.unlisted[src] | self.mac[dst]),
            (limits.unlisted_mbps, limits.mbps),
            (np.zeros(len(t.vm_host)), limits.grant_mbps),
        )
        pieces = (np.split(np.concatenate(column)[order], cuts) for column in columns)
        return [HostLimits(*piece) for piece in zip(*pieces, strict=True)]


class _Index:
    def __init__(self, keys: Keys) -> None:
        self.order = np.argsort(keys)
        self.rank = np.argsort(self.order)
        self.sorted = keys[self.order]

    def find(self, keys: Keys) -> tuple[NDArray[np.intp], Flags]:
        row, found = find(self.sorted, keys)
        return take(self.order, row, found, 0), found
