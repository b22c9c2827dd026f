"""The running controller: one thread that takes events, and turns the loop once an interval."""

import gc
import logging
import queue
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from fairhose.controller import loop
from fairhose.controller.demand.estimates import Usage
from fairhose.controller.demand.shortfall import Shortfall
from fairhose.controller.devices.dataplane import Dataplane, Environment
from fairhose.controller.devices.entries import FlowEntry, Switch
from fairhose.controller.devices.link_state import held_down, reported_down
from fairhose.controller.overrides import Overrides, state_dir_for
from fairhose.controller.routing.changes import RouteChange
from fairhose.controller.routing.placement import Spine, route_keys
from fairhose.controller.routing.steering import Steering
from fairhose.controller.settings import Settings
from fairhose.errors import InputError, UnavailableError
from fairhose.fabric.keys import ends
from fairhose.fabric.model import Fabric, Link
from fairhose.fabric.renumbering import refuse_renumbering
from fairhose.fabric.topology import Routes, Topology

log = logging.getLogger(__name__)

T = TypeVar("T")

SETTLED_INTERVALS = 10

_PROMPT_PART = 1 / 3  # of the time: what plans between the intervals may take in the long run


def settle_collector() -> None:
    """A full collection would walk every flow of every switch. The usual threshold would also
    walk an interval's calls to the agents, which free themselves."""
    gc.freeze()
    gc.set_threshold(100_000)


class Controller:
    """Only `post` and `call` may be used from other threads."""

    def __init__(
        self,
        fabric: Fabric,
        settings: Settings,
        environment: Environment,
        allocator: loop.Allocator,
        steering: Steering | None = None,
    ) -> None:
        self.fabric = fabric = settings.completed(fabric)
        self.settings = settings
        self.clock = environment.clock
        self.allocator = allocator
        self.steering = steering if settings.routed else None
        self.dataplane = Dataplane(
            fabric, settings, environment, wake=lambda: self.post(lambda: None)
        )
        state_dir = settings.state_dir or state_dir_for(settings.run_dir)
        self.overrides = Overrides.load(state_dir, settings.run_dir)
        self.changed_links: dict[Link, float] = {}
        self.state = replace(loop.State.of(fabric, self.policy.coloured), drained=self._drained)
        self.shortfall = Shortfall.none()
        self.shortfall_mbit: dict[str, float] = defaultdict(float)  # by tenant, since the start
        self.counts: Counter[str] = Counter()
        self.stage_s: dict[str, float] = {}
        self.reload_error: str | None = None
        self._events: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._switches: dict[int, Switch] = {}
        self._links_stale = True
        self._prompt_s = 0.0  # before which notices wait
        self._stopping = False

    @property
    def policy(self) -> loop.Policy:
        return self.settings.policy_for(self.fabric)

    def post(self, event: Callable[[], object]) -> None:
        self._events.put(event)

    def call(self, function: Callable[[], T]) -> Future[T]:
        """Runs `function` in the loop's thread, between two intervals."""
        answer: Future[T] = Future()

        def event() -> None:
            try:
                if answer.set_running_or_notify_cancel():
                    answer.set_result(function())
            except (InputError, UnavailableError, OSError) as error:
                answer.set_exception(error)

        self.post(event)
        if self._stopping:  # a caller that waited in vain would keep the process from ending
            answer.cancel()
        return answer

    def run(self) -> None:
        log.info("controller started", extra={"enforce": self.settings.enforce})
        due_s = self.clock()
        while not self._stopping:
            wake_s = min(due_s, self._prompt_s) if self._has_notices else due_s
            self.react(max(wake_s - self.clock(), 0))
            if self.clock() >= due_s:
                self.tick()
                if self.counts["intervals"] == SETTLED_INTERVALS:
                    settle_collector()
                # After a stall the loop takes up a new beat, and does not hurry to catch up.
                due_s = max(due_s, self.clock() - self.settings.interval_s * 0.9)
                due_s += self.settings.interval_s
            elif self.clock() >= self._prompt_s:
                self.answer_notices()
        self.react()

    def stop(self) -> None:
        self._stopping = True

    def react(self, wait_s: float = 0.0) -> None:
        """Takes the events that have come, and repairs forwarding without waiting for a plan."""
        try:
            self._events.get(timeout=wait_s)()
        except queue.Empty:
            return
        for _ in range(self._events.qsize()):
            self._events.get()()
        answered = self._poll()
        if self._follow_links():
            self._repair()
        elif answered:
            self.dataplane.install_forwarding(self.state, retry=False)

    def tick(self) -> None:
        self._poll()
        self._follow_links()
        with self._timed("read"):
            usage = self.dataplane.read()
        with self._timed("estimate"):
            self.state = loop.observe(self.state, usage)
            self._count_shortfall(usage)
            self._take_notices()
        with self._timed("allocate"):
            # The first reading only sets the counters' starting point. A plan made from it would
            # forget the pairs and routes that an earlier controller left in place.
            if self.counts["intervals"] and self.settings.enforce != "none":
                self._plan()
        with self._timed("install"):
            self.dataplane.install(self.state)
        self.dataplane.audit()
        self.counts["intervals"] += 1

    def answer_notices(self) -> None:
        """Gives pairs that start or surge their grants, without waiting for the interval's end."""
        began_s = self.clock()
        if not (self._has_notices and self._take_notices()):
            return
        before, self.state = self.state, loop.replan(self.state, self.allocator, self.policy)
        if self.steering:
            self.steering.record_refit(self.fabric, before, self.state, began_s)
        self.dataplane.install(self.state, renew=False)
        saved_since_s = max(self._prompt_s, began_s - self.settings.interval_s)
        self._prompt_s = saved_since_s + (self.clock() - began_s) / _PROMPT_PART

    def pair_noticed(self, dpid: int, pair: int) -> None:
        if mirror := self.dataplane.mirrors.get(dpid):
            self.dataplane.notice(mirror.name, np.array([pair], np.uint64))

    def switch_up(self, dpid: int, switch: Switch) -> None:
        self._switches[dpid] = switch
        if mirror := self.dataplane.mirrors.get(dpid):
            log.info("switch connected", extra={"switch": mirror.name})
            mirror.connect(switch)
        else:
            log.info("switch left alone: not ours to program", extra={"dpid": f"{dpid:016x}"})

    def switch_down(self, dpid: int, switch: Switch) -> None:
        if self._switches.get(dpid) is switch:
            del self._switches[dpid]
            if mirror := self.dataplane.mirrors.get(dpid):
                log.warning("switch disconnected", extra={"switch": mirror.name})
                mirror.disconnect()
                self._links_stale = True

    def switch_silent(self, dpid: int, switch: Switch) -> None:
        """It has left an echo request unanswered."""
        if (mirror := self.dataplane.mirrors.get(dpid)) and mirror.switch is switch:
            mirror.fall_silent()
            self._links_stale = True

    def port_changed(self, dpid: int, port: int, up: bool) -> None:
        if mirror := self.dataplane.mirrors.get(dpid):
            mirror.port_changed(port, up)
            self._links_stale = True

    def set_link_rate(self, one: str, other: str, mbps: float) -> None:
        link = self.fabric.link_between(one, other)
        rates = self.overrides.link_mbps | {link: mbps}
        if mbps == self.fabric.links[link]:
            del rates[link]
        self.overrides = replace(self.overrides, link_mbps=rates).saved()
        self._links_stale = True

    def save_drain(self, change: RouteChange) -> None:
        """Comes before a drain or an undrain takes effect, so that a restart never undoes one."""
        if spine := change.drain or change.undrain:
            name, drained = {self.fabric.spines[spine[0]][spine[1]]}, self.overrides.drained
            drained = drained | name if change.drain else drained - name
            self.overrides = replace(self.overrides, drained=drained).saved()

    def reload(self, path: Path) -> None:
        """Changes over to the file's fabric. If anything refuses, nothing changes."""
        try:
            fabric = self.settings.completed(self.settings.load_fabric(path))
            refuse_renumbering(self.fabric, fabric, str(path))
            self.dataplane.use(fabric)
        except (InputError, UnavailableError, OSError) as error:
            self.reload_error = str(error)
            log.error("reload refused; the old fabric stays", extra={"error": str(error)})
            raise
        old, self.fabric, self.reload_error = self.fabric, fabric, None
        for dpid, mirror in self.dataplane.mirrors.items():
            if dpid in self._switches and mirror.switch is None:
                mirror.connect(self._switches[dpid])
        topology = self._take_links(self._link_changes())
        planned, self.shortfall = self.state.plan is not None, Shortfall.none()
        self.state = loop.carried_over(self.state, old, fabric, topology, self._drained)
        if planned:
            self._plan()
        self.dataplane.install(self.state)
        self.counts["reloads"] += 1
        log.info("fabric reloaded", extra={"vms": len(fabric.vms), "tenants": len(fabric.tenants)})

    @property
    def _drained(self) -> frozenset[Spine]:
        places = self.fabric.spine_place
        return frozenset(places[name] for name in self.overrides.drained if name in places)

    @property
    def _has_notices(self) -> bool:
        return bool(self.dataplane.notices and self.state.plan)

    def _take_notices(self) -> bool:
        """Says whether any of them calls for a new plan."""
        before = self.state
        self.state = loop.with_notices(before, self.dataplane.take_notices(), self.policy)
        return self.state is not before

    def _count_shortfall(self, usage: Usage) -> None:
        t = self.fabric.topology
        self.shortfall = short = self.shortfall.after(usage, t)
        for tenant, mbps in enumerate(np.bincount(t.vm_tenant[ends(short.keys)[0]], short.mbps)):
            self.shortfall_mbit[self.fabric.tenants[tenant].name] += mbps * self.settings.interval_s

    def _plan(self) -> None:
        before, was = self.state, self.state.plan
        if not was:  # silent pairs keep the grants that an earlier controller gave them
            keys, mbps = self.dataplane.held_grants()
            limits = replace(before.limits, keys=keys, mbps=mbps, grant_mbps=mbps)
            before = replace(before, limits=limits)
        self.state = loop.step(
            self.fabric, before, self.allocator, self.policy, self.steering, self.clock()
        )
        fallback = self.state.plan and self.state.plan.fallback
        self.counts["fallbacks"] += bool(fallback)
        if fallback and not (was and was.fallback):
            log.warning("allocating with the local price rule", extra={"cause": fallback})
        elif was and was.fallback and not fallback:
            log.info("allocating with the server again")

    def _repair(self) -> None:
        self.dataplane.install_forwarding(self.state)
        if self.state.plan:
            self._plan()
            self.dataplane.install(self.state)

    def _poll(self) -> bool:
        """Takes in the switches that have been read, and says whether there were any."""
        answered = False
        for name, mirror in self.dataplane.by_name.items():
            first = mirror.ports_up is None
            if dump := mirror.poll():
                answered = self._links_stale = True
                if first and name in self.fabric.leaves:
                    self._adopt_routes(dump.flows)
        return answered

    def _adopt_routes(self, flows: list[FlowEntry]) -> None:
        if self.dataplane.underlay:
            both = self.dataplane.underlay.routes_in(flows), self.state.routes
            _, rows = np.unique(np.concatenate([route_keys(r) for r in both]), return_index=True)
            columns = zip(*(vars(routes).values() for routes in both), strict=True)
            self.state = replace(
                self.state, routes=Routes(*(np.concatenate(c)[rows] for c in columns))
            )

    def _follow_links(self) -> bool:
        if not self._links_stale:
            return False
        self._links_stale = False
        old, new = self.changed_links, self._link_changes()
        if new == old:
            return False
        for link in old.keys() | new.keys():
            if old.get(link) != new.get(link):
                mbps = new.get(link, self.fabric.links[link])
                log.warning("link changed", extra={"link": link, "mbps": mbps})
        self.state = loop.with_links(self.state, self._take_links(new))
        return True

    def _take_links(self, changed: dict[Link, float]) -> Topology:
        self.changed_links = changed
        if self.dataplane.underlay:
            self.dataplane.underlay.follow(changed)
        return self.fabric.topology_with(changed)

    def _link_changes(self) -> dict[Link, float]:
        fabric, mirrors = self.fabric, self.dataplane.by_name
        rates = {k: mbps for k, mbps in self.overrides.link_mbps.items() if k in fabric.links}
        was_down = {link for link, mbps in self.changed_links.items() if not mbps}
        down = reported_down(fabric, mirrors)
        held = held_down(fabric, mirrors, was_down, down)
        self._links_stale |= bool(held)  # no event tells when their switch is programmed
        return rates | dict.fromkeys(sorted(down | held), 0.0)

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        began_s = self.clock()
        yield
        self.stage_s[stage] = self.clock() - began_s
