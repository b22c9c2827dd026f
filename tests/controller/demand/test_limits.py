"""Grants and limits, as the loop makes them for known demands."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.controller import loop
from fairhose.controller.demand.estimates import MARGIN, TRICKLE_MBPS, Estimates
from fairhose.fabric.files import parse_fabric
from fairhose.fabric.keys import ends, pair_keys

FABRIC = parse_fabric("""
fabric: {spines: [s], spine_link: 100Mbps, host_link: 1Gbps, leaves: {l: [h], m: [i]}}
tenants:
  big: {min: 30Mbps, max: 200Mbps, vms: {a: h, b: i, c: i, d: h}}
  small: {min: 10Mbps, max: 200Mbps, vms: {x: h, y: i}}
  free: {vms: {p: h, q: i}}
""")
PAIRS = [src + dst for vms in ("abcd", "xy", "pq") for src in vms for dst in vms if src != dst]
BOTH_MODES = pytest.mark.parametrize("coloured", [True, False])


def planned(demands, before=None, coloured=True, topology=FABRIC.topology):
    """`demands` names a pair by its two VMs' letters. A pair that wants 200 is greedy."""
    names = sorted(demands, key=PAIRS.index)
    src, dst = np.array([[FABRIC.vm_index[n[end]] for n in names] for end in (0, 1)], np.int32)
    mbps = np.array([demands[name] for name in names], float)
    estimates = replace(Estimates.known(pair_keys(src, dst), mbps), greedy_for=9.0 * (mbps == 200))
    state = replace(before or loop.State.start(topology, coloured), estimates=estimates)
    return loop.replan(state, loop.local_rule, loop.Policy(headroom=0, coloured=coloured))


def named(state, column="mbps"):
    names = (FABRIC.vms[s] + FABRIC.vms[t] for s, t in zip(*ends(state.limits.keys), strict=True))
    return dict(zip(names, getattr(state.limits, column), strict=True))


def grants(state):
    return named(state, "grant_mbps")


def near(**mbps):
    return pytest.approx(mbps, rel=0.005)


def test_with_colours_each_pair_may_borrow_all_that_is_left_and_without_they_divide_it():
    assert named(planned({"ab": 40, "xy": 20})) == near(ab=80, xy=60)
    assert named(planned({"ab": 40, "xy": 20}, coloured=False)) == near(ab=70, xy=30)


@BOTH_MODES
def test_a_quiet_pair_has_its_minimum_as_its_grant_and_within_its_limit(coloured):
    state = planned({"ab": 1, "xy": 200}, coloured=coloured)
    assert (grants(state), named(state)) == (near(ab=30, xy=10), near(ab=30, xy=99))


@BOTH_MODES
def test_a_served_pair_has_a_margin_and_one_that_is_cut_has_none(coloured):
    assert named(planned({"ab": 40, "xy": 200}, coloured=coloured)) == near(ab=40 * MARGIN, xy=60)
    assert named(planned({"ab": 90, "xy": 200}, coloured=coloured)) == near(ab=75, xy=25)


def test_a_small_change_leaves_a_limit_alone():
    before = planned({"ab": 50, "xy": 200})
    assert named(planned({"ab": 49.9, "xy": 200}, before))["xy"] == named(before)["xy"]
    assert named(planned({"ab": 51, "xy": 200}, before))["xy"] == pytest.approx(49, rel=0.002)


def test_grants_and_limits_that_a_failure_shrank_stay_shrunk():
    state = planned({"ab": 200, "xy": 200}, topology=FABRIC.topology_with({("l", "s"): 20.0}))
    assert (grants(state), named(state)) == (near(ab=15, xy=5), near(ab=15, xy=5))


def test_a_large_pair_beside_a_trickle_is_granted_nearly_all_of_the_minimum():
    assert grants(planned({"ab": 200, "ac": 0.1})) == near(ab=29.9, ac=0.1)


@BOTH_MODES
def test_a_silent_pair_keeps_its_grant_until_another_needs_it(coloured):
    state = planned({"ab": 200}, coloured=coloured)
    state = planned({"xy": 200}, state, coloured)
    assert grants(state) == near(ab=30, xy=10)
    state = planned({"ac": 5}, state, coloured)
    assert grants(state) == near(ab=25, ac=5, xy=10)
    assert grants(planned({"db": 200}, state, coloured))["ab"] == 0


def test_without_colours_the_room_for_bursts_towards_a_vm_adds_up_to_its_minimum():
    steady = planned({"ab": 1, "db": 1, "xy": 200}).estimates
    forecast = steady.forecast.after(np.array([20.0, 20, 200]))
    state = loop.State.start(FABRIC.topology)
    state = replace(state, estimates=replace(steady, forecast=forecast))
    limits = named(loop.replan(state, loop.local_rule, loop.Policy(headroom=0)))
    assert limits["ab"] + limits["db"] == pytest.approx(2 + 30)


def test_a_noticed_pair_is_granted_its_part_at_once_and_only_once():
    policy, state = loop.Policy(coloured=True), planned({"ab": 200})
    key = pair_keys(np.array([0]), np.array([2]))
    state = loop.replan(loop.with_notices(state, key, policy), loop.local_rule, policy)
    assert grants(state) == near(ab=15, ac=15)
    assert loop.with_notices(state, key, policy) is state


def test_new_pairs_may_borrow_with_colours_and_without_cannot_swamp_a_receiver():
    def common_mbps(coloured):
        unlisted = planned({"ab": 20}, coloured=coloured).limits.unlisted_mbps
        return dict(zip(FABRIC.vms, unlisted, strict=True))

    assert [common_mbps(True)[vm] for vm in "adxp"] == pytest.approx([80] * 4)
    safe = common_mbps(False)
    assert safe["a"] + safe["c"] + safe["d"] == pytest.approx(0.05 * 30)
    assert (safe["x"], safe["p"]) == (10, TRICKLE_MBPS)


@BOTH_MODES
def test_a_best_effort_tenant_has_no_grant_fills_an_idle_link_and_is_not_starved(coloured):
    alone = planned({"pq": 200}, coloured=coloured)
    assert (grants(alone), named(alone)) == ({"pq": 0}, near(pq=100))
    crowded = planned({"ab": 200, "xy": 200, "pq": 200}, coloured=coloured)
    assert named(crowded)["pq"] == pytest.approx(100 * 2.5 / 42.5, rel=0.02)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(
        st.dictionaries(st.sampled_from(PAIRS), st.floats(0.01, 200) | st.just(200), min_size=1),
        min_size=1,
        max_size=5,
    ),
    st.booleans(),
)
def test_grants_cover_the_floors_and_add_up_to_at_most_each_minimum(intervals, coloured):
    state, vm_min = None, FABRIC.topology.vm_min
    for demands in intervals:
        state = planned(demands, state, coloured)
        limits, granted = state.limits, grants(state)
        assert (limits.mbps >= limits.grant_mbps).all()
        for end in ends(limits.keys):
            assert (np.bincount(end, limits.grant_mbps, len(vm_min)) <= vm_min * (1 + 1e-9)).all()
        for pair, mbps in demands.items():
            sharing = max(sum(other[end] == pair[end] for other in demands) for end in (0, 1))
            share = vm_min[FABRIC.vm_index[pair[0]]] / sharing
            assert granted[pair] >= min(mbps, share) * (1 - 1e-6)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(30, 200), st.floats(10, 200)), min_size=1, max_size=6))
def test_without_colours_limits_pass_the_link_only_by_the_margins(demands):
    state = None
    for big, small in demands:
        state = planned({"ab": big, "xy": small}, state, coloured=False)
        assert (state.limits.mbps >= [30, 10]).all()
        assert 0.8 * 100 <= state.limits.mbps.sum() <= 1.1 * MARGIN * 100
