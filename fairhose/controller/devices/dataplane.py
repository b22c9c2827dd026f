"""All switches and agents together: reading them, and installing on them in a safe order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fairhose.controller.demand.estimates import Usage
from fairhose.controller.demand.limits import Limits
from fairhose.controller.devices.entries import EntryChange, Program
from fairhose.controller.devices.handover import safe_grants
from fairhose.controller.devices.meters import Kbps, LimitTable
from fairhose.controller.devices.mirror import Mirror
from fairhose.controller.devices.pair_ids import PairIds
from fairhose.controller.devices.pipeline import HostPrograms
from fairhose.controller.devices.shapers import Agent, RemoteShapers
from fairhose.controller.devices.underlay import UnderlayPrograms
from fairhose.controller.devices.usage import usage_from
from fairhose.controller.loop import State
from fairhose.controller.settings import Settings
from fairhose.fabric.keys import Keys, ends, find, merged, take
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Flags, Floats
from fairhose.proto.agent import HostLimits, Ids, unlisted_id

_SILENT = "does not answer"
_AUDITED_FLOWS = 500  # in an interval, on average: parsing them is slow
_SETTLE_S = 10.0  # Open vSwitch waits up to 8 s between attempts to reconnect


@dataclass(frozen=True)
class Environment:
    """The clock and the connections, which a test replaces."""

    clock: Callable[[], float]
    wait: Callable[[Iterable[Future], float], object]
    connect_agent: Callable[[str], Agent]


class Dataplane:
    def __init__(
        self, fabric: Fabric, settings: Settings, environment: Environment, wake: Callable[[], None]
    ) -> None:
        self.settings = settings
        self.environment = environment
        self.wake = wake
        self.mirrors: dict[int, Mirror] = {}  # by datapath id
        self.shapers: dict[str, RemoteShapers] = {}
        self.withheld: dict[str, list[str]] = {}  # by device: what observe-only mode did not send
        self.notices: deque[tuple[str, Ids]] = deque()  # hosts, and pairs that they noticed
        self._measured: set[str] = set()  # hosts whose pairs have reached the estimates
        self._audits = self._audit_debt = 0
        self._settled_s = environment.clock() + _SETTLE_S
        self.use(fabric)

    def use(self, fabric: Fabric) -> None:
        """Changes over to a fabric, keeping what is known of the devices that remain.

        Only connecting can fail, so that comes first.
        """
        settings, layout, shapers = self.settings, self.settings.layout, self._connected(fabric)
        self.fabric, self.ids = fabric, PairIds(fabric)
        self._host_programs = hosts = HostPrograms(fabric, layout)
        self._without_agent: set[str] = set()
        self.programs = {name: hosts.program(index) for index, name in enumerate(fabric.hosts)}
        self.underlay = UnderlayPrograms(fabric, layout.first_table) if settings.routed else None
        self.wanted: dict[str, HostLimits] = {}
        self.by_name: dict[str, Mirror] = {}
        for name, dpid in fabric.wiring.dpid.items():
            if name in fabric.host_index or settings.routed:
                table = LimitTable(layout, settings.metered)
                self.by_name[name] = self.mirrors.setdefault(dpid, Mirror(name, table, self.wake))
                self.by_name[name].name = name
        old, self.shapers = self.shapers, shapers
        for host, each in shapers.items():
            if old.get(host) is each:
                del old[host]
            else:
                each.agent.watch(partial(self.notice, host))
        for dropped in old.values():
            dropped.agent.close()

    def _connected(self, fabric: Fabric) -> dict[str, RemoteShapers]:
        """The shapers of each host, with new connections where the fabric needs them."""
        shapers = {}
        with ExitStack() as unless_all_connect:
            for host in fabric.hosts if self.settings.shaped else ():
                target = self.settings.agent_target(fabric, host)
                if host in self.shapers and self.shapers[host].target == target:
                    shapers[host] = self.shapers[host]
                else:
                    agent = self.environment.connect_agent(target)
                    unless_all_connect.callback(agent.close)
                    shapers[host] = RemoteShapers(host, target, agent)
            unless_all_connect.pop_all()
        return shapers

    def notice(self, host: str, ids: Ids) -> None:
        """May be called from any thread."""
        self.notices.append((host, ids))
        if len(self.notices) == 1:
            self.wake()

    def take_notices(self) -> Keys:
        taken = [self.notices.popleft() for _ in range(len(self.notices))]
        index = self.fabric.host_index
        pieces = [(index[host], ids, ids[None]) for host, ids in taken if host in index]
        return merged(self.ids.joined(pieces, columns=1)[0])

    def held_grants(self) -> tuple[Keys, Floats]:
        """The most that each pair may have been granted, by this controller or an earlier one."""
        pieces = [
            (self.fabric.host_index[host], each.ids, each.grant_mbps[None])
            for host, shapers in self.shapers.items()
            for each in shapers.may_hold
        ]
        keys, (mbps,) = self.ids.joined(pieces, columns=1)
        first = np.flatnonzero(np.diff(keys, prepend=-1))
        return keys[first], np.maximum.reduceat(mbps, first)

    def read(self) -> Usage:
        """Reads each host's shapers, or its meters while its agent is not answering."""
        timeout_s = self.settings.stage_timeout_s
        readings, counters = {}, {}
        for mirror in self.by_name.values():
            mirror.retry()
            mirror.unconfirmed = 0
        for host in self.fabric.hosts:
            shapers, mirror = self.shapers.get(host), self.by_name[host]
            if shapers is not None:
                readings[host] = shapers.agent.read(timeout_s)
            needs_meters = self.settings.metered and (shapers is None or shapers.fault)
            if needs_meters and mirror.switch and mirror.ready:
                counters[host] = mirror.switch.meter_counters()
        self.environment.wait([*readings.values(), *counters.values()], timeout_s)

        measured, arrived, index = {}, {}, self.fabric.host_index
        for host, metered in counters.items():
            mirror, fault = self.by_name[host], _fault(metered)
            if not fault and (rates := mirror.limits.measure(metered.result())):
                measured[host] = rates
            else:
                mirror.doubt(fault or "left a meter out of its statistics")
        for host, shaped in readings.items():
            if fault := _fault(shaped):
                self.shapers[host].doubt(fault)
            else:
                measured[host] = self.shapers[host].measure(shaped.result())
                arrived[index[host]] = self.shapers[host].measure_arrivals(shaped.result())
        self._measured |= {h for h, (r, _) in measured.items() if not np.isnan(r.sent_mbps).any()}
        sent = {index[host]: each for host, each in measured.items()}
        return usage_from(self.ids, sent, arrived, {index[h]: w for h, w in self.wanted.items()})

    def install_forwarding(self, state: State, retry: bool = True) -> None:
        """Every switch gains its new entries before any switch redirects or loses one."""
        self._install_programs(self._programs(state), retry)

    def install(self, state: State, renew: bool = True) -> None:
        """Limits and grants first fall where that makes room, then paths change, then they rise.

        Without `renew`, an agent that has nothing to change is not called.
        """
        programs = self._programs(state)
        if self.settings.enforce == "none":
            self._install_programs(programs, retry=True)
            return
        self.wanted = self._by_host(state.limits)
        moving = any(m.holds not in (None, programs[name]) for name, m in self.by_name.items())
        safe = self._safe(state.limits)
        if moving or safe is not state.limits:
            self._install_limits(self.wanted, lower_only=True, renew=False, meters=moving)
            safe = self._safe(state.limits)
        self._install_programs(programs, retry=True)
        by_host = self.wanted if safe is state.limits else self._by_host(safe)
        self._install_limits(by_host, lower_only=False, renew=renew, meters=True)

    def audit(self) -> None:
        """Reads back one switch, in turn. A large one takes the turns of several intervals."""
        self._audit_debt = max(self._audit_debt - _AUDITED_FLOWS, 0)
        if not self._audit_debt:
            self._audits += 1
            mirror = list(self.by_name.values())[self._audits % len(self.by_name)]
            self._audit_debt = len(mirror.flows) + len(mirror.limits.entries.ids)
            mirror.read_back()

    def _programs(self, state: State) -> dict[str, Program]:
        if self.environment.clock() > self._settled_s:
            # On these hosts, tenants could colour for themselves.
            unread = {host for host, shapers in self.shapers.items() if not shapers.may_hold}
            for host in unread ^ self._without_agent:
                index = self.fabric.host_index[host]
                self.programs[host] = self._host_programs.program(index, host not in unread)
            self._without_agent = unread
        if self.underlay:
            self.programs |= self.underlay.programs(state.usable, state.routes)
        return self.programs

    def _install_programs(self, programs: dict[str, Program], retry: bool) -> None:
        stages = {
            mirror: mirror.changes(programs[name])
            for name, mirror in self.by_name.items()
            if mirror.ready and mirror.holds is not programs[name]
            if (retry or not mirror.unconfirmed) and not self._waits_for_others(mirror)
        }
        if self.settings.observe_only:
            for mirror, (make, rest) in stages.items():
                self.withheld[f"{mirror.name} forwarding"] = [str(c) for c in make + rest]
                mirror.fault = None
            return
        made = self._send({mirror: make for mirror, (make, _) in stages.items()})
        for mirror in self._send({mirror: stages[mirror][1] for mirror in made}):
            mirror.confirm(programs[mirror.name])

    def _waits_for_others(self, mirror: Mirror) -> bool:
        """After a restart, a leaf keeps its routes until the state of every link is known."""
        if self.environment.clock() > self._settled_s or mirror.name not in self.fabric.leaves:
            return False
        leaves = (self.by_name[leaf] for leaf in self.fabric.leaves)
        return bool(mirror.flows) and any(leaf.ports_up is None for leaf in leaves)

    def _by_host(self, limits: Limits) -> dict[str, HostLimits]:
        return dict(zip(self.fabric.hosts, self.ids.by_host(limits), strict=True))

    def _safe(self, limits: Limits) -> Limits:
        """With the grants that may be given now. Returns `limits` if that is all of them."""
        if not self.shapers or self.settings.observe_only:
            return limits
        t, (held_keys, held) = self.fabric.topology, self.held_grants()
        keys = merged(limits.keys, held_keys)
        wanted = take(limits.grant_mbps, *find(limits.keys, keys), 0.0)
        held, (src, _) = take(held, *find(held_keys, keys), 0.0), ends(keys)
        hosts = [self.shapers[host] for host in self.fabric.hosts]
        fixed = np.array([h.installed is None or h.host not in self._measured for h in hosts])
        # A host that has never been read may hold any grant of its tenants.
        unread = np.array([not host.may_hold for host in hosts])
        unsure = np.isin(t.vm_tenant, t.vm_tenant[unread[t.vm_host]])[src]
        wanted[unsure] = np.minimum(wanted, held)[unsure]
        safe = safe_grants(t, keys, wanted, held, fixed[t.vm_host[src]])
        safe = safe[keys.searchsorted(limits.keys)]
        return limits if (safe == limits.grant_mbps).all() else replace(limits, grant_mbps=safe)

    def _install_limits(
        self, by_host: dict[str, HostLimits], lower_only: bool, renew: bool, meters: bool
    ) -> None:
        settings, updates, receipts = self.settings, {}, {}
        wanted = {host: limits for host, limits in by_host.items() if host in self._measured}
        drop_precedence = bool(self.fabric.queues.drop_precedence)
        for host, shapers in self.shapers.items():
            if shapers.installed is None:
                continue
            # A host that is not yet measured keeps the limits that it has, on a new lease.
            limits = wanted.get(host, shapers.installed)
            limits = shapers.no_higher(limits) if lower_only else limits
            update = shapers.update(limits, settings.lease_s, drop_precedence)
            if settings.observe_only:
                self.withheld[f"{host} shapers"] = update.lines()
                shapers.fault = None
            elif renew or len(update):
                updates[host] = limits, update
                receipts[host] = shapers.send(update, settings.stage_timeout_s)
        self._install_meters(wanted if meters else {}, lower_only, also=receipts.values())
        for host, receipt in receipts.items():
            shapers, (limits, update) = self.shapers[host], updates[host]
            if fault := _fault(receipt) or next(iter(receipt.result().refused), None):
                shapers.doubt(fault)
            else:
                shapers.confirm(limits, update, receipt.result())

    def _install_meters(
        self, wanted: dict[str, HostLimits], lower_only: bool, also: Iterable[Future]
    ) -> None:
        batches, zeroed = {}, {}
        for host, limits in wanted.items():
            mirror = self.by_name[host]
            if not mirror.ready or not (mirror.holds or self.settings.observe_only):
                continue
            table, (kbps, short) = mirror.limits, self._meters(host, limits)
            if lower_only:
                kbps = table.no_higher(limits.ids, kbps)
            changes, entries, restarted = table.changes(limits.ids, kbps, short)
            if self.settings.observe_only:
                self.withheld[f"{host} limits"] = [str(change) for change in changes]
            else:
                batches[mirror], zeroed[mirror], table.entries = changes, restarted, entries
        sent_s = self.environment.clock()
        for mirror in self._send(batches, also):
            mirror.limits.counters.restart(zeroed.pop(mirror), sent_s)
        for mirror, ids in zeroed.items():  # these meters may or may not have started again
            mirror.limits.counters.restart(ids, np.nan)

    def _meters(self, host: str, limits: HostLimits) -> tuple[Kbps, Flags]:
        """The rates of a host's meters, and which of them have the short bucket."""
        table, shapers = self.by_name[host].limits, self.shapers.get(host)
        shaped = shapers is not None and shapers.installed is not None
        if shaped or not self.settings.routed:
            # A VM's common meter also carries what is for no VM, which may use its minimum.
            mbps, common = limits.mbps.copy(), limits.ids == unlisted_id(limits.ids)
            minimums = self.ids.minimums_mbps(self.fabric.host_index[host])
            mbps[common] = np.maximum(mbps[common], minimums)
            limits = replace(limits, mbps=mbps)
        if shaped:
            return table.backstop_kbps(limits), np.zeros(len(limits.ids), bool)
        return table.exact_kbps(limits), table.short_buckets(limits.ids)

    def _send(
        self, batches: dict[Mirror, list[EntryChange]], also: Iterable[Future] = ()
    ) -> Iterator[Mirror]:
        """Sends to all at once, and returns the switches that confirmed everything."""
        answers = {m: m.switch.apply(batch) for m, batch in batches.items() if batch and m.switch}
        self.environment.wait([*answers.values(), *also], self.settings.stage_timeout_s)
        failed = set()
        for mirror, answer in answers.items():
            silence = _fault(answer)
            if silence or answer.result():
                mirror.unconfirmed += len(batches[mirror] if silence else answer.result())
                mirror.doubt(silence or f"refused {answer.result()[0]}")
                failed.add(mirror)
        return (mirror for mirror in batches if mirror not in failed)


def _fault(answer: Future) -> str | None:
    if not answer.done():
        return _SILENT
    error = answer.exception()
    return None if error is None else str(error)
