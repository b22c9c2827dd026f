"""All switches and agents together: reading them, and installing on them in a safe order."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from fairhose.controller.demand import TRICKLE_MBPS, Usage
from fairhose.controller.devices.counters import Rates
from fairhose.controller.devices.entries import Change, Program
from fairhose.controller.devices.meters import LimitTable
from fairhose.controller.devices.mirror import Mirror
from fairhose.controller.devices.pair_ids import HostLimits, PairIds, unlisted_id
from fairhose.controller.devices.pipeline import HostPrograms
from fairhose.controller.devices.shapers import Agent, Shapers
from fairhose.controller.devices.underlay import UnderlayPrograms
from fairhose.controller.keys import find, merged, take
from fairhose.controller.loop import State
from fairhose.controller.settings import Settings
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Floats

_SILENT = "does not answer"
_AUDITED_FLOWS = 500  # in an interval, on average: parsing them is slow
_SETTLE_S = 10.0  # Open vSwitch waits up to 8 s between attempts to reconnect


@dataclass(frozen=True)
class Outside:
    """The clock and the connections, which a test replaces."""

    clock: Callable[[], float]
    wait: Callable[[Iterable[Future], float], object]
    connect_agent: Callable[[str], Agent]


class Dataplane:
    def __init__(
        self, fabric: Fabric, settings: Settings, outside: Outside, wake: Callable[[], None]
    ) -> None:
        self.settings = settings
        self.outside = outside
        self.wake = wake
        self.mirrors: dict[int, Mirror] = {}  # by datapath id
        self.shapers: dict[str, Shapers] = {}
        self.withheld: dict[str, list[str]] = {}  # by device: what observe-only mode did not send
        self._noticed: dict[str, set[int]] = defaultdict(set)
        self._measured: set[str] = set()  # hosts whose pairs have reached the estimates
        self._audits = self._audit_debt = 0
        self._settled_s = outside.clock() + _SETTLE_S
        self.use(fabric)

    def use(self, fabric: Fabric) -> None:
        """Changes over to a fabric, keeping what is known of the devices that remain."""
        settings, layout = self.settings, self.settings.layout
        self.fabric, self.ids = fabric, PairIds(fabric)
        hosts = HostPrograms(fabric, layout)
        self.programs = {name: hosts.program(index) for index, name in enumerate(fabric.hosts)}
        self.underlay = UnderlayPrograms(fabric, layout.first_table) if settings.routed else None
        self.wanted: dict[str, HostLimits] = {}
        self.by_name: dict[str, Mirror] = {}
        for name, dpid in fabric.wiring.dpid.items():
            if name in fabric.host_index or settings.routed:
                table = LimitTable(layout, settings.metered)
                self.by_name[name] = self.mirrors.setdefault(dpid, Mirror(name, table, self.wake))
                self.by_name[name].name = name
        old, self.shapers = self.shapers, {}
        for host in fabric.hosts if settings.shaped else ():
            target = settings.agent_target(fabric, host)
            if host in old and old[host].target == target:
                self.shapers[host] = old.pop(host)
            else:
                self.shapers[host] = Shapers(host, target, self.outside.connect_agent(target))
        for dropped in old.values():
            dropped.agent.close()

    def notice(self, dpid: int, pair: int) -> None:
        if dpid in self.mirrors:
            self._noticed[self.mirrors[dpid].name].add(pair)

    def read(self) -> Usage:
        """From each host's shapers, or from its meters while its agent is not answering."""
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
        self.outside.wait([*readings.values(), *counters.values()], timeout_s)

        measured = {}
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
        return self._usage(measured)

    def install_forwarding(self, state: State, retry: bool = True) -> None:
        """Every switch gains its new entries before any switch redirects or loses one."""
        self._install_programs(self._programs(state), retry)

    def install(self, state: State) -> None:
        """Where routes move, limits first fall, then the routes move, then limits rise."""
        programs = self._programs(state)
        if self.settings.enforce != "none":
            by_host = zip(self.fabric.hosts, self.ids.by_host(state.limits), strict=True)
            self.wanted = dict(by_host)
        leaves = [self.by_name[leaf] for leaf in self.fabric.leaves] if self.underlay else []
        if any(leaf.holds not in (None, programs[leaf.name]) for leaf in leaves):
            self._install_limits(lower_only=True)
        self._install_programs(programs, retry=True)
        self._install_limits(lower_only=False)

    def audit(self) -> None:
        """Reads back one switch, in turn. A large one takes the turns of several intervals."""
        self._audit_debt = max(self._audit_debt - _AUDITED_FLOWS, 0)
        if not self._audit_debt:
            self._audits += 1
            mirror = list(self.by_name.values())[self._audits % len(self.by_name)]
            self._audit_debt = len(mirror.flows) + len(mirror.limits.entries.ids)
            mirror.read_back()

    def _programs(self, state: State) -> dict[str, Program]:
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
        if self.outside.clock() > self._settled_s or mirror.name not in self.fabric.leaves:
            return False
        leaves = (self.by_name[leaf] for leaf in self.fabric.leaves)
        return bool(mirror.flows) and any(leaf.ports_up is None for leaf in leaves)

    def _install_limits(self, lower_only: bool) -> None:
        settings, updates, receipts = self.settings, {}, {}
        wanted = {host: self.wanted[host] for host in self.wanted if host in self._measured}
        for host, shapers in self.shapers.items():
            if shapers.installed is not None:
                # A host that is not yet measured keeps the limits that it has, on a new lease.
                limits = wanted.get(host, shapers.installed)
                updates[host] = limits, shapers.update(limits, settings.lease_s, lower_only)
                if settings.observe_only:
                    self.withheld[f"{host} shapers"] = updates[host][1].lines()
                    shapers.fault = None
                else:
                    receipts[host] = shapers.agent.apply(updates[host][1], settings.stage_timeout_s)
        self._install_meters(wanted, lower_only, also=receipts.values())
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
            table, shapers = mirror.limits, self.shapers.get(host)
            shaped = shapers is not None and shapers.installed is not None
            kbps = table.backstop_kbps(limits) if shaped else table.exact_kbps(limits)
            if lower_only:
                kbps = table.no_higher(limits.ids, kbps)
            changes, entries, restarted = table.changes(limits.ids, kbps)
            if self.settings.observe_only:
                self.withheld[f"{host} limits"] = [str(change) for change in changes]
            else:
                batches[mirror], zeroed[mirror], table.entries = changes, restarted, entries
        sent_s = self.outside.clock()
        for mirror in self._send(batches, also):
            mirror.limits.counters.restart(zeroed.pop(mirror), sent_s)
        for mirror, ids in zeroed.items():  # these meters may or may not have started again
            mirror.limits.counters.restart(ids, np.nan)

    def _send(
        self, batches: dict[Mirror, list[Change]], also: Iterable[Future] = ()
    ) -> Iterator[Mirror]:
        """Sends to all at once, and returns the switches that confirmed everything."""
        answers = {m: m.switch.apply(batch) for m, batch in batches.items() if batch and m.switch}
        self.outside.wait([*answers.values(), *also], self.settings.stage_timeout_s)
        failed = set()
        for mirror, answer in answers.items():
            silence = _fault(answer)
            if silence or answer.result():
                mirror.unconfirmed += len(batches[mirror] if silence else answer.result())
                mirror.doubt(silence or f"refused {answer.result()[0]}")
                failed.add(mirror)
        return (mirror for mirror in batches if mirror not in failed)

    def _usage(self, measured: dict[str, tuple[Rates, Floats]]) -> Usage:
        hosts, ids, values = [np.empty(0, np.intp)], [np.empty(0, np.uint64)], [np.empty((3, 0))]
        for host, (rates, limit_mbps) in measured.items():
            own = np.stack([rates.sent_mbps, rates.dropped, limit_mbps])
            if host in self._measured or not np.isnan(rates.sent_mbps).any():
                self._measured.add(host)
            sharing, shared = self._unlisted(host, rates, own)
            ids += [rates.ids, sharing]
            values += [own, shared]
            hosts.append(np.full(len(rates.ids) + len(sharing), self.fabric.host_index[host]))
        keys, valid = self.ids.keys(np.concatenate(hosts), np.concatenate(ids))
        columns = np.concatenate(values, axis=1)
        rows = np.flatnonzero(valid & ~np.isnan(columns[0]))
        rows = rows[np.argsort(keys[rows])]
        return Usage(keys[rows], *columns[:, rows])

    def _unlisted(self, host: str, rates: Rates, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pairs without an entry, each with an equal part of its VM's common one."""
        noticed = np.array(sorted(self._noticed.pop(host, ())), np.uint64)
        ids = self.wanted[host].ids if host in self.wanted else noticed
        ids = merged(noticed, ids) if len(noticed) else ids
        ids = ids[~find(rates.ids, ids)[1]]
        if not len(ids):
            return ids, np.empty((3, 0))
        common, vm, sharers = np.unique(unlisted_id(ids), return_inverse=True, return_counts=True)
        row = find(rates.ids, common)
        sent, dropped, limit = (take(column, *row, np.nan)[vm] for column in own)
        sent = np.where(find(noticed, ids)[1], np.fmax(sent, TRICKLE_MBPS), sent)
        limit = np.nan_to_num(limit, nan=np.inf)
        return ids, np.stack([sent / sharers[vm], np.nan_to_num(dropped), limit / sharers[vm]])


def _fault(answer: Future) -> str | None:
    if not answer.done():
        return _SILENT
    error = answer.exception()
    return None if error is None else str(error)
