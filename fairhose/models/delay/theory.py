"""What queueing theory says about each queue, given the losses upstream of it.

The network learns corrections to these estimates. They carry the scaling with buffer depth and
load, which lets it answer for buffers that are too deep to fill in a training run.

Loads are fractions of the link's rate, and backlogs and waits are bits at that rate.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from fairhose.models.delay.graph import QueueGraph
from fairhose.queueing.network import Floats, Ints, Scheduler
from fairhose.queueing.ports import Record, Records, record_type

# Sums over flows, of: load x; x / mean size; x * size-biased size; x * long-run variance per bit;
# x if paced; x^2; the variance of on/off load; that times its correlation time.
LOAD, PACKETS, BIASED, LONG, PACED, SQUARES, SWING, SWING_TIME = range(8)
_SUMS = 8

TURN = record_type("feed_load feed_part smoothing")
QUEUE = record_type(
    "carried room buffer_bits smoothing variance long_backlog short_backlog swing_backlog "
    "wait_bits loss"
)
LINK = record_type("carried largest_feed feed_speed smoothing")

LEAST_ROOM = 1e-3
_FULL = 0.998  # of its rate, the most that a link is taken to pass on
_LEAST_VARIANCE = 0.002  # in packets; keeps perfectly regular traffic finite
_FIXED_POINT_ROUNDS = 4
_FIFO, _PRIORITY = int(Scheduler.FIFO), int(Scheduler.PRIORITY)

compiled = njit(cache=True, error_model="numpy", nogil=True)


class Estimate(NamedTuple):
    turn_sums: Floats  # [T, 8]
    queue_sums: Floats  # [Q, 8]
    link_sums: Floats  # [L, 8]
    turns: Records
    queues: Records
    links: Records


def estimate(graph: QueueGraph, turn_loss: Floats) -> Estimate:
    """Thins each flow by `turn_loss` along its path, and solves every queue on its own."""
    counts = len(graph.turn_queue), len(graph.queues), len(graph.links)
    state = Estimate(
        np.zeros((counts[0], _SUMS)),
        np.zeros((counts[1], _SUMS)),
        np.zeros((counts[2], _SUMS)),
        np.zeros(counts[0], TURN),
        np.zeros(counts[1], QUEUE),
        np.zeros(counts[2], LINK),
    )
    _fill(graph, turn_loss, state)
    return state


def settle(graph: QueueGraph) -> Estimate:
    """The estimate whose thinning agrees with its own losses."""
    state = estimate(graph, np.zeros(len(graph.turn_queue)))
    for _ in range(_FIXED_POINT_ROUNDS):
        state = estimate(graph, state.queues["loss"][graph.turn_queue])
    return state


@compiled
def _fill(graph: QueueGraph, turn_loss: Floats, out: Estimate) -> None:
    _sum_flows(graph.flows, graph.hop_turn, turn_loss, out.turn_sums)
    _sum_turns(graph, turn_loss, out)
    _smooth(graph, out)
    _solve(graph.links, graph.queues, out.queue_sums, out.link_sums, out.queues)


@compiled
def backlog(drift: float, variance: float, buffer: float) -> float:
    """The mean of a Brownian motion that is reflected at 0 and at `buffer`."""
    tilt = 2 * drift * buffer / variance
    if abs(tilt) < 1e-4:
        return buffer / 2
    return buffer * (-1 / np.expm1(-max(tilt, -500.0)) - 1 / tilt)


@compiled
def overflow(load: float, variance: float, packets: float) -> float:
    """The loss of M/M/1/K, with load^(2 / variance) as the ratio between occupancies."""
    if abs(load - 1) < 1e-7:
        return 1 / (1 + 2 * packets / variance)
    tail = np.exp(min(2 * packets / variance * np.log(load), 300.0))
    return tail * (1 - load) / (1 - load * tail)


@compiled
def _sum_flows(flows: Records, hop_turn: Ints, turn_loss: Floats, sums: Floats) -> None:
    """Sums in bits and seconds; `_sum_turns` divides by the link's rate."""
    first = 0
    for flow in flows:
        kept = 1.0
        for hop in range(first, flow.end_hop):
            turn, rate = hop_turn[hop], flow.rate_bps * kept
            sums[turn, LOAD] += rate
            sums[turn, PACKETS] += rate / flow.mean_bits
            sums[turn, BIASED] += rate * flow.biased_bits
            sums[turn, LONG] += rate * (kept * flow.long_bits + (1 - kept) * flow.biased_bits)
            sums[turn, PACED] += rate * flow.paced
            sums[turn, SQUARES] += rate * rate
            sums[turn, SWING] += rate * rate * flow.swing
            sums[turn, SWING_TIME] += rate * rate * flow.swing * flow.swing_s
            kept = max(kept * (1 - turn_loss[turn]), 1e-9)
        first = flow.end_hop


@compiled
def _sum_turns(graph: QueueGraph, turn_loss: Floats, out: Estimate) -> None:
    links, queues, turn_upstream = graph.links, graph.queues, graph.turn_upstream
    turn_sums, queue_sums, link_sums, _, queue_state, link_state = out
    for q, queue in enumerate(queues):
        for turn in range(queue.first_turn, queue.end_turn):
            carried = turn_sums[turn, LOAD] * (1 - turn_loss[turn]) / links[queue.link].rate_bps
            queue_state[q].carried += carried
            link_state[queue.link].carried += carried
    for q, queue in enumerate(queues):
        rate = links[queue.link].rate_bps
        for turn in range(queue.first_turn, queue.end_turn):
            scale = 1 / rate
            if turn_upstream[turn] >= 0:
                # Whatever the losses say, no link passes on more than its rate.
                scale *= min(1, _FULL / link_state[queues[turn_upstream[turn]].link].carried)
            for column in range(_SUMS):
                turn_sums[turn, column] *= scale if column < SQUARES else scale * scale
            turn_sums[turn, SWING_TIME] *= rate
            for column in range(_SUMS):
                queue_sums[q, column] += turn_sums[turn, column]
                link_sums[queue.link, column] += turn_sums[turn, column]


@compiled
def _smooth(graph: QueueGraph, out: Estimate) -> None:
    """A busy link evens out what it passes on, for a next link that takes most of it.

    A feed is all the traffic from one link to the next, in whatever queues.
    """
    links, queues, turn_upstream = graph.links, graph.queues, graph.turn_upstream
    turn_sums, queue_sums, link_sums, turn_state, queue_state, link_state = out
    feed = np.zeros(len(links))
    for index, link in enumerate(links):
        if link.first_queue == link.end_queue:
            continue
        turns = range(queues[link.first_queue].first_turn, queues[link.end_queue - 1].end_turn)
        state, load = link_state[index], link_sums[index, LOAD]
        for turn in turns:
            if turn_upstream[turn] >= 0:
                feed[queues[turn_upstream[turn]].link] += turn_sums[turn, LOAD]
        for turn in turns:
            if turn_upstream[turn] < 0:
                state.feed_speed += 1e3 * turn_sums[turn, LOAD] / load
                continue
            before = queues[turn_upstream[turn]].link
            busy, speed = min(link_state[before].carried, _FULL), links[before].rate_bps
            part = min(feed[before] * link.rate_bps / (max(busy, 1e-30) * speed), 1.0)
            # Evenness lasts about one upstream busy period, which a fuller link outlasts.
            lasting = min(1, (max(1 - load, 0) + 0.01) / (1.008 - busy))
            turn_state[turn].feed_load, turn_state[turn].feed_part = feed[before], part
            turn_state[turn].smoothing = part * busy * busy * lasting
            state.largest_feed = max(state.largest_feed, feed[before] / load)
            state.feed_speed += speed / link.rate_bps * turn_sums[turn, LOAD] / feed[before]
        for q in range(link.first_queue, link.end_queue):
            for turn in range(queues[q].first_turn, queues[q].end_turn):
                smoothed = turn_state[turn].smoothing * turn_sums[turn, LOAD]
                queue_state[q].smoothing += smoothed / queue_sums[q, LOAD]
                state.smoothing += smoothed / load
                if turn_upstream[turn] >= 0:
                    feed[queues[turn_upstream[turn]].link] = 0


@compiled
def _weighted_room(link: Record, queues: Records, sums: Floats, greedy: int) -> float:
    """The part of a link that one queue would get if it never emptied, by water-filling."""
    level = 0.0
    for _ in range(link.first_queue, link.end_queue):
        left, shares = 1.0, 0.0
        for q in range(link.first_queue, link.end_queue):
            if q != greedy and sums[q, LOAD] < level * queues[q].share:
                left -= sums[q, LOAD]
            else:
                shares += queues[q].share
        level = left / shares
    return level * queues[greedy].share


@compiled
def _solve(links: Records, queues: Records, sums: Floats, link_sums: Floats, out: Records) -> None:
    for index, link in enumerate(links):
        left, long_variance, short_variance, swing_variance, residual = 1.0, 0.0, 0.0, 0.0, 0.0
        for q in range(link.first_queue, link.end_queue):
            state, load = out[q], sums[q, LOAD]
            if link.scheduler == _FIFO or link.scheduler == _PRIORITY:
                state.room = max(left, LEAST_ROOM)
            else:
                state.room = max(_weighted_room(link, queues, sums, q), LEAST_ROOM)
            size, rough = load / sums[q, PACKETS], 1 - state.smoothing
            # A limit in bits is never quite reached, because the last packet must fit whole.
            in_bits = max(queues[q].buffer_bits - sums[q, BIASED] / load / 2, size / 2)
            state.buffer_bits = min(queues[q].buffer_packets * size, in_bits)
            variance = rough * sums[q, LONG] / load / size + _LEAST_VARIANCE
            packets = (state.buffer_bits + link.burst_bits) / size + 0.5
            state.loss = overflow(load / state.room, variance, packets)
            kept = 1 - state.loss
            left -= load * kept
            long_variance += kept * load * variance * size
            short_variance += kept * (rough * sums[q, BIASED] + _LEAST_VARIANCE * load * size)
            swing_variance += kept * 2 * sums[q, SWING_TIME]
            residual += kept * sums[q, BIASED] / 2

        total = link_sums[index]
        for q in range(link.first_queue, link.end_queue):
            state, size = out[q], total[BIASED] / total[LOAD]
            drift, buffer = sums[q, LOAD] - state.room, state.buffer_bits
            state.variance = long_variance
            state.long_backlog = backlog(drift, long_variance, buffer)
            state.short_backlog = backlog(drift, short_variance, buffer)
            state.swing_backlog = backlog(drift, short_variance + swing_variance, buffer)
            # N paced flows collide like Poisson ones, but never queue more than about sqrt(N).
            gap = max(state.short_backlog - state.long_backlog, 0)
            bound = size * total[LOAD] / np.sqrt(total[SQUARES])
            bits = state.long_backlog + gap * bound / (gap + bound)
            covered = link.burst_bits * max(1 - bits / buffer, 0) ** 2 / (bits + size / 2)
            state.wait_bits = bits * np.exp(-covered) / state.room + 0.1 * residual
