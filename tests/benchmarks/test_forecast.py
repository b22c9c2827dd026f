import re

import numpy as np
import pytest


def test_the_forecast_benchmark_scores_every_predictor(fairhose, tmp_path):
    rng = np.random.default_rng(0)
    np.savetxt(tmp_path / "trace", rng.gamma(6, 1, (400, 16)) * rng.uniform(1, 9, 16))
    printed = fairhose("bench", "forecast", tmp_path / "trace").out
    error = {
        name: float(n) for name, n in re.findall(r"(last value|fairhose)\D+([\d.]+)%", printed)
    }
    assert 0 < error["fairhose"] < 0.8 * error["last value"]


def test_it_runs_on_a_trace_of_five_nodes(fairhose, tmp_path):
    np.savetxt(trace := tmp_path / "trace", np.random.default_rng(0).gamma(6, 1, (400, 25)))
    assert re.search(r"fairhose +\d+\.\d+%", fairhose("bench", "forecast", trace).out)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (np.ones((9, 4)), " has 9 lines, and the benchmark needs 400"),
        (np.eye(400, 4), " has no traffic in its second half"),
    ],
)
def test_a_trace_is_refused_in_its_own_terms(fairhose, tmp_path, lines, message):
    np.savetxt(trace := tmp_path / "trace", lines, fmt="%d")
    assert f"{trace}{message}" in fairhose("bench", "forecast", trace, status=2).err
