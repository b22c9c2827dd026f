"""Random traffic, reloads and faults against simulated devices, with a watch on the grants."""

import logging
import random
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from fairhose.allocation.answer import Allocation
from fairhose.benchmarks.fabrics import leaf_spine_text
from fairhose.controller.loop import AllocationRequest, Allocator, local_rule
from fairhose.errors import InputError, UnavailableError
from fairhose.fabric.files import parse_fabric
from fairhose.models.workers import run_jobs
from fairhose.proto.agent import HostLimits, split_id
from fairhose.reports.terminal import say
from fairhose.simulator.devices.shapers import SimulatedShapers
from fairhose.simulator.devices.world import World

LEAF = {"h1": "l1", "h2": "l1", "h3": "l2", "h4": "l2"}
HOSTS = list(LEAF)
VMS = {tenant: [f"{tenant}{n}" for n in range(3)] for tenant in "abc"}
STORM, CALM = 30, 10  # intervals

_OVERSOLD = "  z: {min: 61Mbps, max: 61Mbps, vms: {z0: h1, z1: h3}}\n"
_ROUNDING_MBPS = 1e-4
_PART = 10_000  # intervals

Loads = dict[tuple[str, str], float]  # by direction, and by VM, host or leaf


def run(intervals: int, seed: int) -> None:
    """On every core, in parts that have a seed each."""
    parts = [min(intervals - done, _PART) for done in range(0, intervals, _PART)]
    counts, overbooked = Counter[str](), list[str]()
    for _, (found, lines) in run_jobs(_quiet_soak, list(enumerate(parts, seed))):
        counts, overbooked = counts + found, overbooked + lines
        say(
            f"{counts['intervals']:,} simulated intervals: {counts['checked']:,} sums of grants "
            f"checked, {counts['full links']:,} on links over 90% full, "
            f"{len(overbooked)} overbooked"
        )
    if overbooked:
        raise SystemExit("\n".join(overbooked[:20]))


def random_fabric(rng: random.Random, spine_mbps: int, host_mbps: int) -> str:
    """One that passes admission."""
    queues = {"drop_precedence": rng.random() < 0.7}
    network = {"leaves": {"l1": HOSTS[:2], "l2": HOSTS[2:]}, "queues": queues}
    while True:
        tenants = {
            tenant: (
                rng.choice([0, 2, 5, 12, 12]),
                rng.choice([12, 30, 60]),
                {vm: rng.choice(HOSTS) for vm in rng.sample(vms, rng.choice([2, 3, 3]))},
            )
            for tenant, vms in rng.sample(sorted(VMS.items()), rng.choice([2, 3, 3]))
        }
        text = leaf_spine_text(["s1", "s2"], spine_mbps, host_mbps, tenants, **network)
        with suppress(InputError):
            parse_fabric(text)
            return text


def storms(world: World, rng: random.Random, new_fabric: Callable[[], str]) -> Iterator[bool]:
    """Storms of faults, each followed by a calm. Yields False after each interval of a storm,
    and True at the end of a calm.
    """
    while True:
        for _ in range(STORM):
            if rng.random() < 0.7:
                _strike(world, rng, new_fabric)
            world.run()
            yield False
        _heal(world)
        world.run(CALM)
        yield True


class GreenAudit:
    """Adds up the grants that the agents hold, after every update that any of them takes.

    No update may raise the sum on a link, or on a VM's minimum, beyond what that can carry. A
    reload that lowers a minimum can leave a sum too high until the hosts are reached, so all
    sums are checked once they have been.
    """

    def __init__(self, world: World) -> None:
        self.world = world
        self.counts: Counter[str] = Counter()
        self.overbooked: list[str] = []
        self._settled_fabric = world.known_fabric
        self._held = {host: agent.shapers.limits for host, agent in world.agents.items()}
        for host, agent in world.agents.items():
            agent.after_update = partial(self._updated, host)

    def check_all(self) -> None:
        self._settled_fabric = self.world.known_fabric
        self._check(self._loads(self._held), before={})

    def _updated(self, host: str) -> None:
        world, old = self.world, self._held[host]
        self._held[host] = new = world.agents[host].shapers.limits
        if np.array_equal(old.ids, new.ids) and np.array_equal(old.grant_mbps, new.grant_mbps):
            return
        hosts = list(world.agents)
        if world.controller and world.known_fabric is not self._settled_fabric:
            # Nothing tells a controller what a host that it never reached holds of an older file.
            hosts = [each for each in hosts if world.controller.dataplane.shapers[each].may_hold]
        if world.controller:  # these cannot be reached, and have long been seen to send nothing
            stopped = world.controller.dataplane.stopped
            hosts = [each for each in hosts if each not in compress(stopped.names, stopped.stopped)]
        held = {each: self._held[each] for each in {host, *hosts}}
        self._check(self._loads(held), before=self._loads(held | {host: old}))

    def _check(self, loads: Loads, before: Loads) -> None:
        fabric = self.world.known_fabric
        t = fabric.topology
        capacity = dict(zip(fabric.vms, t.vm_min, strict=True))
        capacity |= zip(fabric.hosts, t.host_mbps, strict=True)
        capacity |= zip(fabric.leaves, t.uplink_mbps.sum(axis=1), strict=True)
        for (way, place), mbps in loads.items():
            if mbps > before.get((way, place), 0) + _ROUNDING_MBPS:
                self.counts["checked"] += 1
                self.counts["full links"] += (
                    place not in fabric.vms and mbps > 0.9 * capacity[place]
                )
                if mbps > capacity[place] + _ROUNDING_MBPS:
                    self.overbooked.append(f"at {self.world.now_s:g} s, {mbps:g} {way} {place}")

    def _loads(self, held: dict[str, HostLimits]) -> Loads:
        fabric = self.world.known_fabric
        loads: Loads = defaultdict(float)
        places = [
            (name, fabric.hosts[host], LEAF[fabric.hosts[host]])
            for name, host in zip(fabric.vms, fabric.topology.vm_host, strict=True)
        ]
        wired, tenant = fabric.wiring.vms, fabric.topology.vm_tenant
        senders = {(place[1], wired[vm].port): vm for vm, place in enumerate(places)}
        receivers = {(tenant[vm], each.mac): vm for vm, each in enumerate(wired)}
        for host, limits in held.items():
            for pair, mbps in zip(limits.ids.tolist(), limits.grant_mbps.tolist(), strict=True):
                port, mac = split_id(pair)
                src = senders.get((host, port))
                dst = None if src is None else receivers.get((tenant[src], mac))
                if src is None or dst is None:
                    continue
                for start, end in zip(places[src], places[dst], strict=True):
                    loads["from", start] += mbps * (start != end)
                    loads["to", end] += mbps * (start != end)
        return loads


def green_soak(intervals: int, seed: int) -> GreenAudit:
    """On links so narrow that the minimums often fill them."""
    rng = random.Random(seed)
    new_fabric = partial(random_fabric, rng, spine_mbps=7, host_mbps=14)
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder), new_fabric())
        audit, played = GreenAudit(world), storms(world, rng, new_fabric)
        while world.now_s < intervals:
            if next(played):
                audit.check_all()
    return audit


def _quiet_soak(part: tuple[int, int]) -> tuple[Counter[str], list[str]]:
    seed, intervals = part
    logging.disable(logging.CRITICAL)  # the faults are meant
    audit = green_soak(intervals, seed)
    counts = audit.counts + Counter(intervals=int(audit.world.now_s))
    return counts, [f"seed {seed}, {line}" for line in audit.overbooked]


def _bad_server(kind: str) -> Allocator:
    def allocator(request: AllocationRequest) -> Allocation:
        if kind == "dead":
            raise UnavailableError("no answer")
        good = local_rule(request)
        rates = {"greedy": request.demands.mbps, "nan": good.rate * np.nan, "mean": good.rate / 9}
        return replace(good, rate=rates[kind], prices=good.prices * np.nan)

    return allocator


def _strike(world: World, rng: random.Random, new_fabric: Callable[[], str]) -> None:
    name, host = rng.choice(sorted(world.switches)), rng.choice(HOSTS)
    agent = world.agents[host]
    if off := {name, host} & world.off:
        world.power_on(min(off))
    match rng.randrange(19):
        case 0:
            world.allocator = _bad_server(rng.choice(["dead", "greedy", "nan", "mean"]))
        case 1:
            world.controller = None
        case 2:
            world.start_controller()
        case 3:
            agent.fault = rng.choice(["dead", "stalled", "late", "delayed"])
        case 4:
            agent.fault = None
        case 5:
            world.restart_switch(name)
        case 6:
            world.switches[name].stalled = True
        case 7:
            world.switches[name].resume()
        case 8:
            world.switches[host].most_meters = rng.randrange(4)
        case 9:
            agent.shapers.counts[:] = 0
            for counts in world.switches[host].counts.values():
                counts[:] = [0] * 4
        case 10:
            agent.shapers = SimulatedShapers(world.clock)
            agent.after_update()
        case 11:
            world.reload(new_fabric())
        case 12:
            with suppress(InputError):
                world.reload(new_fabric() + _OVERSOLD)
                raise AssertionError("an oversold fabric was loaded")
        case 13:
            for link in list(world.down):
                world.set_link(link, True)
            if rng.random() < 0.6:
                world.set_link((rng.choice(["l1", "l2"]), rng.choice(["s1", "s2"])), False)
        case 14:
            world.power_off(host)
        case 15:
            world.cut_off(host)
        case _:
            pairs = [(s, t) for vms in VMS.values() for s in vms for t in vms if s != t]
            chosen = rng.sample(pairs, rng.randrange(10))
            world.wants = {pair: rng.choice([0.5, 3, 9, 80]) for pair in chosen}


def _heal(world: World) -> None:
    world.allocator = local_rule
    for host in sorted(world.off):
        world.power_on(host)
    for agent in world.agents.values():
        agent.fault = None
    for switch in world.switches.values():
        switch.most_meters = 1000
        switch.resume()
    if not world.controller:
        world.start_controller()
