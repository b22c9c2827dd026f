"""The flows of leaves, spines and super-spines. They route on the hosts' tunnel addresses.

Every switch above the leaves always knows every host, so a route is chosen at the sending leaf
alone, and changing one can cause neither a loop nor a black hole.
"""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address

import numpy as np

from fairhose.controller.devices.entries import GROUP_IDS, Action, FlowEntry, Group, Program, flow
from fairhose.controller.devices.pipeline import ARP, IPV4
from fairhose.controller.routing.placement import BUCKETS, default_plane
from fairhose.fabric.model import Fabric, Link
from fairhose.fabric.topology import Routes, Topology

_SPLIT, _PINNED, _DEFAULT = 30_003, 30_002, 30_001  # priorities
_UDP = 17


class UnderlayPrograms:
    """The programs for one fabric. One that has not changed is returned as the same object."""

    def __init__(self, fabric: Fabric, table: int) -> None:
        self.fabric = fabric
        self.table = table
        self.addresses = [str(fabric.wiring.underlay[host]) for host in fabric.hosts]
        self.upper = {
            name: self._spine(name, fabric.super_spines) for name in fabric.spine_place
        } | {
            name: self._super_spine(name, plane)
            for plane, names in enumerate(fabric.super_spines)
            for name in names
        }
        self._leaves: dict[str, tuple[bytes, Program]] = {}

    def follow(self, changed_links: dict[Link, float]) -> None:
        """A spine's own failover cannot see that a super-spine has lost the far pod."""
        in_use = self.fabric.super_spines_in_use(changed_links)
        for name in self.fabric.spine_place if in_use else ():
            if (program := self._spine(name, in_use)).groups != self.upper[name].groups:
                self.upper[name] = program

    def programs(self, usable: Topology, routes: Routes) -> dict[str, Program]:
        leaves, hosts = len(usable.leaf_pod), len(usable.host_leaf)
        leaf, host = np.indices((leaves, hosts), np.int32).reshape(2, -1)
        default = default_plane(usable, leaf, host).reshape(leaves, hosts)
        src_leaf = usable.host_leaf[routes.src_host]
        usual = routes.share[np.arange(len(src_leaf)), default[src_leaf, routes.dst_host]] == 1
        special = np.flatnonzero(~usual)
        for index, name in enumerate(self.fabric.leaves):
            own = routes.subset(special[src_leaf[special] == index])
            inputs = b"".join(a.tobytes() for a in (default[index], *vars(own).values()))
            if name not in self._leaves or self._leaves[name][0] != inputs:
                self._leaves[name] = inputs, self._leaf(index, default[index].tolist(), own)
        return self.upper | {name: program for name, (_, program) in self._leaves.items()}

    def routes_in(self, flows: list[FlowEntry]) -> Routes:
        """The routes that a leaf's flows spell out, for a controller that has just started."""
        host = {IPv4Address(address): index for index, address in enumerate(self.addresses)}
        planes = self.fabric.topology.planes
        shares: dict[tuple, np.ndarray] = {}
        for found in sorted(flows, key=lambda each: each.priority):
            match = dict(found.match)
            if "ipv4_src" not in match or not found.apply:
                continue
            pair = tuple(host.get(IPv4Address(match[end])) for end in ("ipv4_src", "ipv4_dst"))
            plane = found.apply[0][1] - GROUP_IDS.start
            if None not in pair and plane in range(planes):
                mask = match.get("udp_src", (0, 0))[1]
                shares.setdefault(pair, np.zeros(planes))[plane] += 0.5 ** mask.bit_count()
        whole = sorted(pair for pair, share in shares.items() if share.sum() == 1)
        src, dst = np.array(whole, np.int32).reshape(-1, 2).T.copy()
        return Routes(src, dst, np.array([shares[pair] for pair in whole]).reshape(-1, planes))

    def _leaf(self, leaf: int, default: list[int], routes: Routes) -> Program:
        fabric = self.fabric
        ports = fabric.wiring.ports[fabric.leaves[leaf]]
        uplinks = tuple(ports[spine] for spine in fabric.spines[fabric.topology.leaf_pod[leaf]])
        groups = [
            Group(GROUP_IDS[plane], "failover", uplinks[plane:] + uplinks[:plane])
            for plane in range(len(uplinks))
        ]
        flows = []
        for host, name in enumerate(fabric.hosts):
            action = ("output", ports[name]) if name in ports else _plane(default[host])
            flows += self._towards(host, action)
        for src, dst, share in zip(routes.src_host, routes.dst_host, routes.share, strict=True):
            flows += self._route(self.addresses[src], self.addresses[dst], share.tolist())
        return Program.of(flows, groups)

    def _route(self, src: str, dst: str, share: list[float]) -> Iterator[FlowEntry]:
        match = {"eth_type": IPV4, "ipv4_src": src, "ipv4_dst": dst}
        if 1 in share:
            yield flow(self.table, _PINNED, match, apply=(_plane(share.index(1)),))
            return
        # VXLAN's source port is a hash of the inner flow. A select group would not look at it.
        start = 0
        for plane, part in enumerate(share):
            end = start + round(part * BUCKETS)
            while start < end:
                size = min(start & -start or BUCKETS, 1 << (end - start).bit_length() - 1)
                bucket = match | {"ip_proto": _UDP, "udp_src": (start, BUCKETS - size)}
                yield flow(self.table, _SPLIT, bucket, apply=(_plane(plane),))
                start += size

    def _spine(self, name: str, in_use: Sequence[tuple[str, ...]]) -> Program:
        fabric, ports = self.fabric, self.fabric.wiring.ports[name]
        groups, flows = [], []
        if in_use:
            supers = in_use[fabric.spine_place[name][1]]
            groups.append(Group(GROUP_IDS[0], "select", tuple(ports[each] for each in supers)))
        for host, leaf in enumerate(fabric.topology.host_leaf):
            port = ports.get(fabric.leaves[leaf])
            flows += self._towards(host, ("output", port) if port else ("group", GROUP_IDS[0]))
        return Program.of(flows, groups)

    def _super_spine(self, name: str, plane: int) -> Program:
        fabric, ports, t = self.fabric, self.fabric.wiring.ports[name], self.fabric.topology
        flows = []
        for host, pod in enumerate(t.leaf_pod[t.host_leaf]):
            flows += self._towards(host, ("output", ports[fabric.spines[pod][plane]]))
        return Program.of(flows)

    def _towards(self, host: int, action: Action) -> list[FlowEntry]:
        """An ARP request follows the same path as the packets that wait for its answer."""
        address = self.addresses[host]
        matches = {"eth_type": IPV4, "ipv4_dst": address}, {"eth_type": ARP, "arp_tpa": address}
        return [flow(self.table, _DEFAULT, match, apply=(action,)) for match in matches]


def _plane(plane: int) -> Action:
    return "group", GROUP_IDS[plane]
