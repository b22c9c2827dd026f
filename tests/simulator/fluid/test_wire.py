"""Propagation, the MTU and framing, in the fluid simulator and in the gate's model."""

import numpy as np
import pytest

from fairhose.controller.loop import Policy
from fairhose.controller.routing.gate import what_if
from fairhose.fabric.demands import demands_by_name
from fairhose.queueing.network import Flows, Network
from fairhose.queueing.simulation import packets_per_s, simulate
from fairhose.simulator.comparison.runs import simulated
from fairhose.simulator.local_models import local_models
from tests.simulator.scenes import BOTTLENECK, BRONZE, FLOOD, GOLD, THREE_TIER, scene

ONE_PAIR = f"{GOLD}, from: g1, to: g3"


def with_keys(*keys, fabric=BOTTLENECK):
    return fabric.replace("fabric:", "\n  ".join(["fabric:", *keys]))


def column(name, *workloads, regime="none", **options):
    return simulated(scene(*workloads, **options), regime).tenants[name]


@pytest.mark.parametrize(
    ("fabric", "to", "links"), [(BOTTLENECK, "g2", 2), (BOTTLENECK, "g3", 4), (THREE_TIER, "g3", 6)]
)
def test_each_link_adds_its_propagation(fabric, to, links):
    workload = f"{GOLD}, from: g1, to: {to}, protocol: udp, rate: 2Mbps"
    near, far = (
        column("delay_ms", workload, fabric=with_keys(*keys, fabric=fabric))[-1, 0]
        for keys in ((), ("link_delay: 3ms",))
    )
    assert far == pytest.approx(near + 3 * links)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("delay_ms", "mtu", "framing"), [(0, 1500, 0), (2, 1500, 0), (0.005, 9000, 24), (1, 1500, 200)]
)
def test_delays_agree_with_the_packet_simulator(delay_ms, mtu, framing):
    keys = f"link_delay: {delay_ms}ms", f"mtu: {mtu}", f"queues: {{framing_bytes: {framing}}}"
    scenario = scene(f"{ONE_PAIR}, protocol: udp, rate: 14Mbps", fabric=with_keys(*keys))
    on_wire = mtu + 14 + framing
    network = Network.of([50e6, 20e6, 20e6, 50e6], propagation_s=delay_ms / 1e3)
    flows = Flows.of(14e6 * on_wire / (mtu + 14), [[0, 1, 2, 3]], packet_bits=8 * on_wire)
    packets_ms = 1e3 * simulate(network, flows, 200_000 / packets_per_s(flows)).delay_s[0]

    fluid_ms = simulated(scenario, "none").tenants["delay_ms"][-1, 0]
    fabric, models = scenario.fabric, local_models(Policy())
    state = what_if.stated(fabric, demands_by_name(fabric, {("g1", "g3"): 14}))
    model_ms = models.with_delays(fabric, [models.evaluate(state)])[0].tenant_delay_ms(2)[0]
    waits = [ms - 4 * delay_ms for ms in (packets_ms, fluid_ms, model_ms)]
    assert waits[1:] == pytest.approx([waits[0]] * 2, rel=0.05)


def test_a_full_buffer_holds_frames_of_the_mtu():
    delay_ms = column("delay_ms", f"{GOLD}, rate: 1Mbps", FLOOD, fabric=with_keys("mtu: 9000"))
    assert delay_ms[-1, 0] == pytest.approx(100 * 9014 * 8 / 20e3, rel=0.05)


@pytest.mark.parametrize("regime", ["none", "oracle", "prices"])
def test_framing_takes_its_part_of_a_link(regime):
    record = simulated(scene(GOLD, FLOOD, fabric=with_keys("queues: {framing_bytes: 200}")), regime)
    used = record.tenants["throughput_mbps"][-1].sum() * 1714 / 1514 / 20
    assert used == pytest.approx(0.97 if regime == "prices" else 1, abs=0.005)
    assert np.nanmax(record.utilisation[-1]) == pytest.approx(used, abs=0.001)
    assert regime == "none" or not record.tenants["short_vms"].any()


def test_tcp_doubles_its_rate_in_each_round_trip():
    fabric, more = with_keys("link_delay: 25ms"), "step: 200ms"
    mbps = column("throughput_mbps", ONE_PAIR, fabric=fabric, more=more)[:, 0]
    first_window_mbps = 10 * 1514 * 8e-6 / 0.2
    assert first_window_mbps < mbps[0] < 2 * first_window_mbps
    assert mbps[1:4] == pytest.approx(2 * mbps[:3])
    assert mbps[6:] == pytest.approx(20)
    udp = column("throughput_mbps", f"{ONE_PAIR}, protocol: udp, rate: 9Mbps", fabric=fabric)
    assert udp[:, 0] == pytest.approx(9)


def test_tcp_with_the_shorter_round_trip_gets_more_of_a_full_link():
    workloads = f"{GOLD}, from: g4, to: g3", f"{BRONZE}, from: b1, to: b3"
    fabric = with_keys("link_delay: 5ms", fabric=BOTTLENECK.replace("20Mbps", "50Mbps"))
    near, far = column("throughput_mbps", *workloads, fabric=fabric)[-1]
    buffer_ms = 100 * 1514 * 8 / 50e3
    assert near + far == pytest.approx(50, rel=0.002)
    assert near / far == pytest.approx((buffer_ms + 40) / (buffer_ms + 20), rel=0.002)


def test_the_loop_keeps_the_minimums_over_long_links():
    fabric = with_keys("link_delay: 5ms", "mtu: 9000")
    mbps = column("throughput_mbps", GOLD, FLOOD, regime="prices", fabric=fabric)
    assert mbps[-1] == pytest.approx([14.25, 4.75], rel=0.01)


def test_a_generated_fabric_can_state_its_delay_and_mtu():
    generate = """generate:
      {spines: 1, leaves: 2, hosts_per_leaf: 1, host_link: 1Gbps, spine_link: 1Gbps,
       link_delay: 5us, mtu: 9000, tenants: {gold: {vms: 2}}}"""
    fabric = scene(GOLD, fabric=generate).fabric
    assert (fabric.link_delay_ms, fabric.mtu) == (pytest.approx(0.005), 9000)
