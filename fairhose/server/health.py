"""The standard health service.

The library's own sends to a watcher under a lock that gRPC's polling thread takes when another
watcher leaves. That thread must complete the send, so the whole server can deadlock.
"""

import threading
from collections.abc import Callable, Sequence

import grpc
from grpc_health.v1 import health_pb2_grpc
from grpc_health.v1.health_pb2 import DESCRIPTOR, HealthCheckRequest, HealthCheckResponse

SERVICE = DESCRIPTOR.services_by_name["Health"].full_name

Send = Callable[[HealthCheckResponse | None], None]  # None ends the stream


class HealthService(health_pb2_grpc.HealthServicer):
    """The server and all of its `services` are SERVING until `shut_down`."""

    def __init__(self, services: Sequence[str]) -> None:
        self._services = {"", *services}
        self._status = HealthCheckResponse.SERVING
        self._watchers: dict[Send, str] = {}
        self._lock = threading.Lock()

    def add_to(self, server: grpc.Server) -> str:
        """Returns the service's name."""
        health_pb2_grpc.add_HealthServicer_to_server(self, server)
        return SERVICE

    def Check(
        self, request: HealthCheckRequest, context: grpc.ServicerContext
    ) -> HealthCheckResponse:
        if request.service not in self._services:
            context.abort(grpc.StatusCode.NOT_FOUND, "unknown service")
        return HealthCheckResponse(status=self._status)

    def Watch(self, request: HealthCheckRequest, context: grpc.ServicerContext, send: Send) -> None:
        known = request.service in self._services
        status = self._status if known else HealthCheckResponse.SERVICE_UNKNOWN
        send(HealthCheckResponse(status=status))
        with self._lock:
            if self._status == HealthCheckResponse.SERVING:
                if context.add_callback(lambda: self._forget(send)):
                    self._watchers[send] = request.service
                return
        self._end({send: request.service})

    # gRPC then passes `send`, and an open stream holds no thread and does not count as a call.
    Watch.experimental_non_blocking = True  # type: ignore[attr-defined]

    def shut_down(self) -> None:
        """Tells the watchers and ends their streams, without waiting for one that is stalled."""
        with self._lock:
            self._status = HealthCheckResponse.NOT_SERVING
            watchers, self._watchers = self._watchers, {}
        threading.Thread(target=self._end, args=[watchers], daemon=True).start()

    def _end(self, watchers: dict[Send, str]) -> None:
        for send, service in watchers.items():
            if service in self._services:
                send(HealthCheckResponse(status=HealthCheckResponse.NOT_SERVING))
            send(None)

    def _forget(self, send: Send) -> None:
        with self._lock:
            self._watchers.pop(send, None)
