"""Rates from counters that only ever grow, unless something reset them. Missing is not zero."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairhose.fabric.keys import find, merged, take
from fairhose.fabric.topology import Floats
from fairhose.formats.units import TUNNEL_BYTES
from fairhose.proto.agent import Ids

_SHORTEST_S = 0.05  # a window shorter than this says little


@dataclass(frozen=True, eq=False)
class Rates:
    """Over the time since the previous reading. NaN where the counters cannot tell."""

    ids: Ids
    sent_mbps: Floats  # as underlay frames
    dropped: Floats  # a fraction of the packets offered
    frame_bytes: Floats  # the mean size of a sent frame, without the tunnel
    seconds: Floats


class Counters:
    """One device's counters: rows of sent bytes, sent packets and dropped packets."""

    def __init__(self) -> None:
        self.ids: Ids = np.empty(0, np.uint64)
        self.counts = np.empty((0, 3), np.int64)
        self.since_s: Floats = np.empty(0)

    def advance(self, ids: Ids, counts: NDArray[np.int64], clock_s: float) -> Rates:
        row, known = find(self.ids, ids)
        grown = counts - self.counts.take(row, axis=0) if len(self.ids) else 0 * counts
        grown *= known[:, None]
        seconds = clock_s - take(self.since_s, row, known, np.nan)
        seconds[(grown < 0).any(axis=1) | (seconds < _SHORTEST_S)] = np.nan
        self.ids, self.counts, self.since_s = ids, counts, np.full(len(ids), clock_s)
        octets, packets, dropped = np.maximum(grown, 0).T
        return Rates(
            ids,
            sent_mbps=(octets + TUNNEL_BYTES * packets) * 8e-6 / seconds,
            dropped=dropped / np.maximum(packets + dropped, 1),
            frame_bytes=octets / np.maximum(packets, 1),
            seconds=seconds,
        )

    def restart(self, ids: Ids, clock_s: float) -> None:
        """Records that these counters began again from zero, as those of a changed meter do."""
        if not len(ids):
            return
        every = merged(self.ids, ids)
        counts, since_s = np.zeros((len(every), 3), np.int64), np.empty(len(every))
        old, new = np.searchsorted(every, self.ids), np.searchsorted(every, ids)
        counts[old], since_s[old] = self.counts, self.since_s
        counts[new], since_s[new] = 0, clock_s
        self.ids, self.counts, self.since_s = every, counts, since_s
