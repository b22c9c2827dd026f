import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.controller.demand.estimates import MARGIN, TRICKLE_MBPS, Estimates, Usage, estimate
from fairhose.fabric.files import parse_fabric
from fairhose.fabric.keys import pair_keys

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


def test_a_steady_pair_is_allocated_its_rate():
    steady = after([8] * 40)
    assert (steady.greedy, steady.mbps) == ([False], pytest.approx([8]))


def test_a_noisy_pair_is_allocated_its_mean():
    assert after([2, 6, 3, 5, 4] * 20).mbps == pytest.approx([4], rel=0.1)


@pytest.mark.parametrize(("sent", "dropped"), [(9.6, 0), (8, 0.05)])
def test_a_pair_at_its_limit_wants_half_as_much_again_and_then_its_maximum(sent, dropped):
    once = seen(after([8] * 9), sent, limit=10, dropped=dropped)
    assert (once.greedy, once.mbps) == ([True], pytest.approx([1.5 * sent / (1 - dropped)]))
    assert seen(once, 15, limit=15).mbps == [MAX]


def test_a_greedy_pair_that_lets_up_is_allocated_what_it_sends():
    assert seen(after([20] * 5, limit=20), 2, limit=20).mbps == pytest.approx([2])


def test_loss_in_the_fabric_does_not_hide_a_pairs_demand():
    assert seen(after([20] * 5, limit=20), 3, limit=20, congested=True).mbps == [MAX]
    assert seen(after([3] * 5), 15, congested=True).mbps == pytest.approx([15 * MARGIN])


def test_a_pair_that_grows_on_an_overbooked_path_is_noticed_without_an_agent():
    steady = after([3] * 5)
    assert seen(steady, 4, congested=True).noticed.all()
    assert not seen(steady, 4).noticed.any()
    assert not seen(steady, 2, congested=True).noticed.any()


def test_a_trickles_noise_is_no_surge():
    assert not seen(after([0.01] * 5), 0.05, congested=True).noticed.any()


def test_a_floods_demand_is_what_it_offers():
    flood = after([10], limit=10, dropped=0.75)
    assert flood.greedy
    assert flood.mbps == pytest.approx([40 * MARGIN])


def test_a_silent_pair_frees_its_rate_and_is_forgotten():
    assert after([9, 3, 7, 5, 0]).mbps == [TRICKLE_MBPS]
    assert len(after([9, 0, 0]).keys) == 1
    assert len(after([9, 0, 0, 0]).keys) == 0


def test_a_pair_that_was_not_measured_is_not_silent():
    before = later = after([[5, 6, 7]] * 9)
    for _ in range(5):
        later = seen(later, 5)
    assert later.mbps[1:].tolist() == before.mbps[1:].tolist()


def test_a_noticed_pair_claims_the_minimum_if_it_starts_and_its_share_if_it_surges():
    noticed = after([[1, 1]] * 3).with_notices(KEYS[1:])
    assert noticed.noticed.tolist() == [False, True, True]
    assert noticed.claims_mbps(TOPOLOGY, [1, 2]) == pytest.approx([MIN / 3, MIN])
    assert not seen(noticed, [1, 2, 3]).noticed.any()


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
def test_whatever_is_measured_an_estimate_lies_between_a_trickle_and_the_maximum(intervals):
    estimates = Estimates.none()
    for interval in intervals:
        estimates = seen(estimates, *interval)
        assert ((estimates.mbps >= TRICKLE_MBPS) & (estimates.mbps <= MAX)).all()
