"""The flow tables of a host's switch.

    admit        a VM's port and MAC give its tenant; tunnel traffic is delivered
    destination  finds the receiver inside that tenant, or else its gateway; copies a broadcast
    limit        one flow, and one meter, for each pair; a VM's other pairs share one, and its
                 broadcasts have one
    notice       tells the controller, about once a second, of a pair without a flow

A sender is known by its port, so a forged source escapes nothing. Only the sending host copies a
broadcast into tunnels, and nothing that came from a tunnel goes into one, so there are no loops.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fairhose.controller.devices import replication
from fairhose.controller.devices.entries import Action, FlowEntry, Program, flow
from fairhose.controller.devices.replication import Replication
from fairhose.fabric.marks import dscp
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Indices
from fairhose.fabric.wiring import TUNNEL, format_mac
from fairhose.proto.agent import MAC_BITS, UNLISTED, pair_id, split_id

TABLES = 4
IPV4, IPV6, ARP = 0x0800, 0x86DD, 0x0806
BROADCAST = MAC_BITS  # in place of a MAC in a pair's id: all broadcast and multicast of a VM

_MULTICAST = "01:00:00:00:00:00", "01:00:00:00:00:00"  # a value and a mask, which broadcast fits
_LINK_LOCAL = "01:80:c2:00:00:00", "ff:ff:ff:ff:ff:f0"  # pause frames, STP, LACP, LLDP
_KNOWN = 1 << 24  # in the metadata, above the VNI: the destination is a VM of this tenant
_FIRST, _EXACT, _GENERAL, _LAST = 30_004, 30_003, 30_002, 30_001  # priorities


@dataclass(frozen=True)
class Layout:
    first_table: int = 0
    next_table: int | None = None  # another application's forwarding, if fairhose only limits
    limited: bool = True
    shaped: bool = True

    @property
    def destination_table(self) -> int:
        return self.first_table + 1

    @property
    def limit_table(self) -> int:
        return self.first_table + 2

    @property
    def notice_table(self) -> int:
        return self.first_table + 3

    def limit_flow(self, pair: int, meter: int | None) -> FlowEntry:
        port, mac = split_id(pair)
        if mac == UNLISTED:
            notice = (("resubmit", self.notice_table),)
            return flow(self.limit_table, _GENERAL, {"in_port": port}, apply=notice, meter=meter)
        receiver = _MULTICAST if mac == BROADCAST else format_mac(mac)
        return flow(self.limit_table, _EXACT, {"in_port": port, "eth_dst": receiver}, meter=meter)

    def pair_in(self, found: FlowEntry) -> int | None:
        """The pair that a dumped flow limits, if it is just as `limit_flow` would make it."""
        match = dict(found.match)
        if found.table != self.limit_table or "in_port" not in match:
            return None
        receiver = match.get("eth_dst", "0")
        mac = int(receiver.replace(":", ""), 16) if type(receiver) is str else BROADCAST
        pair = pair_id(match["in_port"], mac)
        return pair if self.limit_flow(pair, found.meter).cookie == found.cookie else None


class HostPrograms:
    """The program of each host of one fabric. Hosts share the flows that they have in common."""

    def __init__(self, fabric: Fabric, layout: Layout) -> None:
        self.fabric = fabric
        self.layout = layout
        self._routed = layout.next_table is None
        t = fabric.topology
        self._host_vms = _members(t.vm_host, len(fabric.hosts))
        self._tenant_vms = _members(t.vm_tenant, len(fabric.tenants))
        self._gateways = [each.gateway and fabric.vm_index[each.gateway] for each in fabric.tenants]
        # By tenant and tunnel port. The flows are by cookie, and take every VM to be elsewhere.
        self._remote: dict[tuple[int, int], dict[int, FlowEntry]] = {}
        self._replications: dict[tuple[int, int], Replication] = {}

    def program(self, host: int, has_agent: bool = True) -> Program:
        tunnel = self.fabric.wiring.ports[self.fabric.hosts[host]][TUNNEL]
        by_tenant: dict[int, list[int]] = {}
        for vm in self._host_vms[host]:
            by_tenant.setdefault(int(self.fabric.topology.vm_tenant[vm]), []).append(vm)
        flows: dict[int, FlowEntry] = {}
        own, parts = list(self._fallbacks), []
        for tenant, local in by_tenant.items():
            flows |= self._remote_flows(tenant, tunnel)
            for vm in local:
                own += self._admit(vm, has_agent)
                if self._routed:
                    for elsewhere in self._destination(vm, tunnel):
                        del flows[elsewhere.cookie]
                    own += self._destination(vm, None) + self._arrival(vm, tunnel)
            if self._routed:
                copying, called = self._broadcast(tenant, local, tunnel)
                own += copying
                parts += called
        flows |= {each.cookie: each for each in parts + own}
        groups = replication.groups(self.layout.destination_table) if parts else []
        return Program(flows, tuple(groups))

    @cached_property
    def _fallbacks(self) -> list[FlowEntry]:
        """Traffic passes even where the switch has refused a VM's meter."""
        layout = self.layout
        flows = [flow(layout.limit_table, _LAST, {})]
        if layout.limited:
            notice = (("controller",), ("learn", layout.notice_table))
            known = {"metadata": (_KNOWN, _KNOWN)}
            flows.append(flow(layout.notice_table, _LAST, known, apply=notice))
        if self._routed:  # as any bridge does, and so a tenant cannot pause a gateway's switch
            return [*flows, flow(layout.destination_table, _FIRST, {"eth_dst": _LINK_LOCAL})]
        onward: dict[str, Any] = {"apply": (self._limit,), "goto": layout.next_table}
        return [
            *flows,
            flow(layout.first_table, 1, {}, goto=layout.next_table),
            flow(layout.destination_table, _EXACT, {"eth_dst": _MULTICAST}, **onward),
            flow(layout.destination_table, _LAST, {}, **onward),
        ]

    @property
    def _limit(self) -> Action:
        """The actions after this one run only if the packet has passed its meter."""
        return "resubmit", self.layout.limit_table

    def _is_gateway(self, vm: int) -> bool:
        return self._gateways[self.fabric.topology.vm_tenant[vm]] == vm

    def _admit(self, vm: int, has_agent: bool) -> list[FlowEntry]:
        wired, tenant = self.fabric.wiring.vms, self.fabric.tenant_of(vm)
        table, port = self.layout.first_table, {"in_port": wired[vm].port}
        onward: dict[str, Any] = {"metadata": tenant.vni, "goto": self.layout.destination_table}
        if not self._routed:
            return [flow(table, _GENERAL, port, **onward)]
        genuine: dict[str, Any] = port
        if self._is_gateway(vm):  # it may send from any MAC but those of the other VMs
            others = (v for v in self._tenant_vms[self.fabric.topology.vm_tenant[vm]] if v != vm)
            forged = (port | {"eth_src": format_mac(wired[other].mac)} for other in others)
            flows = [flow(table, _FIRST, match) for match in forged]
        else:
            genuine = port | {"eth_src": format_mac(wired[vm].mac)}
            flows = [flow(table, _LAST, port)]
        flows.append(flow(table, _GENERAL, genuine, **onward))
        queues = self.fabric.queues
        if not (queues.drop_precedence and self.layout.shaped and has_agent):  # which colours
            mark = (("set", "ip_dscp", dscp(queues, tenant.traffic_class)),)
            flows += [
                flow(table, _EXACT, genuine | {"eth_type": version}, apply=mark, **onward)
                for version in (IPV4, IPV6)
            ]
        return flows

    def _arrival(self, vm: int, tunnel: int) -> list[FlowEntry]:
        wired, table = self.fabric.wiring.vms[vm], self.layout.first_table
        arriving = {"in_port": tunnel, "tunnel_id": self.fabric.tenant_of(vm).vni}
        deliver = (("output", wired.port),)
        own = flow(table, _GENERAL, arriving | {"eth_dst": format_mac(wired.mac)}, apply=deliver)
        return [own, flow(table, _LAST, arriving, apply=deliver)] if self._is_gateway(vm) else [own]

    def _remote_flows(self, tenant: int, tunnel: int) -> dict[int, FlowEntry]:
        if (tenant, tunnel) not in self._remote:
            flows = (f for vm in self._tenant_vms[tenant] for f in self._destination(vm, tunnel))
            self._remote[tenant, tunnel] = {each.cookie: each for each in flows}
        return self._remote[tenant, tunnel]

    def _destination(self, vm: int, tunnel: int | None) -> list[FlowEntry]:
        """What leads to a VM, from a host that reaches it by `tunnel` or has it itself."""
        layout, vni = self.layout, self.fabric.tenant_of(vm).vni
        table, mac = layout.destination_table, format_mac(self.fabric.wiring.vms[vm].mac)
        deliver = self._delivery(vm, tunnel) if self._routed else ()
        known = "set", "metadata", vni | _KNOWN
        direct = known, self._limit, *deliver
        match = {"metadata": vni, "eth_dst": mac}
        flows = [flow(table, _EXACT, match, apply=direct, goto=layout.next_table)]
        if self._is_gateway(vm):
            # The limit and notice tables see the gateway's MAC, and later ones the packet's own.
            as_pair = ("push", "eth_dst"), ("set", "eth_dst", mac), known, self._limit
            outside = *as_pair, ("pop", "eth_dst"), ("set", "metadata", vni), *deliver
            flows.append(
                flow(table, _GENERAL, {"metadata": vni}, apply=outside, goto=layout.next_table)
            )
        return flows

    def _delivery(self, vm: int, tunnel: int | None) -> tuple[Action, ...]:
        fabric = self.fabric
        if tunnel is None:
            return (("output", fabric.wiring.vms[vm].port),)
        underlay = fabric.wiring.underlay[fabric.hosts[fabric.topology.vm_host[vm]]]
        return (
            ("set", "tunnel_id", fabric.tenant_of(vm).vni),
            ("set", "tun_ipv4_dst", str(underlay)),
            ("output", tunnel),
        )

    def _broadcast(
        self, tenant: int, local: list[int], tunnel: int
    ) -> tuple[list[FlowEntry], list[FlowEntry]]:
        """The flows for broadcasts from the `local` VMs and to them, and the flows of any parts.

        A switch ignores an output to the port that a packet came from, which spares the sender.
        """
        fabric, table = self.fabric, self.layout.destination_table
        vni, host_of = fabric.tenants[tenant].vni, fabric.topology.vm_host
        if (tenant, tunnel) not in self._replications:
            hosts = np.unique(host_of[self._tenant_vms[tenant]]).tolist()
            addresses = [fabric.wiring.underlay[fabric.hosts[host]] for host in hosts]
            self._replications[tenant, tunnel] = Replication(table, vni, tunnel, addresses)
        own = fabric.wiring.underlay[fabric.hosts[host_of[local[0]]]]
        onward, parts = self._replications[tenant, tunnel].from_host(own)
        deliver = tuple(sorted(("output", fabric.wiring.vms[vm].port) for vm in local))
        sent = {"metadata": vni, "eth_dst": _MULTICAST}
        arriving = {"in_port": tunnel, "tunnel_id": vni, "eth_dst": _MULTICAST}
        flows = [
            flow(table, _EXACT, sent, apply=(self._limit, *deliver, *onward)),
            flow(self.layout.first_table, _GENERAL, arriving, apply=deliver),
        ]
        return flows, parts


def _members(owner: Indices, owners: int) -> list[list[int]]:
    """The VMs of each host, or of each tenant."""
    members: list[list[int]] = [[] for _ in range(owners)]
    for vm, index in enumerate(owner.tolist()):
        members[index].append(vm)
    return members
