"""One of two senders' hosts stops without closing a connection, as at a loss of power."""

from signal import SIGCONT, SIGSTOP

import pytest

from tests.lab.waiting import pair_status, until

FABRIC = """
fabric: {spines: [s], spine_link: 50Mbps, host_link: 20Mbps, leaves: {l: [a, b, c]}}
tenants: {t: {min: 8Mbps, max: 10Mbps, vms: {one: a, two: b, sink: c}}}
"""


def test_its_part_of_the_receivers_minimum_passes_to_the_other_and_comes_back(start_lab):
    lab, traffic = start_lab(FABRIC)

    def granted(*mbps):
        grants = [pair_status(lab, vm, "sink").get("grant_mbps", 0) for vm in ("one", "two")]
        return grants == pytest.approx(mbps, rel=0.02)

    first = traffic.udp("one", "sink", 12)
    traffic.udp("two", "sink", 12)
    until(lambda: granted(4, 4), "equal grants")
    for part in ("agent:a", "switch:a"):
        lab.signal(part, SIGSTOP)
    first.stop()  # the kernel datapath would forward it still
    until(lambda: granted(0, 8), "the other sender to have the whole minimum")
    assert "host stopped" in lab.log("controller")
    for part in ("agent:a", "switch:a"):
        lab.signal(part, SIGCONT)
    lab.wait_ready(30)
    traffic.udp("one", "sink", 12)
    until(lambda: granted(4, 4), "equal grants again")
    assert "host running again" in lab.log("controller")
