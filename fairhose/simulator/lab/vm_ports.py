"""A lab VM's network device, and its port on its host's switch."""

from fairhose.fabric.wiring import VmWiring, format_mac
from fairhose.simulator.lab.ovs import Ovs, add_port
from fairhose.simulator.lab.programs import batch, run


def plug(ovs: Ovs, guest: str, wired: VmWiring, mtu: int, offloads: bool) -> None:
    """As a hypervisor does it. The host's agent, if it has one, then finds the device.

    `guest` is the VM's namespace. The userspace datapath cannot take `offloads`.
    """
    device = _device(wired)
    inner = f"name eth0 address {format_mac(wired.mac)} mtu {mtu} netns {guest}"
    outer = f"name {device} up arp off mtu {mtu}"
    batch("ip", [f"link add {outer} type veth peer {inner}"], ovs.namespace)
    if not offloads:
        run(["ethtool", "-K", "eth0", "tx", "off"], guest)
    route = "route add default dev eth0 congctl cubic"  # named, because defaults differ
    address = f"address add {wired.address} dev eth0 noprefixroute"
    batch("ip", [address, "link set eth0 up", route], guest)
    add, number = add_port("br-int", device, wired.port)
    ovs.configure([["--may-exist", *add], number])


def unplug(ovs: Ovs, wired: VmWiring) -> None:
    ovs.configure([["--if-exists", "del-port", "br-int", _device(wired)]])
    batch("ip", [f"link del {_device(wired)}"], ovs.namespace)


def _device(wired: VmWiring) -> str:
    return wired.device or f"vm{wired.port}"
