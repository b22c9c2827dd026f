"""What each pair offered within its minimum and did not get, wherever it was lost."""

from dataclasses import dataclass

import numpy as np

from fairhose.allocation.floors import hose_floors, split_minimums
from fairhose.controller.demand.estimates import Usage
from fairhose.fabric.keys import Keys, ends, find
from fairhose.fabric.topology import Floats, Topology

TOLERANCE = 0.05  # of what a pair is owed

_IN_FLIGHT = 0.03  # of an interval: the two ends of a pair are not read at the same moment


@dataclass(frozen=True, eq=False)
class Shortfall:
    keys: Keys  # sorted: the pairs that got less than they were owed
    mbps: Floats  # 0 where the missing packets may still have been on their way

    @classmethod
    def none(cls) -> "Shortfall":
        return cls(np.empty(0, np.int64), np.empty(0))

    def after(self, usage: Usage, topology: Topology) -> "Shortfall":
        """Of the next interval. A loss too small to be sure of counts if it came twice running."""
        src, dst = (end.view(np.uint32) for end in ends(usage.keys))
        vm_min = topology.vm_min
        offered = np.where(usage.wants_more, vm_min.take(src), usage.offered_mbps)
        share, _ = split_minimums(src, dst, offered, vm_min, vm_min)
        owed = hose_floors(src, dst, offered, share, vm_min, 1e-3)
        missing = owed - usage.sent_mbps * usage.arrived
        short = np.flatnonzero(missing > TOLERANCE * owed + 1e-9)
        keys, missing = usage.keys[short], missing[short]
        sure = (missing > _IN_FLIGHT * usage.limit_mbps[short]) | find(self.keys, keys)[1]
        return Shortfall(keys, missing * sure)
