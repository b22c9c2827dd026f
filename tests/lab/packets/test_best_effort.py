"""A tenant without a minimum or a maximum, and the shortfall of one that has a minimum."""

import time

import pytest

from fairhose.benchmarks.isolation import BOTTLENECK, BOTTLENECK_MBPS, GOLD_MIN_MBPS
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.traffic import Traffic
from tests.lab.waiting import until, until_rate


@pytest.fixture(scope="module")
def lab(lab_server):
    text = BOTTLENECK + "  free: {vms: {free-1: b, free-2: c}}\n"
    with Lab.start(text, server=lab_server) as running:
        yield running


def test_best_effort_fills_an_idle_link_and_keeps_a_part_of_what_is_spare(lab):
    with Traffic(lab) as traffic:
        free = traffic.tcp("free-1", "free-2")
        until_rate(free, 0.9 * BOTTLENECK_MBPS, timeout_s=5)
        gold = traffic.tcp("gold-1", "gold-2")
        span = gold.started_s + 3, gold.started_s + 5
        assert gold.mbps(*span) >= GOLD_MIN_MBPS
        # It weighs a quarter of the smallest minimum, which is 1 against gold's 12.
        part = pytest.approx(0.95 * BOTTLENECK_MBPS / 13, rel=0.15)

        def has_its_part():
            now = time.monotonic()
            return free.mbps(now - 2, now) == part

        until(has_its_part, "its part, once TCP has recovered from the fall", timeout_s=6)
    assert lab.status()["tenants"]["free"]["shortfall_mbit"] == 0


def test_status_counts_what_the_fabric_loses_of_a_minimum(lab):
    def shortfall_mbps():
        return lab.status()["tenants"]["bronze"]["shortfall_mbps"]

    with Traffic(lab) as traffic:
        sender = traffic.udp("bronze-1", "bronze-2", 3)
        until_rate(sender, 2.9)
        assert shortfall_mbps() == 0
        lab.link("left", "spine", mbps=1)
        with lab.controller() as controller:  # a fault that the controller does not know of
            controller.set_link_rate("left", "spine", BOTTLENECK_MBPS)
        now = time.monotonic()
        assert sender.mbps(now + 1, now + 2.5) == pytest.approx(1, rel=0.1)
        until(lambda: shortfall_mbps() == pytest.approx(2, rel=0.1), "a shortfall of 2 Mbit/s")
