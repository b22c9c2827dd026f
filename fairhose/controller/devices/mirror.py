"""What one switch is believed to hold. After any doubt it is read again, never guessed."""

import logging
from collections.abc import Callable
from concurrent.futures import Future

from fairhose.controller.devices import entries
from fairhose.controller.devices.entries import EntryChange
from fairhose.controller.devices.meters import LimitTable

log = logging.getLogger(__name__)


class Mirror:
    def __init__(self, name: str, limits: LimitTable, wake: Callable[[], None]) -> None:
        self.name = name
        self.limits = limits
        self.wake = wake
        self.switch: entries.Switch | None = None
        self.flows: dict[int, entries.FlowEntry] = {}
        self.groups: dict[int, entries.Group] = {}
        self.stray_meters: list[entries.Meter] = []
        self.ports_up: set[int] | None = None  # None until the switch has first been read
        self.in_touch = False  # whether it would report a change of its ports
        self.holds: entries.Program | None = None  # the program that it is known to hold
        self.unconfirmed = 0  # changes of this interval that it refused or did not answer
        self.drift = 0  # entries ever found different from what it had confirmed
        self.fault: str | None = "not connected"
        self._dump: Future[entries.Dump] | None = None
        self._port_news: dict[int, bool] = {}

    @property
    def ready(self) -> bool:
        return self.switch is not None and self._dump is None

    def connect(self, switch: entries.Switch) -> None:
        self.switch, self.holds, self._dump = switch, None, None
        self.fault, self.in_touch = "not read yet", False
        self.read_back()

    def disconnect(self) -> None:
        self.switch, self.holds, self._dump = None, None, None
        self.fault, self.in_touch = "not connected", False

    def fall_silent(self) -> None:
        self.in_touch = False
        self.doubt("does not answer")

    def read_back(self) -> None:
        """Nothing is sent until the answer is in, so a stalled switch holds up no interval."""
        if self.switch and not self._dump:
            self._port_news = {}
            self._dump = self.switch.dump()
            self._dump.add_done_callback(lambda _: self.wake())

    def doubt(self, fault: str) -> None:
        if fault != self.fault:
            log.warning("switch fault", extra={"switch": self.name, "fault": fault})
        self.fault, self.holds = fault, None
        self.read_back()

    def port_changed(self, port: int, up: bool) -> None:
        self._port_news[port] = up
        if self.ports_up is not None:
            (self.ports_up.add if up else self.ports_up.discard)(port)

    def poll(self) -> entries.Dump | None:
        """Takes in the switch's answer to `read_back`, once that has come."""
        if not self._dump or not self._dump.done():
            return None
        if error := self._dump.exception():
            self.fault = f"cannot be read: {error}"
            return None
        believed = self._contents() if self.holds else None
        dump, self._dump = self.limits.absorb(self._dump.result()), None
        self.flows = {found.cookie: found for found in dump.flows}
        self.groups = {found.id: found for found in dump.groups}
        self.stray_meters = dump.meters
        self.ports_up, self.in_touch = set(dump.ports_up), True
        for port, up in list(self._port_news.items()):
            self.port_changed(port, up)
        if believed is not None and (different := len(believed ^ self._contents())):
            log.warning("switch drifted", extra={"switch": self.name, "entries": different})
            self.drift += different
            self.holds = None
        if self.holds:
            self.fault = None
        return dump

    def retry(self) -> None:
        """Once an interval: asks again for a dump that failed, and marks one that is late."""
        if self._dump and self._dump.done() and self._dump.exception():
            self._dump = None
            self.read_back()
        elif self._dump and not self._dump.done():
            self.fault = self.fault or "does not answer"

    def changes(self, program: entries.Program) -> tuple[list[EntryChange], list[EntryChange]]:
        """First what only adds, then what redirects or removes: make before break."""
        stale = [self.flows[cookie] for cookie in self.flows.keys() - program.flows.keys()]
        taken = {found.slot for found in stale}
        make = [
            EntryChange("modify" if group.id in self.groups else "add", group)
            for group in program.groups
            if self.groups.get(group.id) != group
        ]
        redirect: list[EntryChange] = []
        for cookie, wanted in program.flows.items():
            if cookie not in self.flows:
                (redirect if wanted.slot in taken else make).append(EntryChange("add", wanted))
        unwanted = self.groups.keys() - {group.id for group in program.groups}
        gone: list[entries.FlowEntry | entries.Group | entries.Meter] = [*stale, *self.stray_meters]
        gone += (self.groups[each] for each in unwanted)
        return make, redirect + [EntryChange("delete", entry) for entry in gone]

    def confirm(self, program: entries.Program) -> None:
        self.flows, self.groups = program.flows, {group.id: group for group in program.groups}
        self.stray_meters, self.holds, self.fault = [], program, None

    def _contents(self) -> set[object]:
        held = self.limits.entries
        limits = zip(held.ids.tolist(), held.kbps.tolist(), strict=True)
        return {*self.flows, *self.groups.values(), *self.stray_meters, *limits}
