"""The shapers of one host's VMs, and the lease on their limits."""

import logging
import math
import threading
import time
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from fairhose.controller.agent import tc
from fairhose.controller.devices.pair_ids import UNLISTED, HostLimits, pair_id, split_id
from fairhose.controller.devices.shapers import Reading, Receipt, Update
from fairhose.errors import InputError
from fairhose.fabric.document import unknown
from fairhose.fabric.model import Fabric

log = logging.getLogger(__name__)

_FIRST_LEASE_S = 2.5  # for limits that were there before the agent started


@dataclass(frozen=True)
class Vm:
    device: str
    min_mbps: float
    max_mbps: float


def vms_of(fabric: Fabric, host: str) -> dict[int, Vm]:
    """By switch port. These devices are the only ones that the agent ever touches."""
    if host not in fabric.host_index:
        raise InputError(unknown("host", host, fabric.hosts))
    t, wired = fabric.topology, fabric.wiring.vms
    local = np.flatnonzero(t.vm_host == fabric.host_index[host])
    return {wired[vm].port: Vm(wired[vm].shaper, t.vm_min[vm], t.vm_max[vm]) for vm in local}


class HostShapers:
    """Installs nothing until a controller asks."""

    def __init__(self, vms: dict[int, Vm]) -> None:
        self.vms = vms
        self.lease_ends_s = time.monotonic() + _FIRST_LEASE_S
        self._lock = threading.Lock()
        self._trees: dict[int, tc.Tree] | None = None  # as last read, if nothing changed since

    def reconfigure(self, vms: dict[int, Vm]) -> None:
        with self._lock:
            released = {vm.device for vm in self.vms.values()} - {vm.device for vm in vms.values()}
            _uproot(released)
            self.vms, self._trees = vms, None

    def clear(self) -> None:
        self.reconfigure({})

    def read(self) -> Reading:
        rows = []
        with self._lock:
            self._trees = None
            for port, tree in self._current().items():
                numbers = {UNLISTED: tc.COMMON} | tree.pairs if tree.whole else {}
                rows += [(pair_id(port, mac), tree.classes[n]) for mac, n in numbers.items()]
            clock_s = time.monotonic()
        rows.sort(key=lambda row: row[0])
        limits = HostLimits(
            np.array([pair for pair, _ in rows], np.uint64),
            np.array([each.ceil_mbps for _, each in rows]),
            np.array([each.rate_mbps for _, each in rows]),
        )
        return Reading(
            clock_s, limits, np.array([c.counts for _, c in rows], np.int64).reshape(-1, 3)
        )

    def apply(self, update: Update) -> Receipt:
        wanted: dict[int, dict[int, tuple[float, float] | None]] = defaultdict(dict)
        for port, mac in map(split_id, update.removed.tolist()):
            wanted[port][mac] = None
        new = update.changed
        for pair, floor, limit in zip(new.ids.tolist(), new.floor_mbps, new.mbps, strict=True):
            port, mac = split_id(pair)
            wanted[port][mac] = floor, limit
        with self._lock:
            trees, commands = self._current(), []
            refused = [f"no VM of this host is on port {p}" for p in wanted if p not in self.vms]
            for port, vm in self.vms.items():
                if port in trees:
                    commands += _commands(trees[port], vm, wanted[port], refused)
                else:
                    refused.append(f"the shaper device {vm.device} is missing")
            if errors := self._run(commands):
                refused.append(f"tc: {errors}")
            self.lease_ends_s = time.monotonic() + update.lease_s
            return Receipt(time.monotonic(), refused[:20])

    def enforce_lease(self) -> None:
        """Once it ends, each pair has its floor, and new pairs the rest of their VM's minimum."""
        with self._lock:
            if time.monotonic() < self.lease_ends_s:
                return
            self._trees, commands = None, []
            for port, tree in self._current().items():
                least = self.vms[port].min_mbps
                if tree.whole:
                    commands += tree.set(tc.PARENT, least, least)
                    commands += tree.set(tc.COMMON, tc.LEAST_MBPS, least)
                for number in tree.pairs.values():
                    floor = tree.classes[number].rate_mbps
                    commands += tree.set(number, floor, floor)
            errors = self._run(commands)
            if commands:
                log.warning("lease ended: pairs set to their floors", extra={"errors": errors})
            self.lease_ends_s = time.monotonic() + 1 if errors else math.inf

    def _current(self) -> dict[int, tc.Tree]:
        if self._trees is None:
            found = tc.read_trees(vm.device for vm in self.vms.values())
            self._trees = {p: found[vm.device] for p, vm in self.vms.items() if vm.device in found}
        return self._trees

    def _run(self, commands: list[str]) -> str:
        if not commands:
            return ""
        self._trees = None
        return tc.run(commands)[1]


def _commands(
    tree: tc.Tree, vm: Vm, wanted: dict[int, tuple[float, float] | None], refused: list[str]
) -> list[str]:
    """`wanted` gives the floor and the limit for each MAC, or None to remove its class."""
    commands = []
    if not tree.whole:
        commands += tree.plant(vm.max_mbps, vm.min_mbps)
    elif not math.isclose(tree.classes[tc.PARENT].ceil_mbps, vm.max_mbps, rel_tol=1.5e-3):
        commands += tree.set(tc.PARENT, vm.max_mbps, vm.max_mbps)
    kept = {tc.PARENT, tc.COMMON}
    for mac, number in tree.pairs.items():
        if mac in wanted and wanted[mac] is None:
            commands.append(tree.unsteer(mac, number))
        else:
            kept.add(number)
    commands += map(tree.delete, tree.classes.keys() - kept)
    free = (number for number in tc.PAIR_CLASSES if number not in kept)
    for mac, rates in wanted.items():
        if rates is None:
            continue
        floor, limit = min(rates[0], vm.min_mbps), min(rates[1], vm.max_mbps)
        if mac == UNLISTED:
            commands += tree.set(tc.COMMON, tc.LEAST_MBPS, limit)
        elif mac in tree.pairs:
            commands += tree.set(tree.pairs[mac], floor, limit)
        elif number := next(free, 0):
            commands += [*tree.set(number, floor, limit), tree.steer(mac, number)]
        else:
            refused.append(f"{vm.device} has the most classes that it can, {len(tc.PAIR_CLASSES)}")
    return commands


def _uproot(devices: set[str]) -> None:
    trees = tc.read_trees(devices).values()
    tc.run(f"qdisc del dev {tree.device} root" for tree in trees if tree.whole)
