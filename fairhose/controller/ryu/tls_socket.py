"""A TLS socket on which one thread may receive while another sends, as os-ken's do.

OpenSSL does not allow that: a write during a read can make the read report the connection's end.
So each call into it holds a lock and never blocks, and the waiting happens outside the lock.
"""

import select
import socket
import ssl
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class SharedTlsSocket:
    """It has the methods that os-ken uses. Its handshake is over."""

    def __init__(self, secured: ssl.SSLSocket) -> None:
        secured.setblocking(False)
        self._secured = secured
        self._lock = threading.Lock()
        self._timeout_ms: float | None = None
        self.setsockopt = secured.setsockopt

    def settimeout(self, seconds: float | None) -> None:
        self._timeout_ms = None if seconds is None else 1e3 * seconds

    def recv(self, size: int) -> bytes:
        return self._when_ready(self._secured.recv, size)

    def sendall(self, data: bytes) -> None:
        left = memoryview(data)
        while left:
            left = left[self._when_ready(self._secured.send, left) :]

    def shutdown(self, how: int) -> None:
        """Of the connection below. SSLSocket's own would go on without TLS."""
        socket.socket.shutdown(self._secured, how)

    def close(self) -> None:
        with self._lock:
            self._secured.close()

    def _when_ready(self, call: Callable[..., T], argument: object) -> T:
        while True:
            ready = select.poll()
            with self._lock:
                try:
                    return call(argument)
                except ssl.SSLWantReadError:
                    ready.register(self._secured, select.POLLIN)
                except ssl.SSLWantWriteError:
                    ready.register(self._secured, select.POLLOUT)
                except ssl.SSLError as error:  # which os-ken would retry for ever
                    raise ConnectionError(str(error)) from None
            if not ready.poll(self._timeout_ms):
                raise TimeoutError
