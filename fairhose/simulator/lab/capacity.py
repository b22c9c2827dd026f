"""The rates that a lab carries on this machine, with links and not the processor as the limit."""

import json
from dataclasses import dataclass

from fairhose.fabric.model import Fabric
from fairhose.formats.units import format_rate
from fairhose.simulator.lab.discovery import has_kernel_datapath, why_unavailable
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.traffic import Traffic

HONEST_VMS = 64

_UNSHAPED_MBPS = 400_000.0
# Of what is forwarded flat out. The rest of the processor is for the senders, the agents and the
# controller, and keeps packets from waiting for it.
_USABLE = 0.5
_CARRIED = 0.95  # of a link's rate
_STREAMS = 2
_SETTLE_S, _SPAN_S = 0.5, 1.0


@dataclass(frozen=True)
class Capacity:
    link_mbps: float
    total_mbps: float  # of all senders together
    measured: bool = False


ANYWHERE = Capacity(50.0, 100.0)  # what even the userspace datapath carries


def capacity_for(fabric: Fabric) -> Capacity:
    """Measures the kernel datapath, where there is one, which takes some seconds."""
    if why_unavailable() or not has_kernel_datapath():
        return ANYWHERE
    return measured_capacity(fabric)


def measured_capacity(fabric: Fabric) -> Capacity:
    """Sends TCP across a small lab whose frames and links are like the fabric's.

    First no link holds it back. Then one does, at ever lower rates, until it is filled: a link's
    timer is always a little late, so with a small `burst_bytes` a fast link falls short.
    """
    with Lab.start(_one_path(fabric), enforce="none") as lab:
        total_mbps = _USABLE * _tcp_mbps(lab)
        link_mbps = total_mbps / 2
        while link_mbps > ANYWHERE.link_mbps:
            lab.link("leaf1", "spine", mbps=link_mbps)
            if _tcp_mbps(lab) >= _CARRIED * link_mbps:
                break
            link_mbps = max(link_mbps / 2, ANYWHERE.link_mbps)
    return Capacity(link_mbps, total_mbps, measured=True)


def _tcp_mbps(lab: Lab) -> float:
    with Traffic(lab) as traffic:
        transfer = traffic.tcp("sender", "receiver", streams=_STREAMS)
        since_s = transfer.first_report_s() + _SETTLE_S
        return transfer.mbps(since_s, since_s + _SPAN_S)


def _one_path(fabric: Fabric) -> str:
    rate, queues = format_rate(_UNSHAPED_MBPS), fabric.in_lab().queues
    network = {
        "spines": ["spine"],
        "leaves": {"leaf1": ["host1"], "leaf2": ["host2"]},
        "host_link": rate,
        "spine_link": rate,
        "mtu": fabric.mtu,
        "queues": {"burst_bytes": queues.burst_bytes, "buffer_packets": 1000},
    }
    tenant = {"vms": {"sender": "host1", "receiver": "host2"}}
    return json.dumps({"fabric": network, "tenants": {"probe": tenant}})
