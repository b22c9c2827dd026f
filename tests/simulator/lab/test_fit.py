"""What a measurement of the machine changes about the scenarios that the lab takes."""

import pytest

from fairhose.errors import InputError
from fairhose.simulator.lab.capacity import Capacity
from fairhose.simulator.lab.fit import check_fit
from tests.simulator.scenes import BOTTLENECK, scene

FAST = BOTTLENECK.replace("50Mbps", "1Gbps")


def flood(mbps, fabric=FAST):
    return scene(f"tenant: gold, pattern: flood, rate: {mbps}Mbps", fabric=fabric)


def measuring(link_mbps, total_mbps):
    return lambda _: Capacity(link_mbps, total_mbps, measured=True)


def test_a_scenario_that_fits_anywhere_waits_for_no_measurement():
    check_fit(flood(10, BOTTLENECK), lambda _: pytest.fail("it measured"))


def test_the_measured_rates_are_allowed_and_no_more():
    check_fit(flood(300), measuring(1000, 600))
    with pytest.raises(
        InputError, match="1,000 Mbit/s, where this machine's measured limit is 999"
    ):
        check_fit(flood(300), measuring(999, 600))
    with pytest.raises(InputError, match=r"600 Mbit/s are sent in all, where .* limit is 590"):
        check_fit(flood(300), measuring(1000, 590))
