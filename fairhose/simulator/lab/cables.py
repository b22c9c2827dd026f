"""Links as two veth pairs with a relay between them, which is where their queues are.

    end == middle -relay- middle == end        "==" is a veth pair

A queue on a switch's own port would block the one thread that forwards for all its ports. A link
with a propagation delay has a third veth pair, with netem, in the middle of its relay.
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
_BFD = "match ip protocol 17 0xff match ip dport 3784 0xffff"
_MOST_IN_FLIGHT = 1_000_000  # packets: netem must only delay them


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
    silent = False  # whether it passes nothing, although it has its carrier

    def __init__(self, *ends: Any, fabric: Fabric, **names: Any) -> None:
        self._mtu, self._delay_ms = fabric.mtu, fabric.link_delay_ms
        self._relayed: list[tuple[str, str]] = []
        super().__init__(*ends, **names)

    def makeIntfPair(self, one: str, other: str, *rest: Any, **_: Any) -> None:
        # As a real port does, an end cuts offloaded packets into frames before they meet a queue.
        port = f"mtu {self._mtu} gso_max_segs 1"
        lines = [
            f"link add {end}m up {port} type veth peer name {end} {port} netns {node.pid}"
            for end, node in ((one, rest[2]), (other, rest[3]))
        ]
        self._relayed, delays = [(f"{one}m", f"{other}m")], []
        if self._delay_ms:
            lines.append(f"link add {one}d up {port} type veth peer name {other}d {port}")
            lines.append(f"link set {other}d up")
            self._relayed = [(f"{end}m", f"{end}d") for end in (one, other)]
            netem = f"netem delay {1e3 * self._delay_ms:.3f}us limit {_MOST_IN_FLIGHT}"
            delays = [f"qdisc add dev {end}d root {netem}" for end in (one, other)]
        batch("ip", lines)
        batch("tc", [*delays, *(line for pair in self._relayed for line in relay(*pair))])

    @property
    def middles(self) -> list[str]:
        return [f"{end.name}m" for end in (self.intf1, self.intf2)]

    def set_up(self, fabric: Fabric, up: bool) -> None:
        if up != self.up and fabric.queues.drop_precedence:
            _set_thresholds(self.middles, fabric.queues)  # and forget what a dead link lost
        batch("ip", (f"link set {device} {'up' if up else 'down'}" for device in self.middles))
        self.up = up

    def set_silent(self, silent: bool) -> None:
        if silent and not self.silent:
            batch("tc", (f"qdisc del dev {end} ingress" for pair in self._relayed for end in pair))
        elif self.silent and not silent:
            batch("tc", (line for pair in self._relayed for line in relay(*pair)))
        self.silent = silent

    def shape(self, fabric: Fabric, mbps: float) -> None:
        """The queues of both directions, as the fabric file describes them.

        BFD goes past them, as a real switch sends its own protocols first.
        """
        queues, devices = fabric.queues, self._queue_devices(fabric)
        last, lines = len(queues.weights) - 1, []
        for device in devices:
            lines.append(f"qdisc add dev {device} root handle 1: htb default {10 + last}")
            lines += _classes(device, fabric, mbps)
            for number in range(last + 1):
                queue = f"pfifo limit {queues.buffer_packets}"
                lines.append(f"qdisc add dev {device} parent 1:{10 + number} {queue}")
            lines += [
                f"filter add dev {device} parent 1: protocol ip prio 2 u32"
                f" match ip dsfield {dscp(queues, number) << 2:#x} 0xe0 flowid 1:{10 + number}"
                for number in range(last)
            ]
        if not queues.drop_precedence:
            direct = f"parent 1: protocol ip prio 1 u32 {_BFD} flowid 1:"
            lines += [f"filter add dev {device} {direct}" for device in devices]
            batch("tc", lines)
            return
        batch("ip", (f"link add {device} up mtu {fabric.mtu} type ifb" for device in devices))
        for middle, device in zip(self.middles, devices, strict=True):
            lines += detour(middle, device)
        batch("tc", lines)
        drop_by_colour(self.middles, queues)

    def set_rate(self, fabric: Fabric, mbps: float) -> None:
        devices = self._queue_devices(fabric)
        batch("tc", (line for device in devices for line in _classes(device, fabric, mbps)))

    def _queue_devices(self, fabric: Fabric) -> list[str]:
        return [f"{name}q" if fabric.queues.drop_precedence else name for name in self.middles]


def drop_by_colour(devices: list[str], queues: Queues) -> None:
    """Gives drop precedence to devices whose queues are on a detour."""
    _set_thresholds(devices, queues)
    for device in devices:
        _precedence().attach("drop_by_colour", device, ROOT)


def _set_thresholds(devices: list[str], queues: Queues) -> None:
    parts = YELLOW_THRESHOLD, 1, YELLOW_THRESHOLD, RED_THRESHOLD  # unmarked, and by colour
    packets = [max(round(part * queues.buffer_packets), 1) for part in parts]
    link = packets, selector(queues, len(queues.weights) - 1), 0
    links = _precedence().map("links", "u4", _LINK)
    links.update([if_nametoindex(device) for device in devices], [link] * len(devices))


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
