"""A fabric as its file describes it: the topology, and the names and settings beside it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from fairhose.errors import InputError
from fairhose.fabric.topology import Topology
from fairhose.fabric.wiring import TUNNEL, Given, Wiring, derive
from fairhose.formats.text import canonical
from fairhose.formats.units import DEFAULT_MTU, ETHERNET_BYTES, TUNNEL_BYTES

Link = tuple[str, str]  # the names of its ends, the one nearer the hosts first

LAB_BURST_BYTES = 1600


@dataclass(frozen=True)
class Tenant:
    name: str
    vni: int
    traffic_class: int = 0
    delay_objective_ms: float | None = None
    vni_stated: bool = False
    gateway: str | None = None  # its VM that stands for every address outside the tenant


@dataclass(frozen=True)
class Queues:
    """The output queues of every link. Class 0 is served first under `priority`."""

    scheduler: Literal["fifo", "priority", "weighted"] = "fifo"
    weights: tuple[float, ...] = (1.0,)  # one for each class
    buffer_packets: int = 100
    burst_bytes: int | None = None  # what an idle link lets through at once; a real link, nothing
    drop_precedence: bool | None = None  # whether they honour the colours; None if not stated
    framing_bytes: int | None = None  # what a link adds to each frame; if not stated, FRAMING_BYTES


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
    super_spines: tuple[tuple[str, ...], ...] = ()  # [plane][position]
    given: Given = field(default_factory=Given)
    mtu: int = DEFAULT_MTU  # of the underlay
    link_delay_ms: float = 0.0  # propagation on each link, in one direction

    @property
    def frame_bytes(self) -> int:
        """A full underlay frame."""
        return self.mtu + ETHERNET_BYTES

    @property
    def vm_mtu(self) -> int:
        return self.mtu - TUNNEL_BYTES

    def emulated(self, shaped: bool = True) -> "Fabric":
        """As the lab and the simulator build it: with drop precedence, unless the file turns that
        off or there are no shapers to colour the packets. Links add no framing unless it says so.
        """
        wanted = shaped and self.queues.drop_precedence is not False
        framing = self.queues.framing_bytes or 0
        queues = replace(self.queues, drop_precedence=wanted, framing_bytes=framing)
        return replace(self, queues=queues)

    def in_lab(self, shaped: bool = True) -> "Fabric":
        """The lab's links are token buckets, which let a frame through at once by default."""
        stated = self.queues.burst_bytes
        queues = replace(self.queues, burst_bytes=LAB_BURST_BYTES if stated is None else stated)
        return replace(self, queues=queues).emulated(shaped)

    @cached_property
    def vm_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.vms)}

    def tenant_of(self, vm: int) -> Tenant:
        return self.tenants[self.topology.vm_tenant[vm]]

    @cached_property
    def host_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.hosts)}

    @cached_property
    def links(self) -> dict[Link, float]:
        """The rate of every cable. A spine's links to its super-spines count as equal."""
        t, links = self.topology, {}
        for host, leaf, mbps in zip(self.hosts, t.host_leaf, t.host_mbps, strict=True):
            links[host, self.leaves[leaf]] = float(mbps)
        for name, pod, uplinks in zip(self.leaves, t.leaf_pod, t.uplink_mbps, strict=True):
            links |= {(name, s): float(m) for s, m in zip(self.spines[pod], uplinks, strict=True)}
        for plane, supers in enumerate(self.super_spines):
            for pod, spines in enumerate(self.spines):
                each = float(t.core_mbps[pod, plane]) / len(supers)
                links |= {(spines[plane], name): each for name in supers}
        return links

    def link_between(self, one: str, other: str) -> Link:
        one, other = canonical(one), canonical(other)
        for link in ((one, other), (other, one)):
            if link in self.links:
                return link
        raise InputError(f"no link joins {one!r} and {other!r}")

    def topology_with(self, changed: dict[Link, float]) -> Topology:
        """The topology with some links at another rate; 0 is down."""
        t = self.topology
        if not changed:
            return t
        hosts, uplinks, core = t.host_mbps.copy(), t.uplink_mbps.copy(), t.core_mbps.copy()
        for (lower, upper), mbps in changed.items():
            if lower in self.host_index:
                hosts[self.host_index[lower]] = mbps
            elif lower in self.leaves:
                uplinks[self.leaves.index(lower), self.spine_place[upper][1]] = mbps
        rates, in_use = self.links | changed, self.super_spines_in_use(changed)
        for spine, (pod, plane) in self.spine_place.items() if self.super_spines else ():
            # A hash spreads evenly over the links that are up, so the slowest sets the pace.
            up = [rates[spine, name] for name in in_use[plane] if rates[spine, name]]
            core[pod, plane] = len(up) * min(up, default=0.0)
        return replace(t, host_mbps=hosts, uplink_mbps=uplinks, core_mbps=core)

    def super_spines_in_use(self, changed: dict[Link, float]) -> list[tuple[str, ...]]:
        """By plane. One that has lost a pod which the others reach is avoided by all pods."""
        rates, in_use = self.links | changed, []
        for plane, supers in enumerate(self.super_spines):
            reach = {s: [rates[pod[plane], s] > 0 for pod in self.spines] for s in supers}
            best = max(reach.values(), key=sum)
            in_use.append(tuple(name for name in supers if reach[name] == best))
        return in_use

    @cached_property
    def spine_place(self) -> dict[str, tuple[int, int]]:
        """Each spine's pod and plane."""
        return {
            name: (pod, plane)
            for pod, names in enumerate(self.spines)
            for plane, name in enumerate(names)
        }

    @cached_property
    def wiring(self) -> Wiring:
        hosts = (self.hosts[host] for host in self.topology.vm_host)
        vm_host = dict(zip(self.vms, hosts, strict=True))
        neighbours = {host: [TUNNEL] for host in self.hosts}
        for vm, host in vm_host.items():
            neighbours[host].append(vm)
        for lower, upper in self.links:
            neighbours.setdefault(upper, []).append(lower)
            if lower not in self.host_index:
                neighbours.setdefault(lower, []).append(upper)
        tenants: list[list[str]] = [[] for _ in self.tenants]
        for vm, tenant in zip(self.vms, self.topology.vm_tenant, strict=True):
            tenants[tenant].append(vm)
        return derive(self.given, vm_host, tenants, neighbours)
