import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fairhose.benchmarks import forecast as scores
from fairhose.controller.demand.forecast import Forecast
from fairhose.simulator.scenario.traces import load_matrices
from tests import public_data
from tests.simulator.scenes import TRACE

SMOOTH_TRACE = TRACE.parents[1] / "geant/geant_7.hist"


def after(rates):
    forecast = Forecast.blank(rates.shape[1])
    for sent in rates:
        forecast = forecast.after(sent)
    return forecast


def points_behind_the_best_moving_average(rates):
    errors = {name: scores.error(predictor, rates) for name, predictor in scores.PREDICTORS.items()}
    return 100 * (errors.pop("fairhose") - min(errors.values()))


@pytest.mark.parametrize(
    "trace",
    [
        pytest.param(TRACE, id="facebook", marks=public_data.needs("facebook-pods")),
        pytest.param(SMOOTH_TRACE, id="geant", marks=public_data.needs("geant")),
    ],
)
def test_on_real_traces_it_is_within_a_point_of_the_best_moving_average(trace):
    assert points_behind_the_best_moving_average(scores.pair_rates(load_matrices(trace))) <= 1


def test_so_it_is_on_noise_and_on_a_random_walk():
    rng = np.random.default_rng(0)
    assert points_behind_the_best_moving_average(rng.gamma(9, 1, (600, 40))) <= 1
    walk = np.exp(rng.normal(0, 0.05, (600, 40)).cumsum(axis=0))
    assert points_behind_the_best_moving_average(walk) <= 1


def test_the_moving_average_is_one():
    averages = scores.moving_average(2, np.array([[2.0], [4], [8], [0]]))
    assert averages.ravel().tolist() == [2, 3, 6, 4]


@pytest.mark.parametrize("rate", [0, 2, 5, 15, 1000])
def test_a_steady_pairs_step_is_followed_at_once(rate):
    assert after(np.array([[10.0]] * 30 + [[rate]])).mbps == pytest.approx([rate])


def test_one_burst_of_a_noisy_pair_moves_it_little():
    rates = np.random.default_rng(1).gamma(9, 1, (100, 200))
    moved = after(np.vstack([rates, np.full(200, 15)])).mbps / after(rates).mbps
    assert np.median(moved) < 1.05


def test_the_forecast_and_its_error_fit_the_scatter():
    rates = np.random.default_rng(2).gamma(4, 2.5, (101, 2000))
    forecast = after(rates[:-1])
    assert forecast.mbps.mean() == pytest.approx(10, rel=0.03)
    missed = np.abs(rates[-1] - forecast.mbps).mean()
    assert forecast.error_mbps.mean() == pytest.approx(missed, rel=0.1)


def test_a_pair_that_was_not_measured_keeps_its_forecast():
    forecast = after(np.full((9, 2), 9.0)).after(np.zeros(2), np.array([False, True]))
    assert forecast.mbps.tolist() == [9, 0]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1e9), min_size=1, max_size=30))
@example([33554433.0, 0.94])
def test_a_forecast_lies_within_what_was_seen(rates):
    (mbps,) = after(np.array(rates)[:, None]).mbps
    assert min(rates) * (1 - 1e-9) - 1e-9 <= mbps <= max(rates) * (1 + 1e-9) + 1e-9
