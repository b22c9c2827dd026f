"""What the hosts let through and in which colours, and what they tell the controller."""

import numpy as np

from fairhose.allocation.kernels import kernel
from fairhose.controller.demand.estimates import Usage
from fairhose.controller.demand.limits import Limits
from fairhose.fabric.keys import Keys, ends, find, take
from fairhose.fabric.topology import Flags, Floats, Indices, Topology
from fairhose.simulator.scenario.workloads import Offer


class FluidShapers:
    """The limits of a scenario's pairs. Those without one share their VM's common class."""

    def __init__(self, keys: Keys, limits: Limits, topology: Topology) -> None:
        self.keys, self.limits = keys, limits
        self.vm_min, self.vm_max = topology.vm_min, topology.vm_max
        self.src, _ = ends(keys)
        row, self.listed = find(limits.keys, keys)
        self.limit_mbps = take(limits.mbps, row, self.listed, np.inf)
        self.grant_mbps = take(limits.grant_mbps, row, self.listed, 0.0)

    def passed(self, wanted_mbps: Floats) -> Floats:
        """As HTB does: each class's grant, then equal parts of what the VM's maximum leaves."""
        common = _max_min(self.src, wanted_mbps * ~self.listed, self.limits.unlisted_mbps)
        wanted = np.where(self.listed, np.minimum(wanted_mbps, self.limit_mbps), common)
        assured = _max_min(self.src, np.minimum(wanted, self.grant_mbps), self.vm_max)
        left = self.vm_max - self._by_vm(assured)
        return assured + _max_min(self.src, wanted - assured, np.maximum(left, 0))

    def coloured(self, passed_mbps: Floats) -> list[Floats]:
        """Green, yellow and red. A VM's pairs have what is left of its minimum by their rates."""
        green = np.minimum(passed_mbps, self.grant_mbps)
        rest = passed_mbps - green
        left = np.maximum(self.vm_min - self._by_vm(green), 0)
        yellow = rest * np.minimum(left / np.maximum(self._by_vm(rest), 1e-12), 1)[self.src]
        return [green, yellow, rest - yellow]

    def causes(self, wanted_mbps: Floats) -> Flags:
        """[2, pairs]: the pairs beyond their grants, and those held below their VM's minimum."""
        below = self._by_vm(np.minimum(wanted_mbps, self.limit_mbps)) < 0.99 * self.vm_min
        held = (wanted_mbps > self.limit_mbps) & below[self.src]
        return np.stack([wanted_mbps > self.grant_mbps, held])

    def _by_vm(self, mbps: Floats) -> Floats:
        return np.bincount(self.src, mbps, len(self.vm_min)).astype(float)

    def vm_limit_mbps(self, active: Flags) -> Floats:
        """For each VM, the sum of the limits that its active pairs are under."""
        vms, own = len(self.vm_max), active & self.listed
        in_common = np.bincount(self.src[active & ~own], minlength=vms) > 0
        total = np.bincount(self.src[own], self.limit_mbps[own], vms)
        return total + in_common * self.limits.unlisted_mbps


class FluidCounters:
    """Adds up the steps between two readings."""

    def __init__(self, pairs: int) -> None:
        self.sent, self.dropped, self.steps = np.zeros(pairs), np.zeros(pairs), 0

    def count(self, offer: Offer, sent_mbps: Floats) -> None:
        self.sent += sent_mbps
        self.dropped += (offer.mbps - sent_mbps) * ~offer.elastic
        self.steps += 1

    def usage(self, shapers: FluidShapers) -> Usage:
        """A host counts a common class as a whole, so its pairs report equal parts of it."""
        rows = np.flatnonzero(shapers.listed | (self.sent > 0))
        sent, dropped = self.sent[rows] / self.steps, self.dropped[rows] / self.steps
        limit, common = shapers.limit_mbps[rows], ~shapers.listed[rows]
        vm = shapers.src[rows[common]]
        sharers = np.bincount(vm)[vm]
        for column in (sent, dropped):
            column[common] = np.bincount(vm, column[common])[vm] / sharers
        limit[common] = shapers.limits.unlisted_mbps[vm] / sharers
        return Usage(shapers.keys[rows], sent, dropped / np.maximum(sent + dropped, 1e-12), limit)


@kernel
def _max_min(vm: Indices, wanted: Floats, most: Floats) -> Floats:
    """Max-min shares of each VM's `most` among its pairs, which stand together."""
    given, first = wanted.copy(), 0
    while first < len(vm):
        last, total = first, 0.0
        while last < len(vm) and vm[last] == vm[first]:
            total += wanted[last]
            last += 1
        if total > most[vm[first]]:
            level, above = 0.0, last - first + 1
            while True:  # the level rises until no further pair is content with it
                left, count = most[vm[first]], 0
                for pair in range(first, last):
                    count += wanted[pair] > level
                    left -= wanted[pair] * (wanted[pair] <= level)
                if count >= above or count == 0:
                    break
                level, above = left / count, count
            for pair in range(first, last):
                given[pair] = min(wanted[pair], level)
        first = last
    return given
