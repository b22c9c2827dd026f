"""Whether every minimum can be kept under every traffic pattern."""

from dataclasses import dataclass

import numpy as np

from fairhose.errors import InputError
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Floats, Indices, Topology
from fairhose.fabric.units import format_rate


@dataclass(frozen=True)
class Booking:
    link: str
    needed_mbps: float
    capacity_mbps: float

    def __str__(self) -> str:
        needed, there = format_rate(self.needed_mbps), format_rate(self.capacity_mbps)
        return f"{self.link}: the minimums need {needed}, and there is {there}"


def needed_mbps(topology: Topology, vm_group: Indices, groups: int) -> Floats:
    """What may cross the edge of each group of VMs: per tenant, the smaller side's minimums."""
    cells, cell = np.unique(
        topology.vm_tenant.astype(np.int64) * groups + vm_group, return_inverse=True
    )
    inside = np.bincount(cell, topology.vm_min)
    total = np.bincount(topology.vm_tenant, topology.vm_min)[cells // groups]
    return np.bincount(cells % groups, np.minimum(inside, total - inside), groups).astype(float)


def fullest_links(fabric: Fabric) -> list[Booking]:
    """The most booked link of each tier."""
    t = fabric.topology
    vm_leaf = t.host_leaf[t.vm_host]
    tiers = [
        ("the link of {}", fabric.hosts, t.vm_host, t.host_mbps),
        ("the uplinks of {}", fabric.leaves, vm_leaf, t.uplink_mbps.sum(axis=1)),
    ]
    if len(fabric.spines) > 1:
        pods = tuple(", ".join(spines) for spines in fabric.spines)
        tiers.append(("the uplinks of {}", pods, t.leaf_pod[vm_leaf], t.core_mbps.sum(axis=1)))
    bookings = []
    for label, names, vm_group, capacity in tiers:
        needed = needed_mbps(t, vm_group, len(names))
        worst = int(np.argmax(needed / np.maximum(capacity, 1e-12)))
        bookings.append(Booking(label.format(names[worst]), needed[worst], capacity[worst]))
    return bookings


def admit(fabric: Fabric, source: str = "fabric") -> None:
    for booking in fullest_links(fabric):
        if booking.needed_mbps > booking.capacity_mbps * (1 + 1e-9) + 1e-7:
            raise InputError(f"{source}: oversold at {booking}")
