"""The optional keys of the fabric file that state addresses, datapath ids and ports."""

import re
from collections import defaultdict
from collections.abc import Hashable
from ipaddress import IPv4Address, IPv4Interface
from typing import TypeVar

from fairhose.fabric.model import Fabric
from fairhose.fabric.wiring import MAX_PORT, TUNNEL, Given, GivenSwitch, GivenVm
from fairhose.formats.document import Node, unknown

VM_KEYS = ("address", "mac", "port", "device", "shaper")

T = TypeVar("T", bound=Hashable)


class Distinct:
    """Values that may each stand once."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.lines: dict[Hashable, int] = {}

    def add(self, value: T, node: Node) -> T:
        if value in self.lines:
            raise node.error(f"the same {self.what} as on line {self.lines[value]}")
        self.lines[value] = node.line
        return value


def read(fabric: Fabric, vm_nodes: dict[str, Node], switches: Node | None) -> Given:
    given = Given()
    ports: dict[str, Distinct] = defaultdict(lambda: Distinct("port"))
    for name, node in vm_nodes.items():
        if isinstance(node.value, dict) and node.value.keys() & VM_KEYS:
            given.vms[name] = _vm(node.value, ports[node.value["host"].text()])
    if switches:
        dpids, addresses = Distinct("datapath id"), Distinct("address")
        for name, node in switches.entries().items():
            if name not in fabric.wiring.dpid:
                raise node.error(unknown("switch or host", name, fabric.wiring.dpid))
            switch = given.switches[name] = _switch(fabric, name, node, ports[name])
            if "dpid" in switch:
                dpids.add(switch["dpid"], node.entries()["dpid"])
            if "address" in switch:
                addresses.add(switch["address"], node.entries()["address"])
    return given


def check_derived(fabric: Fabric, vm_nodes: dict[str, Node]) -> None:
    """Refuses a stated value that equals another VM's, whether that one is stated or derived."""
    if not fabric.given.vms:
        return
    addresses, macs, devices = Distinct("address"), Distinct("MAC"), Distinct("device")
    t = fabric.topology
    for vm, (node, wired) in enumerate(zip(vm_nodes.values(), fabric.wiring.vms, strict=True)):
        addresses.add((t.vm_tenant[vm], wired.address.ip), node)
        macs.add((t.vm_tenant[vm], wired.mac), node)
        if wired.device:
            devices.add((t.vm_host[vm], wired.device), node)


def _vm(keys: dict[str, Node], ports: Distinct) -> GivenVm:
    vm = GivenVm()
    if "address" in keys:
        vm["address"] = keys["address"].parsed(lambda t: IPv4Interface(t if "/" in t else t + "/8"))
    if "mac" in keys:
        vm["mac"] = keys["mac"].parsed(_mac)
    if "port" in keys:
        vm["port"] = ports.add(keys["port"].integer(1, MAX_PORT), keys["port"])
    if "device" in keys:
        vm["device"] = keys["device"].parsed(_device)
    if "shaper" in keys:  # stored files have it. It leads to the VM's port, which finds the device.
        keys["shaper"].parsed(_device)
    return vm


def _switch(fabric: Fabric, name: str, node: Node, ports: Distinct) -> GivenSwitch:
    of_kind = ("address", "tunnel_port", "agent") if name in fabric.host_index else ("ports",)
    keys = node.fields((), ("dpid", *of_kind))
    switch = GivenSwitch()
    if "dpid" in keys:
        switch["dpid"] = keys["dpid"].parsed(_dpid)
    if "address" in keys:
        switch["address"] = keys["address"].parsed(IPv4Address)
    if "agent" in keys:
        switch["agent"] = keys["agent"].text()
    stated = keys["ports"].entries() if "ports" in keys else {}
    if "tunnel_port" in keys:
        stated = {TUNNEL: keys["tunnel_port"]}
    for peer, port in stated.items():
        if peer not in fabric.wiring.ports[name]:
            raise port.error(unknown("neighbour", peer, fabric.wiring.ports[name]))
    switch["ports"] = {p: ports.add(port.integer(1, MAX_PORT), port) for p, port in stated.items()}
    return switch


def _dpid(text: str) -> int:
    """Sixteen digits are hexadecimal, as Open vSwitch prints them."""
    hexadecimal = re.fullmatch(r"0x[0-9a-f]{1,16}|[0-9a-f]{16}", text.lower())
    if not (hexadecimal or re.fullmatch(r"[1-9][0-9]{0,14}", text)) or not int(text, 16):
        raise ValueError(f"{text[:64]!r} is not a datapath id such as 0x2a or 000000000000002a")
    return int(text, 16 if hexadecimal else 10)


def _mac(text: str) -> int:
    if not re.fullmatch(r"[0-9a-f][02468ace]([:-][0-9a-f]{2}){5}", text.lower()):
        raise ValueError(f"{text[:64]!r} is not a unicast MAC address such as 02:00:00:00:00:01")
    if mac := int(re.sub("[:-]", "", text), 16):
        return mac
    raise ValueError("a MAC address cannot be all zeros")


def _device(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,14}", text):
        raise ValueError(f"{text[:64]!r} is not a device name: up to 15 letters, digits, _ . or -")
    if re.fullmatch(r"fairhose\d+[a-z]", text):
        raise ValueError(f"names such as {text!r} are kept for the agent's own devices")
    return text
