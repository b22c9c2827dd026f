"""Every answer keeps the three promises, whatever the solver, its weights or its prices hold."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.allocation.answer import OBJECTIVES, SOLVERS
from fairhose.allocation.problem import build_problem
from fairhose.allocation.promises import broken_promises
from fairhose.allocation.solve import allocate, settle
from fairhose.fabric.generate import mixed_sample, paper_sample
from fairhose.models.prices.rule import SHAPES, LearnedRule
from fairhose.models.solvers import load_solver
from tests.allocation.oracle import assert_promises
from tests.allocation.shapes import named, small_samples

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
objectives = st.sampled_from(OBJECTIVES)
NONSENSE = [np.nan, np.inf, -np.inf, 0.0, -1.0, 3e38]
ONE_LINK = """
fabric: {spines: [s1, s2], spine_link: 10Mbps, host_link: 100Mbps, leaves: {l: [h], m: [i]}}
tenants:
  one: {min: 12Mbps, max: 50Mbps, vms: {a: h, b: i, e: i}}
  two: {min: 4Mbps, max: 50Mbps, vms: {c: h, d: i}}
"""


def problem_of(sample, headroom=0.0):
    return build_problem(sample.topology, sample.demands, sample.routes, headroom)


@st.composite
def wild_rules(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    scale, spoilt = draw(st.sampled_from([0.3, 3, 1e20])), draw(st.sampled_from([0, 0.002, 1]))
    nonsense = draw(st.sampled_from(NONSENSE))
    return LearnedRule(
        {
            name: np.where(
                rng.random(shape) < spoilt, nonsense, rng.normal(0, scale, shape)
            ).astype(np.float32)
            for name, shape in SHAPES.items()
        }
    )


@seeded
@given(small_samples(), objectives, st.sampled_from(["gnn", "prices", "greedy", "lp-highs"]))
def test_on_any_admitted_fabric(sample, objective, solver):
    problem = problem_of(sample)
    answer = load_solver(solver)(problem, objective, None, math.inf)
    assert_promises(sample, answer.rate)
    assert broken_promises(problem, answer.rate) == []
    assert answer.shortfall_mbps == 0
    assert 0 <= answer.gap < math.inf


@seeded
@given(small_samples(), objectives, wild_rules(), st.sampled_from([1, 3, 10, 60]))
def test_with_random_or_nan_weights(sample, objective, rule, rounds):
    answer = allocate(problem_of(sample), objective, rule, most_rounds=rounds)
    assert_promises(sample, answer.rate)
    assert np.isfinite(answer.prices).all()


@settings(seeded, max_examples=30)
@given(st.integers(0, 999), objectives, wild_rules(), st.sampled_from([2, 10]))
def test_with_random_or_nan_weights_on_crowded_fabrics(seed, objective, rule, rounds):
    sample = paper_sample("8_16_6", seed, 3.0)
    answer = allocate(problem_of(sample), objective, rule, most_rounds=rounds)
    assert_promises(sample, answer.rate)


@seeded
@given(small_samples(), objectives, st.randoms(use_true_random=True))
def test_from_any_proposed_rates_or_prices(sample, objective, random):
    problem = problem_of(sample)
    rates = np.array(random.choices([*NONSENSE, 1.0, 1e4], k=len(problem.demand)))
    prices = np.array(random.choices([random.choice(NONSENSE), 0.1, 1e5], k=len(problem.capacity)))
    assert_promises(sample, settle(problem, objective, rates, prices, "any").rate)
    assert_promises(sample, allocate(problem, objective, prices=prices).rate)


@seeded
@given(small_samples(failures=True), objectives, st.sampled_from([0.0, 0.05]))
def test_capacity_holds_when_the_minimums_do_not_fit(sample, objective, headroom):
    problem = problem_of(sample, headroom)
    answer = load_solver("gnn")(problem, objective, None, math.inf)
    assert_promises(sample, answer.rate, minimums_fit=answer.shortfall_mbps == 0)
    assert broken_promises(problem, answer.rate) == []


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_stands_behind_the_repair(solver):
    samples = [named(ONE_LINK), named(ONE_LINK, a_b=0), paper_sample("32_4_6", 1, 3.0)]
    for sample in (*samples, *(mixed_sample(seed, 200) for seed in range(6))):
        answer = load_solver(solver)(problem_of(sample), "throughput", None, math.inf)
        assert_promises(sample, answer.rate, minimums_fit=answer.shortfall_mbps == 0)


def test_floors_shrink_in_proportion_on_a_failed_link():
    sample = named(ONE_LINK, a_b=50, c_d=50, b_e=30)
    failed = replace(sample.topology, uplink_mbps=np.array([[10.0, 0], [10, 10]]))
    answer = allocate(build_problem(failed, sample.demands))
    assert answer.rate == pytest.approx([7.5, 2.5, 30])
    assert answer.shortfall_mbps == pytest.approx(6)


@pytest.mark.parametrize(("headroom", "rates"), [(0.1, [13.5, 4.5]), (0.5, [12, 4])])
def test_headroom_never_costs_a_floor(headroom, rates):
    problem = problem_of(named(ONE_LINK, a_b=50, c_d=50), headroom)
    assert allocate(problem).rate == pytest.approx(rates, rel=1e-3)


@pytest.mark.parametrize(
    ("rate", "fault"),
    [
        ([12, 2, 4], "pair 1 has a rate above its demand"),
        ([16, 1, 4], "a load above its capacity"),
        ([15, 1, 3], "pair 2 has a rate below its floor"),
        ([7, 1, 4], "pair 0 has unmet demand while both its ends are below"),
        ([np.nan, 1, 4], "non-finite"),
        ([11, 1], "2 rates for 3 pairs"),
    ],
)
def test_the_check_names_each_broken_promise(rate, fault):
    problem = problem_of(named(ONE_LINK, a_b=50, a_e=1, c_d=50))
    assert broken_promises(problem, np.array([11.0, 1, 4])) == []
    assert fault in broken_promises(problem, np.array(rate, float))[0]
