"""Pairs that load physical links by more than their rates."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.allocation.answer import OBJECTIVES
from fairhose.allocation.problem import build_problem, with_overhead
from fairhose.allocation.promises import broken_promises
from fairhose.errors import InputError
from fairhose.models.solvers import load_solver
from tests.allocation.oracle import cables
from tests.allocation.shapes import named, small_samples

ONE_LINK = """
fabric: {spines: [s], spine_link: 20Mbps, host_link: 100Mbps, leaves: {l: [h], m: [i]}}
tenants:
  one: {min: 5Mbps, max: 50Mbps, vms: {a: h, b: i}}
  two: {min: 5Mbps, max: 50Mbps, vms: {c: h, d: i}}
"""


def plain(sample):
    return build_problem(sample.topology, sample.demands, sample.routes)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(
    st.booleans().flatmap(small_samples),
    st.sampled_from(OBJECTIVES),
    st.sampled_from(["gnn", "prices", "greedy", "lp-highs"]),
    st.integers(0, 99),
)
def test_every_solver_fits_the_cables_and_no_floor_pays_for_another(
    sample, objective, solver, seed
):
    bare, t = plain(sample), sample.topology
    overhead = np.random.default_rng(seed).choice([0, 0, 0.05, 0.2, 4], len(bare.demand))
    problem = with_overhead(bare, overhead)
    rate = load_solver(solver)(problem, objective, None, math.inf).rate
    assert broken_promises(problem, rate) == []
    assert (rate * (1 + overhead) >= bare.floor * (1 - 1e-9)).all()

    unlimited = replace(t, vm_max=np.full(len(t.vm_max), np.inf))
    uses, mbps = cables(unlimited, sample.demands, sample.routes)
    assert (uses @ (rate * (1 + overhead)) <= mbps * (1 + 1e-7)).all()
    for end in (bare.src, bare.dst):
        assert (np.bincount(end, rate, len(t.vm_max)) <= t.vm_max * (1 + 1e-7)).all()


def test_equals_share_a_link_equally_with_their_overhead_counted():
    problem = with_overhead(plain(named(ONE_LINK, a_b=50, c_d=50)), np.array([0.25, 0]))
    assert load_solver("gnn")(problem, "fair", None, math.inf).rate == pytest.approx(
        [8, 10], rel=0.005
    )
    assert broken_promises(problem, np.array([10.0, 10.0]))


@pytest.mark.parametrize("overhead", [[0.1], [0.1, -0.1], [0.1, np.nan], [0.1, 6]])
def test_bad_overheads_are_refused(overhead):
    with pytest.raises(InputError, match="overhead"):
        with_overhead(plain(named(ONE_LINK, a_b=50, c_d=50)), np.array(overhead))
