"""The HTTP server of the metrics.

That of prometheus_client makes each TLS handshake in the thread that accepts, where one idle
client stops every scrape, and it waits for a request for ever.
"""

import ssl
from contextlib import suppress
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from prometheus_client import CollectorRegistry, make_wsgi_app

from fairhose.controller.listening import family_of

IDLE_S = 10.0


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_: Any) -> None:
        """Standard error holds only JSON."""


class MetricsServer(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self, host: str, port: int, context: ssl.SSLContext | None, registry: CollectorRegistry
    ) -> None:
        self.address_family, self._context = family_of(host), context
        super().__init__((host, port), _QuietHandler)
        self.set_app(make_wsgi_app(registry))

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Runs in the connection's own thread."""
        request.settimeout(IDLE_S)
        with suppress(OSError):  # the client is idle, has gone, or has no good certificate
            if self._context:
                request = self._context.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, client_address)
