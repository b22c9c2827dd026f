"""What each pair will want in the next interval, from what it did in the last.

Counters show what a pair sent, not what it wanted. A pair that its limit held back counts as
greedy. A pair that loss in the fabric may have held back is taken to want its share.
"""

from dataclasses import dataclass, fields

import numpy as np

from fairhose.controller.keys import Keys, ends, find, merged, take
from fairhose.fabric.topology import Demands, Flags, Floats, Topology

MARGIN = 1.12  # keeps a steady sender clear of the test for being at its limit
TRICKLE_MBPS = 0.008
IDLE_INTERVALS = 3  # after which a silent pair is forgotten

_AT_LIMIT = 0.95
_STILL_AT_LIMIT = 0.9
_DROPPING_AT_LIMIT = 0.75
_DROPPED = 0.02
_SURGE = 1.5
_COLLAPSE = 0.5


@dataclass(frozen=True, eq=False)
class Usage:
    """What was measured over one interval. A known pair that is absent was not measured."""

    keys: Keys  # sorted
    sent_mbps: Floats
    dropped: Floats  # the fraction of its packets that the limit dropped
    limit_mbps: Floats  # the limit that was in force


@dataclass(frozen=True, eq=False)
class Estimates:
    keys: Keys  # sorted
    mbps: Floats
    sent_mbps: Floats
    mean_mbps: Floats
    greedy: Flags
    idle: Floats  # intervals since the pair last sent

    @classmethod
    def none(cls) -> "Estimates":
        return cls.known(np.empty(0, np.int64), np.empty(0))

    @classmethod
    def known(cls, keys: Keys, mbps: Floats) -> "Estimates":
        """Of pairs whose demand is stated, and steady."""
        return cls(keys, mbps, mbps, mbps, np.zeros(len(keys), bool), np.zeros(len(keys)))

    @property
    def burst_mbps(self) -> Floats:
        return np.zeros(len(self.keys))

    def rows(self, chosen: np.ndarray) -> "Estimates":
        return Estimates(*(getattr(self, column.name)[chosen] for column in fields(self)))

    def demands(self) -> Demands:
        return Demands(*ends(self.keys), self.mbps)


def estimate(before: Estimates, usage: Usage, topology: Topology, congested: Keys) -> Estimates:
    """`congested` lists, sorted, the pairs whose path was overbooked during the interval."""
    keys = merged(before.keys, usage.keys)
    old, new = find(before.keys, keys), find(usage.keys, keys)
    measured = new[1]
    last_mean, last_sent = take(before.mean_mbps, *old, 0.0), take(before.sent_mbps, *old, 0.0)
    was_greedy = take(before.greedy, *old, False)
    sent = take(usage.sent_mbps, *new, 0.0)
    used = sent / take(usage.limit_mbps, *new, np.inf)

    greedy = used >= np.where(was_greedy, _STILL_AT_LIMIT, _AT_LIMIT)
    greedy |= (take(usage.dropped, *new, 0.0) >= _DROPPED) & (used >= _DROPPING_AT_LIMIT)
    mean = np.where(sent < _COLLAPSE * last_mean, sent, (last_mean + sent) / 2)
    mbps = np.maximum(MARGIN * np.maximum(sent, mean), TRICKLE_MBPS)

    src, dst = ends(keys)
    share = np.minimum(*(topology.vm_min[end] / np.bincount(end)[end] for end in (src, dst)))
    surging = (sent > _SURGE * last_mean) & (sent > 0.1 * share)
    starved = find(congested, keys)[1] & (sent > 0.01 * share)
    mbps = np.where(surging | starved, np.maximum(mbps, share), mbps)
    mbps = np.where(greedy, np.minimum(topology.vm_max[src], topology.vm_max[dst]), mbps)

    idle = take(before.idle, *old, IDLE_INTERVALS)
    after = Estimates(
        keys,
        mbps=np.where(measured, mbps, take(before.mbps, *old, 0.0)),
        sent_mbps=np.where(measured, sent, last_sent),
        mean_mbps=np.where(measured, mean, last_mean),
        greedy=np.where(measured, greedy, was_greedy),
        idle=np.where(measured, np.where(sent > 0, 0, idle + 1), idle),
    )
    return after.rows(after.idle < IDLE_INTERVALS)
