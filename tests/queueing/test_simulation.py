"""The packet simulator against queueing formulas."""

from dataclasses import replace

import numpy as np
import pytest

from fairhose.errors import InputError
from fairhose.queueing.formulas import mm1k, predict_mm1k
from fairhose.queueing.network import Flows, Network, Scheduler, Source, side_by_side
from fairhose.queueing.simulation import PERCENTILES, simulate

RUN = 400_000.0  # links send one unit packet in one unit of time


def link(**settings):
    return Network.of([1.0], **{"buffer_packets": 10_000} | settings)


def flows(*loads, **settings):
    return Flows.of(loads, [[0]] * len(loads), **{"packet_bits": 1} | settings)


def classes(*loads, **settings):
    return flows(*loads, traffic_class=range(len(loads)), **settings)


@pytest.mark.parametrize("sizes", [{1.0: 1}, {0.3: 1, 1.7: 1}, {0.5: 8, 1.0: 1, 5.0: 1}])
def test_fifo_follows_pollaczek_khinchine(sizes):
    traffic = flows(0.5, 0.15, 0.05, sizes=[sizes])
    seen = simulate(link(), traffic, RUN)
    wait = 0.7 * traffic.size_moment(2) / (2 * 0.3)
    assert seen.delay_s == pytest.approx(1 + wait, rel=0.04)
    assert seen.sent_bits / RUN == pytest.approx(traffic.rate_bps, rel=0.03)


def test_jitter_follows_takacs():
    wait = 0.6 / (2 * 0.4)
    seen = simulate(link(), flows(0.6), RUN)
    assert seen.jitter_s[0] ** 2 == pytest.approx(wait**2 + 0.6 / (3 * 0.4), rel=0.04)


def test_strict_priority_follows_cobham():
    loads = np.array([0.2, 0.3, 0.25])
    seen = simulate(link(scheduler=Scheduler.PRIORITY, weights=[1] * 3), classes(*loads), RUN)
    through = loads.cumsum()
    wait = loads.sum() / 2 / ((1 - through) * (1 - through + loads))
    assert seen.hop_wait_s == pytest.approx(wait, rel=0.03)


@pytest.mark.parametrize("load", [0.8, 1.0, 1.5])
def test_finite_buffer_follows_mm1k(load):
    # Each size is the mean of one of 64 equally likely slices of the exponential distribution.
    left = np.linspace(1, 0, 65)
    sizes = 64 * -np.diff(left * (1 - np.log(left + 1e-300)))
    traffic, network = flows(load, sizes=[dict.fromkeys(sizes, 1)]), link(buffer_packets=4)
    seen, expected = simulate(network, traffic, RUN), predict_mm1k(network, traffic)
    assert seen.delay_s == pytest.approx(expected.delay_s, rel=0.01)
    assert seen.loss == pytest.approx(expected.loss, rel=0.03)


def test_mm1k_agrees_with_its_balance_equations():
    for load in (0.0, 0.5, 1.0, 3.0):
        odds = load ** np.arange(6.0) / (load ** np.arange(6.0)).sum()
        loss, sojourn = mm1k(np.array([load]), np.array([5.0]))
        assert loss[0] == pytest.approx(odds[-1], abs=1e-4)
        assert sojourn[0] == pytest.approx(odds[:-1] @ np.arange(1, 6) / odds[:-1].sum(), abs=1e-3)


@pytest.mark.parametrize("scheduler", [Scheduler.WFQ, Scheduler.DRR, Scheduler.VIRTUAL_CLOCK])
def test_weights_share_what_a_light_class_leaves(scheduler):
    network = replace(
        link(scheduler=scheduler, weights=[5, 3, 1], buffer_packets=50), round_bits=np.array([9.0])
    )
    sizes = {"packet_bits": [1, 0.4, 1.3]}
    seen = simulate(network, classes(0.2, 1, 1, **sizes), RUN / 4)
    carried = seen.delivered * sizes["packet_bits"] / seen.duration_s
    assert carried == pytest.approx([0.2, 0.6, 0.2], rel=0.02)


@pytest.mark.parametrize("scheduler", list(Scheduler))
def test_every_scheduler_conserves_work(scheduler):
    network = replace(link(scheduler=scheduler, weights=[6, 3, 1]), round_bits=np.array([20.0]))
    seen = simulate(network, classes(0.1, 0.2, 0.4), RUN)
    assert seen.hop_wait_s @ [0.1, 0.2, 0.4] == pytest.approx(0.7**2 / (2 * 0.3), rel=0.03)


def test_virtual_clock_punishes_past_use_and_wfq_does_not():
    """Class 0 has long used more than its half, so its Virtual Clock tags lie far ahead."""
    waits = {
        scheduler: simulate(link(scheduler=scheduler, weights=[1, 1]), classes(0.6, 0.2), RUN)
        for scheduler in (Scheduler.WFQ, Scheduler.VIRTUAL_CLOCK)
    }
    as_top_priority = 0.8 / 2 / (1 - 0.2)
    assert waits[Scheduler.VIRTUAL_CLOCK].hop_wait_s[1] == pytest.approx(as_top_priority, rel=0.02)
    assert waits[Scheduler.WFQ].hop_wait_s[1] > 1.2 * as_top_priority


def test_token_bucket_forgives_its_burst():
    """The wait is that of M/D/1 less the burst. Up to one packet, P(W <= t) = (1 - r) e^(r t)."""
    seen = simulate(link(burst_bits=1), flows(0.8), 4 * RUN)
    assert seen.delay_s[0] == pytest.approx(2 - 1 + 0.2 * np.expm1(0.8) / 0.8, rel=0.03)


def test_propagation_does_not_change_the_jitter_of_a_fast_link():
    traffic = Flows.of(80e9, [[0]])
    near, far = (
        simulate(Network.of([100e9], propagation_s=s), traffic, 0.02, warm_up_s=0.11)
        for s in (0, 0.1)
    )
    assert far.jitter_s == pytest.approx(near.jitter_s, rel=0.05)
    assert far.delay_s == pytest.approx(near.delay_s + 0.1, abs=1e-7)


def test_an_idle_path_takes_transmission_and_propagation():
    network = Network.of([10, 5, 10], propagation_s=[7, 0, 11], burst_bits=[0, 0, 1])
    traffic = Flows.of([2, 1], [[0, 1, 2], []], packet_bits=1, source=Source.CONSTANT)
    seen = simulate(network, traffic, 1000, percentiles=True)
    assert seen.delay_s == pytest.approx([18.3, 0])
    assert seen.percentiles_s[0] == pytest.approx(18.3, rel=1e-3)
    assert seen.mean_log_delay[0] == pytest.approx(np.log(18.3))


def test_percentiles_follow_the_md1_distribution():
    seen = simulate(link(), flows(0.5), RUN, percentiles=True)
    found = dict(zip(PERCENTILES, seen.percentiles_s[0], strict=True))
    assert found[20] == pytest.approx(1)
    assert found[80] == pytest.approx(1 + np.log(0.8 / 0.5) / 0.5, rel=0.015)


def test_a_buffer_in_bits_holds_whole_packets():
    network = link(buffer_packets=np.inf, buffer_bits=5.5)
    assert simulate(network, flows(50), 2000, warm_up_s=50).delay_s[0] == pytest.approx(6, abs=0.05)


def test_sources_keep_their_rate_and_differ_in_burstiness():
    traffic = Flows.of(
        0.4,
        [[0], [1], [2], [3]],
        source=list(Source),
        on_s=30,
        off_s=60,
        sizes=[{0.5: 1, 1.5: 1}],
    )
    seen = simulate(Network.of([1] * 4, buffer_packets=10_000), traffic, RUN)
    assert seen.sent_bits / RUN == pytest.approx(0.4, rel=0.04)
    poisson, constant, on_off, shaped = seen.hop_wait_s
    assert constant == shaped == 0
    assert on_off > 10 * poisson > 0


def test_the_cap_applies_to_each_packet():
    capped = simulate(link(), flows(0.5), RUN, delay_cap_s=2).delay_s[0]
    assert capped == pytest.approx(2 - 0.5 * np.expm1(0.5) / 0.5, rel=0.005)


def test_the_seed_decides_the_run():
    first, again, other = (simulate(link(), flows(0.5), 1000, seed=s).delay_s for s in (1, 1, 2))
    assert first == again != other


def test_networks_side_by_side_do_not_meet():
    priority = link(scheduler=Scheduler.PRIORITY, weights=[1, 1])
    parts = [(link(), flows(0.5, sizes=[{0.3: 1, 1.7: 1}])), (priority, classes(0.3, 0.3))]
    apart = np.concatenate([simulate(*part, RUN).delay_s for part in parts])
    assert simulate(*side_by_side(parts), RUN).delay_s == pytest.approx(apart, rel=0.02)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: Network.of([1, 0]), "link 1: rate_bps is 0"),
        (lambda: link(buffer_packets=np.inf), "finite buffer"),
        (lambda: link(burst_bits=[1, 2]), "burst_bits needs one number"),
        (lambda: flows(np.nan), "flow 0: rate_bps is nan"),
        (lambda: flows(1, source=Source.ON_OFF), "positive on_s"),
        (lambda: simulate(link(), Flows.of(1, [[0], [0, 3]]), 1), "flow 1: link 3 is not among"),
        (lambda: simulate(link(), classes(1, 1), 1), "flow 1: traffic_class"),
        (lambda: simulate(link(), flows(1), 1e12), "the limit is"),
        (lambda: simulate(link(), flows(1), np.nan), "duration must be positive"),
    ],
)
def test_bad_input_is_refused(attempt, cause):
    with pytest.raises(InputError, match=cause):
        attempt()
