"""The part of a pair's delay that only the distance between its VMs decides."""

import numpy as np

from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Indices, Topology

_MOST_NAMED = 10


def links_between(topology: Topology, src: Indices, dst: Indices) -> Indices:
    """How many links each pair of VMs crosses. It is the same on every route."""
    crossed = np.zeros(len(src), np.int32)
    for above in (topology.vm_host, topology.host_leaf, topology.leaf_pod):
        src, dst = above[src], above[dst]
        crossed += 2 * (src != dst)
    return crossed


def longest_round_trip_s(fabric: Fabric) -> float:
    """That of two VMs under different leaves, or in different pods, with all queues empty."""
    links = 6 if len(fabric.topology.core_mbps) > 1 else 4
    return 2 * links * fabric.link_delay_ms / 1e3


def unreachable_objectives(fabric: Fabric) -> list[str]:
    """A sentence for each tenant whose delay objective is used up by propagation alone."""
    t = fabric.topology
    # No two VMs of a tenant are further apart than its first VM and the one furthest from that.
    _, first, owner = np.unique(t.vm_tenant, return_index=True, return_inverse=True)
    crossed = links_between(t, first[owner].astype(np.int32), np.arange(len(owner), dtype=np.int32))
    objective_ms = np.array([tenant.delay_objective_ms or np.inf for tenant in fabric.tenants])
    too_far = np.flatnonzero(crossed * fabric.link_delay_ms >= objective_ms[t.vm_tenant])
    furthest = {t.vm_tenant[vm]: vm for vm in too_far[np.argsort(crossed[too_far], kind="stable")]}
    lines = [
        f"{fabric.tenants[tenant].name} cannot meet its delay_objective of "
        f"{objective_ms[tenant]:g} ms on any route: {fabric.vms[first[owner[vm]]]} and "
        f"{fabric.vms[vm]} are {crossed[vm]} links apart, and fabric.link_delay alone makes that "
        f"{crossed[vm] * fabric.link_delay_ms:g} ms"
        for tenant, vm in sorted(furthest.items())[:_MOST_NAMED]
    ]
    if (more := len(furthest) - _MOST_NAMED) > 0:
        lines.append(f"{more:,} more tenants cannot meet their delay_objective either")
    return lines
