"""How close the answers are to the optimum, and that their gaps tell the truth."""

import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from fairhose.allocation.answer import OBJECTIVES
from fairhose.allocation.lp import solve_lp
from fairhose.allocation.problem import build_problem
from fairhose.allocation.promises import broken_promises
from fairhose.allocation.solve import allocate
from fairhose.errors import InputError
from fairhose.fabric.generate import drift, mixed_sample, paper_sample, sparse_sample
from fairhose.fabric.topology import Demands, Routes
from fairhose.models.prices.rule import SHAPES, LearnedRule, load_rule
from tests.allocation import oracle
from tests.allocation.shapes import named

GNN = load_rule()
SHARED = """
fabric: {spines: [s1, s2], spine_link: 20Mbps, host_link: 100Mbps, leaves: {l: [h], m: [i]}}
tenants:
  small: {min: 1Mbps, max: 90Mbps, vms: {a: h, b: h, c: i, d: i}}
  large: {min: 6Mbps, max: 90Mbps, vms: {x: h, y: i}}
"""
PODS = """
fabric:
  pods:
    east: {spines: [e1, e2], leaves: {l1: [h1], l2: [h2]}}
    west: {spines: [w1, w2], leaves: {l3: [h3]}}
  super_spines: [x1, x2, x3, x4]
  super_spine_link: 10Mbps
  spine_link: 50Mbps
  host_link: 200Mbps
tenants:
  one: {min: 1Mbps, max: 200Mbps, vms: {a: h1, b: h3, near: h2}}
  two: {min: 3Mbps, max: 200Mbps, vms: {c: h2, d: h3}}
"""


def problem_of(sample):
    return build_problem(sample.topology, sample.demands, sample.routes)


@pytest.mark.parametrize("pairs", [("a_c", "b_d"), ("a_c", "b_d", "a_d", "b_c")])
def test_tenants_share_by_their_minimums_however_many_pairs_they_open(pairs):
    rate = allocate(problem_of(named(SHARED, x_y=90, **dict.fromkeys(pairs, 90))), rule=GNN).rate
    assert (rate[0], rate[1:].sum()) == pytest.approx((30, 10), rel=1e-3)


def test_three_tiers_share_the_core_and_traffic_inside_a_pod_stays_off_it():
    rate = allocate(problem_of(named(PODS, a_b=200, c_d=200, b_a=200, near_a=55)), rule=GNN).rate
    assert rate == pytest.approx([10, 30, 40, 55], rel=1e-3)


def test_three_tiers_follow_failures_and_routes():
    sample = named(PODS, a_b=200, c_d=200)
    failed = replace(sample.topology, core_mbps=np.array([[20.0, 0], [20, 20]]))
    assert allocate(build_problem(failed, sample.demands)).rate == pytest.approx([5, 15], rel=1e-3)
    apart = Routes(np.array([0, 1]), np.array([2, 2]), np.eye(2))
    assert allocate(problem_of(replace(sample, routes=apart))).rate == pytest.approx([20, 20])


@pytest.mark.parametrize("seed", range(25))
def test_throughput_is_near_the_optimum_and_within_its_gap(seed):
    sample = mixed_sample(seed, 600)
    problem = problem_of(sample)
    best = oracle.most_throughput(sample, problem.floor)
    for rounds in (1, 4, 2000):
        answer = allocate(problem, "throughput", GNN, most_rounds=rounds)
        assert answer.rate.sum() >= (1 - answer.gap - 1e-6) * best
    assert answer.rate.sum() >= 0.995 * best


@pytest.mark.parametrize("seed", range(12))
def test_fair_is_near_the_optimum_and_within_its_gap(seed):
    sample = paper_sample("4_6_3", seed, 5.0)
    problem = problem_of(sample)
    best = oracle.fairest(sample, problem.floor, problem.weight)
    for rounds in (1, 4, 2000):
        answer = allocate(problem, "fair", GNN, most_rounds=rounds)
        assert np.average(np.log(best / answer.rate), weights=problem.weight) <= answer.gap + 1e-7
    assert answer.rate == pytest.approx(best, rel=0.01)


@pytest.mark.parametrize("engine", ["cbc", "highs-ds", "highs-ipm"])
def test_each_lp_engine_finds_the_optimum(engine):
    sample = paper_sample("32_4_6", 2, 10.0)
    problem = problem_of(sample)
    best = oracle.most_throughput(sample, problem.floor)
    assert best < 0.9 * problem.demand.sum()
    assert solve_lp(problem, engine)[0].sum() == pytest.approx(best)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_no_usable_capacity_is_left_over(objective):
    problem = problem_of(paper_sample("32_16_6", 3, 3.0))
    rate = allocate(problem, objective, GNN, most_rounds=2).rate
    held = rate < problem.demand * (1 - 1e-9)
    assert held.any()
    assert (problem.path_min(problem.capacity - problem.link_load(rate))[held] < 1e-4).all()


@pytest.mark.parametrize("factor", [2.0**-20, 2.0**20])
def test_the_unit_of_rate_changes_nothing(factor):
    sample = paper_sample("32_16_6", 4, 2.0)
    rates = ("vm_min", "vm_max", "host_mbps", "uplink_mbps")
    topology = replace(sample.topology, **{n: getattr(sample.topology, n) * factor for n in rates})
    scaled = build_problem(topology, replace(sample.demands, mbps=sample.demands.mbps * factor))
    for objective in OBJECTIVES:
        expected = allocate(problem_of(sample), objective, GNN).rate * factor
        assert allocate(scaled, objective, GNN).rate == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_warm_prices_save_rounds_and_under_fair_so_does_the_gnn(objective):
    rounds = []
    for seed in range(6):
        sample = paper_sample("288_16_50", seed, 1 + 0.4 * seed)
        before = allocate(problem_of(sample), objective, GNN).prices
        demands = drift(sample.demands, 0.1, np.random.default_rng(seed))
        problem = build_problem(sample.topology, demands)
        ways = ({}, {"rule": GNN}, {"rule": GNN, "prices": before})
        rounds.append([allocate(problem, objective, **way).rounds for way in ways])
    fixed, cold, warm = np.sum(rounds, axis=0)
    assert warm < cold < fixed * (1 if objective == "fair" else 1.25)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_fixed_rule_takes_over_from_a_stalled_gnn(objective):
    stalled = LearnedRule(
        {name: np.full(size, np.nan, np.float32) for name, size in SHAPES.items()}
    )
    answer = allocate(problem_of(paper_sample("32_16_6", 5, 3.0)), objective, stalled)
    assert answer.solver == "gnn+prices"
    assert answer.gap <= 5e-3


def test_a_deadline_leaves_one_round_and_an_honest_gap():
    problem = problem_of(paper_sample("32_16_6", 5, 3.0))
    hurried, patient = (allocate(problem, "fair", GNN, None, limit) for limit in (0, math.inf))
    assert hurried.rounds == 1
    assert hurried.gap > 10 * patient.gap
    assert broken_promises(problem, hurried.rate) == []


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_fabric_far_larger_than_any_in_training(objective):
    problem = problem_of(sparse_sample(3000, 300_000, 0))
    answer = allocate(problem, objective, GNN)
    assert (answer.solver, broken_promises(problem, answer.rate)) == ("gnn", [])
    assert answer.gap <= 5e-3


@pytest.mark.parametrize(
    ("src", "dst", "mbps", "cause"),
    [
        ([0], [6], [1], r"demands.dst\[0\] is 6, outside 0 to 5"),
        ([-1], [1], [1], r"demands.src\[0\] is -1"),
        ([0.5], [1], [1], "must hold integers"),
        ([0], [0], [1], "goes to itself"),
        ([0], [4], [1], "joins two tenants"),
        ([0, 1, 0], [2, 2, 2], [1, 1, 1], "from VM 0 to 2 appears twice"),
        ([0], [1], [np.nan], r"demands.mbps\[0\] is nan"),
        ([0], [1], [-1], "is -1, outside"),
        ([0], [1], [1, 2], "has shape"),
    ],
)
def test_bad_demands_never_reach_a_kernel(src, dst, mbps, cause):
    with pytest.raises(InputError, match=cause):
        build_problem(named(SHARED).topology, Demands(*map(np.array, (src, dst, mbps))))


def test_too_many_pairs_are_refused_unread():
    endless = np.broadcast_to(np.int32(0), 10**10)
    with pytest.raises(InputError, match="past the limit of 12,000,000"):
        build_problem(named(SHARED).topology, Demands(endless, endless, endless))


@pytest.mark.slow
def test_after_the_warm_up_no_call_waits_for_a_kernel():
    script = """
from numba.core import event
from fairhose.allocation import answer, problem, solve
from fairhose.fabric.generate import mixed_sample
from fairhose.models.solvers import load_solver
solve.warm_up(gnn := load_solver("gnn"))
with event.install_recorder("numba:compiler_lock") as compiling:
    for s in map(mixed_sample, range(15), [500] * 15):
        for objective in answer.OBJECTIVES:
            gnn(problem.build_problem(s.topology, s.demands, s.routes), objective, None, 9)
assert not compiling.buffer
"""
    subprocess.run([sys.executable, "-c", script], check=True)
