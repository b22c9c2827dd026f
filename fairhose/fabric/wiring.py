"""Addresses, datapath ids and port numbers: what a controller needs to find things.

Whatever the fabric file leaves out is derived from the name, not from the position in the file,
so that adding or removing one thing renumbers no other. Of two names that hash to the same number,
the earlier in the file keeps it.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Interface
from typing import TypedDict

MAX_PORT = 65279
MAX_VNI = 2**24 - 1
TUNNEL = ""  # stands for a host's VXLAN port among the names of its VMs

_VM_NETWORK = IPv4Address("10.0.0.0")
_UNDERLAY = IPv4Address("172.16.0.0")


class GivenVm(TypedDict, total=False):
    address: IPv4Interface
    mac: int
    port: int
    device: str


class GivenSwitch(TypedDict, total=False):
    dpid: int
    address: IPv4Address
    agent: str
    ports: dict[str, int]


@dataclass(frozen=True)
class Given:
    """The wiring that the fabric file states, by name."""

    vms: dict[str, GivenVm] = field(default_factory=dict)
    switches: dict[str, GivenSwitch] = field(default_factory=dict)


@dataclass(frozen=True)
class VmWiring:
    address: IPv4Interface
    mac: int
    port: int  # on its host's switch
    device: str | None  # its tap or veth; None for whichever its host's switch has at `port`


@dataclass(frozen=True)
class Wiring:
    vms: tuple[VmWiring, ...]
    dpid: dict[str, int]  # by switch; a host's switch has the host's name
    ports: dict[str, dict[str, int]]  # by switch, then by what the port leads to
    underlay: dict[str, IPv4Address]  # by host


def numbered(names: Iterable[str], given: Mapping[str, int], most: int) -> dict[str, int]:
    """Distinct numbers from 1 to `most`: the given ones, and a hash of the name for the rest."""
    numbers, taken = dict(given), set(given.values())
    for name in (name for name in names if name not in given):
        number = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) % most + 1
        while number in taken:
            number = number % most + 1
        numbers[name] = number
        taken.add(number)
    return numbers


def format_mac(mac: int) -> str:
    return mac.to_bytes(6).hex(":")


def derive(
    given: Given,
    vm_host: Mapping[str, str],
    tenants: Iterable[list[str]],
    neighbours: Mapping[str, Iterable[str]],
) -> Wiring:
    """`tenants` lists the VMs of each. `neighbours` names what each switch's ports lead to."""
    stated = {name: given.switches.get(name, GivenSwitch()) for name in neighbours}
    fixed_ports = {name: dict(switch.get("ports", {})) for name, switch in stated.items()}
    for name, vm in given.vms.items():
        if "port" in vm:
            fixed_ports[vm_host[name]][name] = vm["port"]
    ports = {name: numbered(neighbours[name], fixed_ports[name], MAX_PORT) for name in neighbours}

    fixed = {
        n: int(vm["address"]) - int(_VM_NETWORK) for n, vm in given.vms.items() if "address" in vm
    }
    offsets: dict[str, int] = {}
    for names in tenants:  # each has addresses of its own
        offsets |= numbered(names, {n: fixed[n] for n in names if n in fixed}, 2**24 - 2)
    vms = []
    for name, host in vm_host.items():
        vm, port = given.vms.get(name, GivenVm()), ports[host][name]
        address = vm.get("address") or IPv4Interface((_VM_NETWORK + offsets[name], 8))
        mac = vm.get("mac", 0x02 << 40 | int(address))
        vms.append(VmWiring(address, mac, port, vm.get("device")))

    hosts = [name for name in neighbours if TUNNEL in ports[name]]
    fixed = {n: int(s["address"]) - int(_UNDERLAY) for n, s in stated.items() if "address" in s}
    underlay = {n: _UNDERLAY + offset for n, offset in numbered(hosts, fixed, 2**20 - 2).items()}
    dpid = numbered(neighbours, {n: s["dpid"] for n, s in stated.items() if "dpid" in s}, 2**48 - 1)
    return Wiring(tuple(vms), dpid, ports, underlay)
