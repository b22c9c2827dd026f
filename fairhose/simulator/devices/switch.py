"""A switch's tables, with Open vSwitch's habits about meters."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import TypeVar

import numpy as np

from fairhose.controller.devices import entries

T = TypeVar("T")


class SimulatedSwitch:
    """Changing a meter zeroes its counters, deleting one deletes its flows, and the table of
    meters can fill up. While stalled, it keeps requests and answers them later, in order."""

    def __init__(self, ports: Iterable[int], clock: Callable[[], float]) -> None:
        self.clock = clock
        self.ports_up = set(ports)
        self.flows: dict[int, entries.FlowEntry] = {}  # by cookie
        self.groups: dict[int, entries.Group] = {}
        self.meters: dict[int, entries.Meter] = {}
        self.counts: dict[int, list[int]] = {}  # offered bytes and packets, then dropped ones
        self.most_meters = 200_000
        self.stalled = False
        self._waiting: list[Callable[[], None]] = []
        # By table and priority, and then by match: the flows' cookies.
        self._slots: defaultdict[tuple[int, int], dict[tuple, int]] = defaultdict(dict)
        self._users: dict[int, set[int]] = {}  # by meter: the cookies of its flows

    def dump(self) -> Future[entries.Dump]:
        def read() -> entries.Dump:
            flows, groups = list(self.flows.values()), list(self.groups.values())
            return entries.Dump(flows, groups, list(self.meters.values()), set(self.ports_up))

        return self._answer(read)

    def meter_counters(self) -> Future[entries.MeterCounters]:
        def read() -> entries.MeterCounters:
            rows = [(meter, *counts) for meter, counts in self.counts.items()]
            return entries.MeterCounters(self.clock(), np.array(rows, np.uint64).reshape(-1, 5))

        return self._answer(read)

    def apply(self, changes: Sequence[entries.EntryChange]) -> Future[list[str]]:
        return self._answer(lambda: [f"{c}: {why}" for c in changes if (why := self._change(c))])

    def resume(self) -> None:
        self.stalled = False
        while self._waiting:
            self._waiting.pop(0)()

    def _answer(self, work: Callable[[], T]) -> Future[T]:
        answer: Future[T] = Future()
        self._waiting.append(lambda: answer.set_result(work()))
        if not self.stalled:
            self.resume()
        return answer

    def _change(self, change: entries.EntryChange) -> str | None:
        verb, entry = change
        if isinstance(entry, entries.MeterRates):
            errors = [self._change_meter(verb, meter) for meter in map(entries.Meter, *entry)]
            return next(filter(None, errors), None)
        if isinstance(entry, entries.Meter):
            return self._change_meter(verb, entry)
        if isinstance(entry, entries.Group):
            if verb == "delete":
                self.groups.pop(entry.id, None)
            elif (entry.id in self.groups) == (verb == "add"):
                return "the group exists" if verb == "add" else "unknown group"
            else:
                self.groups[entry.id] = entry
        elif verb == "delete":
            self._delete_flow(entry.cookie)
        elif entry.meter is not None and entry.meter not in self.meters:
            return "unknown meter"
        elif any(action[0] == "group" and action[1] not in self.groups for action in entry.apply):
            return "unknown group"
        else:
            slots = self._slots[entry.table, entry.priority]
            if entry.match in slots:
                self._delete_flow(slots[entry.match])
            self.flows[entry.cookie], slots[entry.match] = entry, entry.cookie
            if entry.meter is not None:
                self._users[entry.meter].add(entry.cookie)
        return None

    def _change_meter(self, verb: str, meter: entries.Meter) -> str | None:
        if verb == "delete":
            for cookie in self._users.pop(meter.id, ()):
                self._delete_flow(cookie)
            self.meters.pop(meter.id, None)
            self.counts.pop(meter.id, None)
        elif (meter.id in self.meters) == (verb == "add"):
            return "the meter exists" if verb == "add" else "unknown meter"
        elif verb == "add" and len(self.meters) >= self.most_meters:
            return "out of meters"
        elif not meter.kbps:
            return "bad rate"
        else:
            self.meters[meter.id], self.counts[meter.id] = meter, [0, 0, 0, 0]
            self._users.setdefault(meter.id, set())
        return None

    def _delete_flow(self, cookie: int) -> None:
        if found := self.flows.pop(cookie, None):
            del self._slots[found.table, found.priority][found.match]
