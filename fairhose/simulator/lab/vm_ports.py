"""A lab VM's network device, and its port on its host's switch."""

from fairhose.fabric.wiring import VmWiring, format_mac
from fairhose.simulator.lab.cables import relay
from fairhose.simulator.lab.ovs import Ovs, add_port
from fairhose.simulator.lab.programs import batch, run


def plug(ovs: Ovs, guest: str, wired: VmWiring, mtu: int, offloads: bool) -> None:
    """`guest` is the VM's namespace. The userspace datapath cannot take `offloads`."""
    outer, port = f"vm{wired.port}", f"port{wired.port}"
    inner = f"name eth0 address {format_mac(wired.mac)} mtu {mtu} netns {guest}"
    lines = [
        f"link add {outer} up arp off mtu {mtu} type veth peer {inner}",
        f"link add name {wired.shaper} up arp off mtu {mtu} type veth peer name {port} mtu {mtu}",
        f"link set {port} up arp off",
    ]
    batch("ip", lines, ovs.namespace)
    batch("tc", relay(outer, wired.shaper), ovs.namespace)
    if not offloads:
        run(["ethtool", "-K", "eth0", "tx", "off"], guest)
    route = "route add default dev eth0 congctl cubic"  # named, because defaults differ
    address = f"address add {wired.address} dev eth0 noprefixroute"
    batch("ip", [address, "link set eth0 up", route], guest)
    ovs.configure(add_port("br-int", port, wired.port))


def unplug(ovs: Ovs, wired: VmWiring) -> None:
    ovs.configure([["del-port", "br-int", f"port{wired.port}"]])
    batch("ip", [f"link del vm{wired.port}", f"link del port{wired.port}"], ovs.namespace)
