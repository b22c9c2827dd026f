"""TCP and UDP between two VMs, sent in offloaded packets and timed at the receiver."""

import socket
import threading
import time
from bisect import bisect_left
from contextlib import suppress
from typing import Self

from fairhose.benchmarks.host.machines import Machines
from fairhose.simulator.lab.traffic import TCP_HEADER_BYTES, UDP_HEADER_BYTES, sleep_until

_UDP_SEGMENT, _UDP_GRO, _RECEIVE_BUFFER_FORCE = 103, 104, 33
_OFFLOADED_BYTES = 64_000
_LONGEST_BURST_S = 0.02  # a slow flood must come often enough to keep its shaper busy
_LONGEST_S = 120


class OffloadedFlow:
    """Cubic TCP that takes all it can get, or with `udp_mbps`, datagrams at that rate."""

    def __init__(
        self, machines: Machines, src: str, dst: str, udp_mbps: float | None = None
    ) -> None:
        frame_bytes = machines.fabric.frame_bytes
        self._payload_bytes = frame_bytes - (UDP_HEADER_BYTES if udp_mbps else TCP_HEADER_BYTES)
        self._gross = frame_bytes / self._payload_bytes
        self._times_s: list[float] = []
        self._totals: list[int] = []
        self._stop_s = time.monotonic() + _LONGEST_S
        kind = socket.SOCK_DGRAM if udp_mbps else socket.SOCK_STREAM
        with machines.namespaces[src].entered():
            sender = socket.socket(type=kind)
        with machines.namespaces[dst].entered():
            receiver = socket.socket(type=kind)
        receiver.bind((str(machines.wired(dst).address.ip), 0))
        if udp_mbps:
            sender.setsockopt(socket.SOL_UDP, _UDP_SEGMENT, self._payload_bytes)
            receiver.setsockopt(socket.SOL_UDP, _UDP_GRO, 1)
            receiver.setsockopt(socket.SOL_SOCKET, _RECEIVE_BUFFER_FORCE, 2**26)
            sender.connect(receiver.getsockname())
        else:
            sender.setsockopt(socket.SOL_TCP, socket.TCP_CONGESTION, b"cubic")
            sender.setsockopt(socket.SOL_TCP, socket.TCP_SYNCNT, 4)  # half a minute
            with receiver as listener:
                listener.listen()
                sender.connect(listener.getsockname())
                receiver = listener.accept()[0]
        self._sockets = sender, receiver
        self._threads = [
            threading.Thread(target=self._send, args=(sender, udp_mbps)),
            threading.Thread(target=self._receive, args=(receiver,)),
        ]
        self.started_s = time.monotonic()
        for thread in self._threads:
            thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_s = 0
        for each in self._sockets:
            with suppress(OSError):  # it still wakes a thread that waits on a UDP socket
                each.shutdown(socket.SHUT_RDWR)
        for thread, each in zip(self._threads, self._sockets, strict=True):
            thread.join()
            each.close()

    def mbps(self, since_s: float, until_s: float) -> float:
        """In underlay frames, between the last arrivals before these two times."""
        sleep_until(until_s)
        first, last = (max(bisect_left(self._times_s, at) - 1, 0) for at in (since_s, until_s))
        if first == last:
            return 0.0
        seconds = self._times_s[last] - self._times_s[first]
        return 8e-6 * self._gross * (self._totals[last] - self._totals[first]) / seconds

    def _send(self, sender: socket.socket, udp_mbps: float | None) -> None:
        data, due_s = bytes(2**20), time.monotonic()
        if udp_mbps:
            burst_bytes = min(125_000 * udp_mbps * _LONGEST_BURST_S, _OFFLOADED_BYTES)
            data = bytes(max(int(burst_bytes / self._payload_bytes), 2) * self._payload_bytes)
        with suppress(OSError):
            while time.monotonic() < self._stop_s:
                sender.sendall(data)
                if udp_mbps:
                    due_s += 8e-6 * self._gross * len(data) / udp_mbps
                    sleep_until(due_s)

    def _receive(self, receiver: socket.socket) -> None:
        space, total = bytearray(2**20), 0
        with suppress(OSError):
            while time.monotonic() < self._stop_s and (count := receiver.recv_into(space)):
                total += count
                self._totals.append(total)
                self._times_s.append(time.monotonic())
