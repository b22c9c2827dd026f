"""Links as two veth pairs with a relay between them, which is where their queues are.

A queue on a switch's own port would block the one thread that forwards for all its ports.
"""

from typing import Any

from mininet.link import Link

from fairhose.controller.devices.pipeline import dscp
from fairhose.fabric.model import Fabric
from fairhose.fabric.units import FRAME_BYTES
from fairhose.simulator.lab.programs import batch


def relay(one: str, other: str) -> list[str]:
    """tc lines that pass whatever arrives on either device out of the other.

    They pass on a copy, which no longer counts against its sender's socket buffer.
    """
    return [
        line
        for source, sink in ((one, other), (other, one))
        for line in (
            f"qdisc add dev {source} ingress",
            f"filter add dev {source} ingress protocol all u32 match u32 0 0"
            f" action mirred egress mirror dev {sink} drop",
        )
    ]


class Cable(Link):
    """The middle devices lie in the lab's first namespace, and are named after the ends."""

    @classmethod
    def makeIntfPair(cls, one: str, other: str, *rest: Any, **_: Any) -> None:
        ends = (one, rest[2]), (other, rest[3])
        lines = [f"link add {e}m up type veth peer name {e} netns {node.pid}" for e, node in ends]
        batch("ip", lines)
        batch("tc", relay(f"{one}m", f"{other}m"))

    @property
    def middles(self) -> list[str]:
        return [f"{end.name}m" for end in (self.intf1, self.intf2)]

    def set_up(self, up: bool) -> None:
        batch("ip", (f"link set {device} {'up' if up else 'down'}" for device in self.middles))

    def shape(self, fabric: Fabric, mbps: float) -> None:
        """The queues of both directions, as the fabric file describes them."""
        last, lines = len(fabric.queues.weights) - 1, []
        for device in self.middles:
            lines.append(f"qdisc add dev {device} root handle 1: htb default {10 + last}")
            lines += _classes(device, fabric, mbps)
            for number in range(last + 1):
                queue = f"pfifo limit {fabric.queues.buffer_packets}"
                lines.append(f"qdisc add dev {device} parent 1:{10 + number} {queue}")
            lines += [
                f"filter add dev {device} parent 1: protocol ip prio 1 u32"
                f" match ip dsfield {dscp(fabric, number) << 2:#x} 0xfc flowid 1:{10 + number}"
                for number in range(last)
            ]
        batch("tc", lines)

    def set_rate(self, fabric: Fabric, mbps: float) -> None:
        batch("tc", (line for device in self.middles for line in _classes(device, fabric, mbps)))


def _classes(device: str, fabric: Fabric, mbps: float) -> list[str]:
    queues, rate = fabric.queues, f"{round(mbps * 1e6)}bit"
    burst = max(queues.burst_bytes, 1)
    start, bursts = f"class replace dev {device} parent", f"burst {burst} cburst {burst}"
    if len(queues.weights) == 1:
        return [f"{start} 1: classid 1:10 htb rate {rate} {bursts} quantum {FRAME_BYTES}"]
    lines = [f"{start} 1: classid 1:1 htb rate {rate} {bursts} quantum {FRAME_BYTES}"]
    for number, weight in enumerate(queues.weights):
        # A class owns next to nothing. It borrows the link by priority, or in turns by quantum.
        priority = number if queues.scheduler == "priority" else 0
        quantum = round(FRAME_BYTES * weight / min(queues.weights))
        lines.append(
            f"{start} 1:1 classid 1:{10 + number} htb rate 1kbit ceil {rate} {bursts}"
            f" prio {priority} quantum {quantum}"
        )
    return lines
