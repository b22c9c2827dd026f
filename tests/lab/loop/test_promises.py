"""The promises on real switches, measured at the receivers in underlay frames."""

import pytest

from fairhose.benchmarks import isolation
from fairhose.benchmarks.isolation import BOTTLENECK, GOLD_MIN_MBPS
from fairhose.simulator.lab.handle import Lab


@pytest.fixture(scope="module")
def lab(lab_server):
    with Lab.start(BOTTLENECK, server=lab_server) as running:
        yield running


def test_a_victim_gets_its_minimum_and_its_delay_back(lab):
    controlled = isolation.flood_arrives(lab)
    assert controlled["victim_mbps"] >= 0.9 * GOLD_MIN_MBPS
    assert controlled["utilisation"] >= 0.9
    assert controlled["victim_rtt_ms"] <= 10  # a full buffer takes 60


def test_small_packets_do_not_take_the_minimum(lab):
    figures = isolation.flood_arrives(lab, isolation.SMALL_FRAME_BYTES)
    assert figures["victim_mbps"] >= 0.9 * GOLD_MIN_MBPS
    assert figures["utilisation"] > figures["victim_mbps"] / isolation.BOTTLENECK_MBPS + 0.1


def test_a_latecomer_gets_its_minimum_and_gives_the_link_back(lab):
    figures = isolation.victim_arrives_and_leaves(lab)
    assert figures["victim_mbps"] >= 0.9 * GOLD_MIN_MBPS
    assert figures["victim_regained_s"] <= 3
    assert figures["utilisation"] >= 0.85
    assert figures["link_refilled_s"] <= 3


@pytest.mark.parametrize("streams", [1, 16])
def test_greedy_tenants_share_as_their_minimums_with_steady_limits(lab, streams):
    figures = isolation.two_greedy_tenants(lab, streams)
    assert figures["ratio"] == pytest.approx(3, rel=0.1)
    assert figures["limit_swing"] <= 0.1


@pytest.mark.parametrize("enforce", ["meters", "shapers"])
def test_either_kind_of_enforcement_works_alone(start_lab, enforce):
    lab, _ = start_lab(BOTTLENECK, enforce=enforce)
    figures = isolation.flood_arrives(lab)
    assert figures["victim_mbps"] >= 0.9 * GOLD_MIN_MBPS
    assert figures["utilisation"] >= 0.85
    if enforce == "meters":  # a pair that returns still has its meter, so no switch reports it
        assert isolation.victim_arrives_and_leaves(lab)["victim_mbps"] >= 0.9 * GOLD_MIN_MBPS


def test_incast_keeps_the_maximum_and_the_neighbours_minimum(start_lab):
    figures = isolation.incast(start_lab(isolation.INCAST)[0])
    assert figures["sink_mbps"] == pytest.approx(isolation.SINK_MAX_MBPS, rel=0.05)
    assert figures["neighbour_mbps"] >= 0.9 * isolation.NEIGHBOUR_MIN_MBPS
