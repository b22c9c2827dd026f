"""Allocate, through a real server and the client."""

import math
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.allocation.answer import OBJECTIVES
from fairhose.allocation.problem import build_problem, with_overhead
from fairhose.allocation.promises import broken_promises
from fairhose.client import Client
from fairhose.errors import InputError
from fairhose.fabric.files import load_fabric
from fairhose.fabric.generate import drift, mixed_sample, paper_sample, sparse_sample
from fairhose.fabric.topology import Routes
from fairhose.models.prices.rule import FORMAT, SHAPES
from fairhose.models.solvers import load_solver
from fairhose.models.weights import save_weights
from fairhose.proto.allocation import WireRequest, decode_allocation, decode_request, encode_request
from fairhose.proto.transport import connect
from fairhose.proto.v1 import allocator_pb2, allocator_pb2_grpc
from fairhose.server.cache import ArrayCache
from fairhose.server.hosting import serving
from tests.allocation.oracle import assert_promises

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
CROWDED = paper_sample("16_16_4", 0, 3.0)


def local(sample, objective="fair", solver="gnn", headroom=0.0, prices=None):
    problem = build_problem(sample.topology, sample.demands, sample.routes, headroom)
    return load_solver(solver)(problem, objective, prices, math.inf)


def remote(client, sample, **options):
    return client.allocate(sample.topology, sample.demands, routes=sample.routes, **options)


@pytest.fixture(scope="module")
def channel(target):
    with connect(target) as opened:
        yield opened


@pytest.mark.parametrize("solver", ["gnn", "prices", "greedy", "lp-highs"])
def test_the_wire_changes_nothing(client, solver):
    for seed in range(12):
        sample = mixed_sample(seed, 500)
        options = {"objective": OBJECTIVES[seed % 2], "solver": solver, "headroom": 0.05}
        ours, theirs = local(sample, **options), remote(client, sample, **options)
        for name, value in vars(ours).items():
            assert np.array_equal(value, getattr(theirs, name)), name


@pytest.mark.parametrize("solver", ["gnn", "lp-highs"])
def test_overheads_reach_the_solver(client, solver):
    overhead = np.resize([0, 0.2, 0.05], len(CROWDED.demands.src))
    problem = with_overhead(build_problem(CROWDED.topology, CROWDED.demands), overhead)
    assert not broken_promises(
        problem, remote(client, CROWDED, solver=solver, overhead=overhead).rate
    )
    assert broken_promises(problem, remote(client, CROWDED, solver=solver).rate)


def test_a_call_has_the_paths_of_the_last_only_if_nothing_moves_them(client):
    t, demands, hosts = CROWDED.topology, CROWDED.demands, np.arange(8, dtype=np.int32)
    pinned = [Routes(hosts, hosts + 8, np.eye(t.planes)[[plane] * 8]) for plane in (0, 1)]
    backwards = replace(demands, src=demands.dst, dst=demands.src)
    sample = CROWDED
    for change in [
        {},
        {"routes": pinned[0]},
        {"demands": replace(demands, mbps=2 * demands.mbps)},
        {"routes": pinned[1]},
        {"demands": backwards},
        {"topology": replace(t, host_mbps=t.host_mbps / 4)},
        {"routes": None},
    ]:
        sample = replace(sample, **change)
        assert np.array_equal(remote(client, sample).rate, local(sample).rate), change


def pinned_over(planes):
    hosts = np.arange(8, dtype=np.int32)
    routes = Routes(hosts, hosts + 8, np.eye(CROWDED.topology.planes)[hosts % planes])
    return replace(CROWDED, routes=routes)


@pytest.mark.parametrize("solver", ["gnn", "lp-highs"])  # in the server, and in a worker
def test_routes_with_an_id_are_sent_once(client, solver):
    first, other = pinned_over(1), pinned_over(2)
    options = {"objective": "throughput", "solver": solver}
    expected = [local(sample, **options).rate for sample in (first, other, CROWDED)]
    assert len({rate.tobytes() for rate in expected}) == 3
    for sample, routes_id, rate in [
        (first, "a", expected[0]),
        (other, "a", expected[0]),  # only the id was sent
        (other, "b", expected[1]),
        (CROWDED, "b", expected[2]),
    ]:
        answer = remote(client, sample, routes_id=solver + routes_id, **options)
        assert np.array_equal(answer.rate, rate)


def test_routes_that_the_server_has_forgotten_are_sent_again(target):
    with Client(target) as ours, Client(target) as theirs:
        remote(ours, pinned_over(1), routes_id="ours")
        for number in range(4):
            remote(theirs, pinned_over(1), routes_id=f"theirs{number}")
        answer = remote(ours, pinned_over(2), routes_id="ours")
        assert np.array_equal(answer.rate, local(pinned_over(2)).rate)
        with pytest.raises(InputError, match="routes_id may have at most 64"):
            remote(ours, pinned_over(1), routes_id="x" * 65)


@pytest.mark.parametrize(
    ("planes", "position", "cause"),
    [
        (0, [0, 3], "planes must be from 1 to 32"),
        (33, [0, 33], "planes must be from 1 to 32"),
        (2, [0], "one value for each"),
        (2, [3, 0], "must ascend"),
        (2, [0, 4], "must ascend, from 0 to at most 3"),
        (2, [2, -(2**31)], "must ascend"),
    ],
)
def test_routes_with_bad_positions_are_refused(planes, position, cause):
    routes = allocator_pb2.Routes(
        src_host=[0, 1], dst_host=[1, 0], share=[1, 1], planes=planes, position=position
    )
    request = allocator_pb2.AllocateRequest(topology_digest="any", routes=routes)
    with pytest.raises(InputError, match=cause):
        decode_request(request.SerializeToString())


def test_rates_by_name(client):
    fabric = load_fabric(EXAMPLES / "fabric.yaml")
    shop, batch = ("shop-1", "shop-2"), ("batch-1", "batch-2")
    rates = client.rates(fabric, {shop: 50, batch: 50})
    assert rates == pytest.approx({shop: 30, batch: 10}, rel=1e-3)
    assert client.rates(fabric, {}) == {}


def test_eight_clients_at_once_each_get_their_own_answers(target):
    def intervals(seed):
        sample, prices = paper_sample("32_16_6", seed, 2.0), None
        objective, rng = OBJECTIVES[seed % 2], np.random.default_rng(seed)
        with Client(target) as client:
            for _ in range(12):
                sample = replace(sample, demands=drift(sample.demands, 0.1, rng))
                answer = remote(client, sample, objective=objective, prices=prices)
                assert np.array_equal(answer.rate, local(sample, objective, prices=prices).rate)
                prices = answer.prices

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(intervals, range(8)))


def test_messages_past_four_megabytes(client):
    sample = sparse_sample(2000, 600_000, 0)
    rate = remote(client, sample).rate
    assert rate.nbytes > 4 * 2**20
    assert broken_promises(build_problem(sample.topology, sample.demands), rate) == []


def test_an_oversized_request_is_refused_and_the_next_is_answered():
    with serving("127.0.0.1:0", max_message_bytes=2**20) as address, Client(address) as client:
        with pytest.raises(InputError, match=r"larger than max \(\d+ vs. 1048576\)"):
            remote(client, sparse_sample(400, 100_000, 0))
        assert np.array_equal(remote(client, CROWDED).rate, local(CROWDED).rate)


def test_a_server_with_nan_weights_keeps_the_promises(tmp_path):
    nans = {name: np.full(shape, np.nan, np.float32) for name, shape in SHAPES.items()}
    save_weights(tmp_path / "w", nans, FORMAT)
    with serving("127.0.0.1:0", weights=tmp_path / "w") as address, Client(address) as client:
        answer = remote(client, CROWDED)
    assert answer.solver == "gnn+prices"
    assert_promises(CROWDED, answer.rate)


@pytest.mark.parametrize("solver", ["gnn", "prices"])
@pytest.mark.parametrize(
    ("hoses", "expected"),
    [
        ({}, [10, 10]),
        ({"vm_min": [8, 8, 0, 0], "vm_max": [math.inf] * 4}, [16, 4]),
        ({"vm_min": [19, 19, 0, 0]}, [19, 1]),
    ],
)
def test_minimums_and_maximums_may_be_left_out(channel, solver, hoses, expected):
    topology = {"vm_host": [0, 1, 0, 1], "vm_tenant": [0, 0, 1, 1], "host_leaf": [0, 1]}
    topology |= {"host_mbps": [100, 100], "planes": 1, "uplink_mbps": [20, 20]} | hoses
    pairs = {"src": [0, 2], "dst": [1, 3], "demand_mbps": [50, 50]}
    request = allocator_pb2.AllocateRequest(topology=topology, solver=solver, **pairs)
    reply = allocator_pb2_grpc.AllocatorStub(channel).Allocate(request)
    assert list(reply.rate_mbps) == pytest.approx(expected, rel=0.02)


def test_a_plain_stub_sends_the_topology_once_and_then_its_digest(channel):
    allocate = allocator_pb2_grpc.AllocatorStub(channel).Allocate
    topology = {
        "vm_host": [0, 1],
        "vm_tenant": [0, 0],
        "vm_min": [1, 1],
        "vm_max": [50, 50],
        "host_leaf": [0, 1],
        "host_mbps": [100, 100],
        "planes": 2,
        "uplink_mbps": [10] * 4,
    }
    pairs = {"src": [0], "dst": [1], "demand_mbps": [35]}
    digest = allocate(allocator_pb2.AllocateRequest(topology=topology, **pairs)).topology_digest
    assert allocate(allocator_pb2.AllocateRequest(topology_digest=digest, **pairs)).rate_mbps == [
        20
    ]
    with pytest.raises(grpc.RpcError) as failure:
        allocate(allocator_pb2.AllocateRequest(topology_digest="other", **pairs))
    assert failure.value.code() == grpc.StatusCode.NOT_FOUND


def test_health_and_reflection(channel):
    services = {"fairhose.v1.Allocator", "fairhose.v1.Delay"}
    database = ProtoReflectionDescriptorDatabase(channel)
    assert services < set(database.get_services())
    for name in services:
        assert database.FindFileContainingSymbol(name).package == "fairhose.v1"
        reply = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=name)
        )
        assert reply.status == reply.SERVING


def test_bad_requests_are_refused_with_their_cause(client):
    stray = replace(CROWDED.topology, vm_host=CROWDED.topology.vm_host + 99)
    for sample, options, cause in [
        (CROWDED, {"solver": "magic"}, "unknown solver 'magic'"),
        (CROWDED, {"solver": "x" * 100_000}, "unknown solver"),
        (CROWDED, {"objective": "best"}, "unknown objective 'best'"),
        (CROWDED, {"headroom": math.nan}, "headroom is nan"),
        (replace(CROWDED, topology=stray), {}, r"topology.vm_host\[0\] is \d+, outside 0 to 15"),
    ]:
        with pytest.raises(InputError, match=cause):
            remote(client, sample, **options)


SMALL = next(s for s in (mixed_sample(seed, 12) for seed in range(999)) if s.routes is not None)
VALID = encode_request(
    WireRequest(SMALL.topology, SMALL.demands, SMALL.routes, "fair", "", 0.05, None)
)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(st.integers(0, len(VALID) - 1), st.integers(0, 255), max_size=4), st.data())
def test_a_damaged_request_is_answered_safely_or_refused(channel, damage, data):
    length = data.draw(st.just(len(VALID)) | st.integers(0, len(VALID)))
    sent = bytes(damage.get(at, byte) for at, byte in enumerate(VALID[:length]))
    call = channel.unary_unary("/fairhose.v1.Allocator/Allocate").future(sent, timeout=30)
    if call.exception() is None:
        asked = decode_request(sent)
        problem = build_problem(asked.topology, asked.demands, asked.routes, asked.headroom)
        assert broken_promises(problem, decode_allocation(call.result()).rate) == []
    else:
        assert call.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND)


def test_a_peer_that_does_not_speak_grpc_harms_nobody(client, target):
    with socket.create_connection(tuple(target.split(":"))) as stranger:
        stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert np.array_equal(remote(client, CROWDED).rate, local(CROWDED).rate)


def test_the_cache_forgets_the_topology_unused_for_longest():
    cache = ArrayCache(most_entries=2, most_bytes=2**20)
    first, second, third = (paper_sample("4_2_1", seed).topology for seed in range(3))
    cache.add(first.digest, first)
    cache.add(second.digest, second)
    cache.get(first.digest)
    cache.add(third.digest, third)
    assert [cache.get(t.digest) for t in (first, second, third)] == [first, None, third]


def test_a_compressed_request_is_refused_unexpanded(channel):
    allocate = channel.unary_unary("/fairhose.v1.Allocator/Allocate")
    call = allocate.future(bytes(2**20), timeout=30, compression=grpc.Compression.Gzip)
    assert call.code() == grpc.StatusCode.UNIMPLEMENTED
