"""The two meters that each VM has beside those of its pairs: its common one, and that for its
broadcast and multicast."""

import numpy as np

from fairhose.controller.devices.host_rows import AllLimits, HostRows
from fairhose.controller.devices.pair_ids import PairIds
from fairhose.controller.devices.pipeline import BROADCAST
from fairhose.fabric.broadcast import broadcast_mbps
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Flags
from fairhose.proto.agent import MAC_BITS, UNLISTED, Ids


def is_of_vm(ids: Ids) -> Flags:
    mac = ids & MAC_BITS
    return (mac == UNLISTED) | (mac == BROADCAST)


class VmMeters:
    def __init__(self, fabric: Fabric, ids: PairIds, routed: bool) -> None:
        t, order = fabric.topology, ids.senders.order  # that of the VMs' rows
        self._routed = routed
        self._host, self._min_mbps = t.vm_host[order], t.vm_min[order]
        self._unshaped_mbps = broadcast_mbps(t, coloured=False)[order]
        self._shaped_mbps = broadcast_mbps(t, bool(fabric.queues.drop_precedence))[order]
        self._pairs: HostRows | None = None

    def added_to(self, limits: AllLimits, shaped: Flags) -> AllLimits:
        """The rates of all meters. `shaped` is by host. Only a shaper colours a VM's copies."""
        if limits.rows is not self._pairs:
            self._lay_out(limits.rows)
        mbps, shaped = np.empty(len(self._rows)), shaped[self._host]
        mbps[self._of_pairs] = limits.mbps
        mbps[self._broadcast] = np.where(shaped, self._shaped_mbps, self._unshaped_mbps)
        # A VM's common meter also carries what is for no VM, which may use its minimum.
        least_mbps = self._min_mbps * (shaped | (not self._routed))
        mbps[self._common] = np.maximum(mbps[self._common], least_mbps)
        return AllLimits(self._rows, mbps, np.broadcast_to(0.0, len(mbps)))

    def _lay_out(self, pairs: HostRows) -> None:
        """A VM's rows begin with its common one, and now end with that of its broadcasts."""
        common = np.flatnonzero(pairs.ids & MAC_BITS == UNLISTED)
        after, vms = np.append(common, len(pairs))[1:], np.arange(len(common))
        ids = np.insert(pairs.ids, after, pairs.ids[common] | BROADCAST)
        self._pairs, self._rows = (
            pairs,
            HostRows(ids, pairs.starts + common.searchsorted(pairs.starts)),
        )
        self._common, self._broadcast = common + vms, after + vms
        self._of_pairs = np.delete(np.arange(len(ids)), self._broadcast)
