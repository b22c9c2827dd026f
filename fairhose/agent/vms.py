"""What an agent takes from its own fabric file. It touches no other VM's device."""

from dataclasses import dataclass

import numpy as np

from fairhose.errors import InputError
from fairhose.fabric.bookings import tier_mbps
from fairhose.fabric.model import Fabric, Queues
from fairhose.formats.document import unknown
from fairhose.formats.text import canonical
from fairhose.formats.units import FRAME_BYTES

_GREEN_BURST_S = 0.004, 0.04  # the least is twice the shapers' own burst


@dataclass(frozen=True)
class Vm:
    port: int
    device: str
    min_mbps: float
    max_mbps: float
    vni: int
    traffic_class: int
    peers: frozenset[int]  # the MACs of its tenant's VMs
    queues: Queues
    green_burst_s: float  # how much unused grant a pair can save up


def vms_of(fabric: Fabric, host: str) -> dict[int, Vm]:
    """The host's VMs, by switch port."""
    host = canonical(host)
    if host not in fabric.host_index:
        raise InputError(unknown("host", host, fabric.hosts))
    t, wired, burst_s = fabric.topology, fabric.wiring.vms, _green_burst_s(fabric)
    local = np.flatnonzero(t.vm_host == fabric.host_index[host]).tolist()
    peers = {
        tenant: frozenset(wired[vm].mac for vm in np.flatnonzero(t.vm_tenant == tenant))
        for tenant in set(t.vm_tenant[local])
    }
    return {
        wired[vm].port: Vm(
            wired[vm].port,
            wired[vm].shaper,
            float(t.vm_min[vm]),
            float(t.vm_max[vm]),
            fabric.tenant_of(vm).vni,
            fabric.tenant_of(vm).traffic_class,
            peers[t.vm_tenant[vm]],
            fabric.queues,
            burst_s,
        )
        for vm in local
    }


def _green_burst_s(fabric: Fabric) -> float:
    """If all grants on the most booked link burst at once, they fill half of its buffer."""
    booked_mbps = max(tier.max() for tier in tier_mbps(fabric.topology))
    half_buffer_mbit = fabric.queues.buffer_packets * FRAME_BYTES * 4e-6
    return float(np.clip(half_buffer_mbit / max(booked_mbps, 1e-9), *_GREEN_BURST_S))
