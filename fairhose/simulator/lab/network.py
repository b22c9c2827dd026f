"""A fabric file as a Mininet network.

Each host has its own namespace and its own Open vSwitch, as a real one does: `br-int` for its VMs
and their VXLAN port, and on the userspace datapath `br-phy` for its link. The leaves and spines
share one more. Mininet and the shell see only generated names, never the file's.
"""

import itertools
from dataclasses import dataclass
from typing import Any

from mininet.net import Mininet
from mininet.node import Switch

from fairhose.errors import InputError
from fairhose.fabric.model import Fabric, Link
from fairhose.fabric.wiring import TUNNEL, VmWiring, format_mac
from fairhose.simulator.lab import names, vm_ports
from fairhose.simulator.lab.cables import Cable
from fairhose.simulator.lab.ovs import Ovs, use_bfd
from fairhose.simulator.lab.programs import batch, run

_SWITCH_KERNEL = ["net.ipv4.ip_forward=0", "net.ipv6.conf.default.disable_ipv6=1"]
# A VM's link-local address works at once, and an idle VM sends nothing.
_VM_KERNEL = [
    "net.ipv4.ip_forward=0",
    "net.ipv6.conf.default.disable_ipv6=0",
    "net.ipv6.conf.all.accept_dad=0",
    "net.ipv6.conf.default.accept_dad=0",
    "net.ipv6.conf.default.router_solicitations=0",
    "net.ipv6.conf.default.mldv2_unsolicited_report_interval=1",  # ms
]


class _Network(Mininet):
    inited = True  # otherwise Mininet raises limits of the whole machine


@dataclass
class _Vm:
    node: Any
    host: str
    wired: VmWiring


class LabNetwork:
    def __init__(self, fabric: Fabric, in_kernel: bool) -> None:
        self.fabric, self.in_kernel = fabric, in_kernel
        self.net = _Network(controller=None, switch=Switch, link=Cable, build=False)
        self.vms: dict[str, _Vm] = {}
        self._numbers = itertools.count(1)
        run(["sysctl", "-qe", *_SWITCH_KERNEL])
        self.switches = {name: self._add_switch(name) for name in fabric.wiring.dpid}
        self.cables = {link: self._add_cable(link) for link in fabric.links}
        self.ovs = {host: Ovs(self.switches[host].name, in_kernel) for host in fabric.hosts}
        self.fabric_ovs = Ovs(None, in_kernel)
        names.use_local_names()

    def add_bridges(self, host: str | None) -> None:
        """Once that host's daemon runs, or with None that of the leaves and spines."""
        wiring = self.fabric.wiring
        if host is None:
            bridges = [
                command
                for name, node in self.switches.items()
                if name not in self.ovs
                for command in self.fabric_ovs.controlled_bridge(
                    node.name,
                    wiring.dpid[name],
                    {i.name: port for i, port in node.ports.items() if port},
                )
            ]
            self.fabric_ovs.configure([*bridges, *map(use_bfd, self._trunk_ends())])
            return
        ovs, mac = self.ovs[host], f'other_config:hwaddr="{self._underlay_mac(host)}"'
        tunnel = ["options:remote_ip=flow", "options:key=flow", "options:tos=inherit"]
        ports = {"vxlan": wiring.ports[host][TUNNEL]}
        commands = ovs.controlled_bridge("br-int", wiring.dpid[host], ports)
        commands.append(["set", "Interface", "vxlan", "type=vxlan", *tunnel])
        if not self.in_kernel:
            commands += [
                ["add-br", "br-phy"],
                ["set", "Bridge", "br-phy", "datapath_type=netdev", mac],
                ["add-port", "br-phy", self.switches[host].intfs[1].name],
            ]
        ovs.configure(commands)

    def address_host(self, host: str) -> None:
        """With the other hosts' MACs known beforehand, no first packet is lost to ARP."""
        ovs, node, underlay = self.ovs[host], self.switches[host], self.fabric.wiring.underlay
        prefix = 32 - (int(min(underlay.values())) ^ int(max(underlay.values()))).bit_length()
        uplink, address = node.intfs[1].name, f"{underlay[host]}/{prefix}"
        macs = {str(ip): self._underlay_mac(each) for each, ip in underlay.items()}
        if self.in_kernel:
            lines = [
                f"link set {uplink} address {self._underlay_mac(host)}",
                f"address replace {address} dev {uplink}",
                *(f"neighbour replace {ip} lladdr {mac} dev {uplink}" for ip, mac in macs.items()),
            ]
            batch("ip", lines, node.name)
            return
        ovs.configure([["set", "Bridge", "br-phy", "stp_enable=false"]])  # waits for the daemon
        lines = [
            f"link set {uplink} arp off",
            f"address replace {address} dev br-phy",
            "link set br-phy up",
        ]
        batch("ip", lines, node.name)
        ovs.appctl(
            ["ovs/route/add", address, "br-phy"],
            ["tnl/neigh/aging", "3600"],
            *(["tnl/neigh/set", "br-phy", ip, mac] for ip, mac in macs.items()),
        )

    def place_vms(self, fabric: Fabric) -> None:
        """Adds, moves and removes VMs to match a fabric that has the same switches and links."""
        if _built_from(self.fabric) != _built_from(fabric):
            raise InputError("only tenants and VMs can change in a running lab")
        self.fabric = fabric
        hosts = (fabric.hosts[host] for host in fabric.topology.vm_host)
        wanted = dict(zip(fabric.vms, zip(hosts, fabric.wiring.vms, strict=True), strict=True))
        moving = {}
        for name, vm in list(self.vms.items()):
            if (vm.host, vm.wired) != wanted.get(name):
                vm_ports.unplug(self.ovs[vm.host], self.vms.pop(name).wired)
                moving[name] = vm.node
        for name, (host, wired) in wanted.items():
            if name not in self.vms:
                node = moving.pop(name, None) or self._add_vm()
                self.vms[name] = _Vm(node, host, wired)
                vm_ports.plug(
                    self.ovs[host], node.name, wired, fabric.vm_mtu, offloads=self.in_kernel
                )
        for node in moving.values():
            run(["ip", "netns", "delete", node.name])
            self.net.delHost(node)
        texts = [names.hosts_text(fabric, tenant) for tenant in range(len(fabric.tenants))]
        for name, tenant in zip(fabric.vms, fabric.topology.vm_tenant, strict=True):
            names.write_hosts(self.vms[name].node.name, texts[tenant])

    def _add_switch(self, name: str) -> Any:
        is_host = name in self.fabric.host_index
        node = self.net.addSwitch(
            f"{'h' if is_host else 's'}{next(self._numbers)}", inNamespace=is_host
        )
        if is_host:
            self._name_namespace(node, _SWITCH_KERNEL)
        return node

    def _add_vm(self) -> Any:
        node = self.net.addHost(f"v{next(self._numbers)}")
        self._name_namespace(node, _VM_KERNEL)
        return node

    def _name_namespace(self, node: Any, settings: list[str]) -> None:
        run(["ip", "netns", "attach", node.name, node.pid])
        run(["sysctl", "-qe", *settings], node.name)
        run(["ip", "link", "set", "lo", "up"], node.name)

    def _add_cable(self, link: Link) -> Cable:
        ports, (one, other) = self.fabric.wiring.ports, link
        numbers = 1 if one in self.fabric.host_index else ports[one][other], ports[other][one]
        nodes = self.switches[one], self.switches[other]
        cable = self.net.addLink(
            *nodes,
            *numbers,
            fabric=self.fabric,
            intfName1=f"{nodes[0].name}-{nodes[1].name}",
            intfName2=f"{nodes[1].name}-{nodes[0].name}",
        )
        cable.shape(self.fabric, self.fabric.links[link] or 1.0)
        if not self.fabric.links[link]:
            cable.set_up(self.fabric, False)
        return cable

    def _trunk_ends(self) -> list[str]:
        """The devices of the links between switches. A host has no other way to fail over to."""
        return [
            end.name
            for (lower, _), cable in self.cables.items()
            if lower not in self.fabric.host_index
            for end in (cable.intf1, cable.intf2)
        ]

    def _underlay_mac(self, host: str) -> str:
        return format_mac(0x06 << 40 | int(self.fabric.wiring.underlay[host]))


def _built_from(fabric: Fabric) -> tuple[object, ...]:
    return fabric.links, fabric.queues, fabric.given.switches, fabric.mtu, fabric.link_delay_ms
