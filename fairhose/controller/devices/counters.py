"""Rates from counters that only ever grow, unless something reset them. Missing is not zero."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fairhose.controller.devices.host_rows import HostRows, stacked
from fairhose.fabric.keys import merged
from fairhose.fabric.topology import Floats
from fairhose.formats.units import TUNNEL_BYTES
from fairhose.proto.agent import Ids

_SHORTEST_S = 0.05  # a window shorter than this says little


@dataclass(frozen=True, eq=False)
class CounterValues:
    """One device's counters at one time."""

    ids: Ids  # sorted
    counts: NDArray[np.int64]  # [ids, counters]
    clock_s: float


class Counters:
    """One device's last values, and the counters that have started again since."""

    def __init__(self, width: int) -> None:
        self.none = CounterValues(np.empty(0, np.uint64), np.empty((0, width), np.int64), np.nan)
        self.last = self.none
        self.since_s: Floats | None = None  # for each id, where they are not all of `last`'s time

    def restart(self, ids: Ids, clock_s: float | Floats) -> None:
        """Records that these counters began again from zero, as those of a changed meter do."""
        if not len(ids):
            return
        last, every = self.last, merged(self.last.ids, ids)
        counts, since_s = np.zeros((len(every), last.counts.shape[1]), int), np.empty(len(every))
        old, new = np.searchsorted(every, last.ids), np.searchsorted(every, ids)
        counts[old] = last.counts
        since_s[old] = last.clock_s if self.since_s is None else self.since_s
        counts[new], since_s[new] = 0, clock_s
        self.last, self.since_s = CounterValues(every, counts, last.clock_s), since_s


@dataclass(frozen=True, eq=False)
class Growth:
    """Of all hosts' counters, since each was last read."""

    rows: HostRows
    counts: NDArray[np.int64]  # [counters, rows]
    seconds: Floats  # NaN where the counters cannot tell
    span_s: Floats  # [hosts]: between its last two readings; NaN if it was not read twice


def advance(
    counters: Sequence[Counters], read: Sequence[CounterValues | None], from_zero: bool = False
) -> Growth:
    """Takes in each host's values, or None if it was not read.

    With `from_zero`, a counter that is new is known to have begun since the last reading.
    """
    both = list(zip(counters, read, strict=True))
    before = tuple(own.none if values is None else own.last for own, values in both)
    now = tuple(own.none if values is None else values for own, values in both)
    (old, earlier, old_s), (rows, grown, now_s) = _stacked_values(before), _stacked_values(now)
    since_s = old.spread(old_s)
    for host, (own, values) in enumerate(both):
        if values is not None:
            if own.since_s is not None:
                since_s[old.rows_of(host)] = own.since_s
            own.last, own.since_s = values, None

    match = old.find(rows)
    if match.row is None:
        grown = grown - earlier
    elif len(old):
        grown = grown - earlier.take(match.row, axis=0) * match.found[:, None]
    seconds = rows.spread(now_s) - match.take(since_s, np.nan)
    span_s = now_s - old_s
    if from_zero and match.row is not None:
        seconds = np.where(match.found, seconds, rows.spread(span_s))
    if grown.min(initial=0) < 0:
        seconds[(grown < 0).any(axis=1)] = np.nan
        grown = np.maximum(grown, 0)
    seconds[seconds < _SHORTEST_S] = np.nan
    return Growth(rows, grown.T, seconds, span_s)


@lru_cache(maxsize=4)  # what was read in one interval is the starting point of the next
def _stacked_values(hosts: tuple[CounterValues, ...]) -> tuple[HostRows, NDArray[np.int64], Floats]:
    clock_s = np.array([each.clock_s for each in hosts], float)
    return HostRows.of([each.ids for each in hosts]), stacked(hosts, "counts"), clock_s


@dataclass(frozen=True, eq=False)
class Rates:
    """What passed all hosts' shapers, or their meters. NaN where the counters cannot tell."""

    rows: HostRows
    sent_mbps: Floats  # as underlay frames
    dropped: Floats  # a fraction of the frames offered
    frame_bytes: Floats  # the mean underlay frame; NaN if none was sent
    seconds: Floats
    limit_mbps: Floats

    @classmethod
    def of(
        cls, grown: Growth, octets: NDArray, frames: NDArray, dropped: NDArray, limit_mbps: Floats
    ) -> "Rates":
        """`octets` are those of the sent frames, without the tunnel."""
        frames = frames.astype(float)
        underlay = octets + TUNNEL_BYTES * frames
        with np.errstate(invalid="ignore", divide="ignore"):
            frame_bytes = underlay / frames
        frame_bytes[frames == 0] = np.nan
        lost = dropped / np.maximum(frames + dropped, 1)
        sent_mbps = underlay * 8e-6 / grown.seconds
        return cls(grown.rows, sent_mbps, lost, frame_bytes, grown.seconds, limit_mbps)

    def subset(self, rows: NDArray[np.intp]) -> "Rates":
        _, *columns = vars(self).values()
        return Rates(self.rows.subset(rows), *(column[rows] for column in columns))
