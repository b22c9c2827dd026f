"""One host's shapers as arrays, behind the same calls as the real ones."""

import itertools
from collections.abc import Callable

import numpy as np

from fairhose.controller.demand.estimates import TRICKLE_MBPS
from fairhose.fabric.keys import find, merged
from fairhose.fabric.topology import Floats
from fairhose.formats.units import FRAME_BYTES, TUNNEL_BYTES
from fairhose.proto.agent import HostLimits, Ids, Reading, Receipt, Update


def frames(mbps: Floats, seconds: float, frame_bytes: int) -> np.ndarray:
    """Rows of the bytes, without the tunnel, and the packets of full frames at these rates."""
    packets = np.ceil(mbps * seconds * 125_000 / frame_bytes)
    octets = np.maximum(mbps * seconds * 125_000 - TUNNEL_BYTES * packets, 0)
    return np.column_stack([octets, packets]).astype(np.int64)


class SimulatedShapers:
    _tokens = itertools.count(1)

    def __init__(self, clock: Callable[[], float], frame_bytes: int = FRAME_BYTES) -> None:
        self.clock = clock
        self.frame_bytes = frame_bytes
        self.limits = HostLimits(np.empty(0, np.uint64), np.empty(0), np.empty(0))
        self.counts = np.empty((0, 3), np.int64)
        self.arrivals: dict[int, np.ndarray] = {}  # by id: bytes and packets
        self.lease_ends_s = np.inf
        self.token = 0

    def read(self) -> Reading:
        self.token, ids = next(self._tokens), sorted(self.arrivals)
        arrivals = np.array([self.arrivals[each] for each in ids], np.int64).reshape(-1, 2)
        counts, arrival_ids = self.counts.copy(), np.array(ids, np.uint64)
        return Reading(self.clock(), self.limits, counts, arrival_ids, arrivals, self.token)

    def apply(self, update: Update) -> Receipt:
        if update.token != self.token:
            return Receipt(self.clock(), ["the request follows an outdated reading"])
        old, new = self.limits, update.changed
        kept = ~np.isin(old.ids, update.removed)
        ids = merged(old.ids[kept], new.ids)
        rates, counts = np.empty((2, len(ids))), np.zeros((len(ids), 3), np.int64)
        rows = np.searchsorted(ids, old.ids[kept])
        rates[:, rows], counts[rows] = (old.mbps[kept], old.grant_mbps[kept]), self.counts[kept]
        rates[:, np.searchsorted(ids, new.ids)] = new.mbps, new.grant_mbps
        self.limits, self.counts = HostLimits(ids, *rates), counts
        self.lease_ends_s = self.clock() + update.lease_s
        return Receipt(self.clock(), [])

    def enforce_lease(self) -> None:
        """A real agent also lets pairs use what the grants leave of their VM's minimum."""
        if self.clock() >= self.lease_ends_s:
            ids, grant = self.limits.ids, self.limits.grant_mbps
            self.limits = HostLimits(ids, np.maximum(grant, TRICKLE_MBPS), grant)

    def receive(self, pair: int, mbps: float, seconds: float) -> None:
        (added,) = frames(np.array([mbps]), seconds, self.frame_bytes)
        self.arrivals[pair] = self.arrivals.get(pair, 0) + added

    def count(self, ids: Ids, offered_mbps: Floats, sent_mbps: Floats, seconds: float) -> None:
        """Adds traffic to the counters of those of these distinct ids that have a shaper."""
        row, found = find(self.limits.ids, ids)
        sent = frames(sent_mbps, seconds, self.frame_bytes)
        dropped = frames(offered_mbps - sent_mbps, seconds, self.frame_bytes)[:, 1]
        self.counts[row[found]] += np.column_stack([sent, dropped])[found]
