"""Commanding a running controller from another process."""

import json
from collections.abc import Callable
from typing import Any, Self

import grpc

from fairhose.errors import InputError, UnavailableError
from fairhose.proto.transport import connect
from fairhose.proto.v1 import control_pb2 as pb
from fairhose.proto.v1 import control_pb2_grpc as rpc


class Remote:
    def __init__(self, target: str, timeout_s: float = 60.0) -> None:
        self.target = target
        self.timeout_s = timeout_s
        self.channel = connect(target)
        self._control = rpc.ControlStub(self.channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()

    def status(self) -> dict[str, Any]:
        return json.loads(self.ask(self._control.Status, pb.StatusRequest()).json)

    def reload(self) -> None:
        self.ask(self._control.Reload, pb.ReloadRequest())

    def set_link_rate(self, one: str, other: str, mbps: float) -> None:
        request = pb.SetLinkRateRequest(one_end=one, other_end=other, mbps=mbps)
        self.ask(self._control.SetLinkRate, request)

    def ask(self, method: Callable[..., Any], request: object) -> Any:
        try:
            return method(request, timeout=self.timeout_s)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                raise InputError(error.details()) from None
            if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
                raise UnavailableError(error.details()) from None
            cause = (error.details() or "").rpartition(": ")[2]
            raise UnavailableError(f"no controller answers at {self.target}: {cause}") from None
