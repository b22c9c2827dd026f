"""What a run leaves behind, step by step. The simulator and the lab fill in the same record."""

from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Literal

import numpy as np

from fairhose.allocation.floors import hose_floors, split_minimums
from fairhose.fabric.topology import Floats
from fairhose.simulator.links import physical
from fairhose.simulator.scenario.model import Scenario
from fairhose.simulator.scenario.workloads import Offers

Mode = Literal["simulated", "emulated"]

SHORTFALL = 0.05
TENANT_COLUMNS = (
    "demand_mbps",
    "guaranteed_mbps",
    "throughput_mbps",
    "limit_mbps",
    "shortfall_mbps",
    "delay_ms",
    "active_vms",
    "short_vms",
)


@dataclass(eq=False)
class Record:
    regime: str
    mode: Mode
    step_s: float
    tenants: dict[str, Floats]  # each of TENANT_COLUMNS: [steps, tenants]; NaN where unknown
    utilisation: np.ndarray  # [steps, links]
    decisions: list[dict[str, Any]] = field(default_factory=list)
    solving_s: list[float] = field(default_factory=list)
    fallbacks: int = 0  # plans that the local price rule made in the solver's place

    @classmethod
    def blank(cls, scenario: Scenario, regime: str, mode: Mode) -> "Record":
        links, steps = physical(scenario.fabric.topology), scenario.steps
        shape = steps, len(scenario.fabric.tenants)
        tenants = {column: np.full(shape, np.nan) for column in TENANT_COLUMNS}
        utilisation = np.full((steps, links.stop - links.start), np.nan, np.float32)
        return cls(regime, mode, scenario.step_s, tenants, utilisation)

    def note_decisions(self, recent: list[dict[str, Any]]) -> None:
        """Takes what is new from the controller's log, which holds only the latest."""
        last_s = self.decisions[-1]["clock_s"] if self.decisions else -np.inf
        known = list(takewhile(lambda d: d["clock_s"] == last_s, reversed(self.decisions)))
        self.decisions += [d for d in recent if d["clock_s"] >= last_s and d not in known]


class Auditor:
    """Holds each step's deliveries against what the promises give for the true demand."""

    def __init__(self, scenario: Scenario, offers: Offers, record: Record) -> None:
        self.topology, self.offers, self.record = scenario.fabric.topology, offers, record
        self.tenants = len(scenario.fabric.tenants)

    def audit(self, step: int, demand_mbps: Floats, delivered_mbps: Floats) -> None:
        """A VM falls short if, sending or receiving, it misses more than 5% of what it is owed.

        It can miss that in total, which is the hose guarantee, or in its pairs' own shares.
        """
        src, dst, vm_min = self.offers.src, self.offers.dst, self.topology.vm_min
        pairs = src.view(np.uint32), dst.view(np.uint32), demand_mbps
        share, _ = split_minimums(*pairs, vm_min, vm_min)
        promised = hose_floors(*pairs, share, vm_min, 1e-3)
        starved = np.maximum(np.minimum(demand_mbps, share) - delivered_mbps, 0)

        def by_vm(mbps: Floats) -> Floats:
            return np.stack(
                [np.bincount(end, mbps, len(vm_min)) for end in (src, dst)], dtype=float
            )

        owed, delivered = by_vm(promised), by_vm(delivered_mbps)
        missing = np.maximum(owed - delivered, by_vm(starved))
        short = missing > SHORTFALL * owed + 1e-9
        shortfall = [self.by_tenant(side) for side in missing * short]
        columns = {
            "demand_mbps": self.by_tenant(np.bincount(src, demand_mbps, len(vm_min))),
            "guaranteed_mbps": self.by_tenant(owed[0]),
            "throughput_mbps": self.by_tenant(delivered[0]),
            "shortfall_mbps": np.maximum(*shortfall),
            "active_vms": self.by_tenant(owed.max(axis=0) > 0),
            "short_vms": self.by_tenant(short[0] | short[1]),
        }
        for column, values in columns.items():
            self.record.tenants[column][step] = values

    def note_limits(self, step: int, vm_mbps: np.ndarray) -> None:
        total = self.by_tenant(np.minimum(vm_mbps, self.topology.vm_max))
        self.record.tenants["limit_mbps"][step] = np.where(total > 0, total, np.nan)

    def by_tenant(self, per_vm: np.ndarray) -> Floats:
        return np.bincount(self.topology.vm_tenant, per_vm, self.tenants).astype(float)

    def mean_by_tenant(self, per_pair: Floats, counted: np.ndarray) -> Floats:
        owner = self.topology.vm_tenant[self.offers.src[counted]]
        total, count = (np.bincount(owner, w, self.tenants) for w in (per_pair[counted], None))
        return np.divide(total, count, out=np.full(self.tenants, np.nan), where=count > 0)
