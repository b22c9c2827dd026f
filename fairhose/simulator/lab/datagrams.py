"""Poisson UDP between VMs, with each packet's one-way delay. All VMs share one clock.

One thread sends and receives for all streams, through sockets that were opened inside the VMs.
A process for each would take the processor that the switches need, and so add delay of its own.
"""

import heapq
import math
import random
import socket
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from fairhose.fabric.marks import Colour, colour_of
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.sockets import sockets_in
from fairhose.simulator.lab.traffic import UDP_HEADER_BYTES, address_of, sleep_until

_SO_TIMESTAMPNS = 35  # the kernel notes when a packet arrived, so reading it can wait
_TIMESPEC = struct.Struct("ll")
_SENT_NS = struct.Struct("q")
_COLLECT_S = 0.02
_IN_FLIGHT_S = 0.6  # longer than any full queue of an honest lab
_MOST_LINKS = 6  # on a path


@dataclass(eq=False)
class Stream:
    """Times are `time.monotonic()`, and rates count underlay frames. `mbps` may be changed."""

    sender: socket.socket
    receiver: socket.socket
    frame_bytes: int
    mbps: float
    propagation_s: float  # at most
    sent_s: list[float] = field(default_factory=list)
    arrived: list[tuple[float, float]] = field(default_factory=list)  # when sent, delay in ms
    first_green_s: float = math.inf  # when the first packet that arrived green was sent

    def delays_ms(self, since_s: float, until_s: float) -> list[float]:
        """Of the packets sent in that span. Waits for the last of them."""
        sleep_until(until_s + _IN_FLIGHT_S + self.propagation_s)
        return [ms for sent_s, ms in self.arrived[:] if since_s <= sent_s < until_s]

    def received_mbps(self, since_s: float, until_s: float) -> float:
        packets = sum(since_s <= sent_s + ms / 1e3 < until_s for sent_s, ms in self.arrived[:])
        return 8e-6 * self.frame_bytes * packets / (until_s - since_s)

    def sent_mbps(self, since_s: float, until_s: float) -> float:
        packets = sum(since_s <= sent_s < until_s for sent_s in self.sent_s[:])
        return 8e-6 * self.frame_bytes * packets / (until_s - since_s)


class Datagrams:
    """Sends until it is left."""

    def __init__(self, lab: Lab, seed: int = 0) -> None:
        self.lab = lab
        self._streams: list[Stream] = []
        self._random = random.Random(seed)
        self._wall_ahead_s = time.time() - time.monotonic()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self._thread.join()
        for stream in self._streams:
            stream.sender.close()
            stream.receiver.close()

    def poisson(self, src: str, dst: str, mbps: float, frame_bytes: int | None = None) -> Stream:
        """Frames are full by default."""
        fabric = self.lab.fabric
        frame_bytes = frame_bytes or fabric.frame_bytes
        propagation_s = _MOST_LINKS * fabric.link_delay_ms / 1e3
        sender, receiver = self._socket_in(src), self._socket_in(dst)
        receiver.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        receiver.setsockopt(socket.IPPROTO_IP, socket.IP_RECVTOS, 1)
        receiver.bind((address_of(self.lab, dst), 0))
        sender.connect(receiver.getsockname())
        self._streams.append(Stream(sender, receiver, frame_bytes, mbps, propagation_s))
        return self._streams[-1]

    def _socket_in(self, vm: str) -> socket.socket:
        (opened,) = sockets_in(self.lab, vm, socket.SOCK_DGRAM)
        opened.setblocking(False)
        return opened

    def _run(self) -> None:
        collect, known = -1, 0
        calendar = [(time.monotonic(), collect)]
        while not self._stopping:
            due_s, number = heapq.heappop(calendar)
            if (wait_s := due_s - time.monotonic()) > 0:
                time.sleep(wait_s)
            elif wait_s < -_COLLECT_S:  # after a stall, catching up would be a burst
                due_s -= wait_s
            if number == collect:
                for stream in self._streams[:known]:
                    self._collect(stream)
                for number in range(known, known := len(self._streams)):
                    heapq.heappush(calendar, (due_s, number))
                heapq.heappush(calendar, (due_s + _COLLECT_S, collect))
            else:
                heapq.heappush(calendar, (due_s + self._send(self._streams[number]), number))

    def _send(self, stream: Stream) -> float:
        """Returns the gap until the stream's next turn."""
        if (mbps := stream.mbps) <= 0:
            return _COLLECT_S
        now_ns = time.time_ns()
        with suppress(OSError):  # a packet that cannot leave is a lost one
            stream.sender.send(_SENT_NS.pack(now_ns).ljust(stream.frame_bytes - UDP_HEADER_BYTES))
        stream.sent_s.append(now_ns / 1e9 - self._wall_ahead_s)
        return self._random.expovariate(1e6 * mbps / (8 * stream.frame_bytes))

    def _collect(self, stream: Stream) -> None:
        with suppress(BlockingIOError):
            while True:
                data, notes, _, _ = stream.receiver.recvmsg(_SENT_NS.size, 64)
                (sent_ns,), (seconds, nanos) = _SENT_NS.unpack(data), _TIMESPEC.unpack(notes[0][2])
                delay_ms = (seconds * 10**9 + nanos - sent_ns) / 1e6
                sent_s, tos = sent_ns / 1e9 - self._wall_ahead_s, notes[1][2][0]
                stream.arrived.append((sent_s, delay_ms))
                if colour_of(tos >> 2) == Colour.GREEN:
                    stream.first_green_s = min(stream.first_green_s, sent_s)
