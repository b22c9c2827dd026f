"""The program of a worker process. Its input is a socket, on which the server gives orders in JSON:

    {"load": MODEL}                            -> an empty message
    {"run": MODEL, "remaining_s": S}, request  -> a status's name, then the reply or the cause

Its argument is a folder, where a file with a model's name replaces the shipped weights.
"""

import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from fairhose.allocation.checks import checked_topology
from fairhose.allocation.solve import warm_up
from fairhose.errors import InputError, UnavailableError
from fairhose.models.solvers import load_solver
from fairhose.proto.allocation import decode_request
from fairhose.server.allocator import allocate

# From a serialised request and the time that its caller has left, to the serialised reply.
Model = Callable[[bytes, Callable[[], float]], bytes]


def main(pipe: Connection, folder: Path) -> None:
    models: dict[str, Model] = {}
    while True:
        order = json.loads(pipe.recv_bytes())
        if name := order.get("load"):
            weights = folder / name if (folder / name).exists() else None
            models[name] = _delay_model(weights) if name == "delay" else _solver(name, weights)
            pipe.send_bytes(b"")
        else:
            _answer(pipe, models[order["run"]], time.monotonic() + order["remaining_s"])


def _answer(pipe: Connection, model: Model, stop: float) -> None:
    try:
        status, reply = b"OK", model(pipe.recv_bytes(), lambda: stop - time.monotonic())
    except InputError as error:
        status, reply = b"INVALID_ARGUMENT", str(error).encode()
    except UnavailableError as error:
        status, reply = b"ABORTED", str(error).encode()
    pipe.send_bytes(status)
    pipe.send_bytes(reply)


def _solver(name: str, weights: Path | None) -> Model:
    solve = load_solver(name, weights)
    warm_up(solve)

    def answer(data: bytes, remaining_s: Callable[[], float]) -> bytes:
        request = decode_request(data)
        assert not isinstance(request.topology, str)
        return allocate(solve, request, checked_topology(request.topology), remaining_s)[0]

    return answer


def _delay_model(weights: Path | None) -> Model:
    # These load torch, which an LP does without.
    from fairhose.models.delay.predictor import DelayModel
    from fairhose.proto import delay as wire

    model = DelayModel(weights)
    model.warm_up()

    def answer(data: bytes, _: Callable[[], float]) -> bytes:
        network, candidates = wire.decode_request(data)
        return wire.encode_predictions([model.predict(network, flows) for flows in candidates])

    return answer


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):  # the server is gone
        main(Connection(sys.stdin.fileno()), Path(sys.argv[1]))
