"""What each pair will want in the next interval, from what it did in the earlier ones.

Counters show what a pair sent, not what it wanted. A pair that its limit held back counts as
greedy. A pair that loss in the fabric may have held back is taken to want its share. Any other
is allocated its forecast mean, and its limit gets room for bursts on top: pairs seldom burst
together, so capacity set aside for each burst would go unused.
"""

from dataclasses import dataclass, fields

import numpy as np

from fairhose.controller.forecast import FITTED, Forecast, Tuning
from fairhose.controller.keys import Keys, ends, find, merged, take
from fairhose.fabric.topology import Demands, Flags, Floats, Indices, Topology

MARGIN = 1.12  # keeps a steady sender clear of the test for being at its limit
TRICKLE_MBPS = 0.008
IDLE_INTERVALS = 3  # after which a silent pair is forgotten

_AT_LIMIT = 0.95
_STILL_AT_LIMIT = 0.9
_DROPPING_AT_LIMIT = 0.75
_DROPPED = 0.02
_FLOODING = 0.5  # no TCP keeps on at this loss, so what was offered is the demand
_CUT = 0.9  # of an estimate: rounding and hysteresis never put a limit this far below it
_LARGE = 0.1  # of the narrowest link at either end
_SURGE = 1.5
_COLLAPSE = 0.5
_BURST_SCATTERS = 4.0
_YOUNG = 3  # intervals, in which a pair's scatter says little
_DOUBT = 3.0  # a new pair's room for bursts, in means; it shrinks with the square of its age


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
    burst_mbps: Floats  # what its limit may add, if the pair is allocated all of `mbps`
    sent_mbps: Floats
    greedy: Flags
    idle: Floats  # intervals since the pair last sent
    forecast: Forecast

    @classmethod
    def none(cls, tuning: Tuning = FITTED) -> "Estimates":
        return cls.known(np.empty(0, np.int64), np.empty(0), tuning)

    @classmethod
    def known(cls, keys: Keys, mbps: Floats, tuning: Tuning = FITTED) -> "Estimates":
        """Of pairs whose demand is stated, and steady."""
        zeros, forecast = np.zeros(len(keys)), Forecast.blank(len(keys), tuning).after(mbps)
        return cls(keys, mbps, zeros, mbps, zeros > 0, zeros, forecast)

    @property
    def mean_mbps(self) -> Floats:
        return self.forecast.mean_mbps

    def rows(self, chosen: np.ndarray) -> "Estimates":
        return Estimates(*(getattr(self, column.name)[chosen] for column in fields(self)))

    def demands(self) -> Demands:
        return Demands(*ends(self.keys), self.mbps)


def estimate(before: Estimates, usage: Usage, topology: Topology, congested: Keys) -> Estimates:
    """`congested` lists, sorted, the pairs whose path was overbooked during the interval."""
    keys = merged(before.keys, usage.keys)
    old, new = find(before.keys, keys), find(usage.keys, keys)
    measured, (src, dst) = new[1], ends(keys)
    was_greedy, last_mbps = take(before.greedy, *old, False), take(before.mbps, *old, 0.0)
    sent, dropped = take(usage.sent_mbps, *new, 0.0), take(usage.dropped, *new, 0.0)
    limit = take(usage.limit_mbps, *new, np.inf)
    share = np.minimum(*(topology.vm_min[end] / np.bincount(end)[end] for end in (src, dst)))
    crowded = find(congested, keys)[1] & (sent > 0.01 * share)

    at_limit = sent >= limit * np.where(was_greedy, _STILL_AT_LIMIT, _AT_LIMIT)
    at_limit |= (dropped >= _DROPPED) & (sent >= limit * _DROPPING_AT_LIMIT)
    expected = before.forecast.spread_to(*old)
    # On an overbooked link, loss may stop TCP short of its limit.
    pushing = (expected.age < _YOUNG) & (sent > MARGIN * np.maximum(last_mbps, share))
    greedy = at_limit | (crowded & (was_greedy | pushing))
    flooding = at_limit & (dropped >= _FLOODING)
    offered = sent / (1 - np.minimum(dropped, 0.999) * flooding)

    usual, high = expected.mbps(), expected.mbps(_BURST_SCATTERS)
    # What a greedy pair sends says only that it wants more, and nothing once it has let up.
    telling = measured & (flooding | ~greedy | (sent > usual))
    let_up = measured & was_greedy & ~greedy & (sent < _COLLAPSE * usual)
    forecast = expected.forgetting(let_up).after(offered, telling)
    mbps, peak = _mean_and_peak(forecast, sent, ~greedy, (src, dst), topology.vm_min)

    slowed = (expected.age < _YOUNG) | (sent < expected.mbps(-_BURST_SCATTERS))
    # A link's headroom cannot take a large pair's bursts. A greedy neighbour would fill the room,
    # and TCP would back off before it showed that it wants more.
    uplink = topology.uplink_mbps.max(axis=1)[topology.host_leaf]
    narrowest = np.minimum(topology.host_mbps, uplink)[topology.vm_host]
    large = share > _LARGE * np.minimum(narrowest[src], narrowest[dst])
    last_sent = take(before.sent_mbps, *old, 0.0)
    surging = (sent > np.maximum(_SURGE * usual, high)) | (large & (sent > MARGIN * last_sent))
    unsure = (surging & (sent > 0.1 * share)) | ((slowed | large) & crowded)
    mbps = np.maximum(mbps, np.maximum(share * unsure, MARGIN * sent * (crowded | large)))
    # Reaching a limit that was below the last estimate is no news, so that estimate stands. A pair
    # that often bursts must reach its limit twice in a row before it is taken to want everything.
    burst_once = ~(was_greedy | large) & (expected.age >= _YOUNG) & (high > _SURGE * usual)
    cases = [flooding, limit < _CUT * last_mbps, burst_once]
    wanted = np.select(cases, [MARGIN * offered, last_mbps, _SURGE * limit], np.inf)
    most = np.minimum(topology.vm_max[src], topology.vm_max[dst])
    mbps = np.where(greedy, np.minimum(wanted, most), mbps)

    idle = take(before.idle, *old, IDLE_INTERVALS)
    burst = np.maximum(peak - mbps, 0) * ~(greedy | large)
    after = Estimates(
        keys,
        mbps=np.where(measured, mbps, last_mbps),
        burst_mbps=np.where(measured, burst, take(before.burst_mbps, *old, 0.0)),
        sent_mbps=np.where(measured, sent, last_sent),
        greedy=np.where(measured, greedy, was_greedy),
        idle=np.where(measured, np.where(sent > 0, 0, idle + 1), idle),
        forecast=forecast,
    )
    remembered = after.idle < IDLE_INTERVALS
    return after if remembered.all() else after.rows(remembered)


def _mean_and_peak(
    forecast: Forecast, sent: Floats, bursty: Flags, pairs: tuple[Indices, Indices], vm_min: Floats
) -> tuple[Floats, Floats]:
    """What to allocate to pairs that nothing held back, and how high their limits should reach.

    The room between the two is not set aside, so that of a VM's pairs adds up to at most its
    minimum. Where this leaves a pair less than its margin, the rest is allocated.
    """
    mean = forecast.mean_mbps * (sent > 0)
    clear = MARGIN * np.maximum(mean, sent)
    doubt = 1 + _DOUBT / np.maximum(forecast.age, 1) ** 2
    peak = np.maximum(doubt * clear, MARGIN * forecast.mbps(_BURST_SCATTERS))
    room = (peak - mean) * (bursty & (sent > 0))
    fits = ((vm_min / (np.bincount(end, room, len(vm_min)) + 1e-12))[end] for end in pairs)
    room *= np.minimum(np.minimum(*fits), 1)
    mbps = np.maximum(np.maximum(mean, clear - room), TRICKLE_MBPS)
    return mbps, mbps + room
