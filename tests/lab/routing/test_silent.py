"""Links and switches that fail without a word."""

import subprocess
import sys
import time
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest

from fairhose.benchmarks.routing.trials import fabric_text, spines_of, tenant, vms_of
from fairhose.simulator.lab.datagrams import Datagrams
from fairhose.simulator.lab.handle import Lab
from tests.lab.routing.jamming import fails_when_jammed
from tests.lab.waiting import until

TENANTS = {"out": tenant("host1", "host3", 1), "back": tenant("host3", "host2", 1)}


@pytest.fixture(scope="module")
def probed(lab_server):
    with (
        Lab.start(fabric_text(TENANTS), server=lab_server, options=["--no-reroute"]) as lab,
        Datagrams(lab) as datagrams,
    ):
        probes = {name: datagrams.poisson(*vms_of(name), 0.2, 125) for name in TENANTS}
        until(lambda: all(spines_of(lab, name) for name in TENANTS), "the first routes")
        yield lab, probes


def down(lab):
    return sorted(link["link"] for link in lab.status()["links"] if not link["mbps"])


def until_arriving(*probes):
    since_s = time.monotonic()
    for probe in probes:
        until(lambda: probe.arrived[-1][0] > since_s, "packets to arrive")  # noqa: B023


def intervals_until(lab, condition, what):
    before = lab.status()["intervals"]
    until(condition, what)
    return lab.status()["intervals"] - before


def test_both_leaves_leave_a_link_that_keeps_its_carrier_and_passes_nothing(probed):
    lab, probes = probed
    assert [spines_of(lab, name) for name in TENANTS] == [{"spine1": 1}] * 2
    words = ["lab", "link", "leaf2", "spine1", "silent", "--lab", lab.name]
    subprocess.run([sys.executable, "-m", "fairhose", *words], check=True)
    assert intervals_until(lab, lambda: down(lab) == [["leaf2", "spine1"]], "the failure") <= 3
    ports = lab.run("leaf2", "sh", "-c", 'ovs-ofctl -OOpenFlow13 show "$BRIDGE"').stdout
    assert "LINK_DOWN" not in ports.partition("LOCAL")[0]
    until_arriving(*probes.values())
    assert [spines_of(lab, name) for name in TENANTS] == [{"spine2": 1}] * 2
    lab.link("leaf2", "spine1", up=True)
    until(lambda: not down(lab), "the link to be back")


def test_without_a_controller_the_leaves_fail_over_from_a_silent_spine(probed):
    lab, probes = probed
    (spine,) = spines_of(lab, "out")
    lab.signal("controller", SIGKILL)
    for leaf in ("leaf1", "leaf2"):
        lab.link(leaf, spine, silent=True)
    until_arriving(*probes.values())
    lab.restart("controller")
    lab.wait_ready(60)
    assert down(lab) == [["leaf1", spine], ["leaf2", spine]]
    for leaf in ("leaf1", "leaf2"):
        lab.link(leaf, spine, up=True)
    lab.wait_ready(60)


def test_switches_that_stall_are_faulty_within_three_intervals(probed):
    lab, probes = probed

    def faulty():
        return {d["name"] for d in lab.status()["devices"] if d["fault"] and d["kind"] == "switch"}

    stalled = {"leaf1", "leaf2", "spine1", "spine2", "host4"}
    for part in ("fabric", "switch:host4"):
        lab.signal(part, SIGSTOP)
    try:
        assert intervals_until(lab, lambda: faulty() >= stalled, "the faults") <= 3
    finally:
        for part in ("fabric", "switch:host4"):
            lab.signal(part, SIGCONT)
    lab.wait_ready(60)
    until_arriving(*probes.values())


def test_a_link_whose_queue_is_full_does_not_fail(probed):
    lab, _ = probed
    until(lambda: spines_of(lab, "out"), "a route")
    assert not fails_when_jammed(lab, "out", *spines_of(lab, "out"))
