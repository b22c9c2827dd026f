import time
from statistics import mean

import pytest

from fairhose.benchmarks.routing.trials import fabric_text, tenant, vms_of
from fairhose.simulator.lab.datagrams import Datagrams

CLASSES = {
    "a": tenant("host1", "host3", 1, **{"class": 0}),
    "b": tenant("host1", "host3", 1, **{"class": 1}),
}


def overloaded(start_lab, queues, offered_mbps):
    """What two classes get of one link of 5 Mbit/s, with no limits: rates, and delays in ms."""
    leaves = {"leaf1": ["host1"], "leaf2": ["host3"]}
    text = fabric_text(CLASSES, spine_link="5Mbps", leaves=leaves, queues=queues)
    lab, _ = start_lab(text, enforce="none")
    with Datagrams(lab) as datagrams:
        streams = [
            datagrams.poisson(*vms_of(name), mbps)
            for name, mbps in zip(CLASSES, offered_mbps, strict=True)
        ]
        now = time.monotonic()
        time.sleep(3.2)
    delays = [[ms for s, ms in each.arrived if 1 < s + ms / 1e3 - now < 3] for each in streams]
    return [len(ms) * 1514 * 8e-6 / 2 for ms in delays], [mean(ms) for ms in delays]


def test_strict_priority_serves_the_first_class_first(start_lab):
    mbps, delay_ms = overloaded(start_lab, {"scheduler": "priority", "classes": 2}, (3, 6))
    assert mbps == pytest.approx([3, 2], rel=0.2)
    assert delay_ms[0] < 30 < 200 < delay_ms[1]


def test_weighted_queues_share_a_link_by_weight(start_lab):
    mbps, _ = overloaded(start_lab, {"scheduler": "weighted", "weights": [1, 3]}, (6, 6))
    assert mbps == pytest.approx([1.25, 3.75], rel=0.15)
