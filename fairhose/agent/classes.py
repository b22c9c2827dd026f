"""One VM's HTB classes as a table, and what an update or the end of the lease makes of them.

    PARENT        the VM's maximum
    ├─ UNLISTED   common to the pairs that have no class of their own
    ├─ a MAC      one pair. Its ceiling is the limit, and its rate the grant.
    ├─ OTHER      unicast that is for no VM of the tenant
    └─ BROADCAST  broadcast and multicast

A table is an array of CLASS, sorted by MAC. The parent and the last two are its last three rows.
"""

import numpy as np
from numpy.typing import NDArray

from fairhose.agent.vms import Vm
from fairhose.fabric.keys import find
from fairhose.fabric.topology import Floats
from fairhose.proto.agent import MAC_BITS, UNLISTED, HostLimits, Ids

CLASS = np.dtype([("mac", "u8"), ("number", "u8"), ("grant_mbps", "f8"), ("limit_mbps", "f8")])
Classes = NDArray[np.void]

NONE: Classes = np.empty(0, CLASS)
PARENT, OTHER, BROADCAST = MAC_BITS - 2, MAC_BITS - 1, MAC_BITS  # in place of a MAC
PARENT_NUMBER = 1
MOST_PAIRS = 65_000
LEAST_MBPS = 0.008

# A queue that has stood for a second is this long.
QUEUE_S, LEAST_QUEUE_PACKETS = 0.005, 4

_FIRST_NUMBER = 0x10
# HTB keeps a class waiting for as long as its last frame takes at its old rate. Beyond this
# time, TCP would time out.
_LONGEST_INHERITED_S = 0.2
_BROADCAST_PART = 0.05  # of a minimum: what all copies of its VM's broadcasts may always take
_LEAST_OFFLOADED_MBPS = 100.0
_LARGEST_OFFLOADED_BYTES = 80_000  # 64 kB, with the headers of its frames


def pairs_of(classes: Classes) -> Classes:
    """The rows that the controller sets: the common class, and those of the pairs."""
    return classes[:-3]


def updated(before: Classes, vm: Vm, changed: HostLimits, removed: Ids) -> tuple[Classes, int]:
    """The classes after this VM's part of an update, and how many new pairs found no room."""
    rows = pairs_of(before) if len(before) else _rows((UNLISTED, _FIRST_NUMBER, 0, LEAST_MBPS))
    rows = rows[~np.isin(rows["mac"], removed & MAC_BITS) | (rows["mac"] == UNLISTED)]
    macs, common_mbps = changed.ids & MAC_BITS, rows["limit_mbps"][0]
    unknown = macs[~find(rows["mac"], macs)[1] & (macs < PARENT)]
    new = np.zeros(min(len(unknown), MOST_PAIRS + 1 - len(rows)), CLASS)
    if len(new):
        *numbers, spare = _free_numbers(before, rows, len(new) + 1)
        new["mac"], new["number"] = unknown[: len(new)], numbers
        # The first new pair's packets wait in the common class. The pair takes that class
        # over, so that later ones cannot overtake them. If it is too slow, they are dropped.
        if vm.frame_bytes * 8e-6 / common_mbps <= _LONGEST_INHERITED_S * 1.01:
            new["number"][0], spare = rows["number"][0], numbers[0]
        rows["number"][0] = spare
        rows = np.insert(rows, rows["mac"].searchsorted(new["mac"]), new)
    row, found = find(rows["mac"], macs)
    rows["grant_mbps"][row[found]] = (changed.grant_mbps * (macs != UNLISTED))[found]
    rows["limit_mbps"][row[found]] = np.minimum(changed.mbps[found], vm.max_mbps)
    return _completed(rows, vm, vm.max_mbps), len(unknown) - len(new)


def without_lease(classes: Classes, vm: Vm, coloured: bool) -> Classes:
    """The classes that are safe however long the controller stays away.

    Under drop precedence any pair may use what the others leave of the VM's minimum, and a
    best-effort VM goes on as it is. Without it, a pair has its grant, or what a new pair has.
    """
    if coloured and not vm.min_mbps:
        return classes
    rows = _within_minimum(pairs_of(classes), vm)
    common_mbps = vm.min_mbps if coloured else rows["limit_mbps"][0]
    rows["limit_mbps"] = np.maximum(rows["grant_mbps"], common_mbps)
    return _completed(rows, vm, max(vm.min_mbps, common_mbps))


def short_queue_bytes(classes: Classes, vm: Vm) -> Floats:
    queue_bytes = 125_000 * QUEUE_S * classes["limit_mbps"]
    return np.maximum(queue_bytes, LEAST_QUEUE_PACKETS * vm.frame_bytes)


def largest_packet_bytes(classes: Classes, vm: Vm) -> Floats:
    """An offloaded packet is cut into frames unless its queue holds several of its size."""
    part = short_queue_bytes(classes, vm) / LEAST_QUEUE_PACKETS
    fast = classes["limit_mbps"] >= _LEAST_OFFLOADED_MBPS
    return np.where(fast, np.minimum(part, _LARGEST_OFFLOADED_BYTES), vm.frame_bytes)


def _rows(*rows: tuple[int, int, float, float]) -> Classes:
    return np.array(list(rows), CLASS)


def _free_numbers(before: Classes, kept: Classes, count: int) -> list[int]:
    """Those of removed pairs come first, since changing a class is quicker than replacing it."""
    unused = np.ones(_FIRST_NUMBER + MOST_PAIRS + 2, bool)
    unused[:_FIRST_NUMBER] = unused[kept["number"]] = False
    left = before["number"][unused[before["number"]]]
    unused[left] = False
    return [*left[:count].tolist(), *np.flatnonzero(unused)[: max(count - len(left), 0)].tolist()]


def _within_minimum(rows: Classes, vm: Vm) -> Classes:
    """Whatever a controller asks, a VM's grants add up to at most its minimum."""
    rows, granted_mbps = rows.copy(), rows["grant_mbps"].sum()
    if granted_mbps > vm.min_mbps * (1 + 1e-6):
        rows["grant_mbps"] *= vm.min_mbps / granted_mbps
    return rows


def _completed(rows: Classes, vm: Vm, parent_mbps: float) -> Classes:
    """All copies of a broadcast together may take what a new pair may."""
    common_mbps = rows["limit_mbps"][0]
    last = _rows(
        (PARENT, PARENT_NUMBER, parent_mbps, parent_mbps),
        (OTHER, 2, 0, vm.min_mbps or common_mbps),
        (BROADCAST, 3, 0, max(common_mbps, _BROADCAST_PART * vm.min_mbps) / vm.copies),
    )
    return np.concatenate([_within_minimum(rows, vm), last])
