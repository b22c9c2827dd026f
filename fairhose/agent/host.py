"""The limits and grants of one host's VMs, and the lease on those limits."""

import logging
import math
import secrets
import threading
import time
from socket import if_indextoname

import numpy as np

from fairhose.agent import classes, htb
from fairhose.agent.classes import NONE, Classes, pairs_of
from fairhose.agent.devices import Attachment
from fairhose.agent.marker import Marker
from fairhose.agent.programs import batch
from fairhose.agent.vms import Vm
from fairhose.errors import UnavailableError
from fairhose.fabric.keys import find
from fairhose.proto.agent import HostLimits, Ids, Reading, Receipt, Update

log = logging.getLogger(__name__)

_FIRST_LEASE_S = 2.5  # for limits that were there before the agent started
_AUDITED_CLASSES = 1000  # at a time


class HostShapers:
    """Limits nothing until a controller asks. A VM keeps its limits while its device is away."""

    def __init__(self, vms: dict[int, Vm]) -> None:
        self.vms = vms
        self.marker = Marker()
        self.attached = self.marker.attachments()  # by port. Replaced whole, never changed.
        self.faults: list[str] = []  # why devices that are there cannot be attached
        self.lease_ends_s = time.monotonic() + _FIRST_LEASE_S
        self._lock = threading.Lock()
        self._token = secrets.randbits(63)
        self._coloured, self._leased = self.marker.coloured, True
        self._classes = self.marker.classes()  # by port, of the VMs that a controller has seen
        self._current: set[int] = set()  # ports whose classes only a change would alter
        self._limits: HostLimits | None = None  # all classes as one table, once it has been read
        self._audited = 0, 0  # a port, and how many of its classes
        self._forget_removed()

    def reconfigure(self, vms: dict[int, Vm]) -> None:
        with self._lock:
            before, self.vms = self.vms, vms
            self._forget_removed()
            for port, table in self._classes.items():
                if vms[port] != before[port]:
                    self._current.discard(port)
                    self._write_classes(port, table)
                    self.marker.set_classes(vms[port], table)
            self._describe_vms()

    def attach(self, port: int, attachment: Attachment) -> None:
        """The classes come first, so that the VM's first packet already meets its limits."""
        with self._lock:
            self.attached = self.attached | {port: attachment}
            if error := self._write_classes(port, self._classes.get(port, NONE)):
                raise UnavailableError(error)
            self._describe_vms()
            self.marker.attach(attachment)

    def detach(self, port: int) -> None:
        with self._lock:
            self.marker.detach(self.attached[port])
            self.attached = {p: each for p, each in self.attached.items() if p != port}
            self._describe_vms()

    def read(self) -> Reading:
        with self._lock:
            self._token += 1
            limits = self._limits = self._limits or self._all_limits()
            counts, arrivals = self.marker.counts(limits.ids), self.marker.arrivals()
            return Reading(time.monotonic(), limits, counts, *arrivals, self._token)

    def apply(self, update: Update) -> Receipt:
        new, removed = update.changed, np.sort(update.removed)
        with self._lock:
            if update.token != self._token:
                return Receipt(time.monotonic(), ["the request follows an outdated reading"])
            named = set(np.unique(np.concatenate([new.ids, removed]) >> 48).tolist())
            refused = [f"no VM of this host is on port {p}" for p in named - self.vms.keys()]
            described = self._classes.keys() == self.vms.keys() and self._leased
            for port in self.vms.keys() - (self._current - named):
                vm, part = self.vms[port], _rows_of(port, new.ids)
                changed = HostLimits(new.ids[part], new.mbps[part], new.grant_mbps[part])
                after, left_out = classes.updated(
                    self._classes.get(port, NONE), vm, changed, removed[_rows_of(port, removed)]
                )
                if left_out:
                    refused.append(f"port {port} has the most pairs it can, {classes.MOST_PAIRS}")
                if error := self._install(vm, after):
                    refused.append(f"the shapers of port {port}: {error}")
            self._current = set(self.vms)
            if not described or update.drop_precedence != self._coloured:
                self._coloured, self._leased = update.drop_precedence, True
                self._describe_vms()
            self.lease_ends_s = time.monotonic() + update.lease_s
            return Receipt(time.monotonic(), (refused + self.faults)[:20])

    def enforce_lease(self) -> None:
        with self._lock:
            if time.monotonic() < self.lease_ends_s:
                return
            if self._classes and self._leased:
                log.warning("lease ended: VMs held to their minimums")
            for port, table in list(self._classes.items()):
                vm = self.vms[port]
                self._install(vm, classes.without_lease(table, vm, self._coloured))
            self.lease_ends_s, self._leased, self._current = math.inf, False, set()
            self._describe_vms()

    def audit(self) -> None:
        """Writes some classes again, in turn. That undoes whatever was done to them, and is
        quicker than reading them. A class that is as it should be does not notice.
        """
        with self._lock:
            (port, done), ports = self._audited, sorted(self._classes.keys() & self.attached.keys())
            if port not in ports or done >= len(self._classes[port]):
                port, done = next((each for each in ports if each > port), min(ports, default=0)), 0
            self._audited = port, done + _AUDITED_CLASSES
            if port:
                self._write_classes(port, self._classes[port][done : done + _AUDITED_CLASSES])

    def _all_limits(self) -> HostLimits:
        ports = sorted(self._classes)
        tables = [pairs_of(self._classes[port]) for port in ports]
        rows = np.concatenate([NONE, *tables])
        senders = np.repeat(np.array(ports, np.uint64), [len(table) for table in tables])
        limits, grants = (rows[name].copy() for name in ("limit_mbps", "grant_mbps"))
        return HostLimits(senders << 48 | rows["mac"], limits, grants)

    def _forget_removed(self) -> None:
        for port in self._classes.keys() - self.vms.keys():
            table, self._limits = self._classes.pop(port), None
            self._current.discard(port)
            self.marker.remove_pairs(port, table["mac"])
            self.marker.remove_queues(port, table["number"])

    def _describe_vms(self) -> None:
        attached = {port: each for port, each in self.attached.items() if port in self.vms}
        self.marker.set_vms(self.vms, attached, self._classes.keys(), self._coloured, self._leased)

    def _install(self, vm: Vm, after: Classes) -> str:
        """The marker only ever names a class that exists. Returns the kernel's first error."""
        port, before = vm.port, self._classes.get(vm.port, NONE)
        row, known = find(before["mac"], after["mac"])
        changed = after[~known | (after != before[row])] if len(before) else after
        gone = before["mac"][~find(after["mac"], before["mac"])[1]]
        if not (len(changed) or len(gone)):
            return ""
        created, vacated = (
            one["number"][~np.isin(one["number"], other["number"], kind="table")]
            for one, other in ((after, before), (before, after))
        )
        self._classes[port], self._limits = after, None
        self.marker.remove_pairs(port, gone)
        self.marker.add_counters(port, after["mac"][~known], created)
        error = self._write_classes(port, changed)
        self.marker.set_classes(vm, changed)
        self.marker.remove_queues(port, vacated)
        if port in self.attached:  # this fails only for a class that has gone already
            htb.delete_classes(self.attached[port].shaper, vacated)
        return error

    def _write_classes(self, port: int, rows: Classes) -> str:
        """If the kernel refuses these, the VM's qdisc is new or broken, and is written whole."""
        if port not in self.attached:
            return ""
        shaper, vm = self.attached[port].shaper, self.vms[port]
        if not htb.set_classes(shaper, rows, vm):
            return ""
        try:
            root = f"dev {if_indextoname(shaper)}"
            batch("tc", [f"qdisc del {root} root", f"qdisc add {root} {htb.QDISC}"], check=False)
        except (OSError, UnavailableError) as error:
            return str(error)
        return htb.set_classes(shaper, self._classes[port], vm)


def _rows_of(port: int, ids: Ids) -> slice:
    first, last = ids.searchsorted(np.array([port << 48, (port + 1) << 48], np.uint64))
    return slice(first, last)
