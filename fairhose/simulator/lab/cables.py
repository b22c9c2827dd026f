"""Links as two veth pairs with a relay between them, which is where their queues are.

A queue on a switch's own port would block the one thread that forwards for all its ports.
"""

from functools import cache
from pathlib import Path
from socket import if_nametoindex
from typing import Any

import numpy as np
from mininet.link import Link

from fairhose.bpf.detour import ROOT, detour
from fairhose.bpf.library import Programs
from fairhose.fabric.marks import RED_THRESHOLD, YELLOW_THRESHOLD, dscp, selector
from fairhose.fabric.model import Fabric, Queues
from fairhose.simulator.lab.programs import batch

_LINK = np.dtype([("most_packets", "u4", 4), ("last_class", "u4"), ("counts", "u4", 16)])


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

    up = True

    def __init__(self, *ends: Any, mtu: int, **names: Any) -> None:
        self._mtu = mtu
        super().__init__(*ends, **names)

    def makeIntfPair(self, one: str, other: str, *rest: Any, **_: Any) -> None:
        mtu = f"mtu {self._mtu}"
        lines = [
            f"link add {end}m up {mtu} type veth peer name {end} {mtu} netns {node.pid}"
            for end, node in ((one, rest[2]), (other, rest[3]))
        ]
        batch("ip", lines)
        batch("tc", relay(f"{one}m", f"{other}m"))

    @property
    def middles(self) -> list[str]:
        return [f"{end.name}m" for end in (self.intf1, self.intf2)]

    def set_up(self, fabric: Fabric, up: bool) -> None:
        if up != self.up and fabric.queues.drop_precedence:
            self._set_thresholds(fabric.queues)  # and forget the packets that a dead link lost
        batch("ip", (f"link set {device} {'up' if up else 'down'}" for device in self.middles))
        self.up = up

    def shape(self, fabric: Fabric, mbps: float) -> None:
        """The queues of both directions, as the fabric file describes them."""
        queues, devices = fabric.queues, self._queue_devices(fabric)
        last, lines = len(queues.weights) - 1, []
        for device in devices:
            lines.append(f"qdisc add dev {device} root handle 1: htb default {10 + last}")
            lines += _classes(device, fabric, mbps)
            for number in range(last + 1):
                queue = f"pfifo limit {queues.buffer_packets}"
                lines.append(f"qdisc add dev {device} parent 1:{10 + number} {queue}")
            lines += [
                f"filter add dev {device} parent 1: protocol ip prio 1 u32"
                f" match ip dsfield {dscp(queues, number) << 2:#x} 0xe0 flowid 1:{10 + number}"
                for number in range(last)
            ]
        if not queues.drop_precedence:
            batch("tc", lines)
            return
        batch("ip", (f"link add {device} up mtu {fabric.mtu} type ifb" for device in devices))
        for middle, device in zip(self.middles, devices, strict=True):
            lines += detour(middle, device)
        batch("tc", lines)
        self._set_thresholds(queues)
        for middle in self.middles:
            _precedence().attach("drop_by_colour", middle, ROOT)

    def set_rate(self, fabric: Fabric, mbps: float) -> None:
        devices = self._queue_devices(fabric)
        batch("tc", (line for device in devices for line in _classes(device, fabric, mbps)))

    def _queue_devices(self, fabric: Fabric) -> list[str]:
        return [f"{name}q" if fabric.queues.drop_precedence else name for name in self.middles]

    def _set_thresholds(self, queues: Queues) -> None:
        parts = YELLOW_THRESHOLD, 1, YELLOW_THRESHOLD, RED_THRESHOLD  # unmarked, and by colour
        packets = [max(round(part * queues.buffer_packets), 1) for part in parts]
        link = packets, selector(queues, len(queues.weights) - 1), 0
        links = _precedence().map("links", "u4", _LINK)
        links.update([if_nametoindex(middle) for middle in self.middles], [link, link])


@cache
def _precedence() -> Programs:
    return Programs(Path(__file__).with_name("precedence.o"))


def _classes(device: str, fabric: Fabric, mbps: float) -> list[str]:
    queues, rate = fabric.queues, f"{round(mbps * 1e6)}bit"
    burst = queues.burst_bytes or 1
    start, frame = f"class replace dev {device} parent", fabric.frame_bytes
    bucket = f"burst {burst} cburst {burst} overhead {queues.framing_bytes}"
    if len(queues.weights) == 1:
        return [f"{start} 1: classid 1:10 htb rate {rate} {bucket} quantum {frame}"]
    lines = [f"{start} 1: classid 1:1 htb rate {rate} {bucket} quantum {frame}"]
    for number, weight in enumerate(queues.weights):
        # A class owns next to nothing. It borrows the link by priority, or in turns by quantum.
        priority = number if queues.scheduler == "priority" else 0
        quantum = round(frame * weight / min(queues.weights))
        lines.append(
            f"{start} 1:1 classid 1:{10 + number} htb rate 1kbit ceil {rate} {bucket}"
            f" prio {priority} quantum {quantum}"
        )
    return lines
