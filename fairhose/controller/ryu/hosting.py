"""Hosting the app on os-ken, behind a listener of our own.

os-ken's listener takes every address by default, and cannot use a Unix socket.
"""

import logging
import socket
import ssl
import threading
import time
from contextlib import closing
from typing import Any

from fairhose.controller.listening import SwitchListener
from fairhose.controller.runtime import Controller
from fairhose.controller.ryu import framework
from fairhose.controller.ryu.app import Fairhose
from fairhose.controller.ryu.tls_socket import SharedTlsSocket

log = logging.getLogger(__name__)

_HANDSHAKE_S = 5.0
_RETRY_S = 0.1


class _UnixSocket(socket.socket):
    def setsockopt(self, *_: Any) -> None:
        """os-ken sets TCP_NODELAY on every connection."""


class _Datapath(framework.Datapath):
    def _recv_loop(self) -> None:
        """os-ken reports a closed connection only once the thread that sends has ended too, and
        cannot end that thread while it waits for something to send."""
        try:
            super()._recv_loop()
        finally:
            self.close()
            self.send(b"", close_socket=True)


def host_app(controller: Controller, listener: SwitchListener) -> None:
    """Accepts switches from now on, in threads that end with the process."""
    manager = framework.app_manager.AppManager.get_instance()
    handshake = manager.instantiate(framework.handshake.OFPHandler)
    app = manager.instantiate(Fairhose, controller=controller)

    def serve() -> None:
        # Threads that start from this one are daemons too, which os-ken's otherwise are not.
        framework.App.start(handshake)
        app.start()
        _accept_switches(listener)

    threading.Thread(target=serve, name="openflow", daemon=True).start()


def _accept_switches(listener: SwitchListener) -> None:
    failing = False
    while True:
        try:
            peer, name = listener.socket.accept()
            if peer.family == socket.AF_UNIX:
                peer = _UnixSocket(fileno=peer.detach())
            threading.Thread(target=_serve, args=(peer, name, listener.context)).start()
            failing = False
        except (OSError, RuntimeError) as error:  # as when descriptors or threads have run out
            if not failing:
                log.error("cannot accept a switch; trying again", extra={"cause": str(error)})
            failing = True
            time.sleep(_RETRY_S)


def _serve(peer: Any, name: object, context: ssl.SSLContext | None) -> None:
    try:
        if context:
            peer.settimeout(_HANDSHAKE_S)
            peer = SharedTlsSocket(context.wrap_socket(peer, server_side=True))
        with closing(_Datapath(peer, name)) as datapath:
            datapath.serve()
    except OSError as error:
        log.warning("switch turned away", extra={"peer": name, "cause": str(error)})
    finally:
        peer.close()
