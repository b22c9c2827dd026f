"""Messages with pauses between them, each timed until its last byte arrives."""

import pytest

from fairhose.benchmarks.isolation import BOTTLENECK
from fairhose.benchmarks.packets import fabric_text, message_times
from fairhose.simulator.lab.handle import Lab

SMALL_MINIMUM = BOTTLENECK.replace("min: 12Mbps", "min: 2Mbps")


@pytest.fixture(scope="module")
def lab(lab_server):
    with Lab.start(fabric_text(gold_min_mbps=6), server=lab_server) as running:
        yield running


@pytest.mark.parametrize(
    ("size_bytes", "gap_s", "count"), [(20_000, 0.1, 11), (200_000, 1.5, 3), (2_000_000, 0.1, 1)]
)
def test_beside_a_flood_a_message_takes_its_time_at_the_minimum(lab, size_bytes, gap_s, count):
    times = message_times(lab, size_bytes, gap_s, count, flooded=True)
    assert times["median_ms"] <= 1.25 * times["at_minimum_ms"] + 10
    assert times["worst_ms"] <= 2.5 * times["at_minimum_ms"]


def test_on_an_empty_fabric_a_small_minimum_costs_a_message_nothing(lab_server):
    def medians_ms(enforce, long_gap_s):
        with Lab.start(SMALL_MINIMUM, enforce=enforce, server=lab_server) as lab:
            trials = [(100_000, long_gap_s, 3), (20_000, 0.1, 9), (2_000_000, 0.1, 1)]
            return [
                message_times(lab, *each, False, reconnect=True)["median_ms"] for each in trials
            ]

    # Without limits nothing remembers a pair, so a long pause would change nothing.
    for ours, plain in zip(medians_ms("both", 6), medians_ms("none", 0.1), strict=True):
        assert ours <= 1.3 * plain
