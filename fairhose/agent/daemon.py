"""The agent as a process: it serves, reloads on SIGHUP, and watches the lease."""

import itertools
import logging
import signal
import time
from collections import deque
from pathlib import Path

from fairhose.agent.host import HostShapers
from fairhose.agent.service import AgentService
from fairhose.agent.vms import vms_of
from fairhose.errors import InputError
from fairhose.fabric.files import load_fabric
from fairhose.fabric.renumbering import refuse_renumbering
from fairhose.proto import transport
from fairhose.proto.addresses import RUN_DIR, agent_socket
from fairhose.proto.v1.agent_pb2_grpc import add_AgentServicer_to_server

log = logging.getLogger(__name__)

_LOOK_S = 0.05
_LOOKS_PER_AUDIT = 20


def run_agent(
    path: Path, host: str, address: str | None, tls: transport.Tls | None, allow_insecure: bool
) -> None:
    fabric = load_fabric(path)
    vms = vms_of(fabric, host)
    if address is None:
        RUN_DIR.mkdir(mode=0o700, exist_ok=True)
        address = agent_socket(host)
    signals: deque[int] = deque()
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    server = transport.new_server(workers=4, max_message_bytes=16 * 2**20)
    target = transport.listen(server, address, tls, allow_insecure, "any user could set shapers")
    shapers = HostShapers(vms)  # only now, so that an agent that may not listen touches nothing
    add_AgentServicer_to_server(AgentService(shapers), server)
    server.start()
    log.info("agent started", extra={"host": host, "listen": target})
    for look in itertools.count(1):
        time.sleep(_LOOK_S)
        shapers.enforce_lease()
        if look % _LOOKS_PER_AUDIT == 0:
            shapers.audit()
        if not signals:
            continue
        if signals.popleft() != signal.SIGHUP:
            server.stop(1).wait()
            return
        try:
            edited = load_fabric(path)
            refuse_renumbering(fabric, edited, str(path))
            shapers.reconfigure(vms_of(edited, host))
            fabric = edited
            log.info("fabric reloaded", extra={"vms": len(shapers.vms)})
        except InputError as error:
            log.error("reload refused; the old fabric stays", extra={"error": str(error)})
