"""The lab on the kernel datapath. The guest's processor is emulated, so the rates are low."""

import time

import pytest

from fairhose.benchmarks.routing.trials import fabric_text, tenant, vms_of
from fairhose.fabric.files import parse_fabric
from fairhose.simulator.lab.capacity import capacity_for
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.traffic import Traffic
from tests.lab.waiting import until, until_rate

LINK_MBPS, GOLD_MIN_MBPS, DELAY_MS, LINKS = 4, 2.4, 5, 4
PATIENCE_S = 120
TEXT = fabric_text(
    {
        "gold": tenant("host1", "host2", GOLD_MIN_MBPS),
        "bronze": tenant("host1", "host2", 0.8),
    },
    spines=["spine1"],
    leaves={"leaf1": ["host1"], "leaf2": ["host2"]},
    spine_link=f"{LINK_MBPS}Mbps",
    link_delay=f"{DELAY_MS}ms",
)


class LabWithoutServer(Lab):
    """A server would take the guest minutes to load, so the controller allocates by itself."""

    def status(self):
        return super().status() | {"fallback": None}


@pytest.fixture(scope="class")  # it has ended before the measurement, which it would slow
def lab(tmp_path_factory):
    absent = f"unix:{tmp_path_factory.mktemp('run')}/server.sock"
    options = ["--interval=2", "--no-reroute"]
    with LabWithoutServer.start(TEXT, server=absent, options=options) as running:
        yield running


class TestOneLab:
    def test_every_switch_forwards_in_the_kernel_and_the_vms_offload(self, lab):
        assert lab.datapath == "kernel"
        for switch in ("host1", "spine1"):
            assert lab.run(switch, "ovs-dpctl", "dump-dps").stdout.split() == ["system@ovs-system"]
        assert "tcp-segmentation-offload: on" in lab.run("gold-1", "ethtool", "-k", "eth0").stdout

    def test_a_ping_crosses_each_links_delay_twice(self, lab):
        with Traffic(lab) as traffic:
            ping = traffic.ping(*vms_of("gold"), every_s=0.2)
            until(lambda: len(ping.replies) >= 15, "replies", PATIENCE_S)
        least_ms = min(rtt_ms for *_, rtt_ms in ping.replies)
        assert 2 * LINKS * DELAY_MS <= least_ms < 3 * LINKS * DELAY_MS

    def test_a_tenant_keeps_its_minimum_beside_a_flood(self, lab):
        with Traffic(lab) as traffic:
            flood = traffic.udp(*vms_of("bronze"), 2 * LINK_MBPS)
            until_rate(flood, 0.8 * LINK_MBPS, PATIENCE_S)
            victim = traffic.udp(*vms_of("gold"), 1.25 * GOLD_MIN_MBPS)
            until_rate(victim, GOLD_MIN_MBPS, PATIENCE_S)
            span = time.monotonic(), time.monotonic() + 5
            victim_mbps, flood_mbps = victim.mbps(*span), flood.mbps(*span)
        # When the guest stalls, the link stands still for both. So compare their parts of it.
        assert flood_mbps > 0
        assert victim_mbps / (victim_mbps + flood_mbps) >= GOLD_MIN_MBPS / LINK_MBPS
        assert victim_mbps + flood_mbps <= 1.05 * LINK_MBPS


def test_the_capacity_is_measured_and_is_the_processors():
    capacity = capacity_for(parse_fabric(TEXT))
    assert capacity.measured
    assert LINK_MBPS < capacity.total_mbps < 10_000  # its own links have 400 Gbit/s
    assert 0 < capacity.link_mbps <= capacity.total_mbps / 2
