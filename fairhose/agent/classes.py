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

from fairhose.agent.pool import NUMBERS
from fairhose.agent.vms import Vm
from fairhose.fabric.broadcast import HEADROOM_PART, LEAST_BROADCAST_MBPS
from fairhose.fabric.keys import find
from fairhose.fabric.topology import Floats
from fairhose.proto.agent import MAC_BITS, UNLISTED, HostLimits, Ids

CLASS = np.dtype([("mac", "u8"), ("number", "u8"), ("grant_mbps", "f8"), ("limit_mbps", "f8")])
Classes = NDArray[np.void]

NONE: Classes = np.empty(0, CLASS)
PARENT, OTHER, BROADCAST = MAC_BITS - 2, MAC_BITS - 1, MAC_BITS  # in place of a MAC
PARENT_NUMBER = 1
LEAST_MBPS = 0.008

LEAST_QUEUE_PACKETS = 4

# HTB keeps a class waiting for as long as its last frame takes at its old rate. A new pair takes
# over no class that TCP would time out in, and a pair whose limit rises leaves a very slow one.
_LONGEST_INHERITED_S, _LONGEST_WAIT_S = 0.21, 1.0
_LEAST_OFFLOADED_MBPS = 100.0
_LARGEST_OFFLOADED_BYTES = 80_000  # 64 kB, with the headers of its frames


def pairs_of(classes: Classes) -> Classes:
    """The rows that the controller sets: the common class, and those of the pairs."""
    return classes[:-3]


def first(vm: Vm) -> Classes:
    """Of a VM that has had no limits."""
    return _completed(_rows((UNLISTED, NUMBERS[0], 0, LEAST_MBPS)), vm, vm.max_mbps, False)


def spares(numbers: Ids) -> Classes:
    rows = np.zeros(len(numbers), CLASS)
    rows["number"], rows["limit_mbps"] = numbers, 1
    return rows


def updated(
    before: Classes, vm: Vm, changed: HostLimits, removed: Ids, spare: Ids, coloured: bool
) -> tuple[Classes, int]:
    """The classes after this VM's part of an update, and how many more `spare` ones it needs.

    Without those, the last of the new pairs stay in the common class.
    """
    rows = pairs_of(before)
    kept = ~find(removed & MAC_BITS, rows["mac"])[1] | (rows["mac"] == UNLISTED)
    rows, free = rows[kept], np.concatenate([rows["number"][~kept], spare])

    macs = changed.ids & MAC_BITS
    limit_mbps = np.minimum(changed.mbps, vm.max_mbps)
    row, found = find(rows["mac"], macs)
    new, was_mbps = macs[~found & (macs < PARENT)], rows["limit_mbps"][row]
    stalled = found & (frame_s(was_mbps, vm) > _LONGEST_WAIT_S) & (limit_mbps > 2 * was_mbps)
    moving = row[stalled]
    # The first new pair's packets wait in the common class. The pair takes that class over, so
    # that later ones cannot overtake them. If it is too slow, they are dropped.
    inherited = frame_s(rows["limit_mbps"][0], vm) <= _LONGEST_INHERITED_S
    if len(new) and not inherited:
        moving = np.union1d(moving, [0])
    lacking = max(len(new) + len(moving) - len(free), 0)

    added = spares(free[: len(new)])
    added["mac"], free = new[: len(added)], free[len(added) :]
    rows["number"][moving[: len(free)]] = free[: len(moving)]
    if len(added) and inherited:
        rows["number"][0], added["number"][0] = added["number"][0], rows["number"][0]
    rows = np.insert(rows, rows["mac"].searchsorted(added["mac"]), added)

    row, found = find(rows["mac"], macs)
    rows["grant_mbps"][row[found]] = (changed.grant_mbps * (macs != UNLISTED))[found]
    rows["limit_mbps"][row[found]] = limit_mbps[found]
    return _completed(rows, vm, vm.max_mbps, coloured), lacking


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
    return _completed(rows, vm, max(vm.min_mbps, common_mbps), coloured)


def frame_s(mbps: Floats, vm: Vm) -> Floats:
    return vm.frame_bytes * 8e-6 / np.maximum(mbps, LEAST_MBPS)


def short_queue_bytes(classes: Classes, vm: Vm) -> Floats:
    queue_bytes = 125_000 * vm.queue_s * classes["limit_mbps"]
    return np.maximum(queue_bytes, LEAST_QUEUE_PACKETS * vm.frame_bytes)


def largest_packet_bytes(classes: Classes, vm: Vm) -> Floats:
    """An offloaded packet is cut into frames unless its queue holds several of its size."""
    part = short_queue_bytes(classes, vm) / LEAST_QUEUE_PACKETS
    fast = classes["limit_mbps"] >= _LEAST_OFFLOADED_MBPS
    return np.where(fast, np.minimum(part, _LARGEST_OFFLOADED_BYTES), vm.frame_bytes)


def _rows(*rows: tuple[int, int, float, float]) -> Classes:
    return np.array(list(rows), CLASS)


def _within_minimum(rows: Classes, vm: Vm) -> Classes:
    """Whatever a controller asks, a VM's grants add up to at most its minimum."""
    rows, granted_mbps = rows.copy(), rows["grant_mbps"].sum()
    if granted_mbps > vm.min_mbps * (1 + 1e-6):
        rows["grant_mbps"] *= vm.min_mbps / granted_mbps
    return rows


def _completed(rows: Classes, vm: Vm, parent_mbps: float, coloured: bool) -> Classes:
    """No plan has room for broadcasts. Unless they can borrow, they keep to the headroom."""
    common_mbps = rows["limit_mbps"][0]
    broadcast_mbps = max(common_mbps * coloured, HEADROOM_PART * vm.min_mbps) / vm.copies
    last = _rows(
        (PARENT, PARENT_NUMBER, parent_mbps, parent_mbps),
        (OTHER, 2, 0, vm.min_mbps or common_mbps),
        (BROADCAST, 3, 0, max(broadcast_mbps, LEAST_BROADCAST_MBPS)),
    )
    return np.concatenate([_within_minimum(rows, vm), last])
