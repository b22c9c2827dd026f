"""The limit table of one host's switch: a flow for each pair, and a meter for each flow."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairhose.controller.devices.buckets import Kbps, bucket_of
from fairhose.controller.devices.counters import Counters, CounterValues
from fairhose.controller.devices.entries import (
    METER_IDS,
    Dump,
    EntryChange,
    Meter,
    MeterCounters,
    MeterRates,
)
from fairhose.controller.devices.pipeline import Layout
from fairhose.controller.devices.vm_meters import is_of_vm
from fairhose.fabric.keys import find, take
from fairhose.formats.units import FRAME_BYTES
from fairhose.proto.agent import Ids

WRONG = -1  # as a rate: the meter on the switch is not one that we would have written
_NO_METER = 0


@dataclass(frozen=True, eq=False)
class Entries:
    ids: Ids  # sorted
    meter_ids: NDArray[np.int64]
    kbps: Kbps
    burst_kbit: Kbps


class LimitTable:
    def __init__(self, layout: Layout, metered: bool, frame_bytes: int = FRAME_BYTES) -> None:
        self.layout = layout
        self.metered = metered
        self.frame_bytes = frame_bytes
        self.entries = Entries(np.empty(0, np.uint64), *np.empty((3, 0), np.int64))
        self.counters = Counters(4)  # passed bytes and packets, then dropped ones
        self._written: list[int] = []  # the pairs whose meters the last changes set
        self._zeroed_s: dict[int, float] = {}  # by pair, since the counters were last read

    def absorb(self, dump: Dump) -> Dump:
        """Takes its own entries from a dump, and returns the rest."""
        meters = {found.id: found for found in dump.meters}
        rows, others = [], []
        for found in dump.flows:
            pair = self.layout.pair_in(found)
            if pair is not None and self.metered and found.meter in meters:
                rows.append((pair, *meters.pop(found.meter or _NO_METER)))
            elif pair is not None and not self.metered and found.meter is None:
                rows.append((pair, _NO_METER, 0, 0))
            else:
                others.append(found)
        table = np.array(sorted(rows), np.uint64).reshape(-1, 4).T
        meter_ids, kbps, burst = np.ascontiguousarray(table[1:], np.int64)
        if self.metered:
            kbps[(bucket_of(kbps, burst, self.frame_bytes) < 0) | (kbps == 0)] = WRONG
        self.entries = Entries(table[0].copy(), meter_ids, kbps, burst)
        return Dump(others, dump.groups, list(meters.values()), dump.ports_up)

    def counted(self, reading: MeterCounters) -> CounterValues | None:
        """The counters of the entries. None if a meter is missing."""
        rows = reading.rows[np.argsort(reading.rows[:, 0])].astype(np.int64)
        row, there = find(rows[:, 0], self.entries.meter_ids)
        if not there.all():
            return None
        zeroed, self._zeroed_s = self._zeroed_s, {}
        self.counters.restart(np.array(list(zeroed), np.uint64), np.array(list(zeroed.values())))
        counts = rows[row, 1:]
        counts[:, :2] -= counts[:, 2:]
        return CounterValues(self.entries.ids, counts, reading.clock_s)

    def lacks_ids(self, entries: int) -> bool:
        return self.metered and entries > len(METER_IDS)

    def with_rates(self, rows: NDArray[np.intp], kbps: Kbps, burst: Kbps) -> list[EntryChange]:
        """Changes the meters of these entries."""
        own = self.entries
        own.kbps[rows], own.burst_kbit[rows] = kbps, burst
        self._written = own.ids[rows].tolist()
        rates = MeterRates(own.meter_ids[rows].tolist(), kbps.tolist(), burst.tolist())
        return [EntryChange("modify", rates)] if len(rows) else []

    def with_pairs(self, ids: Ids, kbps: Kbps, burst: Kbps) -> list[EntryChange]:
        """Changes over to these entries. A pair that gets none shares its VM's common meter."""
        old, limit_flow = self.entries, self.layout.limit_flow
        rows = self._with_meter_ids(ids) if self.lacks_ids(len(ids)) else np.arange(len(ids))
        self._written = []
        ids, kbps, burst = ids[rows], kbps[rows], burst[rows]
        row, known = find(old.ids, ids)
        gone, new = np.flatnonzero(~find(ids, old.ids)[1]), np.flatnonzero(~known)
        meter_ids = take(old.meter_ids, row, known, _NO_METER)
        self.entries = Entries(ids, meter_ids, kbps, burst)
        if not self.metered:
            changes = [EntryChange("delete", limit_flow(p, None)) for p in old.ids[gone].tolist()]
            return changes + [EntryChange("add", limit_flow(p, None)) for p in ids[new].tolist()]

        # A meter's flow goes with it.
        changes = [EntryChange("delete", Meter(each)) for each in old.meter_ids[gone].tolist()]
        for pair in old.ids[gone].tolist():
            self._zeroed_s.pop(pair, None)
        free = np.ones(len(METER_IDS), bool)
        free[meter_ids[known] - METER_IDS.start] = False
        meter_ids[new] = METER_IDS.start + np.flatnonzero(free[: len(ids)])[: len(new)]
        same = (take(old.kbps, row, known, 0) == kbps) & (
            take(old.burst_kbit, row, known, 0) == burst
        )
        changed = np.flatnonzero(known & ~same)
        changes += self.with_rates(changed, kbps[changed], burst[changed])
        columns = (column[new].tolist() for column in (ids, meter_ids, kbps, burst))
        for pair, meter_id, rate, kbit in zip(*columns, strict=True):
            changes.append(EntryChange("add", Meter(meter_id, rate, kbit)))
            changes.append(EntryChange("add", limit_flow(pair, meter_id)))
            self._written.append(pair)
        return changes

    def sent(self, clock_s: float) -> None:
        """When the last changes zeroed their meters' counters; NaN if they may not have."""
        self._zeroed_s |= dict.fromkeys(self._written, clock_s)

    def _with_meter_ids(self, ids: Ids) -> NDArray[np.intp]:
        """The rows that get one: the VMs' own, the pairs that have one, and the rest."""
        rank = np.where(is_of_vm(ids), 0, np.where(find(self.entries.ids, ids)[1], 1, 2))
        return np.sort(np.argsort(rank, kind="stable")[: len(METER_IDS)])
