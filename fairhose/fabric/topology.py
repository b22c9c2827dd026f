"""A Clos fabric as arrays without names: all that an allocator needs to know."""

import hashlib
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int32]
Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Topology:
    """Rates are Mbit/s in each direction, and 0 is a link that is down.

    Every pod has the same number of spines. The k-th spines of all pods, with the super-spines
    that join them, form plane k, and a packet stays in one plane. A leaf-spine fabric is one pod.
    """

    vm_host: Indices  # [VMs]
    vm_tenant: Indices  # [VMs]
    vm_min: Floats  # [VMs]; 0 is best effort
    vm_max: Floats  # [VMs]
    host_leaf: Indices  # [hosts]
    host_mbps: Floats  # [hosts]
    leaf_pod: Indices  # [leaves]
    uplink_mbps: Floats  # [leaves, planes]
    core_mbps: Floats  # [pods, planes]: a spine's links to its super-spines, together

    @property
    def planes(self) -> int:
        return self.uplink_mbps.shape[1]

    def bundles(self) -> list[list[int]]:
        """The planes in groups that have the same rates, which the default spread uses evenly."""
        alike: dict[bytes, list[int]] = {}
        for plane, mbps in enumerate(np.concatenate([self.uplink_mbps, self.core_mbps]).T):
            alike.setdefault(mbps.tobytes(), []).append(plane)
        return list(alike.values())

    @property
    def planes_alike(self) -> bool:
        return len(self.bundles()) == 1

    @cached_property
    def digest(self) -> str:
        """Equal for topologies with equal contents."""
        state = hashlib.sha256()
        for field in fields(self):
            values = getattr(self, field.name)
            state.update(str(values.shape).encode())
            state.update(np.ascontiguousarray(values).data)
        return state.hexdigest()

    def with_finite_maximums(self) -> "Topology":
        """A VM without a maximum gets the rate of the fastest host's link, so it may move."""
        unlimited = self.vm_max == np.inf
        if not unlimited.any():
            return self
        most = np.maximum(self.host_mbps.max(), self.vm_min)
        return replace(self, vm_max=np.where(unlimited, most, self.vm_max))

    def lesser_minimum(self, src: Indices, dst: Indices) -> Floats:
        """The most that each pair of VMs can be owed."""
        return np.minimum(self.vm_min[src], self.vm_min[dst])

    def plane_mbps(self, src_leaf: Indices, dst_leaf: Indices) -> Floats:
        """The narrowest link between two different leaves in each plane: [n, planes]."""
        narrowest = np.minimum(self.uplink_mbps[src_leaf], self.uplink_mbps[dst_leaf])
        src_pod, dst_pod = self.leaf_pod[src_leaf], self.leaf_pod[dst_leaf]
        core = np.minimum(self.core_mbps[src_pod], self.core_mbps[dst_pod])
        return np.where((src_pod == dst_pod)[:, None], narrowest, np.minimum(narrowest, core))

    def spread(self, src_leaf: Indices, dst_leaf: Indices) -> Floats:
        """The default spread: a share for each plane, in proportion to its narrowest link.

        A pair with no path is laid over links that are down, which hold it at zero.
        """
        mbps = self.plane_mbps(src_leaf, dst_leaf)
        mbps[~mbps.any(axis=1)] = 1
        return mbps / mbps.sum(axis=1, keepdims=True)

    def evenly_used(self) -> "Topology":
        """For forwarding that ignores rates: each switch's uplinks are as slow as its slowest."""

        def slowest(mbps: Floats) -> Floats:
            return np.minimum(mbps, mbps.min(1, where=mbps > 0, initial=np.inf, keepdims=True))

        return replace(
            self, uplink_mbps=slowest(self.uplink_mbps), core_mbps=slowest(self.core_mbps)
        )


@dataclass(frozen=True, eq=False)
class Demands:
    """Distinct ordered pairs of VMs, by index, and what each wants to send."""

    src: Indices
    dst: Indices
    mbps: Floats


@dataclass(frozen=True, eq=False)
class Routes:
    """How some ordered pairs of hosts split their traffic over the planes.

    A row of `share` sums to 1, and a pinned pair has a single 1. A pair that is not listed
    takes the default spread.
    """

    src_host: Indices  # [routes]
    dst_host: Indices  # [routes]
    share: Floats  # [routes, planes]

    def subset(self, rows: Flags | NDArray[np.intp]) -> "Routes":
        return Routes(self.src_host[rows], self.dst_host[rows], self.share[rows])
