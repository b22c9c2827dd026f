"""The agent's end of its gRPC contract."""

import time
from collections.abc import Iterator

import grpc
import numpy as np

from fairhose.agent.host import HostShapers
from fairhose.proto.agent import packed_reading, unpacked_update
from fairhose.proto.v1 import agent_pb2 as pb
from fairhose.proto.v1 import agent_pb2_grpc as rpc

_GATHER_NOTICES_S = 0.01


class AgentService(rpc.AgentServicer):
    def __init__(self, shapers: HostShapers) -> None:
        self.shapers = shapers
        self._watcher: object = None

    def ReadShapers(
        self, request: pb.ReadShapersRequest, context: grpc.ServicerContext
    ) -> pb.ReadShapersResponse:
        return packed_reading(self.shapers.read())

    def WatchPairs(
        self, request: pb.WatchPairsRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.WatchPairsResponse]:
        self._watcher = context
        while self._watcher is context and context.is_active():
            if noticed := self.shapers.marker.notices():
                yield pb.WatchPairsResponse(ids=np.array(noticed, "<u8").tobytes())
            time.sleep(_GATHER_NOTICES_S)

    def SetShapers(
        self, request: pb.SetShapersRequest, context: grpc.ServicerContext
    ) -> pb.SetShapersResponse:
        try:
            update = unpacked_update(request)
        except ValueError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        receipt = self.shapers.apply(update)
        return pb.SetShapersResponse(clock_s=receipt.clock_s, refused=receipt.refused)
