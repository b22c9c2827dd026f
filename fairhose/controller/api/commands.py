"""The controller's end of its command socket."""

import json
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from pathlib import Path
from typing import TypeVar

import grpc

from fairhose.controller.api.status import status
from fairhose.controller.runtime import Controller
from fairhose.errors import InputError, UnavailableError
from fairhose.formats.units import MAX_MBPS, MIN_MBPS
from fairhose.proto.v1 import control_pb2 as pb
from fairhose.proto.v1 import control_pb2_grpc as rpc

T = TypeVar("T")

PATIENCE_S = 60


def in_loop(controller: Controller, context: grpc.ServicerContext, function: Callable[[], T]) -> T:
    """Runs a command between two intervals."""
    return awaited(controller.call(function), context, PATIENCE_S, "the loop is stalled")


def awaited(answer: Future[T], context: grpc.ServicerContext, timeout_s: float, late: str) -> T:
    """A command's result, or its failure as a gRPC status."""
    try:
        return answer.result(timeout_s)
    except InputError as error:
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
    except UnavailableError as error:
        context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
    except OSError as error:  # which includes a timeout
        context.abort(grpc.StatusCode.UNAVAILABLE, str(error) or late)
    except CancelledError:
        context.abort(grpc.StatusCode.UNAVAILABLE, "it is stopping")


class ControlService(rpc.ControlServicer):
    def __init__(self, controller: Controller, fabric_path: Path) -> None:
        self.controller = controller
        self.fabric_path = fabric_path

    def Status(self, request: pb.StatusRequest, context: grpc.ServicerContext) -> pb.StatusResponse:
        figures = in_loop(self.controller, context, lambda: status(self.controller))
        return pb.StatusResponse(json=json.dumps(figures))

    def Reload(self, request: pb.ReloadRequest, context: grpc.ServicerContext) -> pb.ReloadResponse:
        in_loop(self.controller, context, lambda: self.controller.reload(self.fabric_path))
        return pb.ReloadResponse()

    def SetLinkRate(
        self, request: pb.SetLinkRateRequest, context: grpc.ServicerContext
    ) -> pb.SetLinkRateResponse:
        if not MIN_MBPS <= request.mbps <= MAX_MBPS:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"{request.mbps} is not a link's rate")
        link = request.one_end, request.other_end
        in_loop(
            self.controller, context, lambda: self.controller.set_link_rate(*link, request.mbps)
        )
        return pb.SetLinkRateResponse()
