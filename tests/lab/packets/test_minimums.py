"""The minimum in every second, under traffic that no forecast can follow."""

import pytest

from fairhose.benchmarks import packets
from fairhose.benchmarks.packets import GOLD_MIN_MBPS, SINK_MAX_MBPS, SMALL_MIN_MBPS
from fairhose.simulator.lab.handle import Lab


@pytest.fixture(scope="module")
def lab(lab_server):
    with Lab.start(packets.fabric_text(), server=lab_server) as running:
        yield running


def test_a_new_pair_is_granted_within_200_ms(lab):
    assert packets.time_to_grant(lab)["worst_ms"] <= 200


@pytest.mark.parametrize("flooded", [False, True], ids=["alone", "beside a flood"])
def test_a_sender_that_changes_receiver_every_second(lab, flooded):
    assert packets.changing_receiver(lab, flooded, seconds=6)["least_mbps"] >= 0.9 * GOLD_MIN_MBPS


def test_a_steady_tenant_beside_vms_that_take_turns(lab):
    figures = packets.turns_onto_one_receiver(lab, seconds=7)
    assert figures["least_mbps"] >= 0.9 * GOLD_MIN_MBPS
    assert SINK_MAX_MBPS / 2 <= figures["receiver_most_mbps"] <= 1.05 * SINK_MAX_MBPS


def test_a_steady_tenant_when_an_incast_starts_without_a_controller(lab):
    figures = packets.incast_without_controller(lab, after_s=3, seconds=3)
    assert figures["least_mbps"] >= 0.9 * GOLD_MIN_MBPS
    assert SINK_MAX_MBPS / 2 <= figures["receiver_most_mbps"] <= 1.05 * SINK_MAX_MBPS


def test_a_large_pair_beside_trickles_without_a_controller(lab):
    assert packets.large_beside_trickles(lab, seconds=5)["least_mbps"] >= 0.9 * SMALL_MIN_MBPS
