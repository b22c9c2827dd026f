"""Where nothing may be assumed of the switches, a steady tenant is still safe."""

from fairhose.benchmarks import packets
from fairhose.benchmarks.packets import GOLD_MIN_MBPS, fabric_text


def test_beside_turns_and_beside_an_incast_without_a_controller(start_lab):
    lab, _ = start_lab(fabric_text(drop_precedence=False))
    assert not lab.status()["drop_precedence"]
    turns = packets.turns_onto_one_receiver(lab, seconds=7, turn_s=0.7)
    assert turns["least_over_2_s_mbps"] >= 0.9 * GOLD_MIN_MBPS
    incast = packets.incast_without_controller(lab, after_s=1, seconds=4)
    assert incast["least_over_2_s_mbps"] >= 0.9 * GOLD_MIN_MBPS
    assert min(turns["receiver_most_mbps"], incast["receiver_most_mbps"]) > 0


def test_with_meters_alone_beside_an_incast_without_a_controller(start_lab):
    lab, _ = start_lab(fabric_text(), enforce="meters")
    incast = packets.incast_without_controller(lab, seconds=4)
    assert incast["least_over_2_s_mbps"] >= 0.9 * GOLD_MIN_MBPS
    assert incast["receiver_most_mbps"] > 0
