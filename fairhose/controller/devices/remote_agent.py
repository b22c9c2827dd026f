"""The controller's end of an agent's stream.

An update tells the agent when the next interval begins, and the agent then sends a reading
unasked. A reading is asked for only where none is due: at the start, after a fault, or when the
loop has changed its beat.

Each reading outdates the updates that follow an earlier one. So whichever reading came last shows
all that the host holds, or can come to hold by an update that is still on its way.
"""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import grpc

from fairhose.errors import UnavailableError
from fairhose.proto import agent_messages as messages
from fairhose.proto.agent import Ids, Reading, Receipt, Update
from fairhose.proto.transport import Tls, connect
from fairhose.proto.v1 import agent_pb2 as pb
from fairhose.proto.v1 import agent_pb2_grpc as rpc

SILENT = "does not answer"

# Parts of an interval
_SOON = 0.03  # a reading that is due within this is waited for
_RECENT = 0.8  # one that came before it was wanted, or after its deadline, serves for this long

_EXPIRE_EVERY_S = 0.1
_STUCK_S = 5.0  # a stream that owes a reading for this long is replaced, even if pings pass


class _Owed(NamedTuple):
    answer: Future
    deadline_s: float

    def fail(self, fault: str) -> None:
        if not self.answer.done():
            self.answer.set_exception(UnavailableError(fault))


class RemoteAgent:
    """No method blocks. A stream that has ended is opened again by the next call."""

    def __init__(self, target: str, tls: Tls | None = None) -> None:
        async def opened() -> Any:
            return connect(target, tls, api=grpc.aio, streaming=True)

        self._thread = _shared_thread()
        self._channel = asyncio.run_coroutine_threadsafe(opened(), self._thread.loop).result()
        self._stream: _OpenStream | None = None
        self._take: Callable[[Ids], None] = lambda _: None
        self._interval_s = 0.0
        self._next_read_s = -math.inf

    def watch(self, take: Callable[[Ids], None], interval_s: float) -> None:
        self._take, self._interval_s = take, interval_s

    def read(self, timeout_s: float) -> Future[Reading]:
        answer: Future[Reading] = Future()
        now_s = time.monotonic()
        self._next_read_s = now_s + self._interval_s
        self._thread.call(self._read, _Owed(answer, now_s + timeout_s), now_s)
        return answer

    def apply(self, update: Update, timeout_s: float) -> Future[Receipt]:
        answer: Future[Receipt] = Future()
        self._thread.call(self._apply, _Owed(answer, time.monotonic() + timeout_s), update)
        return answer

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._channel.close(), self._thread.loop)

    def _read(self, owed: _Owed, now_s: float) -> "_OpenStream":
        if self._stream and now_s - self._stream.asked_s > _STUCK_S:
            self._stream.call.cancel()
            self._stream = None
        stream = self._open()
        recent, stream.unread = stream.unread, None
        if recent and now_s - stream.read_s < _RECENT * self._interval_s:
            owed.answer.set_result(recent)
            return stream
        stream.readers.append(owed)
        if stream.asked_s == math.inf and stream.due_s > now_s + _SOON * self._interval_s:
            stream.asked_s = now_s
            stream.send(pb.ConnectRequest(read_after=stream.readings))
        stream.due_s = math.inf  # if it does not come, the next call asks
        return stream

    def _apply(self, owed: _Owed, update: Update) -> "_OpenStream":
        stream, read_in_s = self._open(), max(self._next_read_s - time.monotonic(), 0)
        if update.token == stream.last.token:
            stream.due_s = self._next_read_s if read_in_s else math.inf
        stream.updates.append((owed, update.token))
        stream.send(messages.packed_update(update, read_in_s))
        return stream

    def _open(self) -> "_OpenStream":
        if self._stream is None or self._stream.ended:
            call = rpc.AgentStub(self._channel).Connect()
            self._stream = _OpenStream(call, lambda ids: self._take(ids))
        return self._stream


class _OpenStream:
    """One call, and what is owed on it. Only the shared thread touches it."""

    def __init__(self, call: Any, take: Callable[[Ids], None]) -> None:
        self.call = call
        self.take = take
        self.ended = False
        self.last, self.readings, self.read_s = messages.NO_READING, 0, -math.inf
        self.unread: Reading | None = None  # the last, if nobody was waiting for it
        self.asked_s = math.inf  # while the answer is owed
        self.due_s = math.inf  # when the agent will send a reading unasked
        self.readers: list[_Owed] = []
        self.updates: deque[tuple[_Owed, int]] = deque()  # with their tokens
        self._requests: asyncio.Queue[pb.ConnectRequest] = asyncio.Queue()
        self.send = self._requests.put_nowait
        self._sending = asyncio.create_task(self._send())
        self._receiving = asyncio.create_task(self._receive())

    def expire(self, now_s: float, fault: str = SILENT) -> bool:
        """Fails what is overdue, and says whether anything else is owed."""
        if not (self.readers or self.updates):
            return False
        owed = self.readers + [each for each, _ in self.updates]
        for each in owed:
            if each.deadline_s <= now_s:
                each.fail(fault)
        self.readers = [each for each in self.readers if each.deadline_s > now_s]
        return any(each.deadline_s > now_s for each in owed)

    async def _send(self) -> None:
        with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):  # `_receive` says why
            # gRPC reports a call that fails while it is written to as INTERNAL, whatever the cause.
            accepted = await self.call.initial_metadata()
            while accepted:
                await self.call.write(await self._requests.get())

    async def _receive(self) -> None:
        fault = "agent: ended its stream"
        try:
            while (response := await self.call.read()) is not grpc.aio.EOF:
                self._take_in(response)
        except grpc.aio.AioRpcError as error:
            fault = f"agent: {error.code().name.lower()}"
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                fault = "agent: is of another release than the controller; upgrade both"
        except ValueError as error:
            fault = f"agent answered nonsense: {error}"
        finally:
            self.ended = True
            self._sending.cancel()
            self.call.cancel()
            self.expire(math.inf, fault)

    def _take_in(self, response: pb.ConnectResponse | None) -> None:
        if response is None:  # gRPC could not parse it
            raise ValueError("not a message of its contract")
        match response.WhichOneof("kind"):
            case "reading":
                self.last = messages.unpacked_reading(response.reading, self.last)
                self.readings, self.read_s = self.readings + 1, time.monotonic()
                self.asked_s, self.due_s, self.unread = math.inf, math.inf, self.last
                while self.readers:
                    if (owed := self.readers.pop()).deadline_s > self.read_s:
                        owed.answer.set_result(self.last)
                        self.unread = None
                    else:
                        owed.fail(SILENT)
            case "receipt":
                if not self.updates:
                    raise ValueError("a receipt for no update")
                ((receipt, _), token), packed = self.updates.popleft(), response.receipt
                refused = list(packed.refused)
                overtaken = bool(refused and self.unread) and token != self.last.token
                if not receipt.done():
                    receipt.set_result(Receipt(packed.clock_s, refused, overtaken))
            case "noticed":
                self.take(messages.unpacked_notices(response.noticed))


class _SharedThread:
    """Runs every agent's stream. It is woken once for all the calls of a stage."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._calls: deque[tuple[Callable[..., _OpenStream], _Owed, object]] = deque()
        self._woken = False
        self._owing: set[_OpenStream] = set()
        threading.Thread(target=self.loop.run_forever, name="agents", daemon=True).start()

    def call(self, start: Callable[..., _OpenStream], owed: _Owed, argument: object) -> None:
        self._calls.append((start, owed, argument))
        if not self._woken:
            self._woken = True
            self.loop.call_soon_threadsafe(self._start_calls)

    def _start_calls(self) -> None:
        self._woken, idle = False, not self._owing
        while self._calls:
            start, owed, argument = self._calls.popleft()
            try:
                self._owing.add(start(owed, argument))
            except grpc.aio.UsageError:
                owed.fail("agent: the connection is closed")
        if idle and self._owing:
            self.loop.call_later(_EXPIRE_EVERY_S, self._expire)

    def _expire(self) -> None:
        now_s = time.monotonic()
        self._owing = {stream for stream in self._owing if stream.expire(now_s)}
        if self._owing:
            self.loop.call_later(_EXPIRE_EVERY_S, self._expire)


@cache
def _shared_thread() -> _SharedThread:
    return _SharedThread()
