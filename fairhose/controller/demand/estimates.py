"""What each pair will want in the next interval, from what it did in the earlier ones.

1. Classify. Counters show what a pair sent, not what it wanted, so one that was held back counts
   as greedy.
2. Forecast what each pair will offer.
3. Size. A greedy pair wants half as much again, and if it stays greedy, its VMs' maximum. Any
   other wants its forecast.

A wrong estimate costs spare capacity for an interval. The minimums rest on the grants.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairhose.controller.demand.forecast import Forecast
from fairhose.fabric.keys import Keys, ends, find, merged, take
from fairhose.fabric.topology import Demands, Flags, Floats, Topology

MARGIN = 1.12  # keeps a steady sender clear of the test for being at its limit
TRICKLE_MBPS = 0.008
IDLE_INTERVALS = 3  # after which a silent pair is no longer allocated for
FLOODING = 0.5  # no TCP keeps on at this loss, so what was offered is the demand

_AT_LIMIT = 0.93
_DROPPING_AT_LIMIT, _DROPPED = 0.75, 0.02  # TCP falls further short of a meter than of a shaper
_GROWTH = 1.5
_SIZEABLE = 0.1  # of the minimum. The noise of smaller pairs must not take a large pair's grant.


@dataclass(frozen=True, eq=False)
class Usage:
    """What was measured over one interval. A known pair that is absent was not measured."""

    keys: Keys  # sorted
    sent_mbps: Floats
    dropped: Floats  # the fraction of its packets that the limit dropped
    limit_mbps: Floats  # the limit that was in force
    arrived: Floats | float = 1.0  # the fraction of what it sent that its receiver got
    frame_bytes: Floats | float = np.nan  # the mean underlay frame that it sent; NaN if not known

    @cached_property
    def offered_mbps(self) -> Floats:
        return self.sent_mbps / (1 - np.minimum(self.dropped, 0.999))

    @cached_property
    def at_limit(self) -> Flags:
        reached = np.where(self.dropped >= _DROPPED, _DROPPING_AT_LIMIT, _AT_LIMIT)
        return self.sent_mbps >= reached * self.limit_mbps

    @cached_property
    def wants_more(self) -> Flags:
        """Than it offered: its limit held it back, and it slowed down in answer."""
        return self.at_limit & (self.dropped < FLOODING)


@dataclass(frozen=True, eq=False)
class Estimates:
    keys: Keys  # sorted
    mbps: Floats
    sent_mbps: Floats
    greedy_for: Floats  # the last intervals in a row in which it was held back
    noticed: Flags  # it has started or surged, and how far is not yet known
    idle: Floats  # intervals since the pair last sent
    forecast: Forecast

    @classmethod
    def none(cls) -> "Estimates":
        return cls.known(np.empty(0, np.int64), np.empty(0))

    @classmethod
    def known(cls, keys: Keys, mbps: Floats) -> "Estimates":
        """Of pairs whose demand is stated, and steady."""
        zeros, forecast = np.zeros(len(keys)), Forecast.blank(len(keys)).after(mbps)
        return cls(keys, mbps, mbps, zeros, zeros > 0, zeros, forecast)

    @property
    def greedy(self) -> Flags:
        return self.greedy_for > 0

    def rows(self, chosen: np.ndarray) -> "Estimates":
        return Estimates(*(getattr(self, column.name)[chosen] for column in fields(self)))

    def including(self, others: Keys) -> "Estimates":
        """With a row for each of these pairs too. A new row is that of a pair long silent."""
        new = others[~find(self.keys, others)[1]]
        if not len(new):
            return self
        keys = merged(self.keys, new)
        row = find(self.keys, keys)
        return Estimates(
            keys,
            mbps=take(self.mbps, *row, TRICKLE_MBPS),
            sent_mbps=take(self.sent_mbps, *row, 0.0),
            greedy_for=take(self.greedy_for, *row, 0.0),
            noticed=take(self.noticed, *row, False),
            idle=take(self.idle, *row, IDLE_INTERVALS),
            forecast=self.forecast.spread_to(*row),
        )

    def with_notices(self, keys: Keys) -> "Estimates":
        grown = self.including(keys)
        new = find(keys, grown.keys)[1]
        return replace(grown, noticed=grown.noticed | new, idle=grown.idle * ~new)

    def claims_mbps(self, topology: Topology, rows: NDArray[np.intp]) -> Floats:
        """What these pairs are taken to want once they are noticed: all that the minimums allow if
        they start or are held back, and their share of them if they surge.
        """
        if not len(rows):
            return np.empty(0)
        vm_min, pair = topology.vm_min, ends(self.keys[rows])
        degrees = (np.bincount(end) for end in ends(self.keys))
        share = np.minimum(*(vm_min[end] / n[end] for end, n in zip(pair, degrees, strict=True)))
        surge = np.where((self.sent_mbps[rows] > 0) & ~self.greedy[rows], share, np.inf)
        return np.minimum(surge, topology.lesser_minimum(*pair))

    def owed_mbps(self, topology: Topology) -> Floats:
        """The estimates, or the claims of noticed pairs where those are more."""
        mbps, rows = self.mbps.copy(), np.flatnonzero(self.noticed)
        mbps[rows] = np.maximum(mbps[rows], self.claims_mbps(topology, rows))
        return mbps

    def demands(self) -> Demands:
        return Demands(*ends(self.keys), self.mbps)


class _Seen(NamedTuple):
    """One interval's usage, in the rows of the estimates. A pair that was not measured is zeros."""

    sent_mbps: Floats
    offered_mbps: Floats
    at_limit: Flags
    wants_more: Flags
    crowded: Flags  # its path was overbooked


def estimate(before: Estimates, usage: Usage, topology: Topology, congested: Keys) -> Estimates:
    """`congested` lists, sorted, the pairs whose path was overbooked during the interval."""
    old = before.including(usage.keys)
    row, measured = find(usage.keys, old.keys)
    columns = usage.sent_mbps, usage.offered_mbps, usage.at_limit, usage.wants_more
    sent, offered, at_limit, wants_more = (take(c, row, measured, False) for c in columns)
    seen = _Seen(sent, offered, at_limit, wants_more, crowded=find(congested, old.keys)[1])

    greedy, surged = _classify(old, seen, topology)
    forecast = old.forecast.after(offered, measured)
    max_mbps = np.minimum(*(topology.vm_max.take(end) for end in ends(old.keys)))
    mbps = _size(old, seen, greedy, forecast, max_mbps)
    after = Estimates(
        old.keys,
        mbps=np.where(measured, mbps, old.mbps),
        sent_mbps=np.where(measured, sent, old.sent_mbps),
        greedy_for=np.where(measured, (old.greedy_for + 1) * greedy, old.greedy_for),
        noticed=(old.noticed & ~measured) | surged,
        idle=np.where(measured, np.where(sent > 0, 0, old.idle + 1), old.idle),
        forecast=forecast,
    )
    remembered = after.idle < IDLE_INTERVALS
    return after if remembered.all() else after.rows(remembered)


def _classify(old: Estimates, seen: _Seen, topology: Topology) -> tuple[Flags, Flags]:
    """The pairs that are greedy, and those that have surged."""
    # On an overbooked path, loss can keep a greedy pair from reaching its limit.
    greedy = seen.at_limit | (old.greedy & seen.crowded & (seen.sent_mbps > 0))
    # It can also hide how far a pair has surged, and a host without an agent does not tell.
    surged = seen.crowded & ~greedy & (seen.offered_mbps > old.mbps)
    min_mbps = topology.lesser_minimum(*ends(old.keys[surged]))
    surged[surged] = seen.offered_mbps[surged] > _SIZEABLE * min_mbps
    return greedy, surged


def _size(
    old: Estimates, seen: _Seen, greedy: Flags, forecast: Forecast, max_mbps: Floats
) -> Floats:
    """Where more did not fit, a pair must have room to show that it wants more."""
    expected = forecast.mbps * (seen.sent_mbps > 0)
    mbps = np.where(greedy | seen.crowded, MARGIN * seen.offered_mbps, expected)
    mbps = np.where(seen.wants_more, _GROWTH * seen.offered_mbps, mbps)
    mbps = np.where((seen.wants_more & old.greedy) | (greedy & ~seen.at_limit), np.inf, mbps)
    return np.minimum(np.maximum(mbps, TRICKLE_MBPS), max_mbps)
