"""Whether every minimum can be kept under every traffic pattern."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fairhose.errors import InputError
from fairhose.fabric.bookings import PlaneBookings, cut_off, tier_mbps
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Floats
from fairhose.formats.units import format_rate


@dataclass(frozen=True)
class Booking:
    link: str
    needed_mbps: float
    capacity_mbps: float

    def __str__(self) -> str:
        needed, there = format_rate(self.needed_mbps), format_rate(self.capacity_mbps)
        return f"{self.link}: the minimums need {needed}, and there is {there}"


def fullest_links(fabric: Fabric, exact_above: float = 0.0) -> list[Booking]:
    """The most booked link of each tier. Where all planes are alike, they count as one link.

    A booking below `exact_above` of its link's rate may be overstated, which saves time.
    """
    t, leaves, spines = fabric.topology, fabric.leaves, fabric.spines
    hosts, uplinks, core = tier_mbps(t)
    bookings = [_fullest(hosts, t.host_mbps, lambda host: f"the link of {fabric.hosts[host]}")]

    def uplinks_of(*switches: str) -> str:
        return f"the uplinks of {', '.join(switches)}"

    def uplink(leaf: int, plane: int) -> str:
        return f"the link from {leaves[leaf]} to {spines[t.leaf_pod[leaf]][plane]}"

    if t.planes_alike:
        bookings += [
            _fullest(uplinks, t.uplink_mbps.sum(axis=1), lambda leaf: uplinks_of(leaves[leaf])),
            _fullest(core, t.core_mbps.sum(axis=1), lambda pod: uplinks_of(*spines[pod])),
        ]
    else:
        each = PlaneBookings(t)
        core = each.core_mbps(exact_above)
        bookings += [
            _fullest(each.uplink_mbps(), t.uplink_mbps, uplink),
            _fullest(core, t.core_mbps, lambda pod, k: uplinks_of(spines[pod][k])),
        ]
    return bookings if len(spines) > 1 else bookings[:2]


def admit(fabric: Fabric, source: str = "fabric") -> None:
    if not fabric.topology.planes_alike and (apart := cut_off(fabric.topology)):
        tenant, one, other = apart
        raise InputError(
            f"{source}: oversold: no path joins {fabric.leaves[one]} and {fabric.leaves[other]}, "
            f"and {fabric.tenants[tenant].name} has minimums on both"
        )
    for booking in fullest_links(fabric, exact_above=1):
        if booking.needed_mbps > booking.capacity_mbps * (1 + 1e-9) + 1e-7:
            raise InputError(f"{source}: oversold at {booking}")


def _fullest(needed: Floats, capacity: Floats, name: Callable[..., str]) -> Booking:
    """`name` takes a link's indices."""
    fullness = needed / np.maximum(capacity, 1e-12)
    worst = np.unravel_index(fullness.argmax(), fullness.shape)
    return Booking(name(*worst), float(needed[worst]), float(capacity[worst]))
