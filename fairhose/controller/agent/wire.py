"""Both ends of the agent's gRPC contract."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

import grpc
import numpy as np

from fairhose.controller.agent.host import HostShapers
from fairhose.controller.devices.pair_ids import HostLimits
from fairhose.controller.devices.shapers import Reading, Receipt, Update
from fairhose.errors import UnavailableError
from fairhose.proto.transport import Tls, connect
from fairhose.proto.v1 import agent_pb2 as pb
from fairhose.proto.v1 import agent_pb2_grpc as rpc

T = TypeVar("T")

MAX_LEASE_S = 600


class AgentService(rpc.AgentServicer):
    def __init__(self, shapers: HostShapers) -> None:
        self.shapers = shapers

    def ReadShapers(
        self, request: pb.ReadShapersRequest, context: grpc.ServicerContext
    ) -> pb.ReadShapersResponse:
        return packed_reading(self.shapers.read())

    def SetShapers(
        self, request: pb.SetShapersRequest, context: grpc.ServicerContext
    ) -> pb.SetShapersResponse:
        try:
            update = unpacked_update(request)
        except ValueError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        if not context.is_active():  # it waited out a stall, and newer limits may have come since
            context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, "too late to apply")
        receipt = self.shapers.apply(update)
        return pb.SetShapersResponse(clock_s=receipt.clock_s, refused=receipt.refused)


class RemoteAgent:
    """All agents' calls share one asyncio thread. gRPC's own futures would start a thread for
    each call, which costs three times as much."""

    def __init__(self, target: str, tls: Tls | None = None) -> None:
        async def opened() -> Any:
            return connect(target, tls, api=grpc.aio)

        self.channel = _in_background(opened()).result()
        self.stub = rpc.AgentStub(self.channel)

    def read(self, timeout_s: float) -> Future[Reading]:
        request = pb.ReadShapersRequest()
        return _in_background(_answer(self.stub.ReadShapers, request, timeout_s, _reading))

    def apply(self, update: Update, timeout_s: float) -> Future[Receipt]:
        request = pb.SetShapersRequest(
            changed=_packed(update.changed),
            removed=update.removed.astype("<u8").tobytes(),
            lease_s=update.lease_s,
        )
        return _in_background(_answer(self.stub.SetShapers, request, timeout_s, _receipt))

    def close(self) -> None:
        _in_background(self.channel.close())


def packed_reading(reading: Reading) -> pb.ReadShapersResponse:
    counts = reading.counts.astype("<i8").tobytes()
    return pb.ReadShapersResponse(
        clock_s=reading.clock_s, limits=_packed(reading.limits), counts=counts
    )


def unpacked_update(request: pb.SetShapersRequest) -> Update:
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


def _receipt(reply: pb.SetShapersResponse) -> Receipt:
    return Receipt(reply.clock_s, list(reply.refused))


async def _answer(method: Any, request: object, timeout_s: float, unpack: Callable[[Any], T]) -> T:
    try:
        return unpack(await method(request, timeout=timeout_s))
    except grpc.aio.AioRpcError as error:
        raise UnavailableError(f"agent: {error.code().name.lower()}") from None
    except ValueError as error:
        raise UnavailableError(f"agent answered nonsense: {error}") from None


def _in_background(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _event_loop())


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="agents", daemon=True).start()
    return loop
