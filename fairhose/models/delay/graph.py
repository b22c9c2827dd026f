"""The graph that the default model works on: queues, the turns between them, and hops.

A turn is the traffic that enters one queue from one upstream queue, or from one kind of source.
Only queues that carry a flow exist. Building the graph takes time linear in the hops.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from fairhose.queueing.network import SHAPER_JITTER, Flows, Ints, Network, Scheduler, Source
from fairhose.queueing.ports import Records, record_type

LINK = record_type("rate_bps burst_bits round_bits", "scheduler first_queue end_queue")
QUEUE = record_type("buffer_packets buffer_bits share", "link first_turn end_turn")
# `long_bits` is the variance of the bits sent over a long time, per bit sent. `swing` is the
# variance of an on/off source's rate over its squared mean, and `swing_s` its correlation time.
FLOW = record_type("rate_bps mean_bits biased_bits long_bits paced swing swing_s", "end_hop")

_SOURCES = len(Source)
_PROBE_LOAD = 1e-9


class QueueGraph(NamedTuple):
    """Queues are sorted by link and then by priority, and turns by queue."""

    links: Records
    queues: Records
    flows: Records
    turn_queue: Ints  # [T]
    turn_upstream: Ints  # [T] a queue, or -1 - Source on a flow's first hop
    hop_turn: Ints  # [H]
    hop_queue: Ints  # [H]
    hop_flow: Ints  # [H]


def build_graph(network: Network, flows: Flows) -> QueueGraph:
    hop_flow = flows.flow_of_hop
    hop_slot = network.queue_of_hop(flows)
    used = np.zeros(network.share.size, dtype=bool)
    used[hop_slot] = True
    slots, hop_queue = np.flatnonzero(used), (used.cumsum() - 1)[hop_slot]

    routed = flows.hops > 0
    hop_upstream = np.roll(hop_queue, 1)
    hop_upstream[flows.path_start[:-1][routed]] = -1 - flows.source[routed]
    hop_turn, turn_queue, turn_upstream = _turns(hop_queue, hop_upstream, len(slots))

    queues = np.zeros(len(slots), QUEUE)
    for name in ("buffer_packets", "buffer_bits", "share"):
        queues[name] = getattr(network, name).ravel()[slots]
    queues["link"] = slots // network.classes
    queues["first_turn"], queues["end_turn"] = _runs(turn_queue, len(slots))

    links = np.zeros(network.links, LINK)
    for name in ("rate_bps", "burst_bits", "round_bits"):
        links[name] = getattr(network, name)
    links["first_queue"], links["end_queue"] = _runs(queues["link"], network.links)
    # With one queue in use there is nothing to schedule.
    several = links["end_queue"] - links["first_queue"] > 1
    links["scheduler"] = np.where(several, network.scheduler, int(Scheduler.FIFO))

    senders = _senders(flows, least_bps=_PROBE_LOAD * network.rate_bps.min(initial=np.inf))
    return QueueGraph(
        links, queues, senders, turn_queue, turn_upstream, hop_turn, hop_queue, hop_flow
    )


def _runs(owner: Ints, owners: int) -> tuple[Ints, Ints]:
    count = np.bincount(owner, minlength=owners)
    end = count.cumsum()
    return end - count, end


def _senders(flows: Flows, least_bps: float) -> Records:
    senders = np.zeros(len(flows), FLOW)
    mean = flows.size_moment()
    biased = flows.size_moment(2) / mean
    constant, shaped, on_off = (
        flows.source == int(kind) for kind in (Source.CONSTANT, Source.SHAPED, Source.ON_OFF)
    )
    senders["rate_bps"] = np.maximum(flows.rate_bps, least_bps)
    senders["mean_bits"], senders["biased_bits"] = mean, biased
    senders["long_bits"] = np.where(
        shaped, biased * SHAPER_JITTER**2 / 3, np.maximum(biased - constant * mean, 0)
    )
    senders["paced"] = constant | shaped
    on, off = flows.on_s[on_off], flows.off_s[on_off]
    senders["swing"][on_off], senders["swing_s"][on_off] = off / on, on * off / (on + off)
    senders["end_hop"] = flows.path_start[1:]
    return senders


@njit(cache=True)
def _turns(hop_queue: Ints, hop_upstream: Ints, queues: int) -> tuple[Ints, Ints, Ints]:
    """Numbers the distinct (queue, upstream) pairs, by chaining each queue's hops."""
    first, following = np.full(queues, -1), np.empty_like(hop_queue)
    for hop in range(len(hop_queue) - 1, -1, -1):
        following[hop], first[hop_queue[hop]] = first[hop_queue[hop]], hop
    hop_turn = np.empty_like(hop_queue)
    turn_queue, turn_upstream = np.empty_like(hop_queue), np.empty_like(hop_queue)
    latest_turn_from, turns = np.full(queues + _SOURCES, -1), 0
    for queue in range(queues):
        hop, first_turn = first[queue], turns
        while hop >= 0:
            origin = hop_upstream[hop] + _SOURCES
            if latest_turn_from[origin] < first_turn:
                latest_turn_from[origin] = turns
                turn_queue[turns], turn_upstream[turns] = queue, hop_upstream[hop]
                turns += 1
            hop_turn[hop] = latest_turn_from[origin]
            hop = following[hop]
    return hop_turn, turn_queue[:turns].copy(), turn_upstream[:turns].copy()
