"""The limits and grants of one host's VMs, and the lease on those limits."""

import logging
import math
import secrets
import threading
import time

import numpy as np

from fairhose.agent.classes import NONE, pairs_of, without_lease
from fairhose.agent.devices import Attachment
from fairhose.agent.marker import Marker
from fairhose.agent.pool import NUMBERS
from fairhose.agent.shaper import VmShaper
from fairhose.agent.vms import Vm
from fairhose.proto.agent import HostLimits, Ids, Reading, Receipt, Update

log = logging.getLogger(__name__)

_FIRST_LEASE_S = 2.5  # for limits that were there before the agent started
_MAKING_PART = 0.02  # of its lease: the time that an update may spend on making classes
_MAKING_S = 0.04  # between updates, at a time


class HostShapers:
    """Limits nothing until a controller asks. Any thread may call it."""

    def __init__(self, vms: dict[int, Vm]) -> None:
        self.marker = marker = Marker()
        self.attached = marker.attachments()  # by port. Replaced whole, never changed.
        self.faults: list[str] = []  # why devices that are there cannot be attached
        self.lease_ends_s = time.monotonic() + _FIRST_LEASE_S
        self._lock = threading.Lock()
        self._token = secrets.randbits(63)
        self._coloured, self._leased = marker.coloured, True
        self._current: set[int] = set()  # ports whose classes only a changed pair would alter
        self._limits: HostLimits | None = None  # all classes as one table, once it has been read
        self._audits = 0
        left = marker.classes()
        self._shapers = {p: VmShaper(vm, marker, left.pop(p, NONE)) for p, vm in vms.items()}
        for port, table in left.items():
            marker.remove_classes(port, table)
        for shaper in self._shapers.values():  # the fabric file may have changed meanwhile
            marker.set_classes(shaper.vm, shaper.classes)
        for port in self.attached.keys() & vms.keys():
            self._shapers[port].use(self.attached[port].shaper)

    def reconfigure(self, vms: dict[int, Vm]) -> None:
        with self._lock:
            for port in self._shapers.keys() - vms.keys():
                self.marker.remove_classes(port, self._shapers.pop(port).classes)
            for port, vm in vms.items():
                self._shapers.setdefault(port, VmShaper(vm, self.marker)).reconfigure(vm)
            self._current, self._limits = set(), None
            self._describe_vms()

    def attach(self, port: int, attachment: Attachment) -> None:
        """The classes come first, so that the VM's first packet already meets its limits."""
        shaper = self._shapers[port]
        whole = shaper.device == attachment.shaper and not shaper.refusal
        refusal = "" if whole else shaper.build_qdisc(attachment.shaper)
        with self._lock:
            shaper.use(attachment.shaper, refusal)
            self.attached = self.attached | {port: attachment}
            self._describe_vms()
            self.marker.attach(attachment)

    def detach(self, port: int) -> None:
        with self._lock:
            self.marker.detach(self.attached[port])
            self.attached = {p: each for p, each in self.attached.items() if p != port}
            if port in self._shapers:
                self._shapers[port].use(0)
            self._describe_vms()

    def is_intact(self, port: int) -> bool:
        """Whether an attached VM still has its classifiers, and was refused no class."""
        return not self._shapers[port].refusal and self.marker.is_attached(self.attached[port])

    def read(self) -> Reading:
        with self._lock:
            self._token += 1
            limits = self._limits = self._limits or self._all_limits()
            counts, arrivals = self.marker.counts(limits.ids), self.marker.arrivals()
            return Reading(time.monotonic(), limits, counts, *arrivals, self._token)

    def apply(self, update: Update) -> Receipt:
        """Of very many new pairs, some may have to wait. The next reading then lacks them."""
        new, removed, coloured = update.changed, np.sort(update.removed), update.drop_precedence
        named = set(np.unique(np.concatenate([new.ids, removed]) >> 48).tolist())
        with self._lock:
            if update.token != self._token:
                return Receipt(time.monotonic(), ["the request follows an outdated reading"])
            if coloured != self._coloured:
                self._current = set()
            until_s = time.monotonic() + min(_MAKING_PART * update.lease_s, 2 * _MAKING_S)
            for port in self._shapers.keys() - (self._current - named):
                part, gone = _rows_of(port, new.ids), removed[_rows_of(port, removed)]
                changed = HostLimits(new.ids[part], new.mbps[part], new.grant_mbps[part])
                self._shapers[port].update(changed, gone, coloured, until_s)
                self._limits = None
            if self._current != self._shapers.keys() or not self._shapers:
                self._current, self._coloured, self._leased = set(self._shapers), coloured, True
                self._describe_vms()
            self.lease_ends_s = time.monotonic() + update.lease_s
            return Receipt(time.monotonic(), self._refusals(named)[:20])

    def enforce_lease(self) -> None:
        with self._lock:
            if time.monotonic() < self.lease_ends_s:
                return
            limited = [shaper for shaper in self._shapers.values() if len(shaper.classes)]
            if limited:
                log.warning("lease ended: VMs held to their minimums")
            for shaper in limited:
                shaper.install(without_lease(shaper.classes, shaper.vm, self._coloured))
            self.lease_ends_s, self._leased = math.inf, False
            self._current, self._limits = set(), None
            self._describe_vms()

    def make_classes(self) -> None:
        """Goes on for a moment with those that the last update lacked, for the next one."""
        with self._lock:
            until_s = time.monotonic() + _MAKING_S
            for shaper in self._shapers.values():
                shaper.grow(until_s)

    def audit(self) -> None:
        """Of one VM, in turn."""
        with self._lock:
            if shapers := list(self._shapers.values()):
                self._audits += shapers[self._audits % len(shapers)].audit()

    def _refusals(self, named: set[int]) -> list[str]:
        refused = [f"no VM of this host is on port {p}" for p in named - self._shapers.keys()]
        for port, shaper in self._shapers.items():
            if shaper.refusal:
                refused.append(f"the shapers of port {port}: {shaper.refusal}")
            if shaper.pool.lacking and shaper.pool.size == len(NUMBERS):
                refused.append(f"port {port} has the most classes that it can, {len(NUMBERS)}")
        return refused + self.faults

    def _all_limits(self) -> HostLimits:
        ports = sorted(self._shapers)
        tables = [pairs_of(self._shapers[port].classes) for port in ports]
        rows = np.concatenate([NONE, *tables])
        senders = np.repeat(np.array(ports, np.uint64), [len(table) for table in tables])
        limits, grants = (rows[name].copy() for name in ("limit_mbps", "grant_mbps"))
        return HostLimits(senders << 48 | rows["mac"], limits, grants)

    def _describe_vms(self) -> None:
        vms = {port: shaper.vm for port, shaper in self._shapers.items()}
        attached = {port: each for port, each in self.attached.items() if port in vms}
        limited = {port for port, shaper in self._shapers.items() if len(shaper.classes)}
        self.marker.set_vms(vms, attached, limited, self._coloured, self._leased)


def _rows_of(port: int, ids: Ids) -> slice:
    first, last = ids.searchsorted(np.array([port << 48, (port + 1) << 48], np.uint64))
    return slice(first, last)
