"""The Python client of `fairhose serve`."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Self

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health_pb2, health_pb2_grpc

from fairhose.allocation.answer import DEFAULT_SOLVER, Allocation, Objective
from fairhose.errors import InputError, UnavailableError
from fairhose.fabric.demands import demands_by_name
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Demands, Floats, Routes, Topology
from fairhose.proto import allocation as wire
from fairhose.proto import delay as delay_wire
from fairhose.proto.transport import (
    DEFAULT_TARGET,
    MAX_MESSAGE_BYTES,
    OVER_BUDGET,
    REQUEST_BYTES_KEY,
    Tls,
    connect,
)
from fairhose.queueing.network import Flows, Network
from fairhose.queueing.prediction import Prediction

__all__ = ["Client", "Tls"]

DEFAULT_TIMEOUT_S = 120.0


class Client:
    """A connection to `fairhose serve` at `HOST:PORT` or `unix:PATH`. Threads may share it.

    A call raises `InputError` if the request is refused, and `UnavailableError` if no answer comes.
    """

    def __init__(self, target: str = DEFAULT_TARGET, tls: Tls | None = None) -> None:
        self.target = target
        self._missed, self._misses, self._whole_calls = ("", ""), 0, 0
        self._sent_routes_id = ""
        self._channel = connect(target, tls, repeatable=(wire.SERVICE, delay_wire.SERVICE))
        self._allocate: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(
            f"/{wire.SERVICE}/Allocate"
        )
        self._predict: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(
            f"/{delay_wire.SERVICE}/PredictDelay"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the connection, as leaving a `with` block does."""
        self._channel.close()

    def wait_ready(self, timeout_s: float = 30.0) -> None:
        """Returns once a server reports that it is healthy."""
        check = health_pb2_grpc.HealthStub(self._channel).Check
        with self._calling():
            reply = check(health_pb2.HealthCheckRequest(), timeout=timeout_s, wait_for_ready=True)
        if reply.status != health_pb2.HealthCheckResponse.SERVING:
            raise UnavailableError(f"the server at {self.target} is shutting down")

    def allocate(
        self,
        fabric: Topology | Fabric,
        demands: Demands,
        *,
        routes: Routes | None = None,
        objective: Objective = "fair",
        solver: str = DEFAULT_SOLVER,
        headroom: float = 0.0,
        prices: Floats | None = None,
        overhead: Floats | None = None,
        routes_id: str = "",
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> Allocation:
        """Rates in the order of `demands`. Pass the last answer's `prices` to save rounds.

        Routes are sent only once while their `routes_id` stays the same. Other routes need another.
        """
        topology = fabric.topology if isinstance(fabric, Fabric) else fabric
        request = wire.WireRequest(
            topology, demands, routes, objective, solver, headroom, prices, overhead
        )
        if routes:
            request = replace(request, routes_id=routes_id)
        with self._calling():
            allocation = wire.decode_allocation(self._exchange(request, topology.digest, timeout_s))
        if len(allocation.rate) != len(demands.src):
            sizes = f"{len(allocation.rate)} rates for {len(demands.src)} pairs"
            raise UnavailableError(f"the server at {self.target} sent {sizes}")
        return allocation

    def rates(
        self,
        fabric: Fabric,
        demand_mbps: Mapping[tuple[str, str], float],
        *,
        objective: Objective = "fair",
        solver: str = DEFAULT_SOLVER,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> dict[tuple[str, str], float]:
        """`allocate` by VM name: from `{(src, dst): demand}` to `{(src, dst): rate}`, in Mbit/s."""
        demands = demands_by_name(fabric, demand_mbps)
        allocation = self.allocate(
            fabric, demands, objective=objective, solver=solver, timeout_s=timeout_s
        )
        return dict(zip(demand_mbps, allocation.rate.tolist(), strict=True))

    def predict_delay(
        self, network: Network, flows: Flows, *, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> Prediction:
        """Each flow's mean delay and loss, and why the model may not be trusted on this input."""
        return self.predict_delays(network, [flows], timeout_s=timeout_s)[0]

    def predict_delays(
        self, network: Network, candidates: Sequence[Flows], *, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> list[Prediction]:
        """`predict_delay` for several routings of one network, in one call."""
        request = delay_wire.encode_request(network, candidates)
        with self._calling():
            predictions = delay_wire.decode_predictions(_call(self._predict, request, timeout_s))
        sizes = [(len(p.delay_s), len(p.loss)) for p in predictions]
        if sizes != [(len(flows), len(flows)) for flows in candidates]:
            raise UnavailableError(f"the server at {self.target} did not answer for every flow")
        return predictions

    def _exchange(self, request: wire.WireRequest, digest: str, timeout_s: float) -> bytes:
        """Names the topology and any routes sent before, and sends all if the server lacks one.

        The second try goes to the next replica, so the one that asked may never be told. Each
        further miss therefore sends all for one more call, until all have had their turn.
        """
        stop = time.monotonic() + timeout_s
        named, names = replace(request, topology=digest), (digest, "")
        if request.routes_id:
            if request.routes_id == self._sent_routes_id:
                named, names = replace(named, routes=None), (digest, request.routes_id)
            self._sent_routes_id = request.routes_id
        if self._whole_calls > 0:
            self._whole_calls -= 1
        else:
            try:
                return _call(self._allocate, _within_limit(named), timeout_s)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.NOT_FOUND:
                    raise
            self._misses = self._misses + 1 if names == self._missed else 0
            self._missed, self._whole_calls = names, self._misses
        return _call(self._allocate, _within_limit(request), stop - time.monotonic())

    @contextmanager
    def _calling(self) -> Iterator[None]:
        server = f"the server at {self.target}"
        try:
            yield
        except DecodeError:
            raise UnavailableError(f"{server} sent a malformed reply") from None
        except grpc.RpcError as error:
            code, details = error.code(), error.details() or ""
            too_large = code == grpc.StatusCode.RESOURCE_EXHAUSTED and (
                "larger than max" in details or details.startswith(OVER_BUDGET)
            )
            if code == grpc.StatusCode.INVALID_ARGUMENT or too_large:
                raise InputError(f"{server} refused the request: {details}") from None
            raise UnavailableError(f"no answer from {server}: {details}") from None


def _call(
    method: "grpc.UnaryUnaryMultiCallable[bytes, bytes]", request: bytes, timeout_s: float
) -> bytes:
    return method(request, timeout=timeout_s, metadata=((REQUEST_BYTES_KEY, str(len(request))),))


def _within_limit(request: wire.WireRequest) -> bytes:
    data = wire.encode_request(request)
    if len(data) > MAX_MESSAGE_BYTES:
        raise InputError(
            f"a request of {len(data):,} bytes is past the limit of {MAX_MESSAGE_BYTES:,}"
        )
    return data
