"""Links that add 24 bytes to each frame, as a real wire does."""

import time

import pytest

from fairhose.benchmarks.fabrics import leaf_spine_text
from tests.lab.waiting import pair_status, until, until_rate

LINK_MBPS, GOLD_MBPS, SMALL_MBPS = 4, 1, 2.8
FRAME_BYTES, FRAMING_BYTES = 110, 24


@pytest.mark.parametrize("drop_precedence", [True, False])
def test_a_flood_of_small_packets_takes_no_neighbours_minimum(start_lab, drop_precedence):
    """With their framing, the two minimums would need 111% of the link."""
    tenants = {
        "gold": (GOLD_MBPS, 20, {"gold-1": "a", "gold-2": "c"}),
        "small": (SMALL_MBPS, 20, {"small-1": "b", "small-2": "c"}),
    }
    queues = {"framing_bytes": FRAMING_BYTES, "drop_precedence": drop_precedence}
    leaves = {"left": ["a", "b"], "right": ["c"]}
    text = leaf_spine_text(["spine"], LINK_MBPS, 50, tenants, leaves=leaves, queues=queues)
    lab, traffic = start_lab(text)
    gold = traffic.tcp("gold-1", "gold-2")
    flood = traffic.udp("small-1", "small-2", 3.3, frame_bytes=FRAME_BYTES)
    on_wire = 1 + FRAMING_BYTES / FRAME_BYTES
    paid_for_mbps = SMALL_MBPS / on_wire

    def charged():
        limit_mbps = pair_status(lab, "small-1", "small-2").get("limit_mbps")
        return limit_mbps == pytest.approx(paid_for_mbps, rel=0.03)

    until(charged, "the flood to pay for its framing")
    until_rate(gold, 0.9 * GOLD_MBPS)
    span = (now := time.monotonic()), now + 2
    assert gold.mbps(*span) >= 0.9 * GOLD_MBPS
    assert 0.9 * paid_for_mbps <= flood.mbps(*span) <= 0.75 * LINK_MBPS / on_wire
