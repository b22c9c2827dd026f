"""The simulator and the shipped models against the challenges' OMNeT++ labels, where present."""

from itertools import islice

import pytest

from fairhose.errors import InputError
from fairhose.models.delay.methods import Simulator, load_method
from fairhose.models.delay.scores import labelled_samples, score
from tests import public_data

DATA = public_data.FOLDER / "gnnet"
pytestmark = public_data.needs("gnnet")


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("2020-gbn", 0.015),
        ("2020-nsfnet-geant2", 0.012),
        ("2021-30-nodes", 0.02),
        ("2022-50-nodes", 0.06),
    ],
)
def test_default_model(name, most):
    scores = score(load_method("default"), labelled_samples(DATA / name, []))
    assert scores.mape <= most
    assert not scores.outside


@pytest.mark.slow
def test_simulator():
    """Three samples cannot hold the mean to 0.9%: the first alone is 1.9% off."""
    samples = islice(labelled_samples(DATA / "2020-gbn", []), 0, 100, 45)
    scores = score(Simulator(), samples)
    assert scores.median <= 0.006
    assert scores.mape <= 0.012


@pytest.mark.parametrize("model", ["steredeg", "steredeg-single"])
def test_steredeg(model):
    samples = list(islice(labelled_samples(DATA / "2020-gbn", []), 0, 100, 10))
    assert score(load_method(model), samples).mape <= 0.03


def test_unlabelled_data_is_not_scored():
    with pytest.raises(InputError, match="unlabelled"):
        list(labelled_samples(DATA / "2020-rediris-unlabelled", []))
