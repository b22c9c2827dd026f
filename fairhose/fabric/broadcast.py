"""How fast a VM may send broadcast and multicast frames.

They belong to no pair, so no allocation makes room for them. A rate here is that of one copy.
"""

import numpy as np

from fairhose.fabric.topology import Floats, Topology

HEADROOM_PART = 0.05  # of a VM's minimum: as much as the allocations leave free of every link
LEAST_BROADCAST_MBPS = 0.008  # for ARP, neighbour discovery and DHCP


def broadcast_mbps(topology: Topology, coloured: bool) -> Floats:
    """The most for each VM, which is charged one copy for every other VM of its tenant.

    Copies that are `coloured` hurt no minimum, so only the VM's maximum and its link bound them.
    Others must fit the links' headroom, even if all VMs of all tenants send them at once.
    """
    t = topology
    copies = np.maximum(np.bincount(t.vm_tenant) - 1, 1)[t.vm_tenant]
    mbps = np.minimum(t.vm_max, t.host_mbps.max()) if coloured else HEADROOM_PART * t.vm_min
    return np.maximum(mbps / copies, LEAST_BROADCAST_MBPS)
