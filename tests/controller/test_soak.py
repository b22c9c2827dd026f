"""Random traffic, faults and reloads. The judges share no code with the loop."""

import logging
import random
from collections import Counter
from functools import partial

import pytest

from fairhose.benchmarks.grants import HOSTS, LEAF, green_soak, random_fabric, storms
from fairhose.controller.api.status import status
from fairhose.controller.devices import handover
from fairhose.simulator.devices.world import World


@pytest.fixture(autouse=True)
def _the_faults_are_meant(caplog):
    caplog.set_level(logging.CRITICAL, "fairhose")


def judge(world, wants, rates, spines_of, slack):
    """The three promises of the manual."""
    t, index = world.fabric.topology, world.fabric.vm_index
    pairs, load, capacity = Counter(), Counter(), {}
    for (src, dst), rate in rates.items():
        hosts = world.host_of(src), world.host_of(dst)
        for side, vm, host in (("out", src, hosts[0]), ("in", dst, hosts[1])):
            pairs[side, vm] += 1
            crossed = {vm: (1, t.vm_max[index[vm]])} | (
                {host: (1, 60)} if len(set(hosts)) > 1 else {}
            )
            for spine, share in spines_of(src, dst).items():
                crossed[LEAF[host], spine] = share, 0 if (LEAF[host], spine) in world.down else 40
            for link, (share, mbps) in crossed.items():
                load[side, link] += share * rate
                capacity[side, link] = mbps
    assert not {link: mbps for link, mbps in load.items() if mbps > capacity[link] * (1 + slack)}
    for (src, dst), rate in rates.items():
        ends = [(t.vm_min[index[vm]], (side, vm)) for side, vm in (("out", src), ("in", dst))]
        floor = min(wants[src, dst], *(least / pairs[end] for least, end in ends))
        assert floor * (1 - slack) <= rate <= wants[src, dst] * (1 + slack)
        served = rate >= wants[src, dst] * (1 - slack)
        assert served or any(load[end] >= least * (1 - max(slack, 1e-6)) for least, end in ends)


def judge_plan(world):
    state, fabric = world.controller.state, world.fabric
    demands, routes = state.plan.request.demands, state.routes
    names = [(fabric.vms[s], fabric.vms[t]) for s, t in zip(demands.src, demands.dst, strict=True)]
    ends = zip(routes.src_host, routes.dst_host, routes.share, strict=True)
    shares = {(HOSTS[s], HOSTS[t]): dict(zip(["s1", "s2"], row, strict=True)) for s, t, row in ends}
    wants, rates = (
        dict(zip(names, x, strict=True)) for x in (demands.mbps, state.plan.allocation.rate)
    )
    judge(
        world, wants, rates, lambda s, t: shares.get((world.host_of(s), world.host_of(t)), {}), 1e-5
    )


def judge_installed(world):
    dataplane, layout = world.controller.dataplane, world.settings.layout
    for device in status(world.controller)["devices"]:
        assert (device["fault"], device["installed"]) == (None, device["wanted"])
    for name, switch in world.switches.items():
        limited = {layout.pair_in(f): f for f in switch.flows.values() if layout.pair_in(f)}
        others = {f.cookie for f in switch.flows.values() if not layout.pair_in(f)}
        assert others == dataplane.programs[name].flows.keys()
        assert sorted(switch.meters) == sorted(f.meter for f in limited.values() if f.meter)
        if name not in HOSTS:
            continue
        wanted, held = dataplane.wanted[name], world.agents[name].shapers.limits
        pairs = {world.pair_id(*pair) for pair in world.sent if world.host_of(pair[0]) == name}
        granted = set(wanted.ids[wanted.grant_mbps > 0].tolist())
        assert {pair for pair in limited if pair % 2**48 not in (0, 2**48 - 1)} == pairs | granted
        if world.settings.shaped:
            assert held.ids.tolist() == wanted.ids.tolist()
            assert held.mbps == pytest.approx(wanted.mbps, rel=2e-3)
        for pair, mbps in zip(wanted.ids.tolist(), wanted.mbps, strict=True):
            if world.settings.metered and pair in pairs:
                assert 0.95 <= switch.meters[limited[pair].meter].kbps / 1e3 / mbps <= 1.21


@pytest.mark.slow
@pytest.mark.parametrize(
    ("enforce", "intervals"), [("both", 10_000), ("meters", 1000), ("shapers", 1000)]
)
def test_no_promise_breaks_and_the_installed_state_converges(tmp_path, enforce, intervals):
    rng = random.Random(1)
    new_fabric = partial(random_fabric, rng, spine_mbps=40, host_mbps=60)  # one spine is enough
    world = World(tmp_path, new_fabric(), enforce=enforce)
    played, judged = storms(world, rng, new_fabric), 0
    while world.now_s < intervals:
        calm, controller = next(played), world.controller
        if calm:
            judge_installed(world)
            judge(world, world.wants, world.sent, world.spines_of, 0.05)
        elif controller and set(controller.changed_links) == world.down and controller.state.plan:
            judge_plan(world)
            judged += 1
    assert judged > intervals / 4


@pytest.mark.slow
def test_green_never_overbooks_a_link_or_a_minimum():
    audit = green_soak(10_000, seed=1)
    assert audit.overbooked == []
    assert audit.counts["full links"] > 100


@pytest.mark.slow
def test_it_would_if_grants_changed_hands_in_one_step(monkeypatch):
    monkeypatch.setattr(handover, "safe_grants", lambda _, keys, wanted, *held: wanted)
    assert green_soak(1000, seed=1).overbooked
