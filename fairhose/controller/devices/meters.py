"""The limit table of one host's switch: a flow for each pair, and a meter for each flow."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairhose.controller.demand.estimates import FLOODING
from fairhose.controller.devices.counters import Counters, Rates
from fairhose.controller.devices.entries import METER_IDS, Dump, EntryChange, Meter, MeterCounters
from fairhose.controller.devices.pipeline import Layout
from fairhose.fabric.keys import find, take
from fairhose.fabric.topology import Flags, Floats
from fairhose.formats.units import FRAME_BYTES, TUNNEL_BYTES
from fairhose.proto.agent import HostLimits, Ids, unlisted_id

Kbps = NDArray[np.int64]

BACKSTOP = 1.1  # how far above its shaper a meter is set
MAX_KBPS = 2**32 - 1

# A bucket's milliseconds, and its least frames. With the short one, TCP falls far short of a low
# limit. With the long one, floods overflow the fabric's queues whenever their meters change.
_LONG_BURST, _SHORT_BURST = (300, 8), (20, 3)
_FULL_FRAME = FRAME_BYTES - TUNNEL_BYTES
_NO_METER = 0
_WRONG = -1  # as a rate: the meter on the switch is not one that we would have written


def meter(meter_id: int, kbps: int, short: bool = False) -> Meter:
    burst_ms, least_frames = _SHORT_BURST if short else _LONG_BURST
    return Meter(meter_id, kbps, max(kbps * burst_ms, least_frames * FRAME_BYTES * 8) // 1000)


@dataclass(frozen=True, eq=False)
class Entries:
    ids: Ids  # sorted
    meter_ids: NDArray[np.int64]
    kbps: Kbps
    short: Flags  # whether the meter has the short bucket


class LimitTable:
    def __init__(self, layout: Layout, metered: bool) -> None:
        self.layout = layout
        self.metered = metered
        none = np.empty(0, np.int64)
        self.entries = Entries(np.empty(0, np.uint64), none, none, none > 0)
        self.counters = Counters()
        self.rates: Rates | None = None

    def absorb(self, dump: Dump) -> Dump:
        """Takes its own entries from a dump, and returns the rest."""
        meters = {found.id: found for found in dump.meters}
        rows, others = [], []
        for found in dump.flows:
            pair = self.layout.pair_in(found)
            if pair is not None and self.metered and found.meter in meters:
                held = meters.pop(found.meter or _NO_METER)
                short = held != meter(held.id, held.kbps)
                kbps = held.kbps if held == meter(held.id, held.kbps, short) else _WRONG
                rows.append((pair, held.id, kbps, short))
            elif pair is not None and not self.metered and found.meter is None:
                rows.append((pair, _NO_METER, 0, False))
            else:
                others.append(found)
        rows.sort()
        self.entries = Entries(
            np.array([row[0] for row in rows], np.uint64),
            np.array([row[1] for row in rows], np.int64),
            np.array([row[2] for row in rows], np.int64),
            np.array([row[3] for row in rows], bool),
        )
        return Dump(others, dump.groups, list(meters.values()), dump.ports_up)

    def measure(self, reading: MeterCounters) -> tuple[Rates, Floats] | None:
        """What passed each meter, and its rate in the same unit. None if a meter is missing."""
        rows = reading.rows[np.argsort(reading.rows[:, 0])].astype(np.int64)
        row, there = find(rows[:, 0], self.entries.meter_ids)
        if not there.all():
            return None
        octets, packets, dropped_octets, dropped = rows[row, 1:].T
        counts = np.column_stack([octets - dropped_octets, packets - dropped, dropped])
        rates = self.rates = self.counters.advance(self.entries.ids, counts, reading.clock_s)
        frame = np.where(rates.frame_bytes > 0, rates.frame_bytes, _FULL_FRAME)
        kbps = np.where(self.entries.kbps == _WRONG, np.inf, self.entries.kbps)
        return rates, kbps / 1e3 * (1 + TUNNEL_BYTES / frame)

    def backstop_kbps(self, limits: HostLimits) -> Kbps:
        """Rates above the shapers. A meter near its rate stays, as a change refills its bucket."""
        mbps, old = limits.mbps, self._installed_kbps(limits.ids)
        near = (old >= 1030 * mbps) & (old <= 1200 * mbps)
        return _kbps(np.where(near, old, 1e3 * BACKSTOP * mbps))

    def exact_kbps(self, limits: HostLimits) -> Kbps:
        """A meter counts frames without their tunnel, so its rate depends on their size."""
        frame = np.full(len(limits.ids), float(_FULL_FRAME))
        if self.rates:
            row = find(self.rates.ids, limits.ids)
            # A trickle of small packets says nothing about the traffic that would fill the limit.
            busy = take(self.rates.sent_mbps, *row, 0.0) > 0.3 * limits.mbps
            frame[busy] = self.rates.frame_bytes[row[0][busy]]
        wanted = 1e3 * limits.mbps / (1 + TUNNEL_BYTES / frame)
        old = self._installed_kbps(limits.ids)
        return _kbps(np.where(np.abs(old - wanted) <= 0.01 * wanted, old, wanted))

    def short_buckets(self, ids: Ids) -> Flags:
        """Without a shaper, a pair gets the long bucket once it sends and does not flood."""
        short = take(self.entries.short, *find(self.entries.ids, ids), True)
        if self.rates:
            row = find(self.rates.ids, ids)
            sending = take(self.rates.sent_mbps, *row, 0.0) > 0
            short = np.where(sending, take(self.rates.dropped, *row, 0.0) >= FLOODING, short)
        return short | (ids == unlisted_id(ids))

    def no_higher(self, ids: Ids, kbps: Kbps) -> Kbps:
        old = self._installed_kbps(ids)
        return np.where(old > 0, np.minimum(old, kbps), kbps)

    def changes(self, ids: Ids, kbps: Kbps, short: Flags) -> tuple[list[EntryChange], Entries, Ids]:
        """The changes that give these rates, the entries after them, and the meters they zero."""
        old, limit_flow = self.entries, self.layout.limit_flow
        row, known = find(old.ids, ids)
        meter_ids = take(old.meter_ids, row, known, _NO_METER)
        changes = []
        for gone in np.flatnonzero(~find(ids, old.ids)[1]):
            if self.metered:  # its flow goes with it
                changes.append(EntryChange("delete", Meter(int(old.meter_ids[gone]))))
            else:
                changes.append(EntryChange("delete", limit_flow(int(old.ids[gone]), None)))
        new = np.flatnonzero(~known)
        if not self.metered:
            changes += [EntryChange("add", limit_flow(pair, None)) for pair in ids[new].tolist()]
            return changes, Entries(ids, meter_ids, np.zeros_like(kbps), short), ids[:0]

        if len(new):
            free = np.setdiff1d(METER_IDS.start + np.arange(len(ids)), meter_ids)
            meter_ids[new] = free[: len(new)]
        same = (take(old.kbps, row, known, 0) == kbps) & (take(old.short, row, known, 0) == short)
        changed = np.flatnonzero(~same)
        columns = (column[changed].tolist() for column in (ids, meter_ids, kbps, short, known))
        for pair, meter_id, rate, is_short, existed in zip(*columns, strict=True):
            entry = meter(meter_id, rate, is_short)
            changes.append(EntryChange("modify" if existed else "add", entry))
            if not existed:
                changes.append(EntryChange("add", limit_flow(pair, meter_id)))
        return changes, Entries(ids, meter_ids, kbps, short), ids[changed]

    def _installed_kbps(self, ids: Ids) -> Kbps:
        return take(self.entries.kbps, *find(self.entries.ids, ids), 0)


def _kbps(rates: Floats) -> Kbps:
    return np.clip(np.ceil(rates), 1, MAX_KBPS).astype(np.int64)
