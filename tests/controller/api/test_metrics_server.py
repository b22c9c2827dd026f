import socket
import ssl
import subprocess
import threading
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection

import pytest
from prometheus_client import CollectorRegistry, Gauge

from fairhose.controller.api import metrics_server
from fairhose.controller.listening import server_context
from fairhose.proto.transport import Tls


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """One certificate for both sides, which signs itself."""
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=metrics"
    words = [*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(words, cwd=folder, check=True, capture_output=True)
    return Tls(folder / "cert", folder / "cert", folder / "key")


@pytest.fixture
def serve(tls):
    servers = []

    def start(secured):
        registry = CollectorRegistry()
        Gauge("answer", "", registry=registry).set(42)
        context = server_context(tls) if secured else None
        servers.append(metrics_server.MetricsServer("127.0.0.1", 0, context, registry))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,)).start()
        return servers[-1].server_address

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def scrape(address, tls, prove=True):
    if tls:
        context = ssl.create_default_context(cafile=tls.ca)
        if prove:
            context.load_cert_chain(tls.cert, tls.key)
        connection = HTTPSConnection(*address, timeout=5, context=context)
    else:
        connection = HTTPConnection(*address, timeout=5)
    with closing(connection):
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()


@pytest.mark.parametrize("secured", [True, False])
def test_an_idle_client_holds_up_no_scrape(serve, tls, secured):
    address = serve(secured)
    with socket.create_connection(address):
        assert "answer 42.0" in scrape(address, secured and tls)


@pytest.mark.parametrize("secured", [True, False])
def test_an_idle_client_is_dropped_quietly(serve, secured, monkeypatch, capsys):
    monkeypatch.setattr(metrics_server, "IDLE_S", 0.05)
    with socket.create_connection(serve(secured), timeout=5) as idle:
        assert idle.recv(1) == b""
    assert capsys.readouterr().err == ""


def test_a_client_without_a_certificate_gets_nothing(serve, tls):
    address = serve(True)
    with pytest.raises((ssl.SSLError, ConnectionError)):
        scrape(address, tls, prove=False)
    assert "answer 42.0" in scrape(address, tls)
