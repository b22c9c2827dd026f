"""One host's tc shapers, as the controller sees them through the agent.

Each interval's changes are worked out from that interval's reading, so whatever happened to the
agent or the shapers in between, they converge.
"""

import logging
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fairhose.controller.devices.counters import Counters, Rates
from fairhose.controller.devices.pair_ids import HostLimits, Ids, split_id, unlisted_id
from fairhose.controller.keys import find, take
from fairhose.fabric.topology import Flags, Floats
from fairhose.fabric.wiring import format_mac

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Reading:
    clock_s: float  # the host's own
    limits: HostLimits
    counts: NDArray[np.int64]  # rows of sent bytes, sent packets and dropped packets


@dataclass(frozen=True, eq=False)
class Update:
    changed: HostLimits
    removed: Ids
    lease_s: float

    def __len__(self) -> int:
        return len(self.changed.ids) + len(self.removed)

    def lines(self) -> list[str]:
        def named(pair: int) -> str:
            port, mac = split_id(pair)
            return f"shaper port={port} to={format_mac(mac) if mac else 'unlisted'}"

        rows = zip(self.changed.ids.tolist(), self.changed.mbps, strict=True)
        sets = [f"set {named(pair)} {mbps:.4g}Mbps" for pair, mbps in rows]
        return sets + [f"delete {named(pair)}" for pair in self.removed.tolist()]


@dataclass(frozen=True)
class Receipt:
    clock_s: float
    refused: list[str]


class Agent(Protocol):
    def read(self, timeout_s: float) -> Future[Reading]: ...

    def apply(self, update: Update, timeout_s: float) -> Future[Receipt]: ...

    def close(self) -> None: ...


class Shapers:
    def __init__(self, host: str, target: str, agent: Agent) -> None:
        self.host = host
        self.target = target
        self.agent = agent
        self.counters = Counters()
        self.installed: HostLimits | None = None  # None unless the agent answered this interval
        self.fault: str | None = "not read yet"

    def measure(self, reading: Reading) -> tuple[Rates, Floats]:
        """What passed each shaper, and its limit."""
        self.installed = limits = reading.limits
        return self.counters.advance(limits.ids, reading.counts, reading.clock_s), limits.mbps

    def doubt(self, fault: str) -> None:
        if fault != self.fault:
            log.warning("agent fault", extra={"host": self.host, "fault": fault})
        self.fault, self.installed = fault, None

    def update(self, wanted: HostLimits, lease_s: float, lower_only: bool) -> Update:
        old = self.installed or wanted
        row = find(old.ids, wanted.ids)
        old_mbps = take(old.mbps, *row, np.inf)
        if lower_only:
            wanted = replace(wanted, mbps=np.minimum(wanted.mbps, old_mbps))
        same_floor = _same(take(old.floor_mbps, *row, np.inf), wanted.floor_mbps)
        same = _same(old_mbps, wanted.mbps) & (same_floor | (wanted.ids == unlisted_id(wanted.ids)))
        changed = HostLimits(wanted.ids[~same], wanted.mbps[~same], wanted.floor_mbps[~same])
        return Update(changed, old.ids[~find(wanted.ids, old.ids)[1]], lease_s)

    def confirm(self, wanted: HostLimits, update: Update, receipt: Receipt) -> None:
        old = self.installed or wanted
        created = update.changed.ids[~find(old.ids, update.changed.ids)[1]]
        self.counters.restart(created, receipt.clock_s)
        mbps = take(old.mbps, *find(old.ids, wanted.ids), 0.0)
        mbps[np.searchsorted(wanted.ids, update.changed.ids)] = update.changed.mbps
        self.installed, self.fault = replace(wanted, mbps=mbps), None


def _same(installed: Floats, wanted: Floats) -> Flags:
    """tc reports a rate to as few as four digits."""
    return np.abs(installed - wanted) <= 1.5e-3 * wanted
