"""The fluid fabric, and the control loop on it. Expected rates are worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.controller.loop import local_rule
from fairhose.errors import InputError, UnavailableError
from fairhose.simulator.comparison.runs import simulated
from fairhose.simulator.fluid import regimes
from fairhose.simulator.fluid.simulation import simulate
from fairhose.simulator.links import link_names
from fairhose.simulator.record import Record
from tests.simulator.scenes import BOTTLENECK, BRONZE, FLOOD, GOLD, THREE_TIER, TWO_SPINES, scene


def throughput(scenario, regime):
    return simulated(scenario, regime).tenants["throughput_mbps"]


@pytest.mark.parametrize(
    ("workloads", "expected"),
    [
        ((GOLD, f"{BRONZE}, flows: 3"), (5, 15)),
        ((f"{GOLD}, rate: 2Mbps", BRONZE), (4, 16)),
        ((GOLD, f"{BRONZE}, protocol: udp, rate: 7Mbps"), (6, 14)),
        ((GOLD, FLOOD), (0.4, 19.6)),
        ((f"{GOLD}, protocol: udp, rate: 5Mbps", FLOOD), (4, 16)),
    ],
)
def test_without_isolation(workloads, expected):
    assert throughput(scene(*workloads), "none")[-1] == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize(
    ("regime", "expected"),
    [("static", (12, 4)), ("oracle", (15, 5)), ("prices", (14.25, 4.75)), ("gnn", (14.25, 4.75))],
)
def test_each_regime_keeps_the_minimums_beside_a_flood(regime, expected):
    record = simulated(scene(GOLD, FLOOD), regime)
    assert record.tenants["throughput_mbps"][-1] == pytest.approx(expected, rel=0.01)
    assert not record.tenants["short_vms"].any()


def test_a_starved_tenant_is_counted_short_at_both_ends():
    last = {
        name: column[-1] for name, column in simulated(scene(GOLD, FLOOD), "none").tenants.items()
    }
    assert last["guaranteed_mbps"] == pytest.approx([12, 4])
    assert last["shortfall_mbps"] == pytest.approx([11.6, 0], abs=0.01)
    assert (last["short_vms"].tolist(), last["active_vms"].tolist()) == ([4, 0], [4, 4])


def test_a_flood_fills_the_queue_unless_it_is_limited():
    scenario = scene(f"{GOLD}, rate: 1Mbps", FLOOD)
    without, with_ = (simulated(scenario, r).tenants["delay_ms"][-1, 0] for r in ("none", "gnn"))
    assert without == pytest.approx(100 * 1514 * 8 / 20e3, rel=0.05)
    assert with_ < without / 4


def test_limits_are_steady_and_the_link_is_handed_over_within_two_intervals():
    record = simulated(scene(f"{GOLD}, stop: 12s", f"{FLOOD}, start: 3s", duration="15s"), "gnn")
    assert not np.ptp(record.tenants["limit_mbps"][6:12], axis=0).any()
    assert record.tenants["throughput_mbps"][13, 1] >= 0.9 * 20


def test_tcp_that_loss_holds_below_its_limit_does_not_keep_a_link_full():
    incast = "tenant: bronze, pattern: flood, rate: 20Mbps, to: b4, start: 5s"
    fabric = BOTTLENECK.replace("min: 2Mbps", "min: 4Mbps")
    record = simulated(scene(GOLD, incast, fabric=fabric, duration="14s"), "gnn")
    assert record.utilisation[10:].max() <= 0.96
    assert not record.tenants["short_vms"][8:].any()


@pytest.mark.parametrize("queues", ["true", "false"])
def test_a_minimum_holds_before_the_controller_answers_only_with_drop_precedence(queues):
    class Deaf(regimes.Controlled):
        def noticed(self, keys):
            pass

    fabric = BOTTLENECK.replace("  leaves:", f"  queues: {{drop_precedence: {queues}}}\n  leaves:")
    scenario = scene(f"{GOLD}, start: 6s", FLOOD, fabric=fabric)
    record = Record.blank(scenario, "deaf", "simulated")
    simulate(scenario, Deaf(scenario, record, local_rule), record)
    gold, bronze = record.tenants["throughput_mbps"].T
    assert bronze[5] == pytest.approx(19, rel=0.01)
    assert (gold[6] >= 11.99) == (queues == "true")


def test_a_receiver_is_held_to_its_maximum_from_the_first_step():
    fabric = BOTTLENECK.replace("min: 2Mbps, max: 40Mbps", "min: 2Mbps, max: 3Mbps")
    incast = "tenant: bronze, pattern: incast, protocol: udp, rate: 20Mbps"
    received = throughput(scene(incast, fabric=fabric), "gnn")[:, 1]
    assert received == pytest.approx(np.full(10, 3), rel=0.01)


def test_best_effort_fills_an_idle_link_and_keeps_a_part_of_what_is_spare():
    fabric = BOTTLENECK.replace("min: 2Mbps, max: 40Mbps, ", "")
    rates = throughput(scene(f"{GOLD}, start: 5s", FLOOD, fabric=fabric), "gnn")
    assert rates[[4, -1]].ravel() == pytest.approx([0, 19, 15.2, 3.8], rel=0.02)


def test_a_failed_link_is_routed_around_and_recorded():
    events = "events: [{at: 4s, link: [left, s1], to: down}]"
    scenario = scene(GOLD, FLOOD, fabric=TWO_SPINES, more=events)
    record = simulated(scenario, "gnn")
    assert record.tenants["throughput_mbps"][3].sum() == pytest.approx(38, rel=0.02)
    assert record.tenants["throughput_mbps"][-1] == pytest.approx((14.25, 4.75), rel=0.02)
    down = np.flatnonzero(np.isnan(record.utilisation[-1]))
    assert {link_names(scenario.fabric)[link] for link in down} == {("left", "s1"), ("s1", "left")}
    assert (4, "required") in [(d["clock_s"], d["verdict"]) for d in record.decisions]


@pytest.mark.parametrize("regime", ["none", "gnn"])
def test_a_moved_vm_takes_its_traffic_along(regime):
    more = "events: [{at: 5s, move: g3, to: b}]"
    rates = throughput(scene(f"{GOLD}, from: g1, to: g3", more=more), regime)
    assert rates[4, 0] <= 20
    assert rates[-1, 0] >= 40


def test_three_tiers_are_admitted_allocated_and_routed_by_their_core():
    more = "events: [{at: 6s, link: [top1, e1], to: down}]"
    scenario = scene(GOLD, FLOOD, fabric=THREE_TIER, more=more)
    record = simulated(scenario, "gnn")
    rates = record.tenants["throughput_mbps"]
    assert rates[5].sum() == pytest.approx(19, rel=0.02)
    assert not record.tenants["short_vms"][2:6].any()
    assert rates[-1] == pytest.approx((7.5, 2.5), rel=0.02)  # the floors, shrunk in proportion
    use = dict(zip(link_names(scenario.fabric), record.utilisation[-1], strict=True))
    assert (use["e2", "top2"], use["left", "e2"]) == pytest.approx((1, 0.2), rel=0.02)
    with pytest.raises(InputError, match="oversold at the uplinks of e1, e2"):
        scene(GOLD, fabric=THREE_TIER.replace("10Mbps", "7Mbps"))


@pytest.mark.parametrize(
    ("solving_s", "charged", "first_step"), [(0.01, True, 0), (1.4, True, 3), (1.4, False, 0)]
)
def test_limits_wait_for_their_solver(monkeypatch, solving_s, charged, first_step):
    clock_s = np.zeros(2)
    monkeypatch.setattr(regimes, "_clocks_s", clock_s.copy)

    def slow(request):
        clock_s[:] += solving_s
        return local_rule(request)

    scenario = replace(scene(GOLD, more="step: 500ms"), charge_solver=charged)
    record = Record.blank(scenario, "slow", "simulated")
    simulate(scenario, regimes.Controlled(scenario, record, slow), record)
    assert np.argmax(record.tenants["throughput_mbps"][:, 0] > 12.1) == first_step


def test_a_solver_that_fails_is_counted_and_replaced():
    def broken(request):
        raise UnavailableError("no answer")

    scenario = scene(GOLD, FLOOD)
    record = Record.blank(scenario, "broken", "simulated")
    simulate(scenario, regimes.Controlled(scenario, record, broken), record)
    assert record.fallbacks == 9
    assert record.tenants["throughput_mbps"][-1, 0] >= 12


@st.composite
def workloads(draw, tenant):
    pattern = draw(st.sampled_from(["many-to-many", "incast", "random", "all-reduce"]))
    protocol, rate = draw(st.sampled_from(["tcp", "udp"])), draw(st.integers(1, 80))
    return f"tenant: {tenant}, pattern: {pattern}, protocol: {protocol}, rate: {rate}Mbps"


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    workloads("gold"), workloads("bronze"), st.sampled_from([BOTTLENECK, TWO_SPINES, THREE_TIER])
)
def test_links_and_demands_bound_every_regime_and_steady_traffic_is_never_short(
    gold, bronze, fabric
):
    scenario = scene(gold, bronze, fabric=fabric, duration="12s", more="reroute: false")
    for regime in ("none", "static", "oracle", "gnn"):
        record = simulated(scenario, regime)
        assert record.utilisation.max() <= 1.001
        assert (record.tenants["throughput_mbps"] <= record.tenants["demand_mbps"] + 1e-9).all()
        assert regime in ("none", "static") or not record.tenants["short_vms"][6:].any()
