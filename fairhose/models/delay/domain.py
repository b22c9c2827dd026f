"""Whether an input is like the training data, and if not, why.

The limits mirror the ranges in `random_networks`. They are ratios, so they hold in any unit.
"""

import numpy as np

from fairhose.models.delay import theory
from fairhose.models.delay.queuenet import ModelInput
from fairhose.queueing.network import Floats, Flows, Ints, Network, Scheduler, offered_load


def outside_training(network: Network, flows: Flows, problem: ModelInput) -> tuple[str, ...]:
    """One sentence for each limit that is passed, about the worst offender."""
    reasons = []

    def check(what: str, owner: Ints, values: Floats, low: float, high: float) -> None:
        beyond = np.maximum(low - values, values - high)
        if len(values) and beyond.max() > 0:
            worst = beyond.argmax()
            said = what.format(owner[worst], f"{values[worst]:.3g}")
            reasons.append(f"{said} (trained on {low:g} to {high:g})")

    graph, state = problem.graph, problem.start
    link, hop_link = graph.queues["link"], flows.path_links
    size = state.queue_sums[:, theory.LOAD] / state.queue_sums[:, theory.PACKETS]
    packets = np.minimum(graph.queues["buffer_packets"], graph.queues["buffer_bits"] / size)
    scheduler = graph.links["scheduler"][link]
    weighted = scheduler > int(Scheduler.PRIORITY)
    in_rounds = scheduler == int(Scheduler.DRR)
    quantum = graph.queues["share"] * network.round_bits[link] / size
    used = np.flatnonzero(graph.links["end_queue"] > graph.links["first_queue"])
    onward = graph.turn_upstream >= 0
    into = link[graph.turn_queue[onward]]
    step = network.rate_bps[link[graph.turn_upstream[onward]]] / network.rate_bps[into]
    senders, every_flow = graph.flows, np.arange(len(flows))
    swinging = np.flatnonzero((senders["swing"] > 0) & (flows.rate_bps > 0))
    burst = flows.rate_bps * (flows.on_s + flows.off_s) / senders["mean_bits"]

    load = offered_load(network, flows)[used]
    check("link {} is offered {} times its rate", used, load, 0, 10)
    check("a queue of link {} holds {} packets", link, packets, 3, 5e6)
    check("link {} has a burst of {} packets", link, network.burst_bits[link] / size, 0, 3000)
    check("a class has {1} of link {0}", link[weighted], graph.queues["share"][weighted], 0.005, 1)
    check("link {} has a DRR quantum of {} packets", link[in_rounds], quantum[in_rounds], 0.05, 800)
    check("link {} is fed by one {} times as fast", into, step, 1 / 200, 200)
    check("flow {} crosses {} links", every_flow, flows.hops.astype(float), 0, 10)
    check(
        "on link {}, one flow's packets are {} times the mean size",
        hop_link,
        senders["mean_bits"][graph.hop_flow] / size[graph.hop_queue],
        1 / 30,
        30,
    )
    check(
        "the packet sizes of flow {} have a squared coefficient of variation of {}",
        every_flow,
        np.maximum(senders["biased_bits"] / senders["mean_bits"] - 1, 0),
        0,
        4,
    )
    check("flow {} is off {} times as long as on", swinging, senders["swing"][swinging], 0, 6)
    check("flow {} sends {} packets in an on period", swinging, burst[swinging], 0, 1000)
    return tuple(reasons)


def starved(problem: ModelInput) -> tuple[str, ...]:
    """A class that is all but never served has no mean delay that a run could measure."""
    room = problem.start.queues["room"]
    if room.min() > 2 * theory.LEAST_ROOM:
        return ()
    link = problem.graph.queues["link"][room.argmin()]
    return (f"higher classes fill link {link}, so the delay of a lower one has no bound",)
