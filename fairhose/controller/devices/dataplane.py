"""All switches and agents together: reading them, and installing on them in a safe order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from fairhose.controller.demand.estimates import Usage
from fairhose.controller.demand.limits import Limits
from fairhose.controller.devices.counters import CounterValues
from fairhose.controller.devices.entries import EntryChange, Program
from fairhose.controller.devices.handover import Handover
from fairhose.controller.devices.host_rows import AllLimits
from fairhose.controller.devices.metering import AllMeters
from fairhose.controller.devices.meters import LimitTable
from fairhose.controller.devices.mirror import Mirror
from fairhose.controller.devices.pair_ids import PairIds
from fairhose.controller.devices.pipeline import HostPrograms
from fairhose.controller.devices.remote_agent import SILENT
from fairhose.controller.devices.shapers import Agent, RemoteShapers, ShaperChanges, measure
from fairhose.controller.devices.stopped_hosts import StoppedHosts
from fairhose.controller.devices.underlay import UnderlayPrograms
from fairhose.controller.devices.usage import Arrivals, usage_from
from fairhose.controller.devices.vm_meters import VmMeters
from fairhose.controller.loop import State
from fairhose.controller.settings import Settings
from fairhose.fabric.keys import Keys, merged
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Flags, Floats, Routes, Topology
from fairhose.proto.agent import NO_LIMITS, HostLimits, Ids, Reading, Receipt, Update

_NO_METER_IDS = "out of meter ids: further pairs share their VM's common meter"
_AUDITED_FLOWS = 500  # in an interval, on average: parsing them is slow
_SETTLE_S = 10.0  # Open vSwitch waits up to 8 s between attempts to reconnect


@dataclass(frozen=True)
class Environment:
    """The clock and the connections, which a test replaces."""

    clock: Callable[[], float]
    wait: Callable[[Iterable[Future], float], object]
    connect_agent: Callable[[str], Agent]


class _SentUpdate(NamedTuple):
    shapers: RemoteShapers
    limits: HostLimits  # what they hold after it
    update: Update
    receipt: Future[Receipt]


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
        self.stopped = StoppedHosts(fabric)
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
        self._paths: tuple[Topology, Routes] | None = None
        self.stopped = StoppedHosts(fabric, self.stopped)
        self._handover = Handover(self.ids, list(shapers.values()), self.stopped)
        self._limits = Limits.none(fabric.topology, coloured=False)
        self._wanted = AllLimits.of([NO_LIMITS] * len(fabric.hosts))
        self.by_name: dict[str, Mirror] = {}
        for name, dpid in fabric.wiring.dpid.items():
            if name in fabric.host_index or settings.routed:
                table = LimitTable(layout, settings.metered, fabric.frame_bytes)
                self.by_name[name] = self.mirrors.setdefault(dpid, Mirror(name, table, self.wake))
                self.by_name[name].name = name
                self.by_name[name].limits.frame_bytes = fabric.frame_bytes
        self._vm_meters = VmMeters(fabric, self.ids, settings.routed)
        self._host_mirrors = [self.by_name[host] for host in fabric.hosts]
        self._meters = AllMeters([each.limits for each in self._host_mirrors], fabric.frame_bytes)
        old, self.shapers = self.shapers, shapers
        for host, each in shapers.items():
            if old.get(host) is each:
                del old[host]
            else:
                each.agent.watch(partial(self.notice, host), settings.interval_s)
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
        taken = [(host, ids) for host, ids in taken if host in index]
        if not taken:
            return np.empty(0, np.int64)
        hosts = np.repeat([index[host] for host, _ in taken], [len(ids) for _, ids in taken])
        keys, valid = self.ids.keys(hosts, np.concatenate([ids for _, ids in taken]))
        return merged(keys[valid])

    @property
    def wanted(self) -> dict[str, HostLimits]:
        """By host. Empty until limits have been installed."""
        by_host = zip(self.fabric.hosts, self._wanted.by_host(), strict=True)
        return dict(by_host) if len(self._wanted.rows) else {}

    def held_grants(self) -> tuple[Keys, Floats]:
        """The most that each pair may have been granted, by this controller or an earlier one."""
        return self._handover.held_grants()

    def read(self) -> Usage:
        """Reads each host's shapers, or its meters while its agent is not answering."""
        readings, counted = self._read_hosts()
        if self.shapers:
            shaped, received = measure(list(self.shapers.values()), readings)
            measured, arrivals = [shaped], Arrivals.of(self.ids, received)
        else:
            measured, arrivals = [], Arrivals.none(len(readings))
        running = np.array([each is not None for each in (readings if self.shapers else counted)])
        was_read = running | [each is not None for each in counted]
        if metered := self._meters.measure(counted):
            by_agent = metered.rows.spread([each is not None for each in readings])
            measured.append(metered.subset(np.flatnonzero(~by_agent)))
            running |= metered.rows.hosts_with(metered.sent_mbps > 0)
        for rates in measured:
            was_read &= ~rates.rows.hosts_with(np.isnan(rates.sent_mbps))
        self._measured.update(compress(self.fabric.hosts, was_read))
        self.stopped.observe(running, *self._silent_switches(~running), arrivals)
        usage = usage_from(self.ids, measured, arrivals, self._wanted.rows)
        return self.stopped.completed(usage, self._limits)

    def _read_hosts(self) -> tuple[list[Reading | None], list[CounterValues | None]]:
        """By host: its agent's reading and its meters' counters, where they came."""
        timeout_s, hosts = self.settings.stage_timeout_s, list(self.shapers.values())
        shaped = [each.agent.read(timeout_s) for each in hosts]
        for mirror in self.by_name.values():
            mirror.retry()
            mirror.unconfirmed = 0
        metered = {
            host: mirror.switch.meter_counters()
            for host, mirror in enumerate(self._host_mirrors if self.settings.metered else ())
            if (not hosts or hosts[host].missed) and mirror.switch and mirror.ready
        }
        self.environment.wait([*shaped, *metered.values()], timeout_s)

        readings: list[Reading | None] = [None] * len(self.fabric.hosts)
        counted: list[CounterValues | None] = [None] * len(self.fabric.hosts)
        for host, answer in enumerate(shaped):
            if fault := _fault(answer):
                hosts[host].miss(fault)
            else:
                readings[host] = reading = answer.result()
                hosts[host].take_in(reading)
        for host, counters in metered.items():
            mirror, fault = self._host_mirrors[host], _fault(counters)
            counted[host] = None if fault else mirror.limits.counted(counters.result())
            if not counted[host]:
                mirror.doubt(fault or "left a meter out of its statistics")
        return readings, counted

    def _silent_switches(self, hosts: Flags) -> tuple[Flags, Flags]:
        """Of these hosts, those whose switch is silent, and those whose leaf has lost the link."""
        fabric, (silent, down) = self.fabric, np.zeros((2, len(hosts)), bool)
        settled = self.environment.clock() > self._settled_s
        for host in np.flatnonzero(hosts):
            own, name = self._host_mirrors[host], fabric.leaves[fabric.topology.host_leaf[host]]
            silent[host] = own.fault and not own.ready and (settled or own.ports_up is not None)
            if (leaf := self.by_name.get(name)) and leaf.in_touch:
                down[host] = fabric.wiring.ports[name][own.name] not in (leaf.ports_up or ())
        return silent, down

    def install_forwarding(self, state: State, retry: bool = True) -> None:
        """Every switch gains its new entries before any switch redirects or loses one."""
        self._install_programs(self._programs(state), retry)

    def install(self, state: State, renew: bool = True) -> None:
        """Limits fall before paths change. A grant rises once the room for it is confirmed.

        Without `renew`, an agent that has nothing to change is not called.
        """
        programs, limits = self._programs(state), state.limits
        if self.settings.enforce == "none":
            self._install_programs(programs, retry=True)
            return
        self._limits, self._wanted = limits, self.ids.on_hosts(limits)
        if any(
            m.holds is not programs[name] and m.holds not in (None, programs[name])
            for name, m in self.by_name.items()
        ):
            self._install_limits(self._wanted, lower_only=True, renew=False)
        self._install_programs(programs, retry=True)
        safe = self._safe_grants()
        self._install_limits(self._granting(safe), lower_only=False, renew=renew)
        if (hosts := self._handover.awaiting_floors(state, safe)).any():
            wanted = self._granting(self._safe_grants())
            sent = self._send_updates(wanted, lower_only=False, renew=False, hosts=hosts)
            self.environment.wait([each.receipt for each in sent], self.settings.stage_timeout_s)
            _take_receipts(sent)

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
        if self.underlay and (paths := (state.usable, state.routes)) != self._paths:
            self._paths = paths  # most intervals keep the very same objects
            self.programs |= self.underlay.programs(*paths)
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

    def _granting(self, grant_mbps: Floats) -> AllLimits:
        if grant_mbps is self._limits.grant_mbps:
            return self._wanted
        return replace(self._wanted, grant_mbps=self.ids.grants_on_hosts(grant_mbps))

    def _safe_grants(self) -> Floats:
        if not self.shapers or self.settings.observe_only:
            return self._limits.grant_mbps
        silent = [each.installed is None for each in self.shapers.values()]
        return self._handover.safe_grants(self._limits, frozen=self._unmeasured | silent)

    @property
    def _unmeasured(self) -> Flags:
        return np.array([host not in self._measured for host in self.fabric.hosts])

    def _install_limits(self, wanted: AllLimits, lower_only: bool, renew: bool) -> None:
        sent = self._send_updates(wanted, lower_only, renew)
        self._install_meters(wanted, lower_only, also=[each.receipt for each in sent])
        _take_receipts(sent)

    def _send_updates(
        self, wanted: AllLimits, lower_only: bool, renew: bool, hosts: Flags | bool = True
    ) -> list[_SentUpdate]:
        if not self.shapers:
            return []
        settings, frozen, sent = self.settings, self._unmeasured, []
        changes = ShaperChanges(list(self.shapers.values()), wanted, lower_only)
        called = (changes.changing & ~frozen & hosts) | renew | settings.observe_only
        coloured = bool(self.fabric.queues.drop_precedence)
        for shapers, limits, update in changes.updates(called, frozen, settings.lease_s, coloured):
            if settings.observe_only:
                self.withheld[f"{shapers.host} shapers"] = update.lines()
                shapers.fault = None
            else:
                receipt = shapers.send(update, settings.stage_timeout_s)
                sent.append(_SentUpdate(shapers, limits, update, receipt))
        return sent

    def _install_meters(self, wanted: AllLimits, lower_only: bool, also: list[Future]) -> None:
        mirrors, pretend = self._host_mirrors, self.settings.observe_only
        hosts = ~self._unmeasured & [m.ready and (pretend or m.holds is not None) for m in mirrors]
        shaped = np.array([each.trusted for each in self.shapers.values()] or [False] * len(hosts))
        if self.settings.metered:
            wanted = self._vm_meters.added_to(wanted, shaped)
        changes = self._meters.changes(wanted, hosts, shaped, lower_only, pretend)
        if pretend:
            for host in np.flatnonzero(hosts).tolist():
                lines = [str(change) for change in changes.pop(host, ())]
                self.withheld[f"{mirrors[host].name} limits"] = lines
        batches = {mirrors[host]: batch for host, batch in changes.items()}
        sent_s = self.environment.clock()
        confirmed = set(self._send(batches, also))
        for mirror in batches:
            mirror.limits.sent(sent_s if mirror in confirmed else np.nan)
        for mirror, entries in zip(mirrors, np.diff(wanted.rows.starts).tolist(), strict=True):
            if mirror.fault in (None, _NO_METER_IDS):
                mirror.fault = _NO_METER_IDS if mirror.limits.lacks_ids(entries) else None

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


def _take_receipts(sent: list[_SentUpdate]) -> None:
    for shapers, limits, update, answer in sent:
        if fault := _fault(answer):
            shapers.doubt(fault)
        elif not (receipt := answer.result()).refused:
            shapers.confirm(limits, update, receipt)
        elif not receipt.overtaken:  # otherwise the next interval has begun, and will send it again
            shapers.doubt(receipt.refused[0])


def _fault(answer: Future) -> str | None:
    if not answer.done():
        return SILENT
    error = answer.exception()
    return None if error is None else str(error)
