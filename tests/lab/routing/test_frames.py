"""Jumbo frames, framing and delay on the lab's links, and IPv6 in its VMs."""

import json
import time

import pytest

from fairhose.benchmarks.routing.trials import fabric_text, tenant, vms_of
from fairhose.errors import InputError, UnavailableError
from fairhose.simulator.lab.discovery import why_no_link_delay
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.traffic import Traffic
from tests.lab.routing.jamming import fails_when_jammed
from tests.lab.waiting import until_rate

LINK_MBPS, FRAMING_BYTES = 10, 100
NETWORK = {
    "spines": ["spine1"],
    "leaves": {"leaf1": ["host1"], "leaf2": ["host2"]},
    "queues": {"framing_bytes": FRAMING_BYTES, "buffer_packets": 10},
}
TENANTS = {"a": tenant("host1", "host2", 2)}


@pytest.fixture(scope="module")
def lab():
    with Lab.start(fabric_text(TENANTS, mtu=9000, **NETWORK), enforce="none") as running:
        yield running


def test_an_idle_vm_has_ipv6_and_sends_nothing_and_a_host_has_none(lab):
    def shown(place, *words):
        return json.loads(lab.run(place, "ip", "-j", *words).stdout)

    (address,) = shown("a-1", "-6", "address", "show", "eth0")[0]["addr_info"]
    assert (address["scope"], address.get("tentative")) == ("link", None)
    for place in ("host1", "leaf1"):
        assert {device["ifname"] for device in shown(place, "-6", "address")} <= {"lo"}
    counts = lab.run("a-1", "cat", "/proc/net/snmp6").stdout.split()
    assert counts[counts.index("Icmp6OutRouterSolicits") + 1] == "0"


def test_the_largest_ping_passes_whole(lab):
    ping = "ping", "-c1", "-W2", "-Mdo", "a-2", "-s"
    assert [lab.run("a-1", *ping, size).returncode for size in ("8922", "8923")] == [0, 1]


@pytest.mark.parametrize("frame_bytes", [None, 500], ids=["tcp", "small datagrams"])
def test_a_full_link_carries_its_rate_less_the_framing(lab, frame_bytes):
    with Traffic(lab) as traffic:
        if frame_bytes:
            transfer = traffic.udp(*vms_of("a"), 1.1 * LINK_MBPS, frame_bytes=frame_bytes)
        else:
            transfer, frame_bytes = traffic.tcp(*vms_of("a")), 9014
        carried_mbps = LINK_MBPS * frame_bytes / (frame_bytes + FRAMING_BYTES)
        until_rate(transfer, 0.9 * carried_mbps)
        now = time.monotonic()
        assert transfer.mbps(now, now + 1.5) == pytest.approx(carried_mbps, rel=0.04)


def test_the_mtu_of_a_running_lab_cannot_change(lab):
    with pytest.raises(InputError, match="only tenants and VMs"):
        lab.reload(fabric_text(TENANTS, mtu=1500, **NETWORK))


def test_a_plain_link_whose_queue_is_full_does_not_fail(lab):
    assert not fails_when_jammed(lab, "a", "spine1")


def test_without_netem_a_link_delay_is_refused_with_the_reason():
    if not why_no_link_delay():
        pytest.skip("this kernel has netem; tests/kernel/test_lab.py tries the delay")
    with pytest.raises(UnavailableError, match=r"^slow.yaml: fabric.link_delay: .* no netem"):
        Lab.start(fabric_text(TENANTS, link_delay="5us"), source="slow.yaml")
