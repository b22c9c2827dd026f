"""The shipped model against delays that were measured on real switches."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from fairhose.benchmarks.routing.delays import load_measurements
from fairhose.benchmarks.routing.scores import METHODS, by_utilisation, score
from fairhose.errors import InputError

STORED = Path(__file__).resolve().parents[3] / "examples" / "routing-measurements.json"


def test_the_model_predicts_poisson_delays_and_picks_the_better_routing():
    model, rule = (
        score(load_measurements(STORED), "poisson", METHODS[name], "")
        for name in ("delay model", "utilisation rule")
    )
    assert model.combinations >= 30
    assert np.median(model.errors) <= min(0.2, np.median(rule.errors))
    assert len(model.routings) >= 15
    assert np.mean(model.routings) >= 0.9


def test_a_method_that_has_it_backwards_scores_badly():
    def backwards(network, flows):
        return 1e-4 / by_utilisation(network, flows)

    found = score(load_measurements(STORED), "poisson", backwards, "")
    assert np.median(found.errors) > 0.5
    assert np.mean(found.pairs) < 0.3


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda top, pair: top.update(version=2), "version"),
        (lambda top, pair: pair.update(mbps=-1), r"series\.0\.runs\.0\.pairs\.0\.mbps"),
        (lambda top, pair: pair.update(mbps=None), r"series\S+\.mbps: expected a number"),
        (lambda top, pair: pair.update(delay_ms=float("nan")), r"series\S+\.delay_ms: expected"),
        (lambda top, pair: pair.update(tenant=1), r"series\S+\.tenant: expected text"),
        (lambda top, pair: pair.pop("spine"), r"series\S+\.pairs\.0: expected the keys"),
        (lambda top, pair: top.update(extra=1), "the file: expected the keys"),
        (lambda top, pair: top.update(series=[]), "series: expected a list"),
        (lambda top, pair: top["series"][0].update(traffic=[]), r"series\.0\.traffic: expected"),
        (lambda top, pair: pair.update(spine="spine9"), r"series\.0: .*'spine9'"),
        (lambda top, pair: pair.update(tenant="nobody"), r"series\.0: .*'nobody-1'"),
        (lambda top, pair: pair.update(tenant="pair1"), r"series\.0: .*once"),
    ],
)
def test_a_spoilt_file_is_refused_with_its_place(tmp_path, spoil, said):
    top, path = json.loads(STORED.read_text()), tmp_path / "spoilt.json"
    spoil(top, top["series"][0]["runs"][0]["pairs"][0])
    path.write_text(json.dumps(top))
    with pytest.raises(InputError, match=f"spoilt.json: {said}"):
        score(load_measurements(path), "poisson", by_utilisation, str(path))


@pytest.mark.parametrize("text", ["", '{"version": 1, "se', "[" * 100_000], ids=len)
def test_a_file_that_is_not_json_is_refused(fairhose, tmp_path, text):
    (path := tmp_path / "cut.json").write_text(text)
    error = fairhose("bench", "routing", "--rescore", path, status=2).err
    assert f"{path}: not valid JSON" in error


def test_reading_keeps_all_that_is_stored():
    assert asdict(load_measurements(STORED)) == json.loads(STORED.read_text())
