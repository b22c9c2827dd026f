"""Hosting the app on os-ken, behind a listener of our own.

os-ken's listener takes every address by default, and cannot use a Unix socket.
"""

import logging
import os
import socket
import ssl
import threading
from pathlib import Path
from typing import Any

from fairhose.controller.runtime import Controller
from fairhose.controller.ryu import framework
from fairhose.controller.ryu.app import Fairhose
from fairhose.errors import UnavailableError
from fairhose.proto.transport import Tls, refuse_occupied, tcp_address

log = logging.getLogger(__name__)

_HANDSHAKE_S = 5.0
_LOCAL_RISK = "any user could pose as a switch"


class _UnixSocket(socket.socket):
    def setsockopt(self, *_: Any) -> None:
        """os-ken sets TCP_NODELAY on every connection."""


def host_app(controller: Controller, address: str, tls: Tls | None, allow_insecure: bool) -> None:
    """Accepts switches from now on, in threads that end with the process."""
    local = address.startswith("unix:")
    context = _tls_context(tls) if tls and not local else None
    try:
        if local:
            listener = _listen_on_path(Path(address.removeprefix("unix:")))
        else:
            host, port = tcp_address(address, tls, allow_insecure, _LOCAL_RISK)
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise UnavailableError(f"cannot listen on {address}: {error.strerror}") from None
    manager = framework.app_manager.AppManager.get_instance()
    handshake = manager.instantiate(framework.handshake.OFPHandler)
    app = manager.instantiate(Fairhose, controller=controller)

    def accept() -> None:
        # Threads that start from this one are daemons too, which os-ken's otherwise are not.
        framework.App.start(handshake)
        app.start()
        while True:
            peer, name = listener.accept()
            if local:
                peer = _UnixSocket(fileno=peer.detach())
            threading.Thread(target=_serve, args=(peer, name, context)).start()

    threading.Thread(target=accept, name="openflow", daemon=True).start()


def _serve(peer: socket.socket, name: object, context: ssl.SSLContext | None) -> None:
    try:
        if context:
            peer.settimeout(_HANDSHAKE_S)
            peer = context.wrap_socket(peer, server_side=True)
        framework.connections.datapath_connection_factory(peer, name)
    except OSError as error:
        log.warning("switch turned away", extra={"peer": name, "cause": str(error)})
    finally:
        peer.close()


def _listen_on_path(path: Path) -> socket.socket:
    refuse_occupied(path)
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    os.chmod(path, 0o600)  # nobody can connect before `listen`
    listener.listen(1024)
    return listener


def _tls_context(tls: Tls) -> ssl.SSLContext:
    tls.read()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(tls.ca)
    context.load_cert_chain(tls.cert, tls.key)
    return context
