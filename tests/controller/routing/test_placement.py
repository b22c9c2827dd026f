"""The routes that need no approval, on random fabrics of two and three tiers."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.allocation.problem import build_problem
from fairhose.controller.routing import placement
from fairhose.controller.routing.refit import fit_floors
from fairhose.fabric.generate import mixed_sample
from fairhose.fabric.topology import Routes, Topology

seeded = settings(max_examples=60, deadline=None, derandomize=True)
seeds = st.integers(0, 10**6)


def placed(seed):
    sample = mixed_sample(seed, most_pairs=300)
    t, demands = sample.topology, sample.demands
    return (
        t,
        demands,
        placement.routes_for(t, demands.src, demands.dst, placement.no_routes(t.planes)),
    )


def up(t, routes):
    return placement.planes_up(t, t.host_leaf[routes.src_host], t.host_leaf[routes.dst_host])


def assert_installable(t, routes):
    assert (routes.share.sum(axis=1) == 1).all()
    assert (routes.share >= 0).all()
    assert (routes.share * placement.BUCKETS % 1 == 0).all()
    reachable = up(t, routes).any(axis=1)
    assert not (routes.share * ~up(t, routes))[reachable].any()


def fitted(needed, spine_mbps):
    """Pairs of hosts from one leaf to another, all on the first spine at the start."""
    pairs, none = len(needed), np.empty(0)
    t = Topology(
        *(none,) * 4,
        host_leaf=np.repeat([0, 1], pairs).astype(np.int32),
        host_mbps=np.full(2 * pairs, 100.0),
        leaf_pod=np.zeros(2, np.int32),
        uplink_mbps=np.array([spine_mbps] * 2, float),
        core_mbps=np.zeros((1, len(spine_mbps))),
    )
    src = np.arange(pairs, dtype=np.int32)
    routes = Routes(src, src + pairs, np.eye(len(spine_mbps))[np.zeros(pairs, int)])
    return routes, fit_floors(t, routes, np.array(needed, float))


@seeded
@given(seeds)
def test_new_pairs_are_pinned_to_a_plane_that_is_up_and_old_ones_stay(seed):
    t, demands, routes = placed(seed)
    assert_installable(t, routes)
    assert (routes.share.max(axis=1, initial=0) == 1).all()

    spread = placement.repaired(t, replace(routes, share=placement.in_buckets(routes.share + 1)))
    earlier = Routes(*(column[::2] for column in vars(spread).values()))
    later = placement.routes_for(t, demands.src, demands.dst, earlier)
    assert np.array_equal(later.share[::2], earlier.share)
    assert np.array_equal(later.share[1::2], routes.share[1::2])


@seeded
@given(seeds)
def test_a_repair_moves_only_the_routes_that_a_failure_broke(seed):
    t, _, routes = placed(seed)
    rng = np.random.default_rng(seed)
    uplinks, core = (mbps * (rng.random(mbps.shape) > 0.2) for mbps in (t.uplink_mbps, t.core_mbps))
    failed = replace(t, uplink_mbps=uplinks, core_mbps=core)
    mended = placement.repaired(failed, routes)
    assert_installable(failed, mended)
    whole = ~(routes.share * ~up(failed, routes)).any(axis=1)
    assert np.array_equal(mended.share[whole], routes.share[whole])


@seeded
@given(seeds, st.floats(0.5, 3))
def test_fitting_floors_never_adds_overload_as_the_allocator_counts_it(seed, pressure):
    t, demands, routes = placed(seed)

    def overload(routes, mbps):
        problem, trunks = build_problem(t, demands, routes), 2 * (len(t.vm_max) + len(t.host_mbps))
        return np.maximum(problem.link_load(mbps) - problem.capacity, 0)[trunks:].sum()

    crossing = placement.host_pairs(t, demands.src, demands.dst)[1]
    mbps = crossing * pressure * t.uplink_mbps.sum() / max(2 * crossing.sum(), 1)
    needed = placement.per_route(t, routes, demands.src, demands.dst, mbps)
    after = fit_floors(t, routes, needed)
    assert_installable(t, after)
    assert after is routes or overload(after, mbps) < overload(routes, mbps)


@seeded
@given(
    st.lists(st.floats(0.05, 1), min_size=1, max_size=12),
    st.lists(st.floats(2, 20), min_size=2, max_size=4),
    st.floats(0.5, 0.97),
)
def test_floors_that_fit_the_spines_together_are_made_to_fit(parts, spine_mbps, fill):
    needed = np.array(parts) / sum(parts) * fill * sum(spine_mbps)
    load = needed @ fitted(needed, spine_mbps)[1].share
    assert (load <= np.array(spine_mbps) + needed.max() / 100).all()


@pytest.mark.parametrize(("needed", "splits"), [([6, 6], 0), ([15], 1), ([6, 6, 6], 1)])
def test_a_pair_is_split_only_where_no_pinning_carries_it(needed, splits):
    share = fitted(needed, [10, 10])[1].share
    assert (needed @ share <= 10).all()
    assert (share.max(axis=1) < 1).sum() == splits


@pytest.mark.parametrize(("needed", "spine_mbps"), [([4, 5], [10, 10]), ([8, 8], [10, 0])])
def test_routes_stay_where_moving_them_gains_nothing(needed, spine_mbps):
    before, after = fitted(needed, spine_mbps)
    assert after is before


@seeded
@given(st.lists(st.sampled_from([0, 0.01, 0.3, 1, 1, 7]), min_size=1, max_size=16).filter(any))
def test_rounding_to_buckets_overshoots_little_even_on_the_slowest_plane(weights):
    (share,), exact = (
        placement.in_buckets(np.array([weights], float)),
        np.divide(weights, sum(weights)),
    )
    assert share.sum() == 1
    assert (share <= exact * (1 + 1e-9 + (len(weights) - 1) / placement.BUCKETS)).all()


def test_the_rounding_of_several_routes_cancels():
    assert placement.in_buckets(np.ones((12, 12))).sum(axis=0).tolist() == [1] * 12
