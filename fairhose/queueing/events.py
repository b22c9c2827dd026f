"""The packet simulator's compiled event loop.

Three things can happen next: the merged Poisson stream sends, another source sends, or a link
event is due (a link comes free, or a packet leaves its wire). The last two each have a calendar:
a tournament tree with one leaf per source or link event, whose root is the earliest.
"""

import numpy as np
from numba import njit

from fairhose.queueing import ports
from fairhose.queueing.network import SHAPER_JITTER, Floats, Ints, Source
from fairhose.queueing.ports import NONE, Record, Records, inlined, record_type

CALENDAR = np.dtype([("due", "f8"), ("leaf", "i8")])
FLOW = record_type(
    "gap_s rate_bps on_s off_s on_until wire_s shortest_s cap_s "
    "sent sent_bits delivered delay_sum delay_squares log_delay_sum",
    "source size_table first_hop end_hop",
)
HOP = record_type("arrived dropped served wait_sum", "link queue")
# Walker's alias table: column i stands for `flow` with probability `keep`, or else for `other`.
ALIAS = record_type("keep", "flow other")

BINS_PER_OCTAVE = 32

_CONSTANT, _SHAPED = int(Source.CONSTANT), int(Source.SHAPED)


def empty_calendar(leaves: int) -> Records:
    width = 1 << max(leaves - 1, 0).bit_length()
    calendar = np.zeros(2 * width, CALENDAR)
    calendar["due"] = np.inf
    calendar["leaf"][width:] = np.arange(width)
    return calendar


@inlined
def _schedule(calendar: Records, leaf: int, due: float) -> None:
    node = np.uint64(len(calendar) // 2 + leaf)
    one = np.uint64(1)
    calendar[node].due = due
    order = np.float64(due).view(np.int64)  # positive doubles sort as their bits do
    while node > one:
        rival = calendar[node ^ one]
        # Arithmetic, because a branch here would be mispredicted half the time.
        lead = np.float64(rival.due).view(np.int64) - order
        leaf ^= (leaf ^ rival.leaf) & (lead >> 63)
        order += lead & (lead >> 63)
        node >>= one
        calendar[node].due, calendar[node].leaf = np.int64(order).view(np.float64), leaf


@njit(cache=True)
def alias_table(flows: Ints, odds: Floats, table: Records) -> None:
    """Fills `table` so that one uniform draw picks among `flows` with the given odds."""
    height = odds * (len(odds) / odds.sum())
    short = [i for i in range(len(odds)) if height[i] < 1]
    tall = [i for i in range(len(odds)) if height[i] >= 1]
    for i in range(len(odds)):
        table[i].keep, table[i].flow, table[i].other = 1.0, flows[i], flows[i]
    while short and tall:
        low, high = short.pop(), tall[-1]
        table[low].keep, table[low].other = height[low], flows[high]
        height[high] -= 1 - height[low]
        if height[high] < 1:
            short.append(tall.pop())


@inlined
def _next_send(flow: Record, now: float, bits: float, rng: np.random.Generator) -> float:
    if flow.source == _CONSTANT:
        due = now + flow.gap_s
    elif flow.source == _SHAPED:
        due = now + bits / flow.rate_bps * (1 + SHAPER_JITTER * (2 * rng.random() - 1))
    else:
        due = now + flow.gap_s * rng.standard_exponential()
        while due > flow.on_until:
            pause = flow.off_s * rng.standard_exponential()
            due += pause
            flow.on_until += pause + flow.on_s * rng.standard_exponential()
    return due


@inlined
def _put_on_wire(
    link: Record, wire_leaf: int, calendar: Records, packets: Records, p: int, now: float
) -> None:
    packets[p].stamp, packets[p].next = now + link.propagation_s, NONE
    if link.wire_head == NONE:
        link.wire_head = p
        _schedule(calendar, wire_leaf, packets[p].stamp)
    else:
        packets[link.wire_tail].next = p
    link.wire_tail = p


@inlined
def _send_next(
    links: Records,
    index: int,
    queues: Records,
    hops: Records,
    packets: Records,
    calendar: Records,
    now: float,
) -> None:
    link = links[index]
    p = ports.take_next(link, queues, packets)
    hop = hops[packets[p].hop]
    hop.served += 1
    hop.wait_sum += now - packets[p].stamp
    link.busy = 1
    send_s = packets[p].bits * link.s_per_bit
    if link.burst_s > 0:
        # As in HTB: the packet leaves at once, and the next waits until the tokens are back at 0.
        link.repaid_at = max(link.repaid_at, now) + send_s
        free_at = max(now, link.repaid_at - link.burst_s)
        link.sending = NONE
        _put_on_wire(link, len(links) + index, calendar, packets, p, now)
    else:
        free_at = now + send_s
        link.sending = p
    _schedule(calendar, index, free_at)


@inlined
def _deliver(flows: Records, packet: Record, histogram: Records, now: float) -> None:
    flow = flows[packet.flow]
    delay = min(now - packet.born, flow.cap_s)
    flow.delivered += 1
    # Without the propagation, whose square would drown the jitter of a fast link.
    flow.delay_sum += delay - flow.wire_s
    flow.delay_squares += (delay - flow.wire_s) ** 2
    if histogram.shape[1]:
        flow.log_delay_sum += np.log(max(delay, flow.shortest_s))
        octaves = np.log2(max((delay - flow.wire_s) / flow.shortest_s, 1.0))
        histogram[packet.flow, min(int(octaves * BINS_PER_OCTAVE), histogram.shape[1] - 1)] += 1


# The loop allocates nothing, and counting references to its arrays would halve its speed.
@njit(cache=True, error_model="numpy", nogil=True, _nrt=False)
def run(
    links: Records,
    queues: Records,
    flows: Records,
    hops: Records,
    size_bits: Floats,
    size_cumulative: Floats,
    poisson: Records,
    poisson_gap_s: float,
    paced: Ints,
    source_calendar: Records,
    link_calendar: Records,
    packets: Records,
    pool: Ints,
    histogram: Records,
    rng: np.random.Generator,
    now: float,
    end: float,
) -> bool:
    """Advances from `now` to `end`, and may be called again. False if the pool ran out.

    `pool` holds the first free packet and the number of packets ever used.
    """
    free, used = pool[0], pool[1]
    next_poisson = now + poisson_gap_s * rng.standard_exponential() if len(poisson) else np.inf
    while True:
        next_paced, next_link = source_calendar[1].due, link_calendar[1].due
        now = min(next_poisson, next_paced, next_link)
        if now > end:
            pool[0], pool[1] = free, used
            return True

        if now == next_link:
            index = link_calendar[1].leaf
            if index < len(links):
                link = links[index]
                p = link.sending
                if link.waiting:
                    _send_next(links, index, queues, hops, packets, link_calendar, now)
                else:
                    ports.fall_idle(link, queues)
                    _schedule(link_calendar, index, np.inf)
                if p == NONE:
                    continue
                if link.propagation_s > 0:
                    _put_on_wire(link, len(links) + index, link_calendar, packets, p, now)
                    continue
            else:
                link = links[index - len(links)]
                p = link.wire_head
                link.wire_head = behind = packets[p].next
                _schedule(link_calendar, index, np.inf if behind == NONE else packets[behind].stamp)
            packet = packets[p]
            packet.hop += 1
        else:
            if free != NONE:
                p, free = free, packets[free].next
            elif used < len(packets):
                p, used = used, used + 1
            else:
                return False
            packet = packets[p]
            if now == next_poisson:
                draw = rng.random() * len(poisson)
                column = poisson[int(draw)]
                packet.flow = column.flow if draw - int(draw) < column.keep else column.other
            else:
                packet.flow = paced[source_calendar[1].leaf]
            flow = flows[packet.flow]
            draw, size = rng.random(), 0
            for i in range(size_bits.shape[1] - 1):
                size += draw >= size_cumulative[flow.size_table, i]
            packet.born, packet.hop = now, flow.first_hop
            packet.bits = size_bits[flow.size_table, size]
            flow.sent += 1
            flow.sent_bits += packet.bits
            if now == next_poisson:
                next_poisson += poisson_gap_s * rng.standard_exponential()
            else:
                due = _next_send(flow, now, packet.bits, rng)
                _schedule(source_calendar, source_calendar[1].leaf, due)

        if packet.hop == flows[packet.flow].end_hop:
            _deliver(flows, packet, histogram, now)
        else:
            hop = hops[packet.hop]
            hop.arrived += 1
            if ports.admit(links[hop.link], queues, hop.queue, packets, p, now):
                if not links[hop.link].busy:
                    _send_next(links, hop.link, queues, hops, packets, link_calendar, now)
                continue
            hop.dropped += 1
        packet.next, free = free, p


@njit(cache=True)
def start_sources(flows: Records, paced: Ints, calendar: Records, rng: np.random.Generator) -> None:
    """Gives each source that is not Poisson a random phase."""
    for leaf in range(len(paced)):
        flow = flows[paced[leaf]]
        if flow.source == _CONSTANT or flow.source == _SHAPED:
            due = flow.gap_s * rng.random()
        else:
            starts_off = rng.random() * (flow.on_s + flow.off_s) < flow.off_s
            start = flow.off_s * rng.standard_exponential() if starts_off else 0.0
            flow.on_until = start + flow.on_s * rng.standard_exponential()
            due = _next_send(flow, start, 0.0, rng)
        _schedule(calendar, leaf, due)
