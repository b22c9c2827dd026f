"""Messages over one TCP connection between two VMs, timed at the receiver.

Times are `time.monotonic()`, and rates count underlay frames.
"""

import socket
import threading
import time
from contextlib import suppress
from typing import Self

from fairhose.formats.units import FRAME_BYTES
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.sockets import sockets_in
from fairhose.simulator.lab.traffic import TCP_HEADER_BYTES, address_of

_LEAST_CHUNK_BYTES = 8192


def seconds_at(size_bytes: int, mbps: float, frame_bytes: int = FRAME_BYTES) -> float:
    """How long a message's frames take at a rate."""
    return size_bytes * frame_bytes / (frame_bytes - TCP_HEADER_BYTES) * 8e-6 / mbps


class MessageConnection:
    """Cubic TCP. Its handshake is part of the first message."""

    def __init__(self, lab: Lab, src: str, dst: str) -> None:
        self._frame_bytes = lab.fabric.frame_bytes
        self._chunk = bytes(max(_LEAST_CHUNK_BYTES, self._frame_bytes - TCP_HEADER_BYTES))
        (self._sender,) = sockets_in(lab, src, socket.SOCK_STREAM)
        (self._listener,) = sockets_in(lab, dst, socket.SOCK_STREAM)
        self._sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # So that a stream ends when it is told to, and not a full buffer later.
        self._sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, len(self._chunk))
        self._listener.bind((address_of(lab, dst), 0))
        self._listener.listen()
        self._arrivals: list[tuple[float, int]] = []  # when, and how many bytes
        self._sent_bytes = self._received_bytes = 0
        self._progress = threading.Condition()
        threading.Thread(target=self._receive, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for each in (self._sender, self._listener):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def message(self, size_bytes: int, timeout_s: float = 10) -> float:
        """Seconds until its last byte has arrived, or infinity if that takes too long."""
        began_s = time.monotonic()
        try:
            self._send(bytes(size_bytes), timeout_s)
        except TimeoutError:
            return float("inf")
        with self._progress:
            left_s = began_s + timeout_s - time.monotonic()
            if not self._progress.wait_for(
                lambda: self._received_bytes >= self._sent_bytes, left_s
            ):
                return float("inf")
            return self._arrivals[-1][0] - began_s

    def stream(self, until_s: float) -> None:
        """Sends all that it can until then."""
        with suppress(TimeoutError):
            while (left_s := until_s - time.monotonic()) > 0:
                self._send(self._chunk, left_s)

    def mbps(self, since_s: float, until_s: float) -> float:
        octets = sum(size for at_s, size in self._arrivals[:] if since_s <= at_s < until_s)
        return seconds_at(octets, 1, self._frame_bytes) / (until_s - since_s)

    def _send(self, data: bytes, timeout_s: float) -> None:
        self._sender.settimeout(timeout_s)
        if not self._sent_bytes:
            self._sender.connect(self._listener.getsockname())
        self._sent_bytes += len(data)
        self._sender.sendall(data)

    def _receive(self) -> None:
        with suppress(OSError), self._listener.accept()[0] as receiver:
            while size := len(receiver.recv(2**20)):
                with self._progress:
                    self._arrivals.append((time.monotonic(), size))
                    self._received_bytes += size
                    self._progress.notify()
