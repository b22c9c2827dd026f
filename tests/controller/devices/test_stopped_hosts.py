"""A host that is powered off, and one that is only cut off, on simulated devices."""

import pytest

from fairhose.controller.api.status import status
from fairhose.simulator.devices.world import World

FABRIC = """
fabric: {spines: [s], spine_link: 100Mbps, host_link: 50Mbps, leaves: {l1: [h1, h2], l2: [h3, h4]}}
tenants:
  t: {min: 12Mbps, max: 40Mbps, vms: {a: h1, b: h2, sink: h3, other: h4}}
"""
A, B = ("a", "sink"), ("b", "sink")


def incast(folder, **settings):
    world = World(folder, FABRIC, **settings)
    world.wants = {A: 80, B: 80}
    world.run(12)
    return world


def grant(world, pair):
    limits = world.agents[world.host_of(pair[0])].shapers.limits
    return limits.grant_mbps[limits.ids == world.pair_id(*pair)].sum()


def senders(world):
    return sorted(pair["src"] for pair in status(world.controller)["pairs"])


@pytest.mark.parametrize("emulated", [True, False], ids=["colours", "no colours"])
def test_a_host_that_is_off_gives_up_its_part_and_gets_it_back(tmp_path, emulated):
    world = incast(tmp_path, emulated=emulated)
    world.power_off("h1")
    world.run(2)
    assert grant(world, B) == pytest.approx(6)
    world.run(3)
    assert (grant(world, B), senders(world)) == (pytest.approx(12), ["b"])
    assert world.sent[B] > 36
    world.power_on("h1")
    for _ in range(5):
        world.run()
        assert grant(world, A) + grant(world, B) <= 12.001
    assert (grant(world, A), grant(world, B)) == pytest.approx((6, 6))


def test_a_host_that_is_cut_off_keeps_its_grant_while_anything_arrives_from_it(tmp_path):
    world = incast(tmp_path)
    world.cut_off("h1")
    world.run(10)
    assert grant(world, B) == pytest.approx(6)
    world.wants = {("a", "other"): 0.01, B: 80}
    world.run(10)
    assert grant(world, B) == pytest.approx(6)


def test_an_idle_host_keeps_its_grant_while_its_switch_answers(tmp_path):
    world = incast(tmp_path)
    world.agents["h1"].fault, world.wants = "dead", {B: 80}
    world.run(10)
    assert grant(world, B) == pytest.approx(6)


@pytest.mark.parametrize("sign", ["traffic", "agent"])
def test_a_host_that_was_only_quiet_is_allowed_for_within_an_interval(tmp_path, sign):
    world = incast(tmp_path)
    world.cut_off("h1")
    world.wants = {B: 80}
    world.run(6)
    assert (grant(world, A), grant(world, B)) == pytest.approx((6, 12))
    if sign == "traffic":
        world.wants[A] = 80
    else:
        world.agents["h1"].fault = None
    world.run()
    assert grant(world, A) + grant(world, B) <= 12.001


def test_a_grant_stays_while_its_receiver_cannot_be_asked(tmp_path):
    world = incast(tmp_path)
    world.cut_off("h1")
    world.cut_off("h3")
    world.run(10)
    assert grant(world, B) == pytest.approx(6)
    assert not any(p["greedy"] for p in status(world.controller)["pairs"] if p["src"] == "a")


def test_a_controller_that_is_cut_off_from_all_writes_no_host_off(tmp_path):
    world = incast(tmp_path)
    for host in world.fabric.hosts:
        world.cut_off(host)
    world.run(10)
    assert [pair["greedy"] for pair in status(world.controller)["pairs"]] == [True, True]


def test_it_stays_written_off_while_the_receiver_restarts_and_over_a_reload(tmp_path):
    world = incast(tmp_path)
    world.power_off("h1")
    world.run(6)
    world.agents["h3"].fault = "dead"
    world.reload(FABRIC.replace("l1: [h1, h2], l2: [h3, h4]", "l2: [h4, h3], l1: [h2, h1]"))
    for _ in range(4):
        assert grant(world, B) == pytest.approx(12)
        world.run()


def test_a_controller_that_starts_while_a_host_is_off_still_gives_its_tenant_grants(tmp_path):
    world = incast(tmp_path)
    world.power_off("h1")
    world.start_controller()
    world.run(5)
    assert grant(world, B) == pytest.approx(6)
    world.run(8)
    assert grant(world, B) == pytest.approx(12)


def test_with_meters_alone_only_the_leaf_can_tell(tmp_path):
    world = incast(tmp_path, enforce="meters")
    world.power_off("h1")
    world.run(8)
    assert senders(world) == ["a", "b"]
    world.set_link(("h1", "l1"), up=False)
    world.run(4)
    assert senders(world) == ["b"]
