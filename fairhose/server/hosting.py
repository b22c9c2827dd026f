"""The inference server: its services, health checks and reflection, from start to stop."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from fairhose.allocation.solve import warm_up
from fairhose.models.delay.predictor import DelayModel
from fairhose.models.solvers import DEFAULT_SOLVER, load_solver
from fairhose.proto.transport import DEFAULT_TARGET, MAX_MESSAGE_BYTES, Tls, listen, new_server
from fairhose.server.allocator import AllocatorService
from fairhose.server.delay import DelayService

_GRACE_S = 5.0


@contextmanager
def serving(
    address: str = DEFAULT_TARGET,
    tls: Tls | None = None,
    *,
    allow_insecure: bool = False,
    weights: Path | None = None,
    delay_weights: Path | None = None,
    max_message_bytes: int = MAX_MESSAGE_BYTES,
) -> Iterator[str]:
    """Serves for the length of the block, and yields the target that reaches the server.

    It answers nothing, health checks included, until its kernels are compiled and have run once.
    At the end, calls in progress get a few seconds to finish.
    """
    server = new_server(max_message_bytes=max_message_bytes)
    gnn = load_solver(DEFAULT_SOLVER, weights)
    delay = DelayModel(delay_weights)
    services = [AllocatorService(gnn).add_to(server), DelayService(delay).add_to(server)]

    checks = health.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    for service in services:
        checks.set(service, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection(
        [*services, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )

    target = listen(server, address, tls, allow_insecure)
    try:
        warm_up(gnn)
        warm_up()
        delay.warm_up()
        server.start()
        yield target
    finally:
        checks.enter_graceful_shutdown()
        server.stop(_GRACE_S).wait()
