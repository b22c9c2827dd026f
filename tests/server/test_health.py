"""The health service, through a real server."""

import grpc
from grpc_health.v1 import health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from fairhose.proto.transport import connect
from fairhose.server.dispatch import MOST_CALLS
from fairhose.server.hosting import serving


def test_watchers_hold_no_thread_and_may_leave_while_others_come():
    with serving("127.0.0.1:0") as target, connect(target) as channel:
        health, request = health_pb2_grpc.HealthStub(channel), HealthCheckRequest()
        staying = []
        for _ in range(MOST_CALLS // 50 + 1):
            batch = [health.Watch(request, timeout=120) for _ in range(100)]
            for watch in batch:
                assert next(watch).status == HealthCheckResponse.SERVING
                if len(staying) <= MOST_CALLS and watch in batch[::2]:
                    staying.append(watch)
                else:
                    watch.cancel()
        assert health.Check(request, timeout=120).status == HealthCheckResponse.SERVING
        assert not any(watch.done() for watch in staying)


def test_unknown_services_and_the_end_are_reported():
    with serving("127.0.0.1:0") as target:
        health = health_pb2_grpc.HealthStub(channel := connect(target))
        known, unknown = (HealthCheckRequest(service=name) for name in ("fairhose.v1.Delay", "x"))
        assert health.Check.future(unknown, timeout=120).code() == grpc.StatusCode.NOT_FOUND
        watches = [health.Watch(request, timeout=120) for request in (known, unknown)]
        first = [next(watch).status for watch in watches]
    with channel:
        later = [[reply.status for reply in watch] for watch in watches]
    assert first == [HealthCheckResponse.SERVING, HealthCheckResponse.SERVICE_UNKNOWN]
    assert later == [[HealthCheckResponse.NOT_SERVING], []]
