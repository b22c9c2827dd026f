"""The controller's end of an agent's gRPC contract."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import grpc
import numpy as np

from fairhose.errors import UnavailableError
from fairhose.proto.agent import Ids, Reading, Receipt, Update, packed_update, unpacked_reading
from fairhose.proto.transport import Tls, connect
from fairhose.proto.v1 import agent_pb2 as pb
from fairhose.proto.v1 import agent_pb2_grpc as rpc

T = TypeVar("T")
_REWATCH_S = 0.2


class RemoteAgent:
    """All agents' calls share one asyncio thread. gRPC's own futures would start a thread for
    each call, which costs three times as much."""

    def __init__(self, target: str, tls: Tls | None = None) -> None:
        async def opened() -> Any:
            return connect(target, tls, api=grpc.aio)

        self.channel = _in_background(opened()).result()
        self.stub = rpc.AgentStub(self.channel)
        self._watching: Future[None] | None = None

    def read(self, timeout_s: float) -> Future[Reading]:
        request = pb.ReadShapersRequest()
        return _in_background(_answer(self.stub.ReadShapers, request, timeout_s, unpacked_reading))

    def apply(self, update: Update, timeout_s: float) -> Future[Receipt]:
        request = packed_update(update)
        return _in_background(_answer(self.stub.SetShapers, request, timeout_s, _receipt))

    def watch(self, take: Callable[[Ids], None]) -> None:
        async def watching() -> None:
            while True:
                with suppress(grpc.aio.AioRpcError, ValueError):  # reading reports the fault
                    call = self.stub.WatchPairs(pb.WatchPairsRequest(), wait_for_ready=True)
                    async for notice in call:
                        take(np.frombuffer(notice.ids, "<u8"))
                await asyncio.sleep(_REWATCH_S)

        self._watching = _in_background(watching())

    def close(self) -> None:
        if self._watching:
            self._watching.cancel()
        _in_background(self.channel.close())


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
