"""The agent's end of its streams. Each has one thread that answers, and one that receives."""

import math
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import grpc

from fairhose.agent.host import HostShapers
from fairhose.proto import agent_messages as messages
from fairhose.proto.agent import Receipt
from fairhose.proto.v1 import agent_pb2 as pb
from fairhose.proto.v1 import agent_pb2_grpc as rpc

# A controller that vanished leaves its stream open. The server needs one thread more than this.
MOST_STREAMS = 3

_GATHER_NOTICES_S = 0.01


class AgentService(rpc.AgentServicer):
    def __init__(self, shapers: HostShapers) -> None:
        self.shapers = shapers
        self._lock = threading.Lock()
        self._streams: list[_ServedStream] = []

    def Connect(
        self, requests: Iterator[pb.ConnectRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.ConnectResponse]:
        stream = _ServedStream(self.shapers, requests, context)
        with self._lock:
            self._streams = [each for each in self._streams if each.context.is_active()]
            if len(self._streams) == MOST_STREAMS:
                quietest = min(self._streams, key=lambda each: each.heard_s)
                self._streams.remove(quietest)
                quietest.context.cancel()
            self._streams.append(stream)
        context.send_initial_metadata(messages.ACCEPTED)
        while context.is_active() and not stream.ended:
            if response := stream.next_response(_GATHER_NOTICES_S):
                yield response
            if noticed := self._notices_for(stream):
                yield messages.packed_notices(noticed)

    def _notices_for(self, stream: "_ServedStream") -> list[int]:
        """Every stream gets every notice, so a second client takes none from the controller."""
        with self._lock:
            noticed = self.shapers.marker.notices()
            for each in self._streams:
                each.noticed.update(noticed)
            own, stream.noticed = stream.noticed, set()
        return sorted(own)


class _ServedStream:
    def __init__(
        self,
        shapers: HostShapers,
        requests: Iterator[pb.ConnectRequest],
        context: grpc.ServicerContext,
    ) -> None:
        self.shapers = shapers
        self.context = context
        self.heard_s = time.monotonic()
        self.noticed: set[int] = set()
        self.ended = False
        self._last, self._readings = messages.NO_READING, 0
        self._read_s = math.inf  # when the next reading goes out unasked
        self._requests: queue.SimpleQueue[tuple[pb.ConnectRequest, float] | None]
        self._requests = queue.SimpleQueue()
        threading.Thread(target=self._receive, args=[requests], daemon=True).start()

    def next_response(self, wait_s: float) -> pb.ConnectResponse | None:
        try:
            wait_s = max(min(wait_s, self._read_s - time.monotonic()), 0)
            received = self._requests.get(timeout=wait_s)
        except queue.Empty:
            return self._reading() if time.monotonic() >= self._read_s else None
        if received is None:
            self.ended = True
            return None
        request, received_s = received
        if request.HasField("update"):
            return messages.packed_receipt(self._apply(request.update, received_s))
        return self._reading() if request.read_after == self._readings else None

    def _receive(self, requests: Iterator[pb.ConnectRequest]) -> None:
        with suppress(grpc.RpcError):  # the stream has ended
            for request in requests:
                self.heard_s = time.monotonic()
                self._requests.put((request, self.heard_s))
        self._requests.put(None)

    def _reading(self) -> pb.ConnectResponse:
        previous, self._last = self._last, self.shapers.read()
        self._readings, self._read_s = self._readings + 1, math.inf
        return messages.packed_reading(self._last, previous)

    def _apply(self, packed: pb.ShaperUpdate, received_s: float) -> Receipt:
        try:
            update = messages.unpacked_update(packed)
        except ValueError as error:
            return Receipt(time.monotonic(), [str(error)])
        if update.token == self._last.token:
            self._read_s = received_s + (packed.read_in_s or math.inf)
        return self.shapers.apply(update)
