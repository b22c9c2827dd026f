"""One VM's classes, kept the same in the kernel's HTB and in the marker's maps."""

import time

import numpy as np

from fairhose.agent import classes, htb
from fairhose.agent.classes import NONE, Classes
from fairhose.agent.marker import Marker
from fairhose.agent.pool import NUMBERS, ClassPool
from fairhose.agent.vms import Vm
from fairhose.fabric.keys import find
from fairhose.proto.agent import HostLimits, Ids

_MADE_AT_ONCE = 32
_AUDITED_AT_ONCE = 1000
_DRAINED_FRAMES = 6  # a class that was left is empty and out of debt after this many frames' time


class VmShaper:
    """A VM keeps its classes while its device is away. Only the marker then has them."""

    def __init__(self, vm: Vm, marker: Marker, table: Classes = NONE) -> None:
        self.vm = vm
        self.marker = marker
        self.classes = table  # empty until a controller has set its limits
        self.pool = ClassPool(table["number"])
        self.device = 0  # the index of the device that has its HTB qdisc
        self.refusal = ""  # why that qdisc lacks some of its classes
        self._audited = 0

    def update(self, changed: HostLimits, removed: Ids, coloured: bool, until_s: float) -> None:
        """New pairs get the classes that are spare, and those that can be made by `until_s`."""
        if not len(self.classes):
            self.install(classes.first(self.vm))

        def attempt() -> tuple[Classes, int]:
            spare = self.pool.spare(time.monotonic())
            return classes.updated(self.classes, self.vm, changed, removed, spare, coloured)

        after, self.pool.lacking = attempt()
        if self.pool.lacking:
            self.grow(until_s)
            after, self.pool.lacking = attempt()
        self.install(after)

    def grow(self, until_s: float) -> None:
        while self.pool.lacking and time.monotonic() < until_s:
            self._write(classes.spares(self.pool.grow(_MADE_AT_ONCE)))

    def install(self, after: Classes) -> None:
        """The marker only ever names a class that exists."""
        vm, marker, before = self.vm, self.marker, self.classes
        row, known = find(before["mac"], after["mac"])
        changed = after[~known | (after != before[row])] if len(before) else after
        gone = before["mac"][~find(after["mac"], before["mac"])[1]]
        if not (len(changed) or len(gone)):
            return
        taken, left = (
            one[~np.isin(one["number"], other["number"], kind="table")]
            for one, other in ((after, before), (before, after))
        )
        self.classes = after
        marker.remove_pairs(vm.port, gone)
        marker.add_counters(vm.port, after["mac"][~known], taken["number"])
        self._write(changed)
        marker.set_classes(vm, changed)
        marker.remove_queues(vm.port, left["number"])
        drained_s = _DRAINED_FRAMES * classes.frame_s(left["limit_mbps"], vm)
        self.pool.take(taken["number"])
        self.pool.release(left["number"], time.monotonic() + drained_s)

    def reconfigure(self, vm: Vm) -> None:
        if vm != self.vm:
            self.vm = vm
            self._write(self.classes)
            self.marker.set_classes(vm, self.classes)

    def build_qdisc(self, device: int) -> str:
        """Makes a qdisc with all classes of the pool, for `use`. Returns any error.

        This can take seconds, and changes nothing here, so other calls need not wait for it.
        """
        rows = np.concatenate([self.classes[-3:], classes.spares(self._pool_numbers())])
        return htb.renew_qdisc(device) or htb.set_classes(device, rows, self.vm)

    def use(self, device: int, refusal: str = "") -> None:
        self.device, self.refusal = device, refusal
        self._write(self.classes)

    def audit(self) -> bool:
        """Writes some classes again, in turn, and says whether it reached the last.

        That undoes whatever was done to them, and is quicker than reading them. A class that is
        as it should be does not notice.
        """
        self._write(self.classes[self._audited :][:_AUDITED_AT_ONCE])
        self._audited += _AUDITED_AT_ONCE
        self._audited *= self._audited < len(self.classes)
        return not self._audited

    def _pool_numbers(self) -> Ids:
        return np.array(NUMBERS[: self.pool.size if len(self.classes) else 0], np.uint64)

    def _write(self, rows: Classes) -> None:
        if self.device and not self.refusal:
            self.refusal = htb.set_classes(self.device, rows, self.vm)
