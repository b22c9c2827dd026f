"""The shipped default model, against the simulator and against what must hold of any model."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.benchmarks.delay import leaf_spine
from fairhose.errors import InputError
from fairhose.models.delay.predictor import DelayModel
from fairhose.models.delay.random_networks import FAMILIES, wan
from fairhose.models.steredeg.predictor import SHIPPED_WEIGHTS as STEREDEG_WEIGHTS
from fairhose.queueing.network import Flows, Network, Scheduler, Source, side_by_side
from fairhose.queueing.simulation import packets_per_s, simulate

FRAME = 1514 * 8
PATH = [0, 1, 2, 3]


@pytest.fixture(scope="module")
def model():
    return DelayModel()


def simulated(network, flows, packets=600_000):
    duration = packets / packets_per_s(flows)
    return simulate(network, flows, duration, warm_up_s=duration / 5)


@pytest.mark.parametrize(("faster", "larger"), [(1e7, 1), (1e-3, 1e-3), (1e3, 12)])
def test_units_do_not_matter(model, faster, larger):
    drawn = wan(np.random.default_rng(3))
    network, flows, sooner = drawn.network, drawn.flows, larger / faster
    scaled = model.predict(
        replace(
            network,
            rate_bps=network.rate_bps * faster,
            buffer_bits=network.buffer_bits * larger,
            round_bits=network.round_bits * larger,
        ),
        replace(
            flows,
            rate_bps=flows.rate_bps * faster,
            size_bits=flows.size_bits * larger,
            on_s=flows.on_s * sooner,
            off_s=flows.off_s * sooner,
        ),
    )
    plain = model.predict(network, flows)
    assert scaled.delay_s / sooner == pytest.approx(plain.delay_s, rel=1e-3)
    assert scaled.loss == pytest.approx(plain.loss, abs=1e-4)
    assert scaled.outside == plain.outside


def test_a_network_ignores_one_beside_it(model):
    rng = np.random.default_rng(0)
    parts = [(drawn.network, drawn.flows) for drawn in (draw(rng) for draw in FAMILIES.values())]
    apart = np.concatenate([model.predict(*part).delay_s for part in parts])
    assert model.predict(*side_by_side(parts)).delay_s == pytest.approx(apart, rel=1e-3)


@pytest.mark.parametrize("load", [0.5, 0.8, 0.95, 1.3, 3])
@pytest.mark.parametrize("scheduler", [Scheduler.FIFO, Scheduler.DRR])
def test_the_labs_token_buckets(model, load, scheduler):
    network = Network.of(
        [50e6, 5e6, 5e6, 50e6], burst_bits=1600 * 8, scheduler=scheduler, weights=[2, 1]
    )
    flows = Flows.of(load * 2.5e6, [PATH, PATH], traffic_class=[0, 1])
    predicted, seen = model.predict(network, flows), simulated(network, flows)
    assert not predicted.outside
    assert predicted.delay_s == pytest.approx(seen.delay_s, rel=0.15, abs=0.05 * FRAME / 5e6)
    assert predicted.loss == pytest.approx(seen.loss, abs=0.015)


@pytest.mark.parametrize("load", [0.01, 0.9, 0.99, 1.2])
def test_shaped_incast_into_a_deep_buffer(model, load):
    network = Network.of([400e9] + [100e9] * 16, buffer_packets=20_000)
    flows = Flows.of(load * 400e9 / 16, [[i + 1, 0] for i in range(16)], source=Source.SHAPED)
    predicted = model.predict(network, flows)
    assert not predicted.outside
    assert predicted.delay_s.mean() == pytest.approx(
        simulated(network, flows).delay_s.mean(), rel=0.15
    )


def test_a_fabric_far_larger_than_any_in_training(model):
    network, flows = leaf_spine(20_000)
    predicted, seen = model.predict(network, flows), simulated(network, flows, 2_000_000)
    assert not predicted.outside
    assert predicted.delay_s.mean() == pytest.approx(np.nanmean(seen.delay_s), rel=0.05)


def test_probes_empty_paths_and_propagation(model):
    network = Network.of([1e6, 1e6], propagation_s=[0, 5])
    delay = model.predict(network, Flows.of([8e5, 0, 0, 1], [[0], [0], [1], []])).delay_s
    assert delay == pytest.approx([3 * FRAME / 1e6] * 2 + [5 + FRAME / 1e6, 0], rel=0.05)
    assert len(model.predict(network, Flows.of([], [])).delay_s) == 0


@pytest.mark.parametrize(
    ("network", "flows", "reason"),
    [
        (Network.of([1e6]), Flows.of(2e7, [[0]]), "link 0 is offered 20 times its rate"),
        (Network.of([1e6], buffer_packets=1), Flows.of(1e5, [[0]]), "holds 1 packets"),
        (Network.of([1e6] * 30), Flows.of(1e5, [range(30)]), "flow 0 crosses 30 links"),
        (Network.of([1e10, 1e6]), Flows.of(1e5, [[0, 1]]), "link 1 is fed by one 1e+04 times"),
        (
            Network.of([1e6]),
            Flows.of(1e5, [[0]], source=Source.ON_OFF, on_s=1, off_s=100),
            "off 100 times as long as on",
        ),
        (
            Network.of([1e6], scheduler=Scheduler.PRIORITY, weights=[1, 1]),
            Flows.of([2e6, 1e5], [[0], [0]], traffic_class=[0, 1]),
            "higher classes fill link 0",
        ),
    ],
)
def test_it_says_why_an_input_is_outside_its_training(model, network, flows, reason):
    (said,) = model.predict(network, flows).outside
    assert reason in said


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.floats(-15, 18).map(lambda power: 10**power), min_size=9, max_size=9), st.data())
def test_any_valid_input_has_a_finite_answer(model, numbers, data):
    network = Network.of(
        numbers[:2],
        buffer_packets=max(numbers[2], 1),
        burst_bits=[0, numbers[3]],
        scheduler=data.draw(st.sampled_from(Scheduler)),
        weights=[1, 1],
    )
    flows = Flows.of(
        [*numbers[4:6], 0],
        [[0, 1], [1, 0], [1]],
        traffic_class=[0, 1, 1],
        source=data.draw(st.sampled_from(Source)),
        packet_bits=[*numbers[6:8], 1],
        on_s=numbers[8],
        off_s=1,
    )
    prediction = model.predict(network, flows)
    assert ((prediction.delay_s >= 0) & (prediction.delay_s < np.inf)).all()
    assert ((prediction.loss >= 0) & (prediction.loss <= 1)).all()


def test_a_wait_beyond_single_precision_is_finite_and_reported(model):
    network = Network.of([1e-9], buffer_packets=1e18, scheduler=Scheduler.PRIORITY, weights=[1, 1])
    flows = Flows.of([1, 1, 0], [[0]] * 3, traffic_class=[0, 1, 1], packet_bits=[1, 1e18, 1])
    prediction = model.predict(network, flows)
    assert np.isfinite(prediction.delay_s).all()
    assert prediction.outside


def test_weights_of_another_model_are_refused():
    with pytest.raises(InputError, match="format is 'fairhose-steredeg-1'"):
        DelayModel(STEREDEG_WEIGHTS)
