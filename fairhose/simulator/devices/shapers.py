"""One host's shapers as arrays, behind the same calls as the real ones."""

from collections.abc import Callable

import numpy as np

from fairhose.controller.devices.pair_ids import HostLimits, Ids
from fairhose.controller.devices.shapers import Reading, Receipt, Update
from fairhose.controller.keys import find, merged
from fairhose.fabric.topology import Floats
from fairhose.fabric.units import FRAME_BYTES, TUNNEL_BYTES


def frames(mbps: Floats, seconds: float) -> np.ndarray:
    """Rows of the bytes, without the tunnel, and the packets of full frames at these rates."""
    packets = np.ceil(mbps * seconds * 125_000 / FRAME_BYTES)
    octets = np.maximum(mbps * seconds * 125_000 - TUNNEL_BYTES * packets, 0)
    return np.column_stack([octets, packets]).astype(np.int64)


class SimulatedShapers:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.limits = HostLimits(np.empty(0, np.uint64), np.empty(0), np.empty(0))
        self.counts = np.empty((0, 3), np.int64)
        self.lease_ends_s = np.inf

    def read(self) -> Reading:
        return Reading(self.clock(), self.limits, self.counts.copy())

    def apply(self, update: Update) -> Receipt:
        old, new = self.limits, update.changed
        kept = ~np.isin(old.ids, update.removed)
        ids = merged(old.ids[kept], new.ids)
        rates, counts = np.empty((2, len(ids))), np.zeros((len(ids), 3), np.int64)
        rows = np.searchsorted(ids, old.ids[kept])
        rates[:, rows], counts[rows] = (old.mbps[kept], old.floor_mbps[kept]), self.counts[kept]
        rates[:, np.searchsorted(ids, new.ids)] = new.mbps, new.floor_mbps
        self.limits, self.counts = HostLimits(ids, *rates), counts
        self.lease_ends_s = self.clock() + update.lease_s
        return Receipt(self.clock(), [])

    def enforce_lease(self) -> None:
        if self.clock() >= self.lease_ends_s:
            self.limits = HostLimits(
                self.limits.ids, self.limits.floor_mbps, self.limits.floor_mbps
            )

    def count(self, ids: Ids, offered_mbps: Floats, sent_mbps: Floats, seconds: float) -> None:
        """Adds traffic to the counters of those of these distinct ids that have a shaper."""
        row, found = find(self.limits.ids, ids)
        dropped = frames(offered_mbps - sent_mbps, seconds)[:, 1]
        self.counts[row[found]] += np.column_stack([frames(sent_mbps, seconds), dropped])[found]
