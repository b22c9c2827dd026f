"""The directed links of routed paths: their order along a path, and their names."""

from itertools import pairwise

import numpy as np

from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Topology


def hops(topology: Topology) -> list[slice]:
    """The physical links as `trace_paths` numbers them, in the order that a packet meets them."""
    tiers = [topology.vm_max, topology.host_mbps, topology.uplink_mbps, topology.core_mbps]
    edges = np.cumsum([0] + [tier.size for tier in tiers for _ in range(2)]).tolist()
    sides = [slice(a, b) for a, b in pairwise(edges[2:])]
    sides = sides if len(topology.core_mbps) > 1 else sides[:4]
    return sides[0::2] + sides[:0:-2]


def physical(topology: Topology) -> slice:
    along = hops(topology)
    return slice(along[0].start, max(hop.stop for hop in along))


def link_names(fabric: Fabric) -> list[tuple[str, str]]:
    """The two ends of each physical link. A spine's super-spines count as one end."""
    t = fabric.topology
    leaves = zip(fabric.leaves, t.leaf_pod, strict=True)
    tiers = [
        [(host, fabric.leaves[leaf]) for host, leaf in zip(fabric.hosts, t.host_leaf, strict=True)],
        [(leaf, spine) for leaf, pod in leaves for spine in fabric.spines[pod]],
    ]
    if len(fabric.spines) > 1:
        supers = ["+".join(plane) for plane in fabric.super_spines]
        tiers.append([ends for pod in fabric.spines for ends in zip(pod, supers, strict=True)])
    return [name for tier in tiers for name in tier + [(upper, lower) for lower, upper in tier]]
