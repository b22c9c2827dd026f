"""The controller's listening sockets that are not gRPC's. It imports little, so it loads fast."""

import os
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

from fairhose.errors import InputError, UnavailableError
from fairhose.proto.transport import Tls, refuse_occupied, tcp_address

_BACKLOG = 4096
_LOCAL_RISK = "any user could pose as a switch"


@dataclass(frozen=True)
class SwitchListener:
    socket: socket.socket
    context: ssl.SSLContext | None


def make_run_dir(run_dir: Path) -> None:
    try:
        run_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{run_dir}: {error.strerror}; give another --run-dir") from None


def listen_for_switches(address: str, tls: Tls | None, allow_insecure: bool) -> SwitchListener:
    """Call it before anything slow. Open vSwitch tries again a second after it lost its controller,
    and then waits a second for an answer. If it is refused instead, it doubles its pause."""
    try:
        if address.startswith("unix:"):
            return SwitchListener(_listen_on_path(Path(address.removeprefix("unix:"))), None)
        host, port = tcp_address(address, tls, allow_insecure, _LOCAL_RISK)
        context = server_context(tls) if tls else None
        return SwitchListener(
            socket.create_server((host, port), family=family_of(host), backlog=_BACKLOG), context
        )
    except OSError as error:
        raise UnavailableError(f"cannot listen on {address}: {error.strerror}") from None


def family_of(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def server_context(tls: Tls) -> ssl.SSLContext:
    """For mutual TLS."""
    tls.read()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(tls.ca)
    context.load_cert_chain(tls.cert, tls.key)
    return context


def _listen_on_path(path: Path) -> socket.socket:
    refuse_occupied(path)
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    os.chmod(path, 0o600)  # nobody can connect before `listen`
    listener.listen(_BACKLOG)
    return listener
