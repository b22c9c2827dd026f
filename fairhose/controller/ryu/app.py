"""The Ryu application. It passes the switches' events to the controller's own thread.

`fairhose controller` hosts it on os-ken, and Ryu's manager loads it by this module's name.
"""

import os
import queue
from functools import partial
from typing import Any

from fairhose.controller.devices.pair_ids import pair_id
from fairhose.controller.runtime import Controller
from fairhose.controller.ryu import framework, plugin
from fairhose.controller.ryu.connection import Connection
from fairhose.controller.ryu.framework import events, handlers, hub, ofp
from fairhose.controller.ryu.messages import is_up

on = handlers.set_ev_cls
MAIN, DEAD = handlers.MAIN_DISPATCHER, handlers.DEAD_DISPATCHER


class Fairhose(framework.App):
    OFP_VERSIONS = (ofp.OFP_VERSION,)

    def __init__(self, *args: Any, controller: Controller | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.controller = controller or plugin.start_controller()
        self.connections: dict[Any, Connection] = {}
        self._outbox: queue.SimpleQueue[tuple[Any, bytes]] = queue.SimpleQueue()
        self._bell, self._ring = os.pipe()

    def start(self) -> None:
        super().start()
        hub.spawn(self._deliver)

    @on(events.EventOFPStateChange, [MAIN, DEAD])
    def state_changed(self, event: Any) -> None:
        datapath, controller = event.datapath, self.controller
        if event.state == MAIN:
            switch = self.connections[datapath] = Connection(datapath, self._send)
            controller.post(partial(controller.switch_up, datapath.id, switch))
        elif datapath in self.connections:
            gone = self.connections.pop(datapath)
            controller.post(partial(controller.switch_down, datapath.id, gone))

    @on(events.EventOFPPortStatus, MAIN)
    def port_changed(self, event: Any) -> None:
        news = event.msg
        up = news.reason != ofp.OFPPR_DELETE and is_up(news.desc)
        change = partial(self.controller.port_changed, news.datapath.id, news.desc.port_no, up)
        self.controller.post(change)

    @on(events.EventOFPPacketIn, MAIN)
    def pair_noticed(self, event: Any) -> None:
        packet, controller = event.msg, self.controller
        if packet.table_id == controller.settings.layout.notice_table:
            pair = pair_id(packet.match["in_port"] & 0xFFFF, int.from_bytes(packet.data[:6]))
            controller.post(partial(controller.dataplane.notice, packet.datapath.id, pair))

    @on(
        [
            events.EventOFPBarrierReply,
            events.EventOFPErrorMsg,
            events.EventOFPFlowStatsReply,
            events.EventOFPGroupDescStatsReply,
            events.EventOFPMeterConfigStatsReply,
            events.EventOFPMeterStatsReply,
            events.EventOFPPortDescStatsReply,
        ],
        MAIN,
    )
    def replied(self, event: Any) -> None:
        if connection := self.connections.get(event.msg.datapath):
            connection.receive(event.msg)

    def _send(self, datapath: Any, data: bytes) -> None:
        """Called from the controller's thread, which under Ryu may not touch green queues."""
        self._outbox.put((datapath, data))
        os.write(self._ring, b".")

    def _deliver(self) -> None:
        while True:
            framework.wait_readable(self._bell)
            for _ in os.read(self._bell, 4096):
                datapath, data = self._outbox.get_nowait()
                datapath.send(data)
