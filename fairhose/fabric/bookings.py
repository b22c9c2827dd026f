"""The most that the minimums can put on each link, over all traffic patterns.

Pairs take the default spread. A link is booked alike in both directions, because a minimum holds
for sending and for receiving. Rates are Mbit/s.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairhose.errors import UnavailableError
from fairhose.fabric.keys import pair_keys
from fairhose.fabric.topology import Floats, Indices, Topology

_EXTREMES = np.minimum, np.maximum


class Minimums(NamedTuple):
    """The summed minimums of each tenant in each group of VMs where it has any, by tenant."""

    tenant: NDArray[np.int64]
    group: NDArray[np.int64]
    mbps: Floats

    @classmethod
    def of(cls, topology: Topology, vm_group: Indices) -> "Minimums":
        promised = topology.vm_min > 0
        keys = pair_keys(topology.vm_tenant[promised], vm_group[promised])
        keys, row = np.unique(keys, return_inverse=True)
        mbps = np.bincount(row, topology.vm_min[promised]).astype(float)
        return cls(keys >> 32, keys & 0xFFFFFFFF, mbps)


def edge_mbps(topology: Topology, vm_group: Indices, groups: int) -> Floats:
    """What may cross the edge of each group of VMs: per tenant, the smaller side's minimums."""
    tenant, group, inside = Minimums.of(topology, vm_group)
    outside = np.bincount(tenant, inside)[tenant] - inside
    return np.bincount(group, np.minimum(inside, outside), groups).astype(float)


def tier_mbps(topology: Topology) -> tuple[Floats, Floats, Floats]:
    """For each host's link, each leaf's uplinks together, and each pod's uplinks together."""
    t, vm_leaf = topology, topology.host_leaf[topology.vm_host]
    return (
        edge_mbps(t, t.vm_host, len(t.host_leaf)),
        edge_mbps(t, vm_leaf, len(t.leaf_pod)),
        edge_mbps(t, t.leaf_pod[vm_leaf], len(t.core_mbps)),
    )


def cut_off(topology: Topology) -> tuple[int, int, int] | None:
    """A tenant with minimums on two leaves that no plane joins, and those leaves."""
    t = topology
    tenant, leaf, _ = Minimums.of(t, t.host_leaf[t.vm_host])
    every = np.arange(len(t.leaf_pod), dtype=np.int32)
    for one in np.unique(leaf):
        apart = ~t.plane_mbps(np.full_like(every, one), every).any(axis=1) & (every != one)
        if apart.any() and (rows := apart[leaf] & np.isin(tenant, tenant[leaf == one])).any():
            return int(tenant[rows][0]), int(one), int(leaf[rows][0])
    return None


class PlaneBookings:
    """For the single links of an uneven fabric, where the load depends on who talks to whom.

    Leaves of one pod with the same uplinks are of one kind. Each kind of leaf, and each bundle of
    planes, is worked out once.
    """

    def __init__(self, topology: Topology) -> None:
        self.topology = t = topology
        self.vm_leaf = t.host_leaf[t.vm_host]
        leaves = np.column_stack([t.leaf_pod, t.uplink_mbps])
        _, example, kind = np.unique(leaves, axis=0, return_index=True, return_inverse=True)
        self.example, self.leaf_kind = example.astype(np.int32), kind.ravel().astype(np.int32)
        bundles = t.bundles()
        self.planes = [planes[0] for planes in bundles]  # one of each
        self.bundle_of = np.empty(t.planes, np.intp)
        for bundle, planes in enumerate(bundles):
            self.bundle_of[planes] = bundle
        self.minimums = Minimums.of(t, self.leaf_kind[self.vm_leaf])

    def uplink_mbps(self) -> Floats:
        """[leaves, planes]. At worst, a tenant sends first where the plane's share is largest."""
        t, (tenant, kind, everywhere) = self.topology, self.minimums
        booked = np.zeros((len(t.leaf_pod), len(self.planes)))
        for leaf in np.unique(self.vm_leaf):
            here = self.vm_leaf == leaf
            local = np.bincount(t.vm_tenant[here], t.vm_min[here], t.vm_tenant.max() + 1)
            rows = np.flatnonzero(local[tenant])
            sent = local[tenant[rows]]
            room = np.maximum(everywhere[rows] - sent * (kind[rows] == self.leaf_kind[leaf]), 0)
            of_earlier_tenants = (room.cumsum() - room)[tenant[rows].searchsorted(tenant[rows])]
            shares = self._shares(np.full(len(rows), self.leaf_kind[leaf]), kind[rows])
            for plane, share in enumerate(shares.T):
                order = np.lexsort((-share, tenant[rows]))
                taken = room[order].cumsum() - room[order] - of_earlier_tenants
                booked[leaf, plane] = share[order] @ np.clip(sent - taken, 0, room[order])
        return booked[:, self.bundle_of]

    def core_mbps(self, exact_above: float = 0.0) -> Floats:
        """[pods, planes]. Several leaves compete for the same receivers, which takes an LP.

        So most links get only an upper bound. The fullest is exact, if it is booked beyond
        `exact_above` of its rate.
        """
        t, (tenant, kind, mbps) = self.topology, self.minimums
        booked, fullest = np.zeros((len(t.core_mbps), len(self.planes))), exact_above
        for pod, rates in enumerate(np.maximum(t.core_mbps[:, self.planes], 1e-12)):
            inside = t.leaf_pod[self.example[kind]] == pod
            src, dst = _same_tenant(tenant, np.flatnonzero(inside), np.flatnonzero(~inside))
            tenants, first = np.unique(tenant[src], return_index=True)
            sides = (np.bincount(tenant, mbps * side)[tenants] for side in (inside, ~inside))
            crossing, shares = np.minimum(*sides), self._shares(kind[src], kind[dst])
            least, booked[pod] = (crossing @ f.reduceat(shares, first) for f in _EXTREMES)
            for plane in np.argsort(-booked[pod] / rates):
                if booked[pod, plane] > max(least[plane], fullest * rates[plane]):
                    booked[pod, plane] = _heaviest(src, dst, shares[:, plane], mbps)
                fullest = max(fullest, booked[pod, plane] / rates[plane])
        return booked[:, self.bundle_of]

    def _shares(self, src_kind: NDArray[np.integer], dst_kind: NDArray[np.integer]) -> Floats:
        """[n, bundles]: the default spread's share for one plane of each bundle."""
        return self.topology.spread(self.example[src_kind], self.example[dst_kind])[:, self.planes]


def _same_tenant(
    tenant: NDArray[np.int64], senders: NDArray[np.intp], receivers: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Every sender with every receiver of its tenant. `tenant` is sorted."""
    first = tenant[receivers].searchsorted(tenant[senders], "left")
    count = tenant[receivers].searchsorted(tenant[senders], "right") - first
    nth = np.arange(count.sum()) - np.repeat(count.cumsum() - count, count)
    return np.repeat(senders, count), receivers[np.repeat(first, count) + nth]


def _heaviest(src: NDArray[np.intp], dst: NDArray[np.intp], share: Floats, mbps: Floats) -> float:
    """The largest sum of share times rate, where the rates at each end add up to at most `mbps`."""
    import highspy  # few fabrics need it, and scipy's copy is too large for the light install

    pairs, ends, unit = len(src), len(mbps), np.minimum(mbps[src], mbps[dst]).max()
    lp = highspy.Highs()
    lp.setOptionValue("output_flag", False)
    lp.addRows(ends, np.zeros(ends), mbps / unit, 0, [], [], [])
    entries = 2 * np.arange(pairs), np.column_stack([src, dst]).ravel(), np.ones(2 * pairs)
    lp.addCols(pairs, -share, np.zeros(pairs), np.full(pairs, np.inf), 2 * pairs, *entries)
    lp.run()
    if lp.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        raise UnavailableError(f"admission's linear programme failed: {lp.getModelStatus().name}")
    return -lp.getObjectiveValue() * unit
