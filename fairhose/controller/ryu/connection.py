"""One switch's OpenFlow connection, as calls that never block and answer with futures."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fairhose.controller.devices.entries import Dump, EntryChange, MeterCounters
from fairhose.controller.ryu import messages
from fairhose.controller.ryu.framework import ofp, parser
from fairhose.errors import UnavailableError

T = TypeVar("T")

_ECHO_XID = 0  # no exchange has it


@dataclass
class _Exchange:
    """Messages and the barrier behind them, whose reply shows that all theirs are in."""

    xids: range
    settle: Callable[["_Exchange"], Any]
    answer: Future = field(default_factory=Future)
    bodies: dict[int, list] = field(default_factory=dict)  # by position; parts are joined
    errors: dict[int, str] = field(default_factory=dict)

    def replies(self) -> list[list]:
        if self.errors:
            raise UnavailableError(", ".join(self.errors.values()))
        return [self.bodies.get(position, []) for position in range(len(self.xids) - 1)]


class Connection:
    def __init__(self, datapath: Any) -> None:
        self.datapath = datapath
        self._open: list[_Exchange] = []
        self._next_xid = datapath.xid + 1  # from a random start, clear of other apps' messages
        self._marks_live = False  # whether the switch has ever called a port live

    def live_ports(self, ports: Sequence[Any]) -> list[Any]:
        """Those that can carry traffic. BFD, CFM and LACP fail a port that keeps its carrier by
        clearing OFPPS_LIVE, but some switches never set that flag."""
        self._marks_live |= any(port.state & ofp.OFPPS_LIVE for port in ports)
        return [
            port
            for port in ports
            if messages.is_up(port) and (port.state & ofp.OFPPS_LIVE or not self._marks_live)
        ]

    def echo(self) -> None:
        request = parser.OFPEchoRequest(self.datapath)
        self.datapath.send(messages.encoded(self.datapath, request, _ECHO_XID))

    def dump(self) -> Future[Dump]:
        def settle(done: _Exchange) -> Dump:
            flows, groups, meters, ports = done.replies()
            return messages.dump_from(flows, groups, meters, self.live_ports(ports))

        return self._exchange(messages.dump_requests(self.datapath), settle)

    def meter_counters(self) -> Future[MeterCounters]:
        return self._exchange(
            [parser.OFPMeterStatsRequest(self.datapath)],
            lambda done: messages.counters_from(done.replies()[0], time.monotonic()),
        )

    def apply(self, changes: Sequence[EntryChange]) -> Future[list[str]]:
        return self._exchange(
            changes, lambda done: [f"{changes[at]}: {error}" for at, error in done.errors.items()]
        )

    def receive(self, reply: Any) -> None:
        exchange = next((each for each in tuple(self._open) if reply.xid in each.xids), None)
        if exchange is None:
            return
        position = reply.xid - exchange.xids.start
        if reply.msg_type == ofp.OFPT_ERROR:
            exchange.errors[position] = messages.error_text(reply)
        elif reply.msg_type == ofp.OFPT_MULTIPART_REPLY:
            exchange.bodies.setdefault(position, []).extend(reply.body)
        elif reply.msg_type == ofp.OFPT_BARRIER_REPLY:
            self._open.remove(exchange)
            try:
                exchange.answer.set_result(exchange.settle(exchange))
            except UnavailableError as error:
                exchange.answer.set_exception(error)

    def _exchange(self, requests: Sequence[Any], settle: Callable[[_Exchange], T]) -> Future[T]:
        requests = [*requests, parser.OFPBarrierRequest(self.datapath)]
        first = self._next_xid if self._next_xid + len(requests) < 2**32 else 1
        self._next_xid = first + len(requests)
        wire = [messages.encoded(self.datapath, r, xid) for xid, r in enumerate(requests, first)]
        exchange = _Exchange(range(first, self._next_xid), settle)
        self._open.append(exchange)
        # As one buffer: the framework blocks a sender once 16 of them wait.
        self.datapath.send(b"".join(wire))
        return exchange.answer
