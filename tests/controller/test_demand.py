import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.controller.demand import MARGIN, TRICKLE_MBPS, Estimates, Usage, estimate
from fairhose.controller.keys import pair_keys
from fairhose.experiments import isolation
from fairhose.fabric.files import parse_fabric

MIN, MAX = 10, 100
TOPOLOGY = parse_fabric(f"""
fabric: {{spines: [s], spine_link: 1Gbps, host_link: 1Gbps, leaves: {{l: [h, i]}}}}
tenants: {{t: {{min: {MIN}Mbps, max: {MAX}Mbps, vms: {{a: h, b: i, c: i, d: i}}}}}}
""").topology
KEYS = pair_keys(np.zeros(3, int), np.arange(1, 4))


def seen(before, sent, limit=MAX, dropped=0.0, congested=False):
    """An interval of the first pair, or of as many as `sent` has rates."""
    columns = np.broadcast_arrays(np.atleast_1d(sent).astype(float), dropped, float(limit))
    keys = KEYS[: len(columns[0])]
    return estimate(before, Usage(keys, *columns), TOPOLOGY, keys if congested else keys[:0])


def after(rates, **conditions):
    estimates = Estimates.none()
    for sent in rates:
        estimates = seen(estimates, sent, **conditions)
    return estimates


def test_a_steady_pair_is_allocated_its_rate_with_a_margin_on_top():
    steady = after([8] * 40)
    assert steady.mbps == pytest.approx([8])
    assert steady.mbps + steady.burst_mbps == pytest.approx([8 * MARGIN], rel=0.01)


def test_a_margin_that_the_minimum_cannot_cover_is_allocated():
    steady = after([90] * 40, limit=1000)
    assert [*steady.burst_mbps, *steady.mbps] == pytest.approx([MIN, 90 * MARGIN - MIN])


def test_a_noisy_pair_is_allocated_its_mean_and_has_room_for_its_bursts():
    noisy = after([2, 6, 3, 5, 4] * 20)
    assert noisy.mbps == pytest.approx([4], rel=0.1)
    assert noisy.mbps + noisy.burst_mbps > 6 * MARGIN


@pytest.mark.parametrize(("sent", "dropped"), [(9.6, 0), (8, 0.05)])
def test_a_pair_at_its_limit_is_greedy_at_once(sent, dropped):
    held = seen(after([8] * 9), sent, limit=10, dropped=dropped)
    assert (held.greedy, held.mbps, held.burst_mbps) == ([True], [MAX], [0])


def test_a_noisy_pair_must_reach_its_limit_twice():
    once = seen(after([2, 6, 3, 5, 4] * 20), 10, limit=10)
    assert once.mbps == [15]
    assert seen(once, 15, limit=15).mbps == [MAX]


def test_a_greedy_pair_stays_so_through_a_dip_but_not_once_it_lets_up():
    greedy = after([20] * 5, limit=20)
    assert seen(greedy, 18.4, limit=20).mbps == [MAX]
    assert seen(greedy, 2, limit=20).mbps == pytest.approx([2])


def test_loss_in_the_fabric_does_not_hide_a_pairs_demand():
    assert seen(after([20] * 5, limit=20), 3, limit=20, congested=True).mbps == [MAX]
    assert seen(after([3]), 15, congested=True).mbps == [MAX]
    assert seen(after([8] * 20), 1, congested=True).mbps == [MIN]
    assert seen(after([8] * 20), 1).mbps < 2


def test_a_floods_demand_is_what_it_offers():
    flood = after([10], limit=10, dropped=0.75)
    assert flood.greedy
    assert flood.mbps == pytest.approx([40 * MARGIN])


def test_a_limit_below_the_known_demand_is_no_sign_of_more():
    cut = seen(after([30] * 20), 20, limit=20)
    assert cut.mbps == pytest.approx([30])
    assert seen(cut, 29, limit=29).mbps == [MAX]  # granted, though its limit was left a little low


def test_a_silent_pair_frees_its_rate_and_is_forgotten():
    assert after([9, 3, 7, 5, 0]).mbps == [TRICKLE_MBPS]
    assert len(after([9, 0, 0]).keys) == 1
    assert len(after([9, 0, 0, 0]).keys) == 0


def test_a_pair_that_was_not_measured_is_not_silent():
    before = later = after([[5, 6, 7]] * 9)
    for _ in range(5):
        later = seen(later, 5)
    assert later.mbps[1:].tolist() == before.mbps[1:].tolist()
    assert later.burst_mbps[1:].tolist() == before.burst_mbps[1:].tolist()


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.lists(st.floats(0, 200), min_size=3, max_size=3),
            st.floats(TRICKLE_MBPS, 200),
            st.floats(0, 1),
            st.booleans(),
        ),
        max_size=12,
    )
)
def test_whatever_is_measured_a_vms_room_for_bursts_stays_within_its_minimum(intervals):
    estimates = Estimates.none()
    for interval in intervals:
        estimates = seen(estimates, *interval)
        assert (np.isfinite(estimates.mbps) & (estimates.mbps > 0)).all()
        assert (estimates.burst_mbps >= 0).all()
        assert estimates.burst_mbps.sum() <= MIN * (1 + 1e-9)


def test_a_large_pair_with_a_noisy_past_is_given_its_margin_and_on_a_full_link_its_share():
    """Otherwise a flood fills the link, and TCP never gets to show that it wants more."""
    topology = parse_fabric(isolation.BOTTLENECK).topology
    keys, estimates = np.array([1], np.int64), Estimates.none()
    for mbps in (3, 11, 2, 12, 3, 10):
        usage = Usage(keys, np.array([mbps], float), np.zeros(1), np.array([40.0]))
        estimates = estimate(estimates, usage, topology, keys[:0])
    assert estimates.mbps[0] >= 11
    assert estimate(estimates, usage, topology, keys).mbps[0] >= isolation.GOLD_MIN_MBPS
