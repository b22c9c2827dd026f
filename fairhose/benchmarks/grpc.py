"""What gRPC on loopback adds to an allocation, beside bare exchanges of the same bytes."""

import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection
from statistics import median

import grpc

from fairhose.api import allocate
from fairhose.benchmarks.timing import timed
from fairhose.client import Client
from fairhose.fabric.generate import paper_sample
from fairhose.models.workers import worker
from fairhose.proto import transport
from fairhose.proto.allocation import WireRequest, encode_allocation, encode_request
from fairhose.reports.terminal import show
from fairhose.server.hosting import serving


def run(size: str, repeats: int, seed: int) -> None:
    """The four ways take turns, so that they meet the same noise. The server is another process."""
    sample = paper_sample(size, seed, 2.0)
    topology, demands = sample.topology, sample.demands
    in_process = partial(allocate, topology, demands)
    request = encode_request(WireRequest(topology.digest, demands, None, "fair", "gnn", 0.0, None))
    reply_bytes = len(encode_allocation(in_process(), topology.digest))
    with ExitStack() as stack:
        server = stack.enter_context(worker(_answer, len(request), reply_bytes))
        target, bare_target, tcp_address = server.recv()
        client = stack.enter_context(Client(target))
        channel = stack.enter_context(transport.connect(bare_target))
        tcp = stack.enter_context(socket.create_connection(tcp_address))
        bare: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary("/Bare/Exchange")
        ways: dict[str, Callable[[], object]] = {
            "in process": in_process,
            "through the server": lambda: client.allocate(topology, demands),
            "bare gRPC exchange": lambda: bare(request),
            "bare TCP exchange": lambda: _exchange(tcp, request, reply_bytes),
        }
        turns = [[timed(call, 3)[1] for call in ways.values()] for _ in range(repeats)]

    ms = dict(zip(ways, map(median, zip(*turns, strict=True)), strict=True))
    ms["added by the server"] = median(served - local for local, served, _, _ in turns)
    show(f"{len(request):,} bytes out, {reply_bytes:,} back", ("way", "ms"), ms.items())
    print(f"added / bare gRPC: {ms['added by the server'] / ms['bare gRPC exchange']:.2f}x")


def _exchange(tcp: socket.socket, request: bytes, reply_bytes: int) -> None:
    tcp.sendall(request)
    tcp.recv(reply_bytes, socket.MSG_WAITALL)


def _answer(parent: Connection, request_bytes: int, reply_bytes: int) -> None:
    """Serves all three ways until the parent closes its end."""
    reply = bytes(reply_bytes)
    bare = transport.new_server()
    handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        "Exchange": grpc.unary_unary_rpc_method_handler(lambda *_: reply)
    }
    bare.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Bare", handlers)])
    bare_target = transport.listen(bare, "127.0.0.1:0")
    bare.start()

    def answer_tcp() -> None:
        with listener.accept()[0] as tcp:
            while tcp.recv(request_bytes, socket.MSG_WAITALL):
                tcp.sendall(reply)

    with serving("127.0.0.1:0") as target, socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer_tcp, daemon=True).start()
        parent.send((target, bare_target, listener.getsockname()))
        parent.poll(None)
    bare.stop(None)
