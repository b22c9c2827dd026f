"""One host's tc shapers, as the controller sees them through the agent.

Each interval's changes are worked out from that interval's reading, so whatever happened to the
agent or the shapers in between, they converge.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol

import numpy as np

from fairhose.controller.devices.counters import Counters, Rates
from fairhose.fabric.keys import find, take
from fairhose.fabric.topology import Floats
from fairhose.proto.agent import HostLimits, Ids, Reading, Receipt, Update

log = logging.getLogger(__name__)


class Agent(Protocol):
    def read(self, timeout_s: float) -> Future[Reading]: ...

    def apply(self, update: Update, timeout_s: float) -> Future[Receipt]: ...

    def watch(self, take: Callable[[Ids], None]) -> None:
        """From now on, `take` is called in another thread with the pairs that the host notices."""

    def close(self) -> None: ...


class RemoteShapers:
    def __init__(self, host: str, target: str, agent: Agent) -> None:
        self.host = host
        self.target = target
        self.agent = agent
        self.installed: HostLimits | None = None  # None unless the agent answered this interval
        # The host's grants are at most the largest of these. Empty until it has first been read.
        self.may_hold: list[HostLimits] = []
        self.fault: str | None = "not read yet"
        self._sent, self._arrived = Counters(), Counters()
        self._read_s, self._token = np.nan, 0

    def measure(self, reading: Reading) -> tuple[Rates, Floats]:
        """What passed each shaper, and its limit."""
        self.installed = limits = reading.limits
        self.may_hold, self._token = [limits], reading.token
        return self._sent.advance(limits.ids, reading.counts, reading.clock_s), limits.mbps

    def measure_arrivals(self, reading: Reading) -> tuple[Rates, float]:
        """What the host's VMs received, and over how many seconds."""
        ids, since_s, self._read_s = reading.arrival_ids, self._read_s, reading.clock_s
        self._arrived.restart(ids[~find(self._arrived.ids, ids)[1]], since_s)
        counts = np.column_stack([reading.arrivals, np.zeros(len(ids), np.int64)])
        return self._arrived.advance(ids, counts, reading.clock_s), reading.clock_s - since_s

    def doubt(self, fault: str) -> None:
        if fault != self.fault:
            log.warning("agent fault", extra={"host": self.host, "fault": fault})
        self.fault, self.installed = fault, None

    def update(self, wanted: HostLimits, lease_s: float, drop_precedence: bool) -> Update:
        old = self.installed or wanted
        row = find(old.ids, wanted.ids)
        new = take(old.mbps, *row, np.nan) != wanted.mbps
        new |= take(old.grant_mbps, *row, np.nan) != wanted.grant_mbps
        changed = HostLimits(wanted.ids[new], wanted.mbps[new], wanted.grant_mbps[new])
        removed = old.ids[~find(wanted.ids, old.ids)[1]]
        return Update(changed, removed, lease_s, self._token, drop_precedence)

    def no_higher(self, wanted: HostLimits) -> HostLimits:
        """`wanted`, cut down to what is installed. A new pair has its limit, and no grant."""
        old = self.installed or wanted
        row = find(old.ids, wanted.ids)
        mbps = np.minimum(wanted.mbps, take(old.mbps, *row, np.inf))
        grant = np.minimum(wanted.grant_mbps, take(old.grant_mbps, *row, 0.0))
        return HostLimits(wanted.ids, mbps, grant)

    def send(self, update: Update, timeout_s: float) -> Future[Receipt]:
        self.may_hold.append(update.changed)
        return self.agent.apply(update, timeout_s)

    def confirm(self, wanted: HostLimits, update: Update, receipt: Receipt) -> None:
        old = self.installed or wanted
        created = update.changed.ids[~find(old.ids, update.changed.ids)[1]]
        self._sent.restart(created, receipt.clock_s)
        self.installed, self.may_hold, self.fault = wanted, [wanted], None
