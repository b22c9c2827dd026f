"""A scenario: a fabric, its tenants' workloads, and what happens to them when."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from fairhose.allocation.answer import Objective
from fairhose.fabric.model import Fabric, Link
from fairhose.formats.units import format_rate
from fairhose.simulator.scenario.workloads import Offer, Offers, Workload


@dataclass(frozen=True)
class LinkChange:
    at_s: float
    link: Link
    mbps: float  # 0 is down

    def __str__(self) -> str:
        state = f"at {format_rate(self.mbps)}" if self.mbps else "down"
        return f"{' - '.join(self.link)} {state}"


@dataclass(frozen=True)
class Move:
    at_s: float
    vm: str
    host: str

    def __str__(self) -> str:
        return f"{self.vm} moves to {self.host}"

    def applied(self, fabric: Fabric) -> Fabric:
        vm_host = fabric.topology.vm_host.copy()
        vm_host[fabric.vm_index[self.vm]] = fabric.host_index[self.host]
        return replace(fabric, topology=replace(fabric.topology, vm_host=vm_host))


Event = LinkChange | Move


@dataclass(frozen=True, eq=False)
class Scenario:
    source: str
    title: str
    fabric: Fabric
    fabric_document: dict[str, Any]  # as a fabric file would hold it
    kinds: tuple[str, ...]  # for each tenant: its name, or that of which it is a copy
    workloads: tuple[Workload, ...]
    events: tuple[Event, ...]  # in order of time
    steps: int
    step_s: float
    steps_per_interval: int
    objective: Objective
    reroute: bool  # whether the routing gate looks for better routes
    charge_solver: bool  # whether new limits wait for the solver's real time
    seed: int
    compare: tuple[str, ...]

    @property
    def duration_s(self) -> float:
        return self.steps * self.step_s

    @property
    def interval_s(self) -> float:
        return self.steps_per_interval * self.step_s

    def offers(self) -> Offers:
        """TCP without a rate wants all that a host's link or a VM's maximum could give it."""
        t = self.fabric.topology
        return Offers(self.workloads, float(max(t.host_mbps.max(), t.vm_max.max())))

    def timeline(self, offers: Offers) -> Iterator[tuple[list[Event], Offer]]:
        """Each step's events and demand. A time counts from the nearest start of a step."""
        waiting = list(self.events)
        for step in range(self.steps):
            middle_s = (step + 0.5) * self.step_s
            due = [event for event in waiting if event.at_s <= middle_s]
            waiting = waiting[len(due) :]
            yield due, offers.at(middle_s, step // self.steps_per_interval)

    def fabric_text(self, fabric: Fabric) -> str:
        """The fabric file, with each VM on the host that it has in `fabric`."""
        document = json.loads(json.dumps(self.fabric_document))
        for tenant in document["tenants"].values():
            for vm, place in tenant["vms"].items():
                host = fabric.hosts[fabric.topology.vm_host[fabric.vm_index[vm.strip()]]]
                tenant["vms"][vm] = place | {"host": host} if isinstance(place, dict) else host
        return json.dumps(document, indent=1, ensure_ascii=False)
