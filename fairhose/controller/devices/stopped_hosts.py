"""Tells a host that has stopped from one that is only cut off from the controller.

Both fall silent. But the one that is cut off goes on sending with its grants, which the counters
of its receivers show. So a pair is written off only on the word of its receiver's agent, or of the
leaf whose link to the host is down. It stays so until its host shows that it is running.
"""

import logging

import numpy as np

from fairhose.controller.demand.estimates import Usage
from fairhose.controller.demand.limits import Limits
from fairhose.controller.devices.usage import Arrivals
from fairhose.fabric.keys import Keys, ends, find, take
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Flags

log = logging.getLogger(__name__)

QUIET_INTERVALS = 3  # longer than a lease, and than a switch's wait for an echo


class StoppedHosts:
    def __init__(self, fabric: Fabric, before: "StoppedHosts | None" = None) -> None:
        self.names, self.vm_host = fabric.hosts, fabric.topology.vm_host
        self._quiet_for = np.zeros(len(self.names), int)  # intervals
        # By stopped host: the hosts that are known to get nothing from it.
        self.witnesses: dict[int, Flags] = {}
        self._usage: Usage | None = None
        if before:
            old = np.array([before.names.index(n) if n in before.names else -1 for n in self.names])
            self._quiet_for = np.where(old >= 0, before._quiet_for[old], 0)
            for host in np.flatnonzero(np.isin(old, list(before.witnesses))).tolist():
                self.witnesses[host] = (old >= 0) & before.witnesses[old[host]][old]

    @property
    def stopped(self) -> Flags:
        """By host."""
        flags = np.zeros(len(self.names), bool)
        flags[list(self.witnesses)] = True
        return flags

    def observe(
        self, running: Flags, switch_silent: Flags, link_down: Flags, arrivals: Arrivals
    ) -> None:
        """Once an interval. All flags are by host, and `running` is what the hosts say."""
        witness = np.isfinite(arrivals.span_s)
        if not running.all():
            src, dst = (self.vm_host[end] for end in ends(arrivals.keys))
            running = running | (np.bincount(src, arrivals.mbit > 0, len(running)) > 0)
            witness[dst[np.isnan(arrivals.mbit)]] = False
        self._quiet_for = np.where(running, 0, self._quiet_for + 1)
        for host in [host for host in self.witnesses if running[host]]:
            log.info("host running again", extra={"host": self.names[host]})
            del self.witnesses[host]
        for host in np.flatnonzero((self._quiet_for >= QUIET_INTERVALS) & switch_silent).tolist():
            known = witness | link_down[host] | self.witnesses.get(host, False)
            if known.any():
                if host not in self.witnesses:
                    log.warning(
                        "host stopped: its grants are freed", extra={"host": self.names[host]}
                    )
                self.witnesses[host] = known

    def written_off(self, keys: Keys) -> Flags:
        """The pairs that are known to send nothing, whatever their hosts may hold."""
        off = np.zeros(len(keys), bool)
        if self.witnesses:
            src, dst = (self.vm_host[end] for end in ends(keys))
            rows = np.flatnonzero(self.stopped[src])
            hosts = sorted(self.witnesses)
            known = np.array([self.witnesses[host] for host in hosts])
            off[rows] = known[np.searchsorted(hosts, src[rows]), dst[rows]]
        return off

    def completed(self, usage: Usage, limits: Limits) -> Usage:
        """With the pairs of the stopped hosts. One that is not written off, since its receiver is
        silent too, has no lease any more: it is taken to go on within its grant."""
        if self.witnesses:
            rows = self.stopped[self.vm_host[ends(limits.keys)[0]]]
            rows &= ~find(usage.keys, limits.keys)[1]
            keys, last = limits.keys[rows], self._usage or usage
            mbps = take(last.sent_mbps, *find(last.keys, keys), 0.0)
            mbps = np.minimum(mbps, limits.grant_mbps[rows]) * ~self.written_off(keys)
            usage = _joined(usage, Usage(keys, mbps, 0 * mbps, mbps + np.inf))
        self._usage = usage
        return usage


def _joined(*parts: Usage) -> Usage:
    order = np.argsort(np.concatenate([each.keys for each in parts]), kind="stable")
    columns = ([np.broadcast_to(c, len(each.keys)) for c in vars(each).values()] for each in parts)
    return Usage(*(np.concatenate(column)[order] for column in zip(*columns, strict=True)))
