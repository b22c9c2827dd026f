"""Puts a controller together with its server, its agents, its command socket and its metrics."""

import concurrent.futures
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from fairhose.allocation.solve import warm_up
from fairhose.client import Client
from fairhose.controller.api.commands import PATIENCE_S, ControlService
from fairhose.controller.api.metrics import Metrics
from fairhose.controller.api.route_commands import RoutingService
from fairhose.controller.api.status import status
from fairhose.controller.devices.dataplane import Environment
from fairhose.controller.devices.remote_agent import RemoteAgent
from fairhose.controller.inference import served_by, served_models
from fairhose.controller.listening import make_run_dir
from fairhose.controller.routing.gate import candidates
from fairhose.controller.routing.steering import Steering
from fairhose.controller.runtime import Controller
from fairhose.controller.settings import Settings
from fairhose.proto import transport
from fairhose.proto.addresses import control_socket
from fairhose.proto.v1.control_pb2_grpc import add_ControlServicer_to_server
from fairhose.proto.v1.routing_pb2_grpc import add_RoutingServicer_to_server

GATE_TIMEOUT_S = 20.0


@dataclass(frozen=True)
class Connections:
    server: str = transport.DEFAULT_TARGET
    metrics: str | None = None  # HOST:PORT
    tls: transport.Tls | None = None  # for every gRPC target that is not a Unix socket
    allow_insecure: bool = False

    def tls_for(self, target: str) -> transport.Tls | None:
        return None if target.startswith("unix:") else self.tls


@contextmanager
def _steering(client: Client, settings: Settings) -> Iterator[Steering]:
    """The gate has a thread of its own, and more time for its calls than the loop has."""
    models = served_models(client, settings.policy, settings.solver, GATE_TIMEOUT_S)
    gate = concurrent.futures.ThreadPoolExecutor(1, "gate")
    try:
        yield Steering(
            models, gate.submit, settings.interval_s, settings.reroute, settings.observe_only
        )
    finally:
        gate.shutdown(wait=False, cancel_futures=True)


@contextmanager
def assembled(path: Path, settings: Settings, connections: Connections) -> Iterator[Controller]:
    """A controller that is ready for switches. The caller runs it."""
    fabric = settings.load_fabric(path)
    make_run_dir(settings.run_dir)
    if settings.enforce != "none":  # which makes no plans
        warm_up()
        candidates.warm_up(fabric.topology)
    environment = Environment(
        clock=time.monotonic,
        wait=concurrent.futures.wait,
        connect_agent=lambda at: RemoteAgent(at, connections.tls_for(at)),
    )
    with ExitStack() as stack:
        client = stack.enter_context(
            Client(connections.server, connections.tls_for(connections.server))
        )
        allocator = served_by(client, settings.solver, settings.stage_timeout_s)
        steering = stack.enter_context(_steering(client, settings))
        controller = Controller(fabric, settings, environment, allocator, steering)

        commands = transport.new_server(max_message_bytes=2**20)
        add_ControlServicer_to_server(ControlService(controller, path), commands)
        add_RoutingServicer_to_server(RoutingService(controller), commands)
        transport.listen(commands, control_socket(settings.run_dir))
        commands.start()
        stack.callback(commands.stop, None)

        if connections.metrics:
            figures = Metrics(
                lambda: controller.call(lambda: status(controller)).result(PATIENCE_S)
            )
            page = figures.serve(connections.metrics, connections.tls, connections.allow_insecure)
            stack.callback(page.server_close)
            stack.callback(page.shutdown)
        yield controller
