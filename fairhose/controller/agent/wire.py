"""Both ends of the agent's gRPC contract."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

import grpc
import numpy as np

from fairhose.controller.devices.pair_ids import HostLimits
from fairhose.controller.devices.shapers import Reading, Receipt, Update
from fairhose.errors import UnavailableError
from fairhose.proto.v1 import agent_pb2 as pb
from fairhose.proto.v1 import agent_pb2_grpc as rpc

T = TypeVar("T")

MAX_LEASE_S = 600


class Host(Protocol):
    def read(self) -> Reading: ...

    def apply(self, update: Update) -> Receipt: ...


class AgentService(rpc.AgentServicer):
    def __init__(self, shapers: Host) -> None:
        self.shapers = shapers

    def ReadShapers(
        self, request: pb.ReadShapersRequest, context: grpc.ServicerContext
    ) -> pb.ReadShapersResponse:
        return _packed_reading(self.shapers.read())

    def SetShapers(
        self, request: pb.SetShapersRequest, context: grpc.ServicerContext
    ) -> pb.SetShapersResponse:
        try:
            update = _unpacked_update(request)
        except ValueError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        if not context.is_active():  # it waited out a stall, and newer limits may have come since
            context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, "too late to apply")
        receipt = self.shapers.apply(update)
        return pb.SetShapersResponse(clock_s=receipt.clock_s, refused=receipt.refused)


class RemoteAgent:
    def __init__(self, channel: grpc.Channel) -> None:
        self.channel = channel
        self.stub = rpc.AgentStub(channel)

    def read(self, timeout_s: float) -> Future[Reading]:
        return _answer(self.stub.ReadShapers.future(pb.ReadShapersRequest(), timeout_s), _reading)

    def apply(self, update: Update, timeout_s: float) -> Future[Receipt]:
        request = pb.SetShapersRequest(
            changed=_packed(update.changed),
            removed=update.removed.astype("<u8").tobytes(),
            lease_s=update.lease_s,
        )
        call = self.stub.SetShapers.future(request, timeout_s)
        return _answer(call, lambda reply: Receipt(reply.clock_s, list(reply.refused)))

    def close(self) -> None:
        self.channel.close()


def _packed_reading(reading: Reading) -> pb.ReadShapersResponse:
    counts = reading.counts.astype("<i8").tobytes()
    return pb.ReadShapersResponse(
        clock_s=reading.clock_s, limits=_packed(reading.limits), counts=counts
    )


def _unpacked_update(request: pb.SetShapersRequest) -> Update:
    if not 0 < request.lease_s <= MAX_LEASE_S:
        raise ValueError(f"lease_s must be above 0 and at most {MAX_LEASE_S}")
    return Update(
        _unpacked(request.changed), np.frombuffer(request.removed, "<u8"), request.lease_s
    )


def _reading(reply: pb.ReadShapersResponse) -> Reading:
    limits = _unpacked(reply.limits)
    counts = np.frombuffer(reply.counts, "<i8").reshape(len(limits.ids), 3)
    return Reading(reply.clock_s, limits, counts)


def _packed(limits: HostLimits) -> pb.ShaperLimits:
    return pb.ShaperLimits(
        ids=limits.ids.astype("<u8").tobytes(),
        mbps=limits.mbps.astype("<f8").tobytes(),
        floor_mbps=limits.floor_mbps.astype("<f8").tobytes(),
    )


def _unpacked(limits: pb.ShaperLimits) -> HostLimits:
    ids = np.frombuffer(limits.ids, "<u8")
    if (ids[1:] <= ids[:-1]).any():
        raise ValueError("ids must ascend")
    rates = np.frombuffer(limits.mbps, "<f8"), np.frombuffer(limits.floor_mbps, "<f8")
    if any(len(each) != len(ids) or not ((each > 0) & (each < np.inf)).all() for each in rates):
        raise ValueError("each id needs a limit and a floor, both finite and above zero")
    return HostLimits(ids, *rates)


def _answer(call: grpc.Future, unpack: Callable[[Any], T]) -> Future[T]:
    answer: Future[T] = Future()

    def settle(done: Any) -> None:
        if done.code() != grpc.StatusCode.OK:
            answer.set_exception(UnavailableError(f"agent: {done.code().name.lower()}"))
            return
        try:
            answer.set_result(unpack(done.result()))
        except ValueError as error:
            answer.set_exception(UnavailableError(f"agent answered nonsense: {error}"))

    call.add_done_callback(settle)
    return answer
