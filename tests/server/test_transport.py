"""Replicas, mutual TLS, and where a server agrees to listen."""

import stat
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import grpc
import numpy as np
import pytest

from fairhose.client import Client, Tls
from fairhose.errors import InputError, UnavailableError
from fairhose.fabric.generate import paper_sample
from fairhose.fabric.topology import Routes
from fairhose.models.prices.rule import load_rule
from fairhose.proto.allocation import SERVICE, decode_request
from fairhose.proto.transport import listen, new_server, optional_tls
from fairhose.proto.v1.allocator_pb2 import AllocateResponse
from fairhose.server.allocator import AllocatorService
from fairhose.server.dispatch import MEMORY_BYTES, Dispatcher

SAMPLE = paper_sample("288_16_50", 0)


class Replica(AllocatorService):
    """Notes for each call whether it held the whole topology. `hook` may answer in its place."""

    def __init__(self):
        super().__init__(load_rule())
        self.whole, self.hook, self.server = [], lambda: None, new_server()

    def plan(self, data):
        self.whole.append(not isinstance(decode_request(data).topology, str))
        reply, job = self.hook(), super().plan(data)
        return replace(job, run=lambda _: reply) if reply else job


@contextmanager
def replica(address="127.0.0.1:0", tls=None):
    service = Replica()
    Dispatcher(MEMORY_BYTES, 1, {}).add_method(service.server, SERVICE, "Allocate", service.plan)
    service.target = listen(service.server, address, tls)
    service.server.start()
    try:
        yield service
    finally:
        service.server.stop(None).wait()


def ask(client):
    return client.allocate(SAMPLE.topology, SAMPLE.demands, timeout_s=60).rate.sum()


@contextmanager
def pool_of(count):
    """Replicas behind one target, once the client has reached them all."""
    with ExitStack() as stack:
        replicas = [stack.enter_context(replica()) for _ in range(count)]
        client = stack.enter_context(Client("ipv4:" + ",".join(r.target for r in replicas)))
        assert any(ask(client) and all(r.whole for r in replicas) for _ in range(200))
        yield client, replicas


def test_the_topology_travels_once():
    with replica() as only, Client(only.target) as client:
        assert ask(client) == ask(client) == ask(client)
    assert only.whole == [False, True, False, False]


@pytest.mark.parametrize("count", [2, 3])
def test_replicas_take_turns_and_all_learn_the_topology(count):
    with pool_of(count) as (client, replicas):
        assert len({ask(client) for _ in range(4 * count)}) == 1
        for each in replicas:
            each.whole.clear()
        for _ in range(2 * count):
            ask(client)
    assert [each.whole for each in replicas] == [[False, False]] * count


@pytest.mark.parametrize("ids", ["a" * 12, "abcdefghijkl"], ids=["lasting", "changing"])
def test_replicas_learn_all_that_is_named_beside_routes(ids):
    small = paper_sample("8_2_1", 0)
    routes = Routes(np.array([0]), np.array([7]), np.eye(1, small.topology.planes))
    with pool_of(2) as (client, replicas):
        for routes_id in ids:
            client.allocate(small.topology, small.demands, routes=routes, routes_id=routes_id)
    assert [each.whole[-2:] for each in replicas] == [[False, False]] * 2


def test_a_replica_that_dies_during_a_call_costs_no_answer():
    with pool_of(2) as (client, (doomed, _)):
        expected, died = ask(client), threading.Event()

        def die():
            doomed.server.stop(None)
            died.set()

        doomed.hook = die
        assert [ask(client) for _ in range(4)] == [expected] * 4
        assert died.wait(10)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"\xff", "a malformed reply"),
        (AllocateResponse(rate_mbps=[1]).SerializeToString(), "1 rates"),
    ],
)
def test_a_server_that_answers_nonsense(reply, cause):
    with replica() as only, Client(only.target) as client:
        only.hook = lambda: reply
        with pytest.raises(UnavailableError, match=cause):
            ask(client)


def test_a_server_that_is_not_there(tmp_path):
    with Client(f"unix:{tmp_path}/s") as client, pytest.raises(UnavailableError, match="no answer"):
        ask(client)


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """A server and a client that one CA signed, and a stranger that another did."""
    folder = tmp_path_factory.mktemp("tls")

    def issue(name, signer=None):
        command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN={name} -keyout {name}.key -out {name}.pem"  # noqa: E501
        if signer:
            command += f" -CA {signer}.pem -CAkey {signer}.key -addext subjectAltName=DNS:{name}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)

    for names in (["ca"], ["other"], ["server", "ca"], ["client", "ca"], ["stranger", "other"]):
        issue(*names)
    return lambda name, trusts="ca", expects="server": Tls(
        folder / f"{trusts}.pem", folder / f"{name}.pem", folder / f"{name}.key", expects
    )


def test_mutual_tls_admits_only_peers_that_prove_themselves_to_each_other(pems):
    with replica(tls=pems("server")) as only:
        for tls in (
            None,
            pems("stranger"),
            pems("client", "other"),
            pems("client", expects="bank"),
        ):
            with Client(only.target, tls) as client, pytest.raises(UnavailableError):
                ask(client)
        anonymous = grpc.ssl_channel_credentials(pems("client").ca.read_bytes())
        options = [("grpc.default_authority", "server"), ("grpc.enable_http_proxy", 0)]
        with grpc.secure_channel(only.target, anonymous, options) as channel:
            call = channel.unary_unary("/fairhose.v1.Allocator/Allocate").future(b"", timeout=30)
            assert call.code() == grpc.StatusCode.UNAVAILABLE
        assert only.whole == []
        with Client(only.target, pems("client")) as client:
            assert ask(client) > 0


def test_unusable_tls_files_are_named(pems):
    good = pems("client")
    with pytest.raises(InputError, match="needs all of"):
        optional_tls(good.ca, good.cert, None)
    with pytest.raises(InputError, match=r"client\.key: not a readable PEM certificate"):
        Tls(good.key, good.cert, good.key).read()
    with pytest.raises(InputError, match=r"server\.key: not a readable PEM certificate and its"):
        Tls(good.ca, good.cert, pems("server").key).read()


class Unbound:
    """Stands in for a server, so that no test opens a port beyond loopback."""

    def add_insecure_port(self, address):
        return 1

    def add_secure_port(self, address, credentials):
        return 2


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.0.2.1", "localhost.example"])
def test_beyond_loopback_needs_tls_or_consent(host, pems):
    with pytest.raises(InputError, match="without TLS"):
        listen(Unbound(), f"{host}:0")
    assert listen(Unbound(), f"{host}:0", allow_insecure=True) == f"{host}:1"
    assert listen(Unbound(), f"{host}:0", pems("server")) == f"{host}:2"


@pytest.mark.parametrize("address", ["50051", ":50051", "localhost:http", "localhost:65536"])
def test_a_malformed_address(address):
    with pytest.raises(InputError, match="expected HOST:PORT or unix:PATH"):
        listen(Unbound(), address)


def test_a_port_or_socket_in_use_is_not_taken_over(tmp_path):
    for address in ("127.0.0.1:0", f"unix:{tmp_path}/s"):
        with replica(address) as first, pytest.raises(UnavailableError):
            listen(new_server(), first.target)


def test_a_socket_is_private_and_replaces_only_a_dead_socket(tmp_path):
    path = tmp_path / "s"
    path.write_text("notes")
    with pytest.raises(InputError, match="is not a socket"):
        listen(new_server(), f"unix:{path}")
    path.unlink()
    leave = "import socket, sys; socket.socket(socket.AF_UNIX).bind(sys.argv[1])"
    subprocess.run([sys.executable, "-c", leave, path], check=True)
    with replica(f"unix:{path}") as only, Client(only.target) as client:
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert ask(client) > 0
