"""The inference server: its services, health checks and reflection, from start to stop."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from grpc_reflection.v1alpha import reflection

from fairhose.allocation.solve import solver_of, warm_up
from fairhose.models.delay.predictor import DelayModel
from fairhose.models.prices.rule import SHIPPED, load_rule
from fairhose.proto import allocation, delay
from fairhose.proto.transport import DEFAULT_TARGET, MAX_MESSAGE_BYTES, Tls, listen, new_server
from fairhose.server.allocator import AllocatorService
from fairhose.server.delay import plan_prediction
from fairhose.server.dispatch import MEMORY_BYTES, MOST_CALLS, WORKERS, Dispatcher
from fairhose.server.health import HealthService

_GRACE_S = 4.0  # with the time to end the workers, the server is gone within 5 s


@contextmanager
def serving(
    address: str = DEFAULT_TARGET,
    tls: Tls | None = None,
    *,
    allow_insecure: bool = False,
    weights: Path | None = None,
    delay_weights: Path | None = None,
    max_message_bytes: int = MAX_MESSAGE_BYTES,
    memory_bytes: int = MEMORY_BYTES,
    workers: int = WORKERS,
) -> Iterator[str]:
    """Serves for the length of the block, and yields the target that reaches the server.

    It answers nothing, health checks included, until its kernels are compiled and have run once.
    At the end, calls in progress get a few seconds to finish.
    """
    server = new_server(MOST_CALLS, max_message_bytes, MOST_CALLS)
    gnn = load_rule(weights or SHIPPED)
    model = DelayModel(delay_weights)
    # Workers start later, when training may have replaced the files.
    files = {"gnn": weights, "delay": delay_weights}
    contents = {name: Path(path).read_bytes() for name, path in files.items() if path}
    dispatcher = Dispatcher(memory_bytes, workers, contents)
    dispatcher.add_method(server, allocation.SERVICE, "Allocate", AllocatorService(gnn).plan)
    dispatcher.add_method(server, delay.SERVICE, "PredictDelay", partial(plan_prediction, model))

    services = [allocation.SERVICE, delay.SERVICE]
    health = HealthService(services)
    listed = [*services, health.add_to(server), reflection.SERVICE_NAME]
    reflection.enable_server_reflection(listed, server)

    target = listen(server, address, tls, allow_insecure)
    try:
        warm_up(solver_of(gnn))
        warm_up()
        model.warm_up()
        server.start()
        yield target
    finally:
        health.shut_down()
        server.stop(_GRACE_S).wait()
        dispatcher.close()
