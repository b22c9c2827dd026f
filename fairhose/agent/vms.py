"""What an agent takes from its own fabric file. It touches no other VM's device."""

from dataclasses import dataclass

import numpy as np

from fairhose.errors import InputError
from fairhose.fabric.bookings import tier_mbps
from fairhose.fabric.model import Fabric, Queues
from fairhose.fabric.propagation import longest_round_trip_s
from fairhose.formats.document import unknown
from fairhose.formats.text import canonical

MOST_SENDERS = 2**19  # as in marker.c, which has a counter for each VM that a local one can hear

LEAST_QUEUE_S = 0.005

_GREEN_BURST_S = 0.004, 0.04  # the least is twice the shapers' own burst


@dataclass(frozen=True)
class Vm:
    port: int
    device: str | None  # None for whichever the bridge has at its port
    min_mbps: float
    max_mbps: float
    vni: int
    traffic_class: int
    peers: frozenset[int]  # the MACs of its tenant's VMs
    gateway: int  # the MAC of the VM that stands for all other addresses, or 0
    queues: Queues
    mtu: int  # of the underlay
    frame_bytes: int
    green_burst_s: float  # how much unused grant a pair can save up
    queue_s: float  # the length of a pair's queue once it has stood for a second

    @property
    def copies(self) -> int:
        """How many VMs a broadcast reaches."""
        return max(len(self.peers) - 1, 1)


@dataclass(frozen=True)
class LocalVms:
    dpid: int  # of their bridge
    by_port: dict[int, Vm]


def vms_of(fabric: Fabric, host: str) -> LocalVms:
    host = canonical(host)
    if host not in fabric.host_index:
        raise InputError(unknown("host", host, fabric.hosts))
    t, wired, burst_s = fabric.topology, fabric.wiring.vms, _green_burst_s(fabric)
    local = np.flatnonzero(t.vm_host == fabric.host_index[host]).tolist()
    peers = {
        tenant: frozenset(wired[vm].mac for vm in np.flatnonzero(t.vm_tenant == tenant))
        for tenant in set(t.vm_tenant[local])
    }
    if (senders := sum(len(peers[tenant]) for tenant in t.vm_tenant[local])) > MOST_SENDERS:
        raise InputError(
            f"the VMs of {host} could receive from {senders:,} pairs, and an agent counts at most"
            f" {MOST_SENDERS:,}; put fewer VMs of large tenants on this host"
        )
    by_port = {}
    for vm in local:
        tenant = fabric.tenant_of(vm)
        gateway = fabric.vm_index[tenant.gateway] if tenant.gateway else vm
        by_port[wired[vm].port] = Vm(
            port=wired[vm].port,
            device=wired[vm].device,
            min_mbps=float(t.vm_min[vm]),
            max_mbps=float(t.vm_max[vm]),
            vni=tenant.vni,
            traffic_class=tenant.traffic_class,
            peers=peers[t.vm_tenant[vm]],
            gateway=0 if gateway == vm else wired[gateway].mac,
            queues=fabric.queues,
            mtu=fabric.mtu,
            frame_bytes=fabric.frame_bytes,
            green_burst_s=burst_s,
            queue_s=standing_queue_s(fabric),
        )
    return LocalVms(fabric.wiring.dpid[host], by_port)


def standing_queue_s(fabric: Fabric) -> float:
    """After a loss, cubic TCP has 30% less in flight. A shaper's queue must make up for that."""
    return max(longest_round_trip_s(fabric) / 2, LEAST_QUEUE_S)


def _green_burst_s(fabric: Fabric) -> float:
    """If all grants on the most booked link burst at once, they fill half of its buffer."""
    booked_mbps = max(tier.max() for tier in tier_mbps(fabric.topology))
    half_buffer_mbit = fabric.queues.buffer_packets * fabric.frame_bytes * 4e-6
    return float(np.clip(half_buffer_mbit / max(booked_mbps, 1e-9), *_GREEN_BURST_S))
