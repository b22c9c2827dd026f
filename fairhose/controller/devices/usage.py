"""From the hosts' counters to what each pair of VMs did."""

from collections.abc import Mapping

import numpy as np

from fairhose.controller.demand.estimates import Usage
from fairhose.controller.devices.counters import Rates
from fairhose.controller.devices.pair_ids import PairIds
from fairhose.fabric.keys import Keys, ends, find, pair_keys, take
from fairhose.fabric.topology import Floats
from fairhose.formats.units import TUNNEL_BYTES
from fairhose.proto.agent import HostLimits, Ids, unlisted_id

_SAME_SPAN = 1.2  # a sender that was read for longer than this times its receiver says nothing


def usage_from(
    ids: PairIds,
    sent: Mapping[int, tuple[Rates, Floats]],
    arrived: Mapping[int, tuple[Rates, float]],
    wanted: Mapping[int, HostLimits],
) -> Usage:
    """All are by host. `sent` comes with each pair's limit, and `arrived` with its seconds."""
    pieces = []
    for host, (rates, limit_mbps) in sent.items():
        frame = np.where(rates.frame_bytes > 0, rates.frame_bytes + TUNNEL_BYTES, np.nan)
        own = np.stack([rates.sent_mbps, rates.dropped, limit_mbps, rates.seconds, frame])
        pieces.append((host, rates.ids, own))
        if host in wanted and not (listed := find(rates.ids, wanted[host].ids)[1]).all():
            sharing = wanted[host].ids[~listed]
            pieces.append((host, sharing, _parts_of_common(sharing, rates.ids, own)))
    keys, columns = ids.joined(pieces, columns=5)
    rows = np.flatnonzero(~np.isnan(columns[0]))
    keys, (mbps, dropped, limit, seconds, frame) = keys[rows], columns[:, rows]
    return Usage(keys, mbps, dropped, limit, _arrived(ids, arrived, keys, mbps, seconds), frame)


def _parts_of_common(sharing: Ids, listed: Ids, columns: np.ndarray) -> np.ndarray:
    """Pairs that have no entry, each with an equal part of its VM's common one."""
    common, vm, sharers = np.unique(unlisted_id(sharing), return_inverse=True, return_counts=True)
    sent, dropped, limit, _, frame = (
        take(column, *find(listed, common), np.nan)[vm] for column in columns
    )
    return np.stack([sent / sharers[vm], dropped, limit / sharers[vm], np.nan * sent, frame])


def _arrived(
    ids: PairIds,
    arrived: Mapping[int, tuple[Rates, float]],
    keys: Keys,
    mbps: Floats,
    seconds: Floats,
) -> Floats:
    """The fraction of each pair's bits that its receiver got; 1 where that cannot be told."""
    pieces = [(host, r.ids, (r.sent_mbps * r.seconds)[None]) for host, (r, _) in arrived.items()]
    backwards, (mbit,) = ids.joined(pieces, columns=1)
    src, dst = ends(keys)
    received = take(mbit, *find(backwards, pair_keys(dst, src)), 0.0)
    read_s = np.full(len(ids.topology.host_leaf), np.nan)
    read_s[list(arrived)] = [span_s for _, span_s in arrived.values()]
    known = (seconds <= _SAME_SPAN * read_s[ids.topology.vm_host[dst]]) & (mbps > 0)
    return np.fmin(np.divide(received, mbps * seconds, np.ones(len(keys)), where=known), 1)
