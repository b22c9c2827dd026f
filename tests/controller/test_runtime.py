"""The whole controller on simulated devices, one fault at a time."""

import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console

from fairhose.cli.views import view
from fairhose.controller.api.metrics import Metrics
from fairhose.controller.api.status import status
from fairhose.controller.devices.entries import EntryChange, FlowEntry, Group, Meter
from fairhose.errors import InputError, UnavailableError
from fairhose.simulator.devices.world import World

FABRIC = """
fabric: {spines: [s1], spine_link: 20Mbps, host_link: 50Mbps, leaves: {l1: [h1], l2: [h2]}}
tenants:
  gold: {min: 12Mbps, max: 40Mbps, vms: {g1: h1, g2: h2}}
  '[red]"<b>': {min: 4Mbps, max: 40Mbps, vms: {b1: h1, b2: h2}}
"""
GOLD, BRONZE = ("g1", "g2"), ("b1", "b2")
SHARES = pytest.approx({GOLD: 14.25, BRONZE: 4.75}, rel=0.04)


def flooded(folder, text=FABRIC, mbps=80, **settings):
    world = World(folder, text, **settings)
    world.wants = {GOLD: mbps, BRONZE: mbps}
    world.run(8)
    return world


def device(world, name, kind="switch"):
    devices = status(world.controller)["devices"]
    return next(each for each in devices if (each["name"], each["kind"]) == (name, kind))


@pytest.mark.parametrize("enforce", ["both", "meters", "shapers"])
def test_steady_traffic_rewrites_nothing(tmp_path, enforce):
    world, sent = flooded(tmp_path, enforce=enforce), []
    assert world.sent == SHARES
    for switch in world.switches.values():
        switch.apply = sent.append
    before = world.agents["h1"].shapers.limits.mbps.tolist()
    world.run(30)
    assert sent == []
    assert world.agents["h1"].shapers.limits.mbps.tolist() == before


@pytest.mark.parametrize("gbps", [40, 100, 400])
def test_meters_are_right_at_high_rates(tmp_path, gbps):
    text = FABRIC.replace("20Mbps", "2Tbps").replace("50Mbps", "2Tbps")
    world = flooded(tmp_path, text.replace("40Mbps", f"{gbps}Gbps"), 9e5, enforce="meters")
    assert list(world.sent.values()) == pytest.approx([1e3 * gbps] * 2, rel=0.011)


def test_observing_installs_nothing_and_says_what_it_would(tmp_path):
    world = flooded(tmp_path, observe_only=True)
    assert not any(each.flows or each.meters or each.groups for each in world.switches.values())
    assert not len(world.agents["h1"].shapers.limits.ids)
    withheld = status(world.controller)["withheld"]
    assert any("add Meter" in line for line in withheld["h1 limits"])
    assert device(world, "h1")["installed"] == 0


def test_a_full_meter_table_is_reported_and_its_pairs_stay_within_their_minimums(tmp_path):
    world = World(tmp_path, FABRIC, enforce="meters")
    world.run(3)
    world.switches["h1"].most_meters = 2
    world.wants = {GOLD: 80, BRONZE: 80}
    for _ in range(6):
        world.run()
        assert world.sent[GOLD] <= 12.2
        assert world.sent[BRONZE] <= 4.1
    assert "out of meters" in device(world, "h1")["fault"]
    assert device(world, "h1")["installed"] < device(world, "h1")["wanted"]
    world.switches["h1"].most_meters = 100
    world.run(4)
    assert world.sent == SHARES


def test_missing_statistics_are_not_taken_for_silence(tmp_path):
    world = flooded(tmp_path, enforce="meters")
    world.switches["h1"].stalled = True
    world.run(10)
    now = status(world.controller)
    assert [pair["greedy"] for pair in now["pairs"]] == [True, True]
    assert device(world, "h1")["fault"] == "does not answer"
    world.switches["h1"].resume()
    world.run()
    assert world.sent == SHARES


def test_a_restart_removes_stale_entries_and_disturbs_no_limit(tmp_path):
    world = flooded(tmp_path)
    stale = [
        Meter(20_000, 5, 5),
        Group(0xFA1B0009, "select", (1,)),
        FlowEntry(9, 1, (), cookie=0xFA1B),
    ]
    switch = world.switches["h1"]
    switch.apply([EntryChange("add", entry) for entry in stale])
    world.start_controller()
    for _ in range(5):
        world.run()
        assert world.sent == SHARES
    held = [*switch.meters.values(), *switch.groups.values(), *switch.flows.values()]
    assert not set(stale) & set(held)


def test_without_a_controller_pairs_fall_to_their_grants(tmp_path):
    world = flooded(tmp_path)
    world.controller = None
    world.run(3)
    assert world.sent == pytest.approx({GOLD: 12, BRONZE: 4})


def test_without_a_server_the_local_rule_answers_and_status_says_why(tmp_path):
    world = World(tmp_path, FABRIC)

    def dead(request):
        raise UnavailableError("no answer")

    world.allocator, world.wants = dead, {GOLD: 80, BRONZE: 80}
    world.run(8)
    assert world.sent == SHARES
    assert status(world.controller)["fallback"] == "no answer"


def test_a_refused_reload_changes_nothing(tmp_path):
    world = flooded(tmp_path)
    with pytest.raises(InputError, match="oversold"):
        world.reload(FABRIC.replace("12Mbps", "19Mbps"))
    world.run(2)
    assert world.sent == SHARES
    assert "need 23Mbps" in status(world.controller)["reload_error"]


def test_link_rates_outlive_a_restart(tmp_path):
    world = flooded(tmp_path)
    world.controller.set_link_rate("s1", "l1", 18)
    world.start_controller()
    world.run(5)
    assert sum(world.sent.values()) == pytest.approx(0.95 * 18, rel=0.03)


def test_a_shortfall_shows_in_metrics_and_status_with_names_as_text(tmp_path):
    world = flooded(tmp_path)
    world.controller.set_link_rate("s1", "l1", 8)
    world.run(4)
    registry = CollectorRegistry()
    registry.register(Metrics(lambda: status(world.controller)))
    families = {
        f.name: f for f in text_string_to_metric_families(generate_latest(registry).decode())
    }
    samples = families["fairhose_tenant_shortfall_bits_per_second"].samples
    shortfall = {sample.labels["tenant"]: sample.value for sample in samples}
    assert shortfall == pytest.approx({"gold": 6e6, '[red]"<b>': 2e6}, rel=0.05)
    console = Console(record=True, width=120)
    console.print(view(status(world.controller)))
    assert '[red]"<b>' in console.export_text()


def shortfalls(world, key="shortfall_mbps"):
    return [tenant[key] for tenant in status(world.controller)["tenants"].values()]


def test_loss_in_the_fabric_is_a_shortfall_only_within_the_minimum(tmp_path):
    world = flooded(tmp_path)
    before = shortfalls(world, "shortfall_mbit")
    world.loss = {GOLD: 0.5, BRONZE: 0.1}
    world.run(3)
    assert shortfalls(world) == pytest.approx([12 - world.sent[GOLD] / 2, 0], rel=0.02)
    world.loss = {}
    world.run(2)
    assert shortfalls(world) == [0, 0]
    lost = [
        now - then for now, then in zip(shortfalls(world, "shortfall_mbit"), before, strict=True)
    ]
    assert lost == pytest.approx([3 * (12 - 14.25 / 2), 0], rel=0.05)


def test_a_tenant_that_offers_little_is_short_only_of_what_it_offered(tmp_path):
    world = flooded(tmp_path, mbps=2)
    assert shortfalls(world, "shortfall_mbit") == [0, 0]
    world.loss = {GOLD: 1}
    world.run(2)
    assert shortfalls(world) == pytest.approx([2, 0], rel=0.02)


@pytest.mark.parametrize("fault", ["dead", "stalled", "delayed"])
def test_a_grant_passes_to_another_host_only_once_the_first_has_given_it_up(tmp_path, fault):
    text = FABRIC.replace("l1: [h1]", "l1: [h1, h3]").replace("g2: h2", "g2: h2, g3: h3")
    world = flooded(tmp_path, text)

    def granted():
        return [world.agents[h].shapers.limits.grant_mbps.max(initial=0) for h in ("h1", "h3")]

    world.agents["h1"].fault, world.wants = fault, {GOLD: 80, ("g3", "g2"): 80}
    world.run(5)
    assert granted() == [12, 0]
    world.agents["h1"].fault = None
    world.run(3)
    assert granted() == pytest.approx([6, 6])


def test_a_new_pair_has_its_grant_before_the_interval_ends(tmp_path):
    world = World(tmp_path, FABRIC)
    world.run(3)
    world.wants = {GOLD: 80}
    world.run()
    assert world.sent[GOLD] >= 12


def test_a_silent_pairs_grant_outlives_a_restart_of_the_controller(tmp_path):
    world = flooded(tmp_path)
    world.wants = {BRONZE: 80}
    world.run(10)
    world.start_controller()
    world.run(10)
    assert sorted(world.agents["h1"].shapers.limits.grant_mbps) == pytest.approx([0, 0, 4, 12])


@pytest.mark.parametrize(
    ("queues", "settings", "coloured"),
    [
        ("", {}, False),
        ("", {"emulated": True}, True),
        ("queues: {drop_precedence: true}, ", {}, True),
        ("queues: {drop_precedence: false}, ", {"emulated": True}, False),
        ("queues: {drop_precedence: true}, ", {"enforce": "meters"}, False),
    ],
)
def test_drop_precedence_is_assumed_only_in_the_lab(tmp_path, queues, settings, coloured):
    world = World(tmp_path, FABRIC.replace("spines:", queues + "spines:"), **settings)
    assert status(world.controller)["drop_precedence"] is coloured


def test_the_switch_wipes_the_colours_on_a_host_whose_agent_has_never_answered(tmp_path):
    def marks(host):
        actions = (action for f in world.switches[host].flows.values() for action in f.apply)
        return {action[2] for action in actions if action[:2] == ("set", "ip_dscp")}

    world = World(tmp_path, FABRIC, emulated=True)
    world.agents["h1"].fault = "dead"
    world.run(12)
    assert (marks("h1"), marks("h2")) == ({8}, set())
    world.agents["h1"].fault = None
    world.run(2)
    assert marks("h1") == set()


def test_a_stopped_controller_keeps_no_caller_waiting(tmp_path):
    controller = World(tmp_path, FABRIC).controller
    loop = threading.Thread(target=controller.run)
    loop.start()
    assert controller.call(lambda: 7).result(30) == 7
    controller.post(controller.stop)
    loop.join(30)
    with pytest.raises(CancelledError):
        controller.call(lambda: 7).result(5)


def test_a_floor_that_must_wait_for_room_is_granted_in_the_same_interval(tmp_path):
    text = FABRIC.replace("l1: [h1]", "l1: [h1, h3]").replace("g2: h2", "g2: h2, g3: h3")
    world = flooded(tmp_path, text)
    world.controller.dataplane.notice("h3", np.array([world.pair_id("g3", "g2")], np.uint64))
    world.controller.answer_notices()
    grants = [world.agents[host].shapers.limits.grant_mbps.max() for host in ("h1", "h3")]
    assert grants == pytest.approx([6, 6])


def test_usage_has_each_pairs_mean_frame(tmp_path):
    world = flooded(tmp_path, FABRIC.replace("spines:", "mtu: 9000, spines:"))
    controller, world.controller = world.controller, None
    world.wants[BRONZE] = 0
    world.run()
    frame_bytes = controller.dataplane.read().frame_bytes
    assert frame_bytes == pytest.approx([9014, np.nan], rel=0.01, nan_ok=True)
