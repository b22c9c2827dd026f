"""What it means for the routes when the controller loses touch with a switch."""

import pytest

from fairhose.simulator.devices.world import World

FABRIC = """
fabric: {spines: [s1, s2], spine_link: 20Mbps, host_link: 50Mbps, leaves: {l1: [h1], l2: [h2]}}
tenants: {gold: {min: 4Mbps, max: 10Mbps, vms: {g1: h1, g2: h2}}}
"""
PAIR = "g1", "g2"


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path, FABRIC)
    world.wants = {PAIR: 30}
    world.run(4)
    assert world.spines_of(*PAIR) == {"s2": 1}
    return world


def lose(world, name, how="switch_down"):
    world.switches[name].stalled = True
    getattr(world.controller, how)(world.fabric.wiring.dpid[name], world.switches[name])


def report(world, end, peer, up):
    """From one end alone."""
    wiring, ports_up = world.fabric.wiring, world.switches[end].ports_up
    (ports_up.add if up else ports_up.discard)(wiring.ports[end][peer])
    world.controller.port_changed(wiring.dpid[end], wiring.ports[end][peer], up)
    world.run()


@pytest.mark.parametrize("how", ["switch_down", "switch_silent"])
def test_a_spine_that_is_out_of_touch_keeps_its_traffic_until_a_leaf_loses_it(world, how):
    lose(world, "s2", how)
    world.run(5)
    assert world.spines_of(*PAIR) == {"s2": 1}
    assert world.sent[PAIR] == pytest.approx(10)
    report(world, "l2", "s2", up=False)
    assert world.spines_of(*PAIR) == {"s1": 1}


def test_a_spine_that_has_restarted_is_used_only_once_it_is_programmed(world):
    lose(world, "s2")
    for up in (False, True):
        report(world, "l2", "s2", up)
    world.run(3)
    assert world.controller.changed_links == {("l2", "s2"): 0}
    world.restart_switch("s2")
    world.run(2)
    assert world.switches["s2"].flows
    assert world.controller.changed_links == {}


def test_a_leaf_with_no_other_way_up_tries_such_a_spine(world):
    lose(world, "s2")
    for spine in ("s1", "s2"):
        report(world, "l2", spine, up=False)
    report(world, "l2", "s2", up=True)
    assert world.controller.changed_links == {("l2", "s1"): 0}


@pytest.mark.parametrize("how", ["switch_down", "switch_silent"])
def test_the_last_word_of_a_lost_leaf_counts_only_until_its_spine_knows_better(world, how):
    world.set_link(("l2", "s2"), up=False)
    report(world, "l2", "h2", up=False)
    lose(world, "l2", how)
    report(world, "s2", "l2", up=True)
    assert world.controller.changed_links == {("h2", "l2"): 0}
