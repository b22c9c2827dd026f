"""From the hosts' counters to what each pair of VMs did."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairhose.controller.demand.estimates import Usage
from fairhose.controller.devices.counters import Growth, Rates
from fairhose.controller.devices.host_rows import HostRows
from fairhose.controller.devices.pair_ids import PairIds
from fairhose.fabric.keys import Keys, ends, find, take
from fairhose.fabric.topology import Floats
from fairhose.formats.units import TUNNEL_BYTES
from fairhose.proto.agent import unlisted_id

_SAME_SPAN = 1.2  # a sender that was read for longer than this times its receiver says nothing


@dataclass(frozen=True, eq=False)
class Arrivals:
    """What the hosts' VMs received since the hosts were last read."""

    keys: Keys  # sorted
    mbit: Floats  # as underlay frames; NaN where the counters cannot tell
    span_s: Floats  # [hosts]; NaN where it was not read

    @classmethod
    def none(cls, hosts: int) -> "Arrivals":
        return cls(np.empty(0, np.int64), np.empty(0), np.full(hosts, np.nan))

    @classmethod
    def of(cls, ids: PairIds, grown: Growth) -> "Arrivals":
        pairs, (octets, frames) = ids.pairs_in(grown.rows).backwards, grown.counts
        mbit = np.where(np.isnan(grown.seconds), np.nan, (octets + TUNNEL_BYTES * frames) * 8e-6)
        return cls(pairs.keys, mbit[pairs.rows], grown.span_s)


def usage_from(
    ids: PairIds, measured: Sequence[Rates], arrivals: Arrivals, wanted: HostRows
) -> Usage:
    """No host is in two of `measured`. `wanted` lists the pairs that should have an entry."""
    parts = [
        each for rates in measured for each in (rates, _parts_of_common(rates, wanted)) if each
    ]
    pieces = [_by_pair(ids, rates) for rates in parts if len(rates.rows)]
    if not pieces:
        return Usage(np.empty(0, np.int64), *np.empty((5, 0)))
    keys, *columns = pieces[0]
    if len(pieces) > 1:
        keys, *columns = map(np.concatenate, zip(*pieces, strict=True))
        order = np.argsort(keys, kind="stable")
        keys, columns = keys[order], [column[order] for column in columns]
    if (unknown := np.isnan(columns[0])).any():
        keys, columns = keys[~unknown], [column[~unknown] for column in columns]
    mbps, dropped, limit, seconds, frame = columns
    return Usage(keys, mbps, dropped, limit, _arrived(ids, arrivals, keys, mbps, seconds), frame)


def _by_pair(ids: PairIds, rates: Rates) -> tuple[np.ndarray, ...]:
    pairs = ids.pairs_in(rates.rows)
    columns = rates.sent_mbps, rates.dropped, rates.limit_mbps, rates.seconds, rates.frame_bytes
    return pairs.keys, *(column.take(pairs.rows) for column in columns)


def _parts_of_common(rates: Rates, wanted: HostRows) -> Rates | None:
    """Pairs that have no entry, each with an equal part of its VM's common one."""
    if not len(rates.rows) or (listed := rates.rows.find(wanted).found).all():
        return None
    sharing = wanted.subset(np.flatnonzero(~listed))
    common = rates.rows.find(HostRows(unlisted_id(sharing.ids), sharing.starts))
    if not common.found.any():
        return None
    row = common.take(np.arange(len(rates.rows)), 0)[common.found]
    sharers = np.bincount(row)[row]
    return Rates(
        sharing.subset(np.flatnonzero(common.found)),
        sent_mbps=rates.sent_mbps[row] / sharers,
        dropped=rates.dropped[row],
        frame_bytes=rates.frame_bytes[row],
        seconds=np.full(len(row), np.nan),
        limit_mbps=rates.limit_mbps[row] / sharers,
    )


def _arrived(ids: PairIds, arrivals: Arrivals, keys: Keys, mbps: Floats, seconds: Floats) -> Floats:
    """The fraction of each pair's bits that its receiver got; 1 where that cannot be told."""
    received = take(arrivals.mbit, *find(arrivals.keys, keys), 0.0)
    longest_s = _SAME_SPAN * arrivals.span_s[ids.topology.vm_host]
    known = (seconds <= longest_s[ends(keys)[1]]) & (mbps > 0)
    return np.fmin(np.divide(received, mbps * seconds, np.ones(len(keys)), where=known), 1)
