"""Commanding a running controller from another process."""

import json
from collections.abc import Callable, Iterable
from typing import Any, Self

import grpc

from fairhose.errors import InputError, UnavailableError
from fairhose.proto.transport import connect
from fairhose.proto.v1 import control_pb2 as pb
from fairhose.proto.v1 import routing_pb2
from fairhose.proto.v1.control_pb2_grpc import ControlStub
from fairhose.proto.v1.routing_pb2_grpc import RoutingStub

Decisions = list[dict[str, Any]]  # the best last


class Remote:
    def __init__(self, target: str, timeout_s: float = 60.0) -> None:
        self.target = target
        self.timeout_s = timeout_s
        self._channel = connect(target)
        self._control, self._routing = ControlStub(self._channel), RoutingStub(self._channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()

    def status(self) -> dict[str, Any]:
        return json.loads(self._ask(self._control.Status, pb.StatusRequest()).json)

    def reload(self) -> None:
        self._ask(self._control.Reload, pb.ReloadRequest())

    def set_link_rate(self, one: str, other: str, mbps: float) -> None:
        request = pb.SetLinkRateRequest(one_end=one, other_end=other, mbps=mbps)
        self._ask(self._control.SetLinkRate, request)

    def propose(self, moves: Iterable[tuple[str, str, str]] = (), force: bool = False) -> Decisions:
        """Each move is a sending host, a receiving host and a spine."""
        listed = [routing_pb2.Move(src=src, dst=dst, spine=spine) for src, dst, spine in moves]
        request = routing_pb2.ProposeRequest(moves=listed, force=force)
        return json.loads(self._ask(self._routing.Propose, request).json)

    def drain(self, spine: str, force: bool = False) -> Decisions:
        request = routing_pb2.DrainRequest(spine=spine, force=force)
        return json.loads(self._ask(self._routing.Drain, request).json)

    def undrain(self, spine: str) -> Decisions:
        request = routing_pb2.UndrainRequest(spine=spine)
        return json.loads(self._ask(self._routing.Undrain, request).json)

    def _ask(self, method: Callable[..., Any], request: object) -> Any:
        try:
            return method(request, timeout=self.timeout_s)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                raise InputError(error.details()) from None
            if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
                raise UnavailableError(error.details()) from None
            cause = (error.details() or "").rpartition(": ")[2]
            raise UnavailableError(f"no controller answers at {self.target}: {cause}") from None
