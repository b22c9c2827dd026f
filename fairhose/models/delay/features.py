"""The default model's inputs. Each is a ratio, so no unit of rate, size or time can show.

Each is also bounded: beyond its bound the network's correction stays as it was at the edge, and
the estimate in `theory` carries the prediction on.
"""

import numpy as np
from numpy.typing import NDArray

from fairhose.models.delay.graph import QueueGraph
from fairhose.models.delay.theory import (
    BIASED,
    LOAD,
    LONG,
    PACED,
    PACKETS,
    SQUARES,
    SWING,
    SWING_TIME,
    Estimate,
    backlog,
    compiled,
)
from fairhose.queueing.network import Floats, Scheduler
from fairhose.queueing.ports import Records

Features = NDArray[np.float32]

QUEUE_FEATURES = 64
TURN_FEATURES = 26
HOP_FEATURES = 10

_PRIORITY, _DRR = int(Scheduler.PRIORITY), int(Scheduler.DRR)


def queue_features(graph: QueueGraph, state: Estimate) -> Features:
    out = np.empty((len(graph.queues), QUEUE_FEATURES), np.float32)
    _queues(graph.links, graph.queues, state, out)
    return out


def turn_features(graph: QueueGraph, state: Estimate) -> Features:
    """Column 0 is the turn's part of its queue's load."""
    out = np.zeros((len(graph.turn_queue), TURN_FEATURES), np.float32)
    _turns(graph, state, out)
    return out


def hop_features(graph: QueueGraph, state: Estimate) -> Features:
    out = np.empty((len(graph.hop_turn), HOP_FEATURES), np.float32)
    _hops(graph, state.queue_sums, out)
    return out


@compiled
def _log(value: float, low: float, high: float) -> float:
    """The logarithm, cut to the given range and scaled to about -1 to 1."""
    return min(max(np.log(np.float32(max(value, 1e-30))), low), high) / 2.5


@compiled
def _zoom(value: float, limit: float = 200.0) -> float:
    """Linear near 0 and logarithmic further out."""
    size = np.float32(min(abs(value), limit))
    return np.copysign(np.log(size + np.sqrt(size * size + np.float32(1))), value) / 2.5


@compiled
def _queues(links: Records, queues: Records, estimate: Estimate, out: Features) -> None:
    _, queue_sums, link_sums, _, queue_state, link_state = estimate
    for q, queue in enumerate(queues):
        link, state, port = links[queue.link], queue_state[q], link_state[queue.link]
        own, total = queue_sums[q], link_sums[queue.link]
        load, link_load = own[LOAD], total[LOAD]
        size, link_size = load / own[PACKETS], link_load / total[PACKETS]
        ahead, behind, shares, buffers = 0.0, 0.0, 0.0, 0.0
        for other in range(link.first_queue, link.end_queue):
            ahead += queue_sums[other, LOAD] * (other < q)
            behind += queue_sums[other, LOAD] * (other > q)
            shares += queues[other].share
            buffers += queue_state[other].buffer_bits * queue_sums[other, LOAD] / link_load
        weighted, in_rounds = link.scheduler > _PRIORITY, link.scheduler == _DRR
        share, quantum = queue.share / shares, queue.share * link.round_bits
        strain, packets = load / state.room, state.buffer_bits / size
        swing, link_swing = np.sqrt(own[SWING]), np.sqrt(total[SWING])
        values = (
            1.0 * (link.scheduler == 0),
            1.0 * (link.scheduler == 1),
            1.0 * (link.scheduler == 2),
            1.0 * (link.scheduler == 3),
            1.0 * (link.scheduler == 4),
            1.0 / (link.end_queue - link.first_queue),
            1.0 * (link.burst_bits > 0),
            _zoom(2 * link.burst_bits / link_size),
            # Loads, closest where a queue tips into overload.
            2 * min(load, 1.5) - 1,
            _log(load * 5, -4, 4),
            load / link_load,
            2 * min(link_load, 1.5) - 1,
            _log(link_load, -4, 3),
            _zoom(10 * (link_load - 1)),
            _zoom(100 * (link_load - 1), 30),
            2 * min(strain, 2) - 1,
            _log(strain * 2, -4, 5),
            _zoom(10 * (strain - 1), 50),
            2 * state.room - 1,
            _log(state.room, -7, 0),
            _zoom(20 * (state.room - load)),
            2 * min(ahead, 1.5),
            2 * min(behind, 1.5),
            _zoom(10 * (ahead - 1)) * (link.scheduler == _PRIORITY),
            _zoom(10 * (ahead + load - 1)),
            # Weights.
            2 * share * weighted,
            _log(share * 3, -5, 2) * weighted,
            _zoom(4 * (load / share - 1), 50) * weighted,
            _log(state.room / share, 0, 5) * weighted,
            shares * weighted,
            _log(quantum / size / 5, -3, 5) * in_rounds,
            _log(link.round_bits / link_size / 20, -3, 4) * in_rounds,
            _log(quantum / state.buffer_bits, -5, 2) * in_rounds,
            # The buffer, and what theory expects of it.
            _log(packets / 32, -3, 4),
            3 / np.sqrt(packets + 1),
            1.0 * (queue.buffer_bits < queue.buffer_packets * size),
            _zoom((load - state.room) * state.buffer_bits / state.variance),
            2 * state.long_backlog / state.buffer_bits,
            2 * state.short_backlog / state.buffer_bits,
            _log(state.long_backlog / link_size, -4, 7),
            _log(state.short_backlog / link_size, -4, 7),
            _log(state.wait_bits / link_size, -4, 8),
            _log(state.swing_backlog / state.short_backlog, 0, 6),
            _log(backlog(link_load - 1, state.variance, buffers) / link_size, -4, 7),
            _log(state.loss * 100, -6, 5),
            2 * state.loss,
            2 * min(port.carried, 1.1) - 1,
            # The traffic's sizes and burstiness.
            2 * _log(size / link_size, -4, 4),
            3 * _log(own[BIASED] / load / size, 0, 4),
            3 * _log(total[BIASED] / link_load / link_size, 0, 4),
            own[LONG] / own[BIASED],
            total[LONG] / total[BIASED],
            own[PACED] / load,
            total[PACED] / link_load,
            2 * np.sqrt(own[SQUARES]) / load * (own[PACED] / load),
            2 * np.sqrt(total[SQUARES]) / link_load * (total[PACED] / link_load),
            _zoom(10 * link_swing),
            _zoom(10 * swing / (abs(state.room - load) + 0.05)),
            _zoom(5 * swing / load),
            _zoom(total[SWING_TIME] / (total[SWING] + 1e-30) / link_size / 30, 1000),
            # What the links upstream have done to it.
            2 * state.smoothing,
            _log(1 - port.smoothing, -5, 0),
            2 * port.largest_feed - 1,
            _log(port.feed_speed, -2, 3),
        )
        for column in range(QUEUE_FEATURES):
            out[q, column] = values[column]


@compiled
def _turns(graph: QueueGraph, estimate: Estimate, out: Features) -> None:
    links, queues, turn_upstream = graph.links, graph.queues, graph.turn_upstream
    turn_sums, queue_sums, link_sums, turn_state, queue_state, link_state = estimate
    for turn, q in enumerate(graph.turn_queue):
        own, state, index = turn_sums[turn], turn_state[turn], queues[q].link
        load, link_load = own[LOAD], link_sums[index, LOAD]
        size = load / own[PACKETS]
        traffic = (
            load / queue_sums[q, LOAD],
            2 * np.sqrt(min(load, 2)),
            2 * _log(size * queue_sums[q, PACKETS] / queue_sums[q, LOAD], -4, 4),
            3 * _log(own[BIASED] / load / size, 0, 4),
            own[PACED] / load,
            np.sqrt(own[SQUARES]) / load * (own[PACED] / load),
            _zoom(10 * np.sqrt(own[SWING])),
        )
        for column in range(7):
            out[turn, column] = traffic[column]
        upstream = turn_upstream[turn]
        if upstream < 0:
            out[turn, 6 - upstream] = 1
            continue
        before = queues[upstream].link
        speed = links[before].rate_bps / links[index].rate_bps
        feed = (
            2 * _log(speed, -4, 4),
            2 * min(speed, 1) - 1,
            2 * min(1 / speed, 1) - 1,
            2 * state.feed_load / link_load - 1,
            2 * min(state.feed_load, 1.5),
            2 * min(link_load - state.feed_load, 1.5),
            _log((link_load - state.feed_load) * 5, -5, 2),
            2 * state.feed_part - 1,
            2 * state.smoothing,
            2 * min(link_state[before].carried, 1) - 1,
            _log(1 - link_state[before].carried, -5, 0),
            min(load / speed / (queue_state[upstream].carried + 1e-30), 1),
            _log(queue_state[upstream].wait_bits / speed / size, -4, 7),
            1.0 * (links[before].burst_bits > 0),
            _zoom((links[before].burst_bits - links[index].burst_bits) / size),
        )
        for column in range(15):
            out[turn, 11 + column] = feed[column]


@compiled
def _hops(graph: QueueGraph, sums: Floats, out: Features) -> None:
    links, queues, flows, hop_queue = graph.links, graph.queues, graph.flows, graph.hop_queue
    first = 0
    for flow in flows:
        spread, slowest = 3 * _log(flow.biased_bits / flow.mean_bits, 0, 4), np.inf
        for hop in range(first, flow.end_hop):
            q = hop_queue[hop]
            rate = links[queues[q].link].rate_bps
            load = min(flow.rate_bps / rate, 2)
            part = min(load / sums[q, LOAD], 1)
            values = (
                2 * _log(flow.mean_bits * sums[q, PACKETS] / sums[q, LOAD], -4, 4),
                spread,
                flow.paced,
                flow.long_bits / flow.biased_bits,
                2 * np.sqrt(load),
                2 * part,
                2 * part * flow.paced,
                np.sqrt(min(load * np.sqrt(flow.swing), 2)) * 2,
                min(hop - first, 4) / 2,
                min(slowest / rate, 1),
            )
            for column in range(HOP_FEATURES):
                out[hop, column] = values[column]
            slowest = min(slowest, rate)
        first = flow.end_hop
