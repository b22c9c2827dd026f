"""The devices that the agent adds for a VM, and the way of the VM's packets through them.

    VM -> its device -> shaper = marker -> its device again -> the bridge

`=` is a veth pair, since tc shapes only what leaves a device. The shaper's end holds the HTB
classes. The marker's end has no offloads, so a packet that is sent backwards through the pair
comes out cut into frames.

The userspace datapath reads a device's packets before tc sees them, and takes no offloads. There,
the bridge's port is the end of a second pair, which cuts up all packets and fills in checksums:

    VM -> its device -> shaper = marker -> relay = port -> the bridge
"""

import re
from socket import if_nameindex
from typing import NamedTuple

from fairhose.agent.programs import batch, run
from fairhose.agent.vms import Vm

_OWN = re.compile(r"fairhose(\d+)[smrp]")
_LONGEST_QUEUE = 2**15 - 1  # packets, for each class. The marker is what keeps the queues short.


class Names(NamedTuple):
    shaper: str
    marker: str
    relay: str
    port: str

    @classmethod
    def at(cls, port: int) -> "Names":
        return cls(*(f"fairhose{port}{role[0]}" for role in cls._fields))


class Attachment(NamedTuple):
    """The indices of a VM's devices. A device that is made again gets a new index."""

    device: int
    shaper: int
    marker: int
    relay: int  # 0 where the VM's device is itself the bridge's port


def present() -> dict[str, int]:
    """The index of each device of this host."""
    return {name: index for index, name in if_nameindex()}


def port_of(name: str) -> int | None:
    """For a device of the agent's, the port of its VM."""
    own = _OWN.fullmatch(name)
    return int(own[1]) if own else None


def prepare(vm: Vm, device: str, relayed: bool) -> Attachment:
    """Makes or mends all devices of a VM, each with a place for the marker's classifiers."""
    names, before = Names.at(vm.port), present()
    pairs = [names[:2], names[2:]] if relayed else [names[:2]]
    ends = [end for pair in pairs for end in pair]
    lines = [f"link del {names.relay}"] if names.relay in before and not relayed else []
    lines += (f"link add {a} type veth peer name {b}" for a, b in pairs if a not in before)
    batch("ip", lines)
    # The host must say nothing on them. This fails on a kernel without IPv6.
    batch("ip", (f"link set {end} addrgenmode none" for end in ends), check=False)
    lines = [f"link set {end} arp off mtu {vm.mtu} up" for end in ends]
    lines.append(f"link set {names.shaper} txqueuelen {_LONGEST_QUEUE}")
    # A gateway's device may be a real interface, which only a bridge would make promiscuous.
    lines.append(f"link set dev {device} mtu {vm.mtu} up" + " promisc on" * relayed)
    batch("ip", lines)
    for cutting in (names.marker, names.relay)[: len(pairs)]:
        run("ethtool", "-K", cutting, "tx", "off")
    # Open vSwitch deletes a port's `ingress` qdisc whenever it starts, but leaves `clsact` alone.
    hooked = device, *names[: 2 + relayed]
    lines = [f"qdisc del dev {device} ingress", *(f"qdisc add dev {d} clsact" for d in hooked)]
    batch("tc", lines, check=False)  # each fails where it is not needed
    after = present()
    return Attachment(*(after.get(name, 0) for name in (device, *names[:3])))


def remove(port: int) -> None:
    names, there = Names.at(port), present()
    batch(
        "ip",
        (f"link del {name}" for name in (names.shaper, names.relay) if name in there),
        check=False,
    )


def release(device: str) -> None:
    """Takes the place for classifiers off a VM's device, unless others have filters in it."""
    shows = (f"filter show dev {device} {side}" for side in ("ingress", "egress"))
    if not batch("tc", shows, check=False):
        batch("tc", [f"qdisc del dev {device} clsact"], check=False)
