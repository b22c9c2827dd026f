"""The agent as a process: it serves, reloads on SIGHUP, and watches devices and the lease."""

import logging
import select
import signal
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from fairhose.agent.attacher import Attacher
from fairhose.agent.host import HostShapers
from fairhose.agent.service import MOST_STREAMS, AgentService
from fairhose.agent.vms import vms_of
from fairhose.errors import InputError, UnavailableError
from fairhose.fabric.files import load_fabric
from fairhose.fabric.renumbering import refuse_renumbering
from fairhose.proto import transport
from fairhose.proto.addresses import RUN_DIR, agent_socket
from fairhose.proto.v1.agent_pb2_grpc import add_AgentServicer_to_server

log = logging.getLogger(__name__)

_WAKE_S = 0.05
_AUDIT_S = 1.0
_LOOK_S = 10.0  # a change that is only in Open vSwitch's database is found within this time
_LINK_EVENTS = 1  # RTMGRP_LINK


class _DeviceWatch:
    """Has the attacher look whenever the kernel reports a change of any device."""

    def __init__(self, attacher: Attacher) -> None:
        self.attacher = attacher
        self._events = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
        self._events.bind((0, _LINK_EVENTS))
        self._audit_s = self._look_s = time.monotonic() + _AUDIT_S
        attacher.look()

    def wait(self, timeout_s: float) -> None:
        changed = bool(select.select([self._events], [], [], timeout_s)[0])
        with suppress(OSError):  # once it is empty, or if it overflowed
            while changed:
                self._events.recv(1, socket.MSG_DONTWAIT)
        # An attempt that fails may itself change devices, so it is repeated only at an audit.
        changed, now_s = changed and not self.attacher.shapers.faults, time.monotonic()
        if now_s >= self._audit_s:
            self._audit_s = now_s + _AUDIT_S
            self.attacher.shapers.audit()
            changed = changed or not self.attacher.is_intact()
        if changed or now_s >= self._look_s:
            # Open vSwitch notes a port's number a moment after it has taken the device.
            self._look_s = now_s + (_AUDIT_S if changed else _LOOK_S)
            self.attacher.look()


def _keep_time(shapers: HostShapers) -> None:
    while True:
        time.sleep(_WAKE_S)
        shapers.enforce_lease()
        shapers.make_classes()


def clear_host(path: Path, host: str) -> None:
    local = vms_of(load_fabric(path), host)
    Attacher(HostShapers(local.by_port), local).clear()


def run_agent(
    path: Path, host: str, address: str | None, tls: transport.Tls | None, allow_insecure: bool
) -> None:
    fabric = load_fabric(path)
    local = vms_of(fabric, host)
    if address is None:
        RUN_DIR.mkdir(mode=0o700, exist_ok=True)
        address = agent_socket(host)
    signals: deque[int] = deque()
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    server = transport.new_server(workers=MOST_STREAMS + 1, max_message_bytes=16 * 2**20)
    target = transport.listen(server, address, tls, allow_insecure, "any user could set shapers")
    shapers = HostShapers(local.by_port)  # only now: an agent that may not listen touches nothing
    watch = _DeviceWatch(Attacher(shapers, local))
    add_AgentServicer_to_server(AgentService(shapers), server)
    server.start()
    log.info("agent started", extra={"host": host, "listen": target})
    # Attaching a device can take seconds, and the lease must not wait for that.
    timers = threading.Thread(target=_keep_time, args=(shapers,), name="lease", daemon=True)
    timers.start()
    while True:
        watch.wait(_WAKE_S)
        if not timers.is_alive():
            raise UnavailableError("the agent can no longer end its lease")
        if not signals:
            continue
        if signals.popleft() != signal.SIGHUP:
            server.stop(1).wait()
            return
        try:
            edited = load_fabric(path)
            refuse_renumbering(fabric, edited, str(path))
            watch.attacher.reconfigure(vms_of(edited, host))
            fabric = edited
            log.info("fabric reloaded", extra={"vms": len(watch.attacher.local.by_port)})
        except InputError as error:
            log.error("reload refused; the old fabric stays", extra={"error": str(error)})
