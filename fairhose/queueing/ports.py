"""One output port of the packet simulator: admission to its queues, and its schedulers.

Packets live in one pool and are chained through `next`. Link l owns `queue_count` queues from
`first_queue` on. These functions are compiled into the event loop.
"""

from typing import Any

import numpy as np
from numba import njit

from fairhose.queueing.network import Scheduler

Records = Any  # a structured array of one of the types below
Record = Any

NONE = -1


def record_type(floats: str, integers: str = "") -> np.dtype[np.void]:
    columns = [(name, "f8") for name in floats.split()]
    return np.dtype(columns + [(name, "i4") for name in integers.split()], align=True)


# `stamp` is when the packet joined its queue, or when it will leave the wire.
PACKET = record_type("born stamp bits tag", "flow hop next")
QUEUE = record_type("bits max_bits max_packets share tag credit", "packets head tail")
LINK = record_type(
    "s_per_bit burst_s propagation_s round_bits repaid_at fluid_clock fluid_at",
    "scheduler first_queue queue_count waiting busy sending turn wire_head wire_tail",
)

_WFQ, _DRR = int(Scheduler.WFQ), int(Scheduler.DRR)
_VIRTUAL_CLOCK = int(Scheduler.VIRTUAL_CLOCK)

inlined = njit(inline="always", error_model="numpy")


@inlined
def admit(link: Record, queues: Records, q: int, packets: Records, p: int, now: float) -> bool:
    """Appends packet p to queue q, unless it is full. An idle link takes any packet."""
    queue, packet = queues[q], packets[p]
    full = queue.packets + 1 > queue.max_packets or queue.bits + packet.bits > queue.max_bits
    if full and link.busy:
        return False
    if link.scheduler == _VIRTUAL_CLOCK:
        queue.tag = max(now, queue.tag) + packet.bits * link.s_per_bit / queue.share
    elif link.scheduler == _WFQ:
        _advance_fluid_clock(link, queues, now)
        queue.tag = max(link.fluid_clock, queue.tag) + packet.bits * link.s_per_bit / queue.share
    packet.tag, packet.stamp, packet.next = queue.tag, now, NONE
    if queue.packets:
        packets[queue.tail].next = p
    else:
        queue.head = p
    queue.tail = p
    queue.packets += 1
    queue.bits += packet.bits
    link.waiting += 1
    return True


@inlined
def take_next(link: Record, queues: Records, packets: Records) -> int:
    """Removes and returns the packet to send next. Some packet must be waiting."""
    if link.scheduler == _DRR:
        q = _next_in_round(link, queues, packets)
    else:
        # Under FIFO and strict priority all tags are 0, so the first queue with a packet wins.
        q, smallest = NONE, np.inf
        for candidate in range(link.first_queue, link.first_queue + link.queue_count):
            if queues[candidate].packets and packets[queues[candidate].head].tag < smallest:
                q, smallest = candidate, packets[queues[candidate].head].tag
    queue = queues[q]
    p = queue.head
    queue.head = packets[p].next
    queue.packets -= 1
    queue.bits -= packets[p].bits
    link.waiting -= 1
    return p


@inlined
def fall_idle(link: Record, queues: Records) -> None:
    link.busy = 0
    queues[link.first_queue + link.turn].credit = 0.0


@inlined
def _next_in_round(link: Record, queues: Records, packets: Records) -> int:
    queue = queues[link.first_queue + link.turn]
    while not (queue.packets and packets[queue.head].bits <= queue.credit):
        if not queue.packets:
            queue.credit = 0.0
        link.turn = link.turn + 1 if link.turn + 1 < link.queue_count else 0
        queue = queues[link.first_queue + link.turn]
        queue.credit += queue.share * link.round_bits
    queue.credit -= packets[queue.head].bits
    return link.first_queue + link.turn


@inlined
def _advance_fluid_clock(link: Record, queues: Records, now: float) -> None:
    """Runs the fluid system up to now. Its clock ticks at 1 / (shares of its busy queues)."""
    left = now - link.fluid_at
    link.fluid_at = now
    while left > 0:
        busy_share, first_to_empty = 0.0, np.inf
        for q in range(link.first_queue, link.first_queue + link.queue_count):
            if queues[q].tag > link.fluid_clock:
                busy_share += queues[q].share
                first_to_empty = min(first_to_empty, queues[q].tag)
        if busy_share == 0:
            left = 0.0
        else:
            needed = (first_to_empty - link.fluid_clock) * busy_share
            link.fluid_clock = min(first_to_empty, link.fluid_clock + left / busy_share)
            left -= needed
