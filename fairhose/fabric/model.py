"""A fabric as its file describes it: the topology, and the names and settings beside it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from fairhose.fabric.topology import Topology


@dataclass(frozen=True)
class Tenant:
    name: str
    vni: int
    traffic_class: int = 0
    delay_objective_ms: float | None = None


@dataclass(frozen=True)
class Queues:
    """The output queues of every link. Class 0 is served first under `priority`."""

    scheduler: Literal["fifo", "priority", "weighted"] = "fifo"
    weights: tuple[float, ...] = (1.0,)  # one for each class
    buffer_packets: int = 100


@dataclass(frozen=True, eq=False)
class Fabric:
    """Names are in file order, and a name's position is its index in `topology`."""

    topology: Topology
    vms: tuple[str, ...]
    hosts: tuple[str, ...]
    leaves: tuple[str, ...]
    spines: tuple[tuple[str, ...], ...]  # [pod][plane]
    tenants: tuple[Tenant, ...]
    queues: Queues = Queues()

    @cached_property
    def vm_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.vms)}

    def tenant_of(self, vm: int) -> Tenant:
        return self.tenants[self.topology.vm_tenant[vm]]
