from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.controller.forecast import Forecast
from fairhose.experiments import scenario_forecast as scores
from fairhose.simulator.traces import load_matrices
from tests.simulator.scenes import TRACE


def after(rates):
    forecast = Forecast.blank(rates.shape[1])
    for sent in rates:
        forecast = forecast.after(sent)
    return forecast


def beats_the_mean_of(window, rates):
    peer = partial(scores.moving_average, window)
    steps = (1.0, *scores.STEPS)
    return [scores.error(scores.predicted, rates, s) < scores.error(peer, rates, s) for s in steps]


@pytest.mark.skipif(not TRACE.exists(), reason=f"no trace at {TRACE}")
@pytest.mark.parametrize("window", [10, 20, 40])
def test_on_facebooks_trace_it_beats_a_moving_average_also_after_steps(window):
    assert all(beats_the_mean_of(window, scores.pair_rates(load_matrices(TRACE))))


def test_on_noise_that_it_was_not_tuned_for_it_beats_a_mean_of_fifteen():
    assert all(beats_the_mean_of(15, np.random.default_rng(0).gamma(9, 1, (600, 40))))


def test_the_moving_average_is_one():
    averages = scores.moving_average(2, np.array([[2.0], [4], [8], [0]]))
    assert averages.ravel().tolist() == [2, 3, 6, 4]


@pytest.mark.parametrize("rate", [0, 2, 5, 15, 1000])
def test_a_steady_pairs_step_is_followed_at_once(rate):
    assert after(np.array([[10.0]] * 30 + [[rate]])).mbps() == pytest.approx([rate])


def test_one_burst_of_a_noisy_pair_moves_it_little():
    rates = np.random.default_rng(1).gamma(9, 1, (100, 200))
    moved = after(np.vstack([rates, np.full(200, 15)])).mbps() / after(rates).mbps()
    assert np.median(moved) < 1.05


def test_the_mean_and_the_upper_bound_fit_the_scatter():
    rates = np.random.default_rng(2).gamma(4, 2.5, (101, 2000))
    forecast = after(rates[:-1])
    assert forecast.mean_mbps.mean() == pytest.approx(10, rel=0.03)
    assert 0 < (rates[-1] > forecast.mbps(4)).mean() < 0.01


def test_a_pair_that_was_not_measured_keeps_its_forecast():
    forecast = after(np.full((9, 2), 9.0)).after(np.zeros(2), np.array([False, True]))
    assert forecast.mbps().tolist() == [9, 0]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1e9), min_size=1, max_size=30))
def test_a_forecast_lies_within_what_was_seen(rates):
    (mbps,) = after(np.array(rates)[:, None]).mbps()
    assert min(rates) * (1 - 1e-9) - 1e-9 <= mbps <= max(rates) * (1 + 1e-9) + 1e-9
