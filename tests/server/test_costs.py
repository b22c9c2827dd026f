"""Estimates against what the work really holds."""

import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from fairhose.allocation.lp import MAX_LP_PAIRS, incidence
from fairhose.allocation.problem import build_problem, with_overhead
from fairhose.allocation.solve import warm_up
from fairhose.controller.routing import placement
from fairhose.fabric.generate import mixed_sample, paper_sample, sparse_sample
from fairhose.fabric.topology import Routes
from fairhose.models.delay.graph import build_graph
from fairhose.models.delay.predictor import MAX_HOPS, MAX_QUEUES
from fairhose.models.delay.random_networks import wan
from fairhose.models.gperfisol.network import MAX_PAIRS
from fairhose.models.solvers import load_solver
from fairhose.server import allocator, costs
from fairhose.server.dispatch import MEMORY_BYTES


@pytest.mark.parametrize("solver", ["gnn", "greedy"])
@pytest.mark.parametrize(
    ("hosts", "pairs", "routed"), [(400, 400_000, False), (8000, 9, False), (400, 400_000, True)]
)
def test_an_allocation_stays_within_its_estimate(solver, hosts, pairs, routed):
    sample, solve = sparse_sample(hosts, pairs, 0), load_solver(solver)
    first = np.zeros(1, np.int32)
    routes = Routes(first, first + 1, np.eye(1, sample.topology.planes)) if routed else None
    estimate = costs.allocation_cost(solver, sample.topology, sample.demands, routes).memory_bytes
    warm_up(solve)
    tracemalloc.start()
    try:
        solve(build_problem(sample.topology, sample.demands, routes), "fair", None, math.inf)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert estimate / 5 < peak < estimate


@pytest.mark.parametrize("routed", [False, True])
def test_overheads_of_many_values_stay_within_the_estimate(routed):
    sample, solve, first = sparse_sample(400, 200_000, 0), load_solver("gnn"), np.zeros(1, np.int32)
    routes = Routes(first, first + 1, np.eye(1, sample.topology.planes)) if routed else None
    inputs = sample.topology, sample.demands, routes
    overhead = np.random.default_rng(0).uniform(0, 5, 200_000)
    warm_up(solve)
    tracemalloc.start()
    try:
        solve(with_overhead(build_problem(*inputs), overhead), "fair", None, math.inf)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    estimate = costs.allocation_cost("gnn", *inputs, overhead).memory_bytes
    assert estimate / 5 < peak < estimate


@pytest.mark.parametrize("split", [False, True])
def test_a_route_for_every_pair_of_hosts_stays_within_the_estimate(split):
    sample, solve = paper_sample("288_16_50", 0), load_solver("gnn")
    t, demands = sample.topology, sample.demands
    routes = placement.routes_for(t, demands.src, demands.dst, placement.no_routes(t.planes))
    routes = replace(routes, share=(routes.share + split) / (1 + split * t.planes))
    warm_up(solve)
    tracemalloc.start()
    try:
        solve(build_problem(t, demands, routes), "fair", None, math.inf)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    estimate = costs.allocation_cost("gnn", t, demands, routes).memory_bytes
    assert estimate / 5 < peak < estimate


def test_the_estimate_of_an_lp_covers_every_coefficient():
    for seed in range(60):
        sample = mixed_sample(seed, 500)
        inputs = sample.topology, sample.demands, sample.routes
        added = costs.allocation_cost("lp", *inputs).memory_bytes
        added -= costs.allocation_cost("gnn", *inputs).memory_bytes
        each, uses = costs._SOLVERS["lp"], incidence(build_problem(*inputs).paths)
        rows = np.count_nonzero(np.diff(uses.indptr))
        assert added >= uses.nnz * each.crossing + uses.shape[1] * each.pair + rows * each.link


@pytest.mark.parametrize("seed", range(5))
def test_the_estimate_of_a_prediction_counts_what_the_model_builds(seed):
    drawn = wan(np.random.default_rng(seed))
    network, flows = drawn.network, drawn.flows
    graph = build_graph(network, flows)
    counts = len(flows), len(graph.hop_turn), len(graph.turn_queue), len(graph.queues)
    each = costs._FLOW, costs._HOP, costs._TURN, costs._USED_QUEUE
    expected = np.dot(counts, each) + network.share.size * costs._QUEUE
    assert costs._prediction_bytes(network, flows) == expected


def test_the_default_budget_holds_the_largest_requests():
    for_one_call = 0.75 * MEMORY_BYTES - 3 * 256 * 2**20  # less the copies of the largest message
    per_hop = costs._FLOW + costs._HOP + costs._TURN
    assert MAX_HOPS * per_hop + MAX_QUEUES * (costs._QUEUE + costs._USED_QUEUE) < for_one_call
    sample = sparse_sample(10_000, MAX_LP_PAIRS, 0)
    for solver in ("lp", "lp-highs", "gperfisol"):
        cost = costs.allocation_cost(solver, sample.topology, sample.demands, None)
        assert cost.memory_bytes < 0.75 * MEMORY_BYTES
    most = replace(sample.demands, src=np.broadcast_to(np.int32(0), allocator.MAX_PAIRS))
    assert costs.allocation_cost("gnn", sample.topology, most, None).memory_bytes < for_one_call


def test_the_server_knows_the_limit_of_the_solvers_that_it_does_not_load():
    assert allocator._MOST_WORKER_ONLY_PAIRS == MAX_LP_PAIRS == MAX_PAIRS
