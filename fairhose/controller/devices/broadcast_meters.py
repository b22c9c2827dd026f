"""The meter that each VM has for its broadcast and multicast, beside those of its pairs."""

import numpy as np

from fairhose.controller.devices.pipeline import BROADCAST
from fairhose.fabric.broadcast import broadcast_mbps
from fairhose.fabric.model import Fabric
from fairhose.fabric.wiring import MAX_PORT
from fairhose.proto.agent import HostLimits


class BroadcastMeters:
    def __init__(self, fabric: Fabric) -> None:
        t = fabric.topology
        ports = np.array([vm.port for vm in fabric.wiring.vms], np.int64)
        order = np.argsort(t.vm_host.astype(np.int64) * (MAX_PORT + 1) + ports)
        self._first = np.searchsorted(t.vm_host[order], np.arange(len(fabric.hosts) + 1))
        self._ids = ports[order].astype(np.uint64) << np.uint64(48) | np.uint64(BROADCAST)
        self._unshaped_mbps = broadcast_mbps(t, coloured=False)[order]
        self._shaped_mbps = broadcast_mbps(t, bool(fabric.queues.drop_precedence))[order]

    def added_to(self, limits: HostLimits, host: int, shaped: bool) -> HostLimits:
        """A host's limits, and one more for each of its VMs. Only a shaper colours the copies."""
        vms = slice(self._first[host], self._first[host + 1])
        mbps = self._shaped_mbps if shaped else self._unshaped_mbps
        rows = limits.ids.searchsorted(self._ids[vms])
        return HostLimits(
            np.insert(limits.ids, rows, self._ids[vms]),
            np.insert(limits.mbps, rows, mbps[vms]),
            np.insert(limits.grant_mbps, rows, 0.0),
        )
