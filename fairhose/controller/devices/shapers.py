"""The hosts' tc shapers, as the controller sees them through the agents.

Each interval's changes are worked out from that interval's reading, so whatever happened to the
agent or the shapers in between, they converge.
"""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Protocol

import numpy as np

from fairhose.controller.devices.counters import Counters, CounterValues, Growth, Rates, advance
from fairhose.controller.devices.host_rows import AllLimits, stacked
from fairhose.fabric.keys import find, merged
from fairhose.fabric.topology import Flags
from fairhose.proto.agent import NO_LIMITS, HostLimits, Ids, Reading, Receipt, Update

log = logging.getLogger(__name__)

_GIVEN_UP = 2  # missed readings


class Agent(Protocol):
    def read(self, timeout_s: float) -> Future[Reading]: ...

    def apply(self, update: Update, timeout_s: float) -> Future[Receipt]: ...

    def watch(self, take: Callable[[Ids], None], interval_s: float) -> None:
        """From now on it is read once in each interval, and `take` is called in another thread
        with the pairs that the host notices."""

    def close(self) -> None: ...


class RemoteShapers:
    """Those of one host."""

    def __init__(self, host: str, target: str, agent: Agent) -> None:
        self.host = host
        self.target = target
        self.agent = agent
        self.installed: HostLimits | None = None  # None unless the agent answered this interval
        # The host's grants are at most the largest of these. Empty until it has first been read.
        self.may_hold: list[HostLimits] = []
        self.fault: str | None = "not read yet"
        self.missed = _GIVEN_UP  # readings in a row
        self.token = 0
        self.sent, self.arrived = Counters(3), Counters(2)

    def take_in(self, reading: Reading) -> None:
        self.installed, self.may_hold, self.token = reading.limits, [reading.limits], reading.token
        self.missed = 0

    def miss(self, fault: str) -> None:
        self.missed += 1
        self.doubt(fault)

    @property
    def trusted(self) -> bool:
        """Whether the host's meters may stay a backstop. One late reading must not rewrite them
        all, or a controller that is short of time would only get more work."""
        return self.missed < _GIVEN_UP

    def doubt(self, fault: str) -> None:
        if fault != self.fault:
            log.warning("agent fault", extra={"host": self.host, "fault": fault})
        self.fault, self.installed = fault, None

    def send(self, update: Update, timeout_s: float) -> Future[Receipt]:
        self.may_hold.append(update.changed)
        return self.agent.apply(update, timeout_s)

    def confirm(self, wanted: HostLimits, update: Update, receipt: Receipt) -> None:
        old = self.installed or wanted
        if len(old.ids) - len(update.removed) < len(wanted.ids):
            created = update.changed.ids[~find(old.ids, update.changed.ids)[1]]
            self.sent.restart(created, receipt.clock_s)
        self.installed, self.may_hold, self.fault = wanted, [wanted], None

    def most_held(self) -> HostLimits:
        """The most that each pair may have been granted."""
        if len(self.may_hold) > 1:
            ids = merged(*(each.ids for each in self.may_hold))
            grant_mbps, row = np.zeros(len(ids)), ids.searchsorted(stacked(self.may_hold, "ids"))
            np.maximum.at(grant_mbps, row, stacked(self.may_hold, "grant_mbps"))
            self.may_hold = [HostLimits(ids, grant_mbps, grant_mbps)]
        return self.may_hold[0] if self.may_hold else NO_LIMITS


def measure(hosts: list[RemoteShapers], readings: list[Reading | None]) -> tuple[Rates, Growth]:
    """What passed the shapers of the hosts that were read, and what their VMs received."""
    sent = [CounterValues(r.limits.ids, r.counts, r.clock_s) if r else None for r in readings]
    arrived = [CounterValues(r.arrival_ids, r.arrivals, r.clock_s) if r else None for r in readings]
    grown = advance([each.sent for each in hosts], sent)
    limit_mbps = AllLimits.of(r.limits if r else NO_LIMITS for r in readings).mbps
    octets, frames, dropped = grown.counts
    rates = Rates.of(grown, octets, frames, dropped, limit_mbps)
    return rates, advance([each.arrived for each in hosts], arrived, from_zero=True)


class ShaperChanges:
    """What takes all hosts from what they have installed to `wanted`.

    With `lower_only`, nothing that is installed rises, and a new pair has its limit but no grant.
    """

    def __init__(self, hosts: list[RemoteShapers], wanted: AllLimits, lower_only: bool) -> None:
        self.hosts = hosts
        old = AllLimits.of([each.installed or NO_LIMITS for each in hosts])
        match = old.rows.find(wanted.rows)
        mbps, grant = match.take(old.mbps, np.inf), match.take(old.grant_mbps, 0.0)
        if lower_only:
            lower = np.minimum(wanted.mbps, mbps), np.minimum(wanted.grant_mbps, grant)
            wanted = AllLimits(wanted.rows, *lower)
        self.wanted = wanted
        different = (mbps != wanted.mbps) | (grant != wanted.grant_mbps)
        self.changed = wanted.subset(np.flatnonzero(different))
        self.removed = old.rows.subset(np.flatnonzero(~wanted.rows.find(old.rows).found))

    @property
    def changing(self) -> Flags:
        """By host."""
        return np.diff(self.changed.rows.starts + self.removed.starts) > 0

    def updates(
        self, called: Flags, frozen: Flags, lease_s: float, drop_precedence: bool
    ) -> Iterator[tuple[RemoteShapers, HostLimits, Update]]:
        """For each host that is `called` and has answered: what it will hold, and its update.

        A `frozen` host keeps the limits that it has, on a new lease.
        """
        for host in np.flatnonzero(called).tolist():
            shapers = self.hosts[host]
            if shapers.installed is None:
                continue
            if frozen[host]:
                wanted, changed, removed = shapers.installed, NO_LIMITS, NO_LIMITS.ids
            else:
                wanted, changed = self.wanted.of_host(host), self.changed.of_host(host)
                removed = self.removed.ids[self.removed.rows_of(host)]
            yield shapers, wanted, Update(changed, removed, lease_s, shapers.token, drop_precedence)
