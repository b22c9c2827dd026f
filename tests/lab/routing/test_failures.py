import signal
import subprocess
import sys
import time

import pytest

from fairhose.benchmarks.routing import trials
from fairhose.benchmarks.routing.trials import decisions, fabric_text, spines_of, tenant, vms_of
from fairhose.simulator.lab.datagrams import Datagrams
from tests.controller.routing.setting import HEAVY, THREE_TIER
from tests.lab.waiting import until, until_rate


def arriving(stream):
    """The fraction that arrives, of what is sent from 500 ms on."""
    span = time.monotonic() + 0.5, time.monotonic() + 1
    return len(stream.delays_ms(*span)) / sum(span[0] <= s < span[1] for s in stream.sent_s)


def test_traffic_and_minimums_survive_a_link_failure_and_its_end(lab_server):
    found = trials.failover(lab_server)
    assert found["pairs_on_the_failed_link"] == 3
    assert max(found["gap_out_ms"], found["gap_back_ms"]) < 500
    assert found["tcp_mbps"] >= 0.95 * 6
    assert found["flood_mbps"] >= 0.95 * 2
    assert found["tcp_afterwards_mbps"] > 8


def test_three_tiers_route_around_failures_at_every_tier(start_lab):
    tenants = {f"to-{host}": tenant("host1", host, 1) for host in ("host3", "host4")}
    tenants |= {f"from-{host}": tenant(host, "host2", 1) for host in ("host3", "host4")}
    lab, _ = start_lab(fabric_text(tenants, **THREE_TIER))
    with Datagrams(lab) as datagrams:
        streams = [datagrams.poisson(*vms_of(name), 0.1, 125) for name in tenants]
        until(lambda: all(spines_of(lab, name) for name in tenants), "the first routes")
        assert spines_of(lab, "to-host3") == {"spine1": 1}
        # Whichever super-spine the hash prefers, one of the first two cases takes it away.
        for links in (
            [("spine3", "super1")],
            [("spine3", "super2")],
            [("spine3", "super1"), ("spine3", "super2")],
            [("leaf2", "spine4")],
        ):
            lab.wait_ready(60)  # BFD takes a moment to accept the links that were restored
            for link in links:
                lab.link(*link, up=False)
            span = time.monotonic() + 0.5, time.monotonic() + 0.9
            assert all(len(stream.delays_ms(*span)) > 10 for stream in streams), links
            for link in links:
                lab.link(*link, up=True)


def test_without_the_model_only_repairs_go_on_and_without_the_controller_failover(start_lab):
    lab, traffic = start_lab(fabric_text(HEAVY), server=None)
    lab.signal("server", signal.SIGKILL)
    transfer, _ = (traffic.tcp(*vms_of(name)) for name in HEAVY)
    until(lambda: decisions(lab, "postponed") and spines_of(lab, "b"), "a change that waits")
    assert spines_of(lab, "a") == spines_of(lab, "b") == {"spine1": 1}

    lab.link("leaf2", "spine1", up=False)
    until(lambda: spines_of(lab, "a") == {"spine2": 1}, "the repair")
    lab.link("leaf2", "spine1", up=True)
    with Datagrams(lab) as datagrams:
        transfer.stop()
        probe = datagrams.poisson(*vms_of("a"), 0.2, 125)
        assert spines_of(lab, "a") == {"spine2": 1}
        lab.signal("controller", signal.SIGKILL)
        lab.link("leaf1", "spine2", up=False)
        assert arriving(probe) > 0.9


def test_a_slowed_link_carries_its_new_rate_and_loses_its_heavy_pair(start_lab):
    lab, traffic = start_lab(fabric_text({"a": HEAVY["a"]}), options=["--interval=0.5"])
    transfer = traffic.tcp(*vms_of("a"))
    lab.link("leaf1", "spine2", mbps=6)
    until_rate(transfer, 8.5)
    words = ["lab", "link", "leaf1", "spine1", "3Mbps", "--lab", lab.name]
    subprocess.run([sys.executable, "-m", "fairhose", *words], check=True)
    until(lambda: spines_of(lab, "a") == {"spine2": 1}, "the move to the faster spine")
    now = time.monotonic()
    assert transfer.mbps(now + 0.5, now + 2) == pytest.approx(0.95 * 6, rel=0.1)
