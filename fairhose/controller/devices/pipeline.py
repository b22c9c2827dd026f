"""The flow tables of a host's switch.

    admit        a VM's port and MAC give its tenant; tunnel traffic is delivered
    destination  finds the receiver inside that tenant; an ARP request becomes unicast
    limit        one flow, and one meter, for each pair; a VM's other pairs share one
    notice       tells the controller, about once a second, of a pair without a flow

A sender is known by its port, so a forged source escapes nothing. Nothing is flooded.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fairhose.controller.devices.entries import Action, FlowEntry, Program, flow
from fairhose.fabric.marks import dscp
from fairhose.fabric.model import Fabric
from fairhose.fabric.wiring import TUNNEL, format_mac
from fairhose.proto.agent import UNLISTED, pair_id, split_id

TABLES = 4
IPV4, IPV6, ARP = 0x0800, 0x86DD, 0x0806

_BROADCAST = "ff:ff:ff:ff:ff:ff"
_KNOWN = 1 << 24  # in the metadata, above the VNI: the destination is a VM of this tenant
_EXACT, _GENERAL, _LAST = 30_003, 30_002, 30_001  # priorities


@dataclass(frozen=True)
class Layout:
    first_table: int = 0
    next_table: int | None = None  # another application's forwarding, if fairhose only limits
    limited: bool = True
    shaped: bool = True

    @property
    def limit_table(self) -> int:
        return self.first_table + 2

    @property
    def notice_table(self) -> int:
        return self.first_table + 3

    def limit_flow(self, pair: int, meter: int | None) -> FlowEntry:
        port, mac = split_id(pair)
        rest = {"meter": meter, "goto": self.next_table}
        if mac == UNLISTED:
            notice = (("resubmit", self.notice_table),)
            return flow(self.limit_table, _GENERAL, {"in_port": port}, apply=notice, **rest)
        return flow(self.limit_table, _EXACT, {"in_port": port, "eth_dst": format_mac(mac)}, **rest)

    def pair_in(self, found: FlowEntry) -> int | None:
        """The pair that a dumped flow limits, if it is just as `limit_flow` would make it."""
        match = dict(found.match)
        if found.table != self.limit_table or "in_port" not in match:
            return None
        mac = match.get("eth_dst", "0")
        pair = pair_id(match["in_port"], int(mac.replace(":", ""), 16) if type(mac) is str else 0)
        return pair if self.limit_flow(pair, found.meter).cookie == found.cookie else None


class HostPrograms:
    """The program of each host of one fabric. Hosts share the flows that they have in common."""

    def __init__(self, fabric: Fabric, layout: Layout) -> None:
        self.fabric = fabric
        self.layout = layout
        self._reach: dict[tuple[int, int | None], list[FlowEntry]] = {}

    def program(self, host: int, has_agent: bool = True) -> Program:
        t, layout = self.fabric.topology, self.layout
        local = np.flatnonzero(t.vm_host == host).tolist()
        tunnel = self.fabric.wiring.ports[self.fabric.hosts[host]][TUNNEL]
        flows = list(self._fallbacks)
        for vm in local:
            flows += self._admit(vm, tunnel, has_agent)
        for vm in np.flatnonzero(np.isin(t.vm_tenant, t.vm_tenant[local])).tolist():
            by_tunnel = t.vm_host[vm] != host and layout.next_table is None
            key = vm, tunnel if by_tunnel else None
            if key not in self._reach:
                self._reach[key] = self._destination(*key)
            flows += self._reach[key]
        return Program.of(flows)

    @cached_property
    def _fallbacks(self) -> list[FlowEntry]:
        """Traffic passes even where the switch has refused a VM's meter."""
        layout, first = self.layout, self.layout.first_table
        flows = [flow(layout.limit_table, _LAST, {}, goto=layout.next_table)]
        if layout.limited:
            notice = (("controller",), ("learn", layout.notice_table))
            known = {"metadata": (_KNOWN, _KNOWN)}
            flows.append(flow(layout.notice_table, _LAST, known, apply=notice))
        if layout.next_table is not None:
            flows.append(flow(first, 1, {}, goto=layout.next_table))
            flows.append(flow(first + 1, _LAST, {}, goto=layout.limit_table))
        return flows

    def _admit(self, vm: int, tunnel: int, has_agent: bool) -> list[FlowEntry]:
        wired, tenant = self.fabric.wiring.vms[vm], self.fabric.tenant_of(vm)
        table, mac = self.layout.first_table, format_mac(wired.mac)
        onward: dict[str, Any] = {"metadata": tenant.vni, "goto": table + 1}
        if self.layout.next_table is not None:
            return [flow(table, _GENERAL, {"in_port": wired.port}, **onward)]
        genuine = {"in_port": wired.port, "eth_src": mac}
        arriving = {"in_port": tunnel, "tunnel_id": tenant.vni, "eth_dst": mac}
        flows = [
            flow(table, _GENERAL, genuine, **onward),
            flow(table, _LAST, {"in_port": wired.port}),
            flow(table, _GENERAL, arriving, apply=(("output", wired.port),)),
        ]
        queues = self.fabric.queues
        if not (queues.drop_precedence and self.layout.shaped and has_agent):  # which colours
            mark = (("set", "ip_dscp", dscp(queues, tenant.traffic_class)),)
            flows += [
                flow(table, _EXACT, genuine | {"eth_type": version}, apply=mark, **onward)
                for version in (IPV4, IPV6)
            ]
        return flows

    def _destination(self, vm: int, tunnel: int | None) -> list[FlowEntry]:
        fabric, table = self.fabric, self.layout.first_table + 1
        wired, vni = fabric.wiring.vms[vm], fabric.tenant_of(vm).vni
        mac = format_mac(wired.mac)
        unicast = {"metadata": vni, "eth_dst": mac}
        onward: dict[str, Any] = {"metadata": vni | _KNOWN, "goto": self.layout.limit_table}
        if self.layout.next_table is not None:
            return [flow(table, _EXACT, unicast, **onward)]
        deliver: tuple[Action, ...] = (("output", wired.port),)
        if tunnel is not None:
            underlay = str(fabric.wiring.underlay[fabric.hosts[fabric.topology.vm_host[vm]]])
            deliver = (
                ("set", "tunnel_id", vni),
                ("set", "tun_ipv4_dst", underlay),
                ("output", tunnel),
            )
        asked = unicast | {"eth_dst": _BROADCAST, "eth_type": ARP, "arp_tpa": str(wired.address.ip)}
        return [
            flow(table, _EXACT, unicast, write=deliver, **onward),
            flow(table, _EXACT, asked, apply=(("set", "eth_dst", mac),), write=deliver, **onward),
        ]
