import os
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from fairhose.controller.ryu.tls_socket import SharedTlsSocket


@pytest.fixture
def ends(tmp_path):
    """Our end, the switch's, and the switch's end below TLS."""
    command = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=control"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    client = ssl.create_default_context(cafile=tmp_path / "cert")
    one, other = socket.socketpair()
    with other.dup() as below, ThreadPoolExecutor() as pool:
        accepted = pool.submit(server.wrap_socket, one, server_side=True)
        with (
            client.wrap_socket(other, server_hostname="control") as switch,
            closing(SharedTlsSocket(accepted.result())) as ours,
        ):
            ours.settimeout(10)
            switch.settimeout(10)
            yield ours, switch, below


def test_one_thread_receives_while_another_sends(ends):
    ours, switch, _ = ends
    messages = [os.urandom(8) for _ in range(20_000)] + [os.urandom(1_000_000)]
    expected = b"".join(messages)

    def echo():
        left = len(expected)
        while left > 0 and (data := switch.recv(65536)):
            switch.sendall(data)
            left -= len(data)

    with ThreadPoolExecutor() as pool:
        pool.submit(echo)
        pool.submit(lambda: [ours.sendall(message) for message in messages])
        received = bytearray()
        while len(received) < len(expected) and (data := ours.recv(4096)):
            received += data
    assert received == expected


def test_it_times_out_and_a_shutdown_ends_the_wait(ends):
    ours, *_ = ends
    ours.settimeout(0.01)
    with pytest.raises(TimeoutError):
        ours.recv(8)
    ours.settimeout(10)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ours.recv, 8)
        ours.shutdown(socket.SHUT_RDWR)
        assert waiting.exception() is None or isinstance(waiting.exception(), ConnectionError)


def test_a_damaged_record_ends_the_connection(ends):
    ours, _, below = ends
    below.sendall(b"\x17\x03\x03\x00\x20" + bytes(32))
    with pytest.raises(ConnectionError):
        ours.recv(8)
