"""The meters of all hosts at once: what they measured, and the rates that they should have."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from fairhose.controller.demand.estimates import FLOODING
from fairhose.controller.devices.buckets import Bucket, Kbps, bucket_of, burst_kbit, on_the_wire
from fairhose.controller.devices.counters import CounterValues, Rates, advance
from fairhose.controller.devices.entries import EntryChange
from fairhose.controller.devices.host_rows import AllLimits, HostRows, stacked
from fairhose.controller.devices.meters import WRONG, LimitTable
from fairhose.controller.devices.pipeline import BROADCAST
from fairhose.controller.devices.vm_meters import is_of_vm
from fairhose.fabric.keys import Keys, find, merged, pair_keys
from fairhose.fabric.topology import Flags, Floats
from fairhose.formats.units import TUNNEL_BYTES
from fairhose.proto.agent import MAC_BITS

BACKSTOP = 1.1  # how far above its shaper a meter is set
MAX_KBPS = 2**32 - 1

_CUT = 1.01  # frames for each packet: a VLAN tag or a counter that lags explains less
# That of an ARP request, whatever is sent: a change would refill the bucket, for every copy.
_BROADCAST_GROSS = 1 + TUNNEL_BYTES / 42


@dataclass(frozen=True, eq=False)
class _Metered:
    rates: Rates
    gross: Floats  # underlay bytes for each byte that the meter counts


class AllMeters:
    def __init__(self, tables: list[LimitTable], frame_bytes: int) -> None:
        self.tables = tables  # by host
        self.frame_bytes = frame_bytes
        self._full_gross = frame_bytes / (frame_bytes - TUNNEL_BYTES)
        self._seen: _Metered | None = None
        self._offloading: Keys = np.empty(0, np.int64)  # the senders seen to offload, sorted

    def measure(self, read: list[CounterValues | None]) -> Rates | None:
        """What passed the meters of the hosts that were read, and their rates in the same unit."""
        if not any(read):
            self._seen = None
            return None
        grown = advance([table.counters for table in self.tables], read)
        octets, packets, lost_octets, lost_packets = grown.counts
        wire_octets, frames = on_the_wire(octets, packets, self.frame_bytes)
        lost = on_the_wire(lost_octets, lost_packets, self.frame_bytes)[1]
        gross = np.full(len(octets), self._full_gross)
        np.divide(wire_octets + TUNNEL_BYTES * frames, octets, gross, where=octets > 0)
        kbps = stacked((t.entries for t, own in zip(self.tables, read, strict=True) if own), "kbps")
        limit_mbps = np.where(kbps == WRONG, np.inf, kbps) / 1e3 * gross
        rates = Rates.of(grown, wire_octets, frames, lost, limit_mbps)
        self._seen = _Metered(rates, gross)
        offloaded = frames + lost > _CUT * (packets + lost_packets)
        self._offloading = merged(self._offloading, _senders(grown.rows)[offloaded])
        return rates

    def changes(
        self, limits: AllLimits, hosts: Flags, shaped: Flags, lower_only: bool, pretend: bool
    ) -> dict[int, list[EntryChange]]:
        """For those of `hosts` that have any. Their tables take them in, unless we `pretend`."""
        entries, rows = [table.entries for table in self.tables], limits.rows
        old = HostRows.of([each.ids for each in entries])
        match = old.find(rows)
        old_kbps, old_burst = (match.take(stacked(entries, c), 0) for c in ("kbps", "burst_kbit"))
        kbps, burst = old_kbps.copy(), old_burst.copy()
        if self.tables[0].metered:
            near = self._near_backstop(limits.mbps, old_kbps, old_burst)
            at = np.flatnonzero(rows.spread(hosts & shaped) & ~near)
            # A shaper cuts up a packet that is large for its pair's rate.
            self._set(kbps, burst, at, 1e3 * BACKSTOP * limits.mbps[at], Bucket.LONG, lower_only)
            if len(at := np.flatnonzero(rows.spread(hosts & ~shaped))):
                wanted, bucket = self._exact(limits.subset(at), old_kbps[at], old_burst[at])
                self._set(kbps, burst, at, wanted, bucket, lower_only)

        other_pairs = rows.hosts_with(~match.found) | (np.diff(old.starts) != np.diff(rows.starts))
        at = np.flatnonzero((kbps != old_kbps) | (burst != old_burst))
        own_rows = at - rows.starts[rows.host[at]]
        columns, cuts = (own_rows, kbps[at], burst[at]), rows.subset(at)
        changes = {}
        for host in np.flatnonzero(hosts & (other_pairs | (np.diff(cuts.starts) > 0))).tolist():
            table = deepcopy(self.tables[host]) if pretend else self.tables[host]
            if other_pairs[host]:
                own = rows.rows_of(host)
                changes[host] = table.with_pairs(rows.ids[own], kbps[own], burst[own])
            else:
                own = cuts.rows_of(host)
                changes[host] = table.with_rates(*(column[own] for column in columns))
        return changes

    def _near_backstop(self, mbps: Floats, kbps: Kbps, burst: Kbps) -> Flags:
        """A meter near its rate above the shaper stays, as a change refills its bucket."""
        above = kbps / mbps
        long = burst == burst_kbit(kbps, Bucket.LONG, self.frame_bytes)
        return (above >= 1030) & (above <= 1200) & long

    def _exact(self, limits: AllLimits, old_kbps: Kbps, old_burst: Kbps) -> tuple[Floats, Kbps]:
        """Without a shaper, a meter's rate depends on the size of its pair's packets. A pair gets
        the long bucket once it sends and does not flood."""
        gross: Floats | float = self._full_gross
        mac, had = limits.rows.ids & MAC_BITS, bucket_of(old_kbps, old_burst, self.frame_bytes)
        long = (had == Bucket.LONG) | (had == Bucket.LONG_OFFLOADED)
        if seen := self._seen:
            match = seen.rates.rows.find(limits.rows)
            sent, dropped = (match.take(c, 0.0) for c in (seen.rates.sent_mbps, seen.rates.dropped))
            # A trickle of small packets says nothing about the traffic that would fill the limit.
            gross = np.where(sent > 0.3 * limits.mbps, match.take(seen.gross, 1.0), gross)
            long = (long | (sent > 0)) & (dropped < FLOODING)
        long &= ~is_of_vm(limits.rows.ids)
        bucket = np.where(
            find(self._offloading, _senders(limits.rows))[1],
            np.where(long, Bucket.LONG_OFFLOADED, Bucket.SHORT_OFFLOADED),
            np.where(long, Bucket.LONG, Bucket.SHORT),
        )
        wanted = 1e3 * limits.mbps / np.where(mac == BROADCAST, _BROADCAST_GROSS, gross)
        return np.where(np.abs(old_kbps - wanted) <= 0.01 * wanted, old_kbps, wanted), bucket

    def _set(
        self, kbps: Kbps, burst: Kbps, at: Kbps, to: Floats, bucket: Kbps | Bucket, lower_only: bool
    ) -> None:
        old, new = kbps[at], np.clip(np.ceil(to), 1, MAX_KBPS).astype(np.int64)
        kbps[at] = np.where(old > 0, np.minimum(old, new), new) if lower_only else new
        burst[at] = burst_kbit(kbps[at], bucket, self.frame_bytes)


def _senders(rows: HostRows) -> Keys:
    """A key for each row's VM. A VM's broadcasts have another, since each burst is copied."""
    port, broadcast = (rows.ids >> 48).astype(np.int64), rows.ids & MAC_BITS == BROADCAST
    return pair_keys(rows.host, 2 * port + broadcast)
