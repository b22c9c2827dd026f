"""The controller's end of `fairhose route`."""

import json
from functools import partial

import grpc

from fairhose.controller.api.commands import PATIENCE_S, awaited, in_loop
from fairhose.controller.routing.changes import draining, proposal, undraining
from fairhose.controller.routing.steering import RouteRequest
from fairhose.controller.runtime import Controller
from fairhose.errors import InputError
from fairhose.proto.v1 import routing_pb2 as pb
from fairhose.proto.v1 import routing_pb2_grpc as rpc


class RoutingService(rpc.RoutingServicer):
    def __init__(self, controller: Controller) -> None:
        self.controller = controller

    def Propose(
        self, request: pb.ProposeRequest, context: grpc.ServicerContext
    ) -> pb.RoutingResponse:
        moves = [(move.src, move.dst, move.spine) for move in request.moves]
        if request.force and not moves:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "only a named move can be forced")
        read = partial(proposal, moves=moves) if moves else None
        return self._decide(RouteRequest(read, request.force), context)

    def Drain(self, request: pb.DrainRequest, context: grpc.ServicerContext) -> pb.RoutingResponse:
        read = partial(draining, name=request.spine)
        return self._decide(RouteRequest(read, request.force, self.controller.save_drain), context)

    def Undrain(
        self, request: pb.UndrainRequest, context: grpc.ServicerContext
    ) -> pb.RoutingResponse:
        read = partial(undraining, name=request.spine)
        return self._decide(RouteRequest(read, save=self.controller.save_drain), context)

    def _decide(self, request: RouteRequest, context: grpc.ServicerContext) -> pb.RoutingResponse:
        controller = self.controller
        # Nothing is applied behind the back of an operator who has stopped waiting.
        context.add_callback(lambda: controller.post(request.answer.cancel))
        in_loop(controller, context, lambda: self._ask(request))
        timeout_s = PATIENCE_S + 2 * controller.settings.interval_s
        decisions = awaited(request.answer, context, timeout_s, "the gate did not decide in time")
        in_loop(controller, context, lambda: None)  # the interval that applied it has ended
        return pb.RoutingResponse(json=json.dumps([vars(decision) for decision in decisions]))

    def _ask(self, request: RouteRequest) -> None:
        controller = self.controller
        if not controller.steering:
            raise InputError("this controller only limits; another application chooses the routes")
        if controller.settings.enforce == "none":
            raise InputError("with --enforce none, the controller sees no traffic to judge by")
        controller.steering.ask(request, controller.fabric, controller.state, controller.clock())
