"""The Ryu application. It passes the switches' events to the controller's own thread."""

import socket
from contextlib import suppress
from functools import partial
from typing import Any

from fairhose.controller.runtime import Controller
from fairhose.controller.ryu import framework
from fairhose.controller.ryu.connection import Connection
from fairhose.controller.ryu.framework import DEAD, HANDSHAKE, MAIN, REPLIES, events, hub, ofp, on
from fairhose.controller.ryu.keepalive import CHECKS_PER_INTERVAL, Due, Keepalive
from fairhose.errors import InputError
from fairhose.proto.agent import pair_id


class Fairhose(framework.App):
    OFP_VERSIONS = (ofp.OFP_VERSION,)

    def __init__(self, *args: Any, controller: Controller | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if controller is None:
            raise InputError("in a manager of your own, load fairhose.controller.ryu.plugin")
        self.controller = controller
        self.connections: dict[Any, Connection] = {}
        self._keepalives: dict[Any, Keepalive] = {}  # also of those that are still in a handshake

    def start(self) -> None:
        super().start()
        hub.spawn(self._keep_alive)

    @on(events.EventOFPStateChange, [HANDSHAKE, MAIN, DEAD])
    def state_changed(self, event: Any) -> None:
        datapath, controller = event.datapath, self.controller
        if event.state == DEAD:
            self._keepalives.pop(datapath, None)
        else:
            self._keepalives[datapath] = Keepalive(controller.settings.interval_s)
        if event.state == MAIN:
            switch = self.connections[datapath] = Connection(datapath)
            controller.post(partial(controller.switch_up, datapath.id, switch))
        elif datapath in self.connections:
            gone = self.connections.pop(datapath)
            controller.post(partial(controller.switch_down, datapath.id, gone))

    @on(events.EventOFPPortStatus, MAIN)
    def port_changed(self, event: Any) -> None:
        news = event.msg
        if connection := self.connections.get(news.datapath):
            up = news.reason != ofp.OFPPR_DELETE and bool(connection.live_ports([news.desc]))
            change = partial(self.controller.port_changed, news.datapath.id, news.desc.port_no, up)
            self.controller.post(change)

    @on(events.EventOFPPacketIn, MAIN)
    def pair_noticed(self, event: Any) -> None:
        packet, controller = event.msg, self.controller
        if packet.table_id == controller.settings.layout.notice_table:
            pair = pair_id(packet.match["in_port"] & 0xFFFF, int.from_bytes(packet.data[:6]))
            controller.post(partial(controller.pair_noticed, packet.datapath.id, pair))

    @on(REPLIES, MAIN)
    def replied(self, event: Any) -> None:
        if connection := self.connections.get(event.msg.datapath):
            self._keepalives[event.msg.datapath].heard()
            connection.receive(event.msg)

    def _keep_alive(self) -> None:
        controller = self.controller
        while self.is_active:
            hub.sleep(controller.settings.interval_s / CHECKS_PER_INTERVAL)
            for datapath, keepalive in self._keepalives.copy().items():
                due, switch = keepalive.check(), self.connections.get(datapath)
                if due is Due.CLOSE:
                    with suppress(OSError):
                        datapath.socket.shutdown(socket.SHUT_RDWR)
                elif due is Due.ECHO and switch:
                    switch.echo()
                elif due is Due.SILENT and switch:
                    controller.post(partial(controller.switch_silent, datapath.id, switch))
