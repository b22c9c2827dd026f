"""Packets walked through the switches' tables, after every single change that is sent."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.benchmarks.routing.trials import fabric_text, tenant, vms_of
from fairhose.controller.devices.underlay import UnderlayPrograms
from fairhose.controller.loop import Policy, local_rule
from fairhose.controller.routing import placement
from fairhose.controller.routing.changes import proposal
from fairhose.controller.routing.gate.evaluation import Models
from fairhose.controller.routing.steering import RouteRequest, Steering
from fairhose.fabric.files import parse_fabric
from fairhose.fabric.topology import Routes
from fairhose.simulator.devices.world import World
from tests.controller.routing.setting import HEAVY, THREE_TIER, by_formula

TIERS = pytest.mark.parametrize("network", [{}, THREE_TIER], ids=["two tiers", "three tiers"])


def arrives(world, src, dst, hashed):
    """Whether the packet reaches its host, whichever bucket a select group picks."""
    wiring = world.fabric.wiring
    packet = {"eth_type": 0x0800, "ip_proto": 17, "udp_src": hashed}
    packet |= {"ipv4_src": str(wiring.underlay[src]), "ipv4_dst": str(wiring.underlay[dst])}

    def matches(key, value):
        return packet[key] & value[1] == value[0] if key == "udp_src" else packet.get(key) == value

    def onward(name, visited):
        if name in world.fabric.host_index or name in visited:
            return name == dst
        switch = world.switches[name]
        flows = [f for f in switch.flows.values() if all(matches(*field) for field in f.match)]
        kind, number = max(flows, key=lambda flow: flow.priority).apply[0]
        group = switch.groups[number] if kind == "group" else None
        live = [port for port in (group.ports if group else [number]) if port in switch.ports_up]
        taken = live if group and group.kind == "select" else live[:1]
        peers = [peer for peer, port in wiring.ports[name].items() if port in taken]
        return bool(peers) and all(onward(peer, {*visited, name}) for peer in peers)

    leaf = world.fabric.topology.host_leaf[world.fabric.host_index[src]]
    return onward(world.fabric.leaves[leaf], set())


def running(folder, tenants, network, mbps):
    world = World(folder, fabric_text(tenants, **network))
    world.controller.steering = Steering(Models(local_rule, by_formula, Policy()), reroute=False)
    world.wants = dict.fromkeys(map(vms_of, tenants), mbps)
    world.run(6)
    return world


def force(world, *spines):
    moves = [("host1", "host3", spine) for spine in spines]
    controller, request = (
        world.controller,
        RouteRequest(lambda f, s: proposal(f, s, moves), force=True),
    )
    controller.steering.ask(request, world.fabric, controller.state, world.now_s)
    world.run(1)
    assert request.answer.result(0)[-1].verdict in ("applied", "forced")


def after_each_change(switch, check):
    apply = switch.apply

    def one_by_one(changes):
        for change in changes:
            assert not apply([change]).result()
            check()
        return apply([])

    switch.apply = one_by_one


@TIERS
def test_no_packet_is_lost_or_loops_while_a_route_changes(tmp_path, network):
    world, checks = running(tmp_path, HEAVY, network, 1), []
    for name in world.fabric.leaves:
        after_each_change(
            world.switches[name],
            lambda: checks.extend(arrives(world, "host1", "host3", h) for h in range(0, 256, 37)),
        )
    for spines in ["spine2"], ["spine1", "spine2"], ["spine2"], ["spine1"]:
        force(world, *spines)
        assert dict(world.spines_of("a-1", "a-2")) == dict.fromkeys(spines, 1 / len(spines))
    assert len(checks) > 30
    assert all(checks)


def test_limits_fall_before_a_route_moves_and_rise_after_it(tmp_path):
    world, loads = running(tmp_path, HEAVY, {}, 30), []

    def note_the_fullest_spine():
        load = {"spine1": 0, "spine2": 0}
        for src, dst in world.wants:
            limits = world.agents[world.host_of(src)].shapers.limits
            (mbps,) = limits.mbps[limits.ids == world.pair_id(src, dst)]
            for spine, part in world.spines_of(src, dst).items():
                load[spine] += part * mbps
        loads.append(max(load.values()))

    after_each_change(world.switches["leaf1"], note_the_fullest_spine)
    for agent in world.agents.values():
        agent.apply = lambda *update, apply=agent.apply: (apply(*update), note_the_fullest_spine())[
            0
        ]
    for spine, total in ("spine2", 19), ("spine1", 9.5):
        force(world, spine)
        world.run(2)
        assert sum(world.sent.values()) == pytest.approx(total, rel=0.03)
    assert 9 < max(loads) <= 10


@TIERS
def test_all_hosts_reach_each_other_after_any_one_link_fails(tmp_path, network):
    world = running(tmp_path, HEAVY, network, 1)
    hosts = world.fabric.hosts
    for link in (link for link in world.fabric.links if link[0] not in hosts):
        world.set_link(link, up=False)
        world.controller.react()  # and no interval
        assert all(arrives(world, a, b, 0) for a in hosts for b in hosts if a != b), link
        world.set_link(link, up=True)
        world.run(1)


def test_a_leaf_fails_over_by_itself_but_needs_the_controller_for_the_far_side(tmp_path):
    world = running(tmp_path, {"a": tenant("host1", "host3", 1)}, {}, 1)
    world.controller = None
    world.set_link(("leaf1", "spine1"), up=False)
    assert arrives(world, "host1", "host3", 0)
    assert not arrives(world, "host3", "host2", 0)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 300), min_size=3, max_size=3).filter(any))
def test_a_restarted_controller_reads_any_split_back_from_the_flows(weights):
    fabric = parse_fabric(fabric_text(HEAVY, spines=["spine1", "spine2", "spine3"]))
    share = placement.in_buckets(np.array([weights], float))
    routes = Routes(np.array([0], np.int32), np.array([3], np.int32), share)
    underlay = UnderlayPrograms(fabric, 0)
    flows = underlay.programs(fabric.topology, routes)["leaf1"].flows
    found = underlay.routes_in(list(flows.values()))
    on_its_default = share[0, 0] == 1
    assert found.share.tolist() == ([] if on_its_default else share.tolist())
