"""The app that someone else's Ryu or os-ken manager loads, beside apps of their own.

Ryu turns every thread of its process into a green one, and gRPC would freeze them all. So the loop
runs in a child process, and this app passes OpenFlow messages between it and the switches.
"""

import logging
import os
import shlex
import signal
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from fairhose.controller.devices.entries import OWNER, OWNER_MASK
from fairhose.controller.ryu import framework
from fairhose.controller.ryu.framework import MAIN, REPLIES, cfg, events, hub, ofp, on
from fairhose.errors import InputError
from fairhose.proto.addresses import RUN_DIR, openflow_socket

log = logging.getLogger(__name__)

_HEADER = struct.Struct(ofp.OFP_HEADER_PACK_STR)
_HELLO = _HEADER.pack(ofp.OFP_VERSION, ofp.OFPT_HELLO, _HEADER.size, 0)
_BAD_INPUT = 2
_BAD_INPUT_PAUSE_S = 10
_RETRY_S = 0.2


class Plugin(framework.App):
    OFP_VERSIONS = (ofp.OFP_VERSION,)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        defaults = {"fabric": "", "options": "", "run_dir": str(RUN_DIR)}
        keys = [cfg.StrOpt(key, default=value) for key, value in defaults.items()]
        cfg.CONF.register_opts(keys, "fairhose")
        given = cfg.CONF.fairhose
        if not given.fabric:
            raise InputError("give the manager a --config-file with `fabric = PATH` in [fairhose]")
        self._target = openflow_socket(Path(given.run_dir))
        self._command = [
            *("setpriv", "--pdeathsig", "TERM", sys.executable, "-P", "-m", "fairhose"),
            *("controller", given.fabric, *shlex.split(given.options)),
            *("--run-dir", given.run_dir, "--openflow", self._target),
        ]
        self._child = subprocess.Popen(self._command)
        self._relays: dict[Any, socket.socket] = {}  # by datapath
        signal.signal(signal.SIGHUP, lambda *_: self._child.send_signal(signal.SIGHUP))

    def start(self) -> None:
        super().start()
        hub.spawn(self._supervise)

    @on(events.EventOFPStateChange, MAIN)
    def connected(self, event: Any) -> None:
        hub.spawn(self._serve, event.datapath)

    @on(events.EventOFPStateChange, framework.DEAD)
    def disconnected(self, event: Any) -> None:
        if relay := self._relays.get(event.datapath):
            with suppress(OSError):
                relay.shutdown(socket.SHUT_RDWR)

    @on([*REPLIES, events.EventOFPSwitchFeatures, events.EventOFPPortStatus], MAIN)
    def heard(self, event: Any) -> None:
        if relay := self._relays.get(event.msg.datapath):
            with suppress(OSError):  # `_serve` then finds the connection closed
                relay.sendall(event.msg.buf)

    @on(events.EventOFPPacketIn, MAIN)
    def pair_noticed(self, event: Any) -> None:
        if event.msg.cookie & OWNER_MASK == OWNER:
            self.heard(event)

    def _supervise(self) -> None:
        """Only a bad start ends the manager. Later, its other apps are running a network."""
        if self._child.wait() == _BAD_INPUT:
            os.kill(os.getpid(), signal.SIGTERM)  # it has said why
            return
        while True:
            log.warning("the fairhose controller ended; starting it again")
            hub.sleep(_BAD_INPUT_PAUSE_S if self._child.returncode == _BAD_INPUT else 1)
            self._child = subprocess.Popen(self._command)
            self._child.wait()

    def _serve(self, datapath: Any) -> None:
        """Stands in for one switch before the child, whenever there is one."""
        while datapath.is_active:
            with socket.socket(socket.AF_UNIX) as relay, suppress(OSError):
                relay.connect(self._target.removeprefix("unix:"))
                relay.sendall(_HELLO)
                self._relays[datapath] = relay
                with relay.makefile("rb") as stream:
                    while len(header := stream.read(_HEADER.size)) == _HEADER.size:
                        _, kind, length, _ = _HEADER.unpack(header)
                        message = header + stream.read(length - _HEADER.size)
                        if len(message) == length and kind != ofp.OFPT_HELLO:
                            datapath.send(message)
            self._relays.pop(datapath, None)
            hub.sleep(_RETRY_S)
