"""The shapers and grants of one host's VMs, and the lease on their limits."""

import logging
import math
import secrets
import threading
import time
from collections import Counter, defaultdict
from dataclasses import replace
from socket import if_nameindex

import numpy as np

from fairhose.agent import tc
from fairhose.agent.marker import Marker
from fairhose.agent.tc import Class
from fairhose.agent.vms import Vm
from fairhose.proto.agent import UNLISTED, HostLimits, Reading, Receipt, Update, pair_id, split_id

log = logging.getLogger(__name__)

OTHER = 2**48 - 1  # in place of a MAC: all that is not for a VM of the tenant

_FIRST_LEASE_S = 2.5  # for limits that were there before the agent started
# HTB keeps a class waiting for as long as its last frame takes at its old rate. Below this rate
# that is longer than TCP's timeout.
_LEAST_INHERITED_MBPS = 0.06
_PARENT = -1  # in place of a MAC: the VM's own class

Classes = dict[int, Class]  # of one VM, by the receiver's MAC


class HostShapers:
    """Installs nothing until a controller asks."""

    def __init__(self, vms: dict[int, Vm]) -> None:
        self.vms = vms
        self.marker = Marker(vms.values())
        self.lease_ends_s = time.monotonic() + _FIRST_LEASE_S
        self._lock = threading.Lock()
        self._token = secrets.randbits(63)
        self._coloured, self._leased = self.marker.coloured, True
        self._classes: dict[int, Classes] = {}  # by port, of the VMs that have a tree
        self._installs: Counter[int] = Counter()  # by port: how often its tree has changed
        self._audits = 0
        self._take_over()

    def reconfigure(self, vms: dict[int, Vm]) -> None:
        with self._lock:
            kept = {(port, vm.device) for port, vm in vms.items()}
            released = [vm for port, vm in self.vms.items() if (port, vm.device) not in kept]
            for vm in released:
                if self._classes.get(vm.port) or _tree(vm).read():
                    tc.run("tc", [f"qdisc del dev {vm.device} root"])
                self.marker.detach(vm)
            tc.run("ip", (f"link del {_tree(vm).ifb}" for vm in released))
            self.vms = vms
            self._forget([vm.port for vm in released])

    def clear(self) -> None:
        self.reconfigure({})

    def read(self) -> Reading:
        with self._lock:
            self._token += 1
            if broken := [p for p in self._classes if not self.marker.is_attached(self.vms[p])]:
                self._forget(broken)
            rows = sorted(
                (pair_id(port, mac), each.ceil_mbps, each.rate_mbps)
                for port, classes in self._classes.items()
                for mac, each in classes.items()
                if mac not in (_PARENT, OTHER)
            )
            ids = np.array([row[0] for row in rows], np.uint64)
            limits = HostLimits(ids, *np.array([row[1:] for row in rows]).reshape(-1, 2).T)
            counts, arrivals = self.marker.counts(ids), self.marker.arrivals()
            return Reading(time.monotonic(), limits, counts, *arrivals, self._token)

    def apply(self, update: Update) -> Receipt:
        wanted: dict[int, dict[int, tuple[float, float] | None]] = defaultdict(dict)
        for port, mac in map(split_id, update.removed.tolist()):
            wanted[port][mac] = None
        new = update.changed
        for pair, grant, limit in zip(new.ids.tolist(), new.grant_mbps, new.mbps, strict=True):
            port, mac = split_id(pair)
            wanted[port][mac] = float(grant), float(limit)
        with self._lock:
            if update.token != self._token:
                return Receipt(time.monotonic(), ["the request follows an outdated reading"])
            refused = [f"no VM of this host is on port {p}" for p in wanted if p not in self.vms]
            created = self._create_trees(refused)
            if created or update.drop_precedence != self._coloured or not self._leased:
                self._coloured, self._leased = update.drop_precedence, True
                self._describe_vms()
            after = {
                port: _changed(classes, self.vms[port], wanted[port], refused)
                for port, classes in self._classes.items()
            }
            if errors := self._install(after):
                refused.append(f"tc: {errors}")
            for vm in created:  # last, so that its presence shows that the rest is whole
                self.marker.attach(vm)
            self.lease_ends_s = time.monotonic() + update.lease_s
            return Receipt(time.monotonic(), refused[:20])

    def enforce_lease(self) -> None:
        with self._lock:
            if time.monotonic() < self.lease_ends_s:
                return
            after = {
                port: _without_lease(classes, self.vms[port], self._coloured)
                for port, classes in self._classes.items()
            }
            if after != self._classes:
                log.warning("lease ended: VMs held to their minimums")
            errors, self._leased = self._install(after), False
            self._describe_vms()
            self.lease_ends_s = time.monotonic() + 1 if errors else math.inf

    def audit(self) -> None:
        """Compares one VM's tree, in turn. Requests do not wait while tc lists it."""
        with self._lock:
            if not self._classes:
                return
            self._audits += 1
            port = list(self._classes)[self._audits % len(self._classes)]
            tree, classes = _tree(self.vms[port]), self._classes[port]
            installs = self._installs[port]
        found = tree.read()
        with self._lock:
            if port not in self._classes or installs != self._installs[port]:
                return
            if not found:
                self._forget([port])
                return
            wrong = [
                c
                for c in classes.values()
                if c.number not in found or not c.is_like(found[c.number])
            ]
            tc.run("tc", (line for c in wrong for line in tree.set(c, c.number not in found)))

    def _take_over(self) -> None:
        """Goes on with what an earlier agent left, under this release's classifiers."""
        left: dict[int, Classes] = defaultdict(dict)
        for pair, each in self.marker.classes().items():
            port, mac = split_id(pair)
            left[port][mac] = each
        for port, classes in left.items():
            found = _tree(self.vms[port]).read() if port in self.vms else None
            if found and tc.PARENT in found and {UNLISTED, OTHER} <= classes.keys():
                self._classes[port] = {_PARENT: found[tc.PARENT]} | classes
                self.marker.attach(self.vms[port])
            else:
                self.marker.remove_pairs(_by_pair(port, classes))
        self._forget([])

    def _forget(self, ports: list[int]) -> None:
        """Drops these VMs, and any whose device is gone, and describes the rest to the marker."""
        devices = {name for _, name in if_nameindex()}
        for port in list(self._classes):
            if port in ports or self.vms[port].device not in devices:
                self.marker.remove_pairs(_by_pair(port, self._classes.pop(port)))
        self._describe_vms()

    def _describe_vms(self) -> None:
        vms = (self.vms[port] for port in self._classes)
        self.marker.set_vms(vms, self._coloured, self._leased)

    def _create_trees(self, refused: list[str]) -> list[Vm]:
        """Gives an empty tree to each VM that has none, and returns those VMs."""
        vms = [vm for port, vm in self.vms.items() if port not in self._classes]
        devices = {name for _, name in if_nameindex()} if vms else set()
        refused += (
            f"the shaper device {v.device} is missing" for v in vms if v.device not in devices
        )
        vms = [vm for vm in vms if vm.device in devices]
        trees = [_tree(vm) for vm in vms]
        links = [f"link add {tree.ifb} type ifb" for tree in trees if tree.ifb not in devices]
        links += (f"link set {tree.ifb} addrgenmode none up" for tree in trees)
        tc.run("tc", (f"qdisc add dev {vm.device} ingress" for vm in vms))  # unless it has one
        errors = tc.run("ip", links)[1] or tc.run("tc", (c for t in trees for c in t.create()))[1]
        if errors:
            refused.append(errors)
            return []
        self._classes |= {vm.port: {} for vm in vms}
        return vms

    def _install(self, after: dict[int, Classes]) -> str:
        """The marker only ever names a class that exists. Returns tc's errors."""
        commands: list[str] = []
        changed: dict[int, Class] = {}
        removed: dict[int, Class] = {}
        vacated: list[tuple[int, int]] = []  # ports, and classes that their pairs have left
        for port, classes in after.items():
            tree, before = _tree(self.vms[port]), self._classes[port]
            gone = {mac: each for mac, each in before.items() if mac not in classes}
            new = {mac: each for mac, each in classes.items() if each != before.get(mac)}
            kept = {each.number for mac, each in before.items() if mac in classes}
            commands += (tree.delete(each.number) for each in gone.values())
            commands += (line for c in new.values() for line in tree.set(c, c.number not in kept))
            changed, removed = changed | _by_pair(port, new), removed | _by_pair(port, gone)
            self._installs[port] += bool(gone or new)
            vacated += ((port, n) for n in kept - {each.number for each in classes.values()})
        self.marker.remove_pairs(removed)
        errors = tc.run("tc", commands)[1]
        self.marker.set_pairs(changed, self.vms)
        self.marker.remove_queues(vacated)
        errors += tc.run("tc", (_tree(self.vms[port]).delete(n) for port, n in vacated))[1]
        self._classes = after
        return errors


def _by_pair(port: int, classes: Classes) -> dict[int, Class]:
    return {pair_id(port, mac): each for mac, each in classes.items() if mac != _PARENT}


def _tree(vm: Vm) -> tc.Tree:
    return tc.Tree(vm.device, f"fairhose{vm.port}", vm.green_burst_s)


def _changed(
    before: Classes, vm: Vm, wanted: dict[int, tuple[float, float] | None], refused: list[str]
) -> Classes:
    """`wanted` gives the grant and the limit for each MAC, or None to remove its class."""
    classes = {_PARENT: Class(tc.PARENT, vm.max_mbps, vm.max_mbps)}  # before its children
    classes[UNLISTED] = Class(tc.PAIR_CLASSES[0], 0, tc.LEAST_MBPS)
    classes |= {mac: each for mac, each in before.items() if mac != _PARENT}
    common = classes[UNLISTED]
    for mac in wanted.keys() - {UNLISTED, OTHER}:
        if wanted[mac] is None:
            classes.pop(mac, None)
    used = {each.number for each in classes.values()}
    free = (number for number in tc.PAIR_CLASSES if number not in used)
    for mac, rates in wanted.items():
        if rates is None or mac == OTHER:
            continue
        number = classes[mac].number if mac in classes else next(free, 0)
        if not number:
            refused.append(f"{vm.device} has the most classes that it can, {tc.MOST_PAIRS}")
            continue
        if mac not in classes and classes[UNLISTED].number == common.number:
            # The first new pair's packets wait in the common class. The pair takes that class
            # over, so that later ones cannot overtake them. If it is too slow, they are dropped.
            if common.ceil_mbps >= _LEAST_INHERITED_MBPS:
                number, fresh = common.number, number
            else:
                fresh = next(free, common.number)
            classes[UNLISTED] = replace(classes[UNLISTED], number=fresh)
        classes[mac] = Class(number, rates[0] * (mac != UNLISTED), min(rates[1], vm.max_mbps))
    classes[OTHER] = Class(tc.OTHER_CLASS, 0, vm.min_mbps or classes[UNLISTED].ceil_mbps)
    return _within_minimum(classes, vm)


def _within_minimum(classes: Classes, vm: Vm) -> Classes:
    """Whatever a controller asks, a VM's grants add up to at most its minimum."""
    granted_mbps = sum(each.rate_mbps for mac, each in classes.items() if mac != _PARENT)
    if granted_mbps <= vm.min_mbps * (1 + 1e-6):
        return classes
    part = vm.min_mbps / granted_mbps
    return {
        mac: each if mac == _PARENT else replace(each, rate_mbps=part * each.rate_mbps)
        for mac, each in classes.items()
    }


def _without_lease(classes: Classes, vm: Vm, coloured: bool) -> Classes:
    """The classes that are safe however long the controller stays away.

    Under drop precedence any pair may use what the others leave of the VM's minimum, and a
    best-effort VM goes on as it is. Without it, a pair has its grant, or what a new pair has.
    """
    if coloured and not vm.min_mbps:
        return classes
    common_mbps = vm.min_mbps if coloured else classes[UNLISTED].ceil_mbps
    after = {
        mac: replace(each, ceil_mbps=max(each.rate_mbps, common_mbps))
        for mac, each in _within_minimum(classes, vm).items()
    }
    least_mbps = max(vm.min_mbps, common_mbps)
    return after | {_PARENT: Class(tc.PARENT, least_mbps, least_mbps), OTHER: classes[OTHER]}
