"""Random networks to train on. No topology or traffic comes from a public data set.

`challenge` draws from the parameter ranges of the 2020 and 2021 challenges, and `bursty` from those
of 2022, on random graphs. `wan`, `lab` and `fabric` widen that to other sources, sizes, buffers and
schedulers.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.sparse.csgraph import shortest_path

from fairhose.queueing.network import (
    MAX_CLASSES,
    MTU_BITS,
    Floats,
    Flows,
    Ints,
    Network,
    Scheduler,
    Source,
    offered_load,
)

CHALLENGE_RATES = np.array([10_000.0, 25_000.0, 40_000.0, 100_000.0])
CHALLENGE_CAP = 20.0
_EQUAL = (33.3, 33.3, 33.3)
CLOCK_PROFILES = ((90, 5, 5), _EQUAL, (60, 30, 10), (50, 40, 10), (75, 25, 5))
DRR_PROFILES = ((80, 10, 10), _EQUAL, (60, 30, 10), (70, 20, 10), (65, 25, 10))

Paths = list[list[int]]


@dataclass(frozen=True)
class RandomNetwork:
    network: Network
    flows: Flows
    delay_cap_s: float = np.inf
    link_ends: Ints | None = None  # [L, 2] nodes, which only Steredeg's model reads


def challenge(rng: Generator) -> RandomNetwork:
    """Poisson traffic between all pairs, two packet sizes, and queues of 32 packets."""
    nodes = int(rng.integers(10, 23))
    ends, paths = _mesh(rng, nodes, (1.2, 1.9))
    tail = ends[:, 0]
    crossing = np.bincount(np.concatenate(paths), minlength=len(tail))
    # Cables are sized roughly for their traffic, or not at all.
    need = np.repeat(crossing.reshape(-1, 2).max(axis=1), 2) * rng.uniform(500, 1500) + 1
    need *= np.repeat(rng.lognormal(0, rng.uniform(0.1, 0.7), len(tail) // 2), 2)
    rates = CHALLENGE_RATES[[0, 2, 3]] if rng.random() < 0.4 else CHALLENGE_RATES
    rate = rates[abs(np.log(need[:, None] / rates)).argmin(axis=1)]

    kind = rng.choice(5, p=[0.17, 0.2, 0.27, 0.27, 0.09])
    scheduler = np.full(nodes, Scheduler.FIFO if kind == 4 else Scheduler.VIRTUAL_CLOCK)
    if kind in (2, 3):
        mix = [Scheduler.PRIORITY, Scheduler.VIRTUAL_CLOCK, Scheduler.DRR]
        scheduler = rng.choice(mix, nodes, p=[0.26, 0.37, 0.37])
    profile = np.full(nodes, 2) if kind == 0 else rng.integers(5, size=nodes)
    weights = np.where(
        (scheduler == Scheduler.DRR)[:, None],
        np.array(DRR_PROFILES)[profile],
        np.array(CLOCK_PROFILES)[profile],
    )[tail]
    network = Network.of(rate, buffer_packets=32, scheduler=scheduler[tail], weights=weights)
    flows = Flows.of(
        rng.uniform(500, 2100) * rng.uniform(0.1, 1, len(paths)),
        paths,
        traffic_class=rng.choice(3, len(paths), p=None if kind == 3 else [0.1, 0.3, 0.6]),
        sizes=[{300: 1, 1700: 1}],
    )
    network = replace(network, share=weights / 100, round_bits=rate)
    return RandomNetwork(network, flows, CHALLENGE_CAP, ends)


def bursty(rng: Generator) -> RandomNetwork:
    """As `challenge`, with three kinds of source, five packet sizes, and buffers in bits."""
    drawn, faster = challenge(rng), _log_uniform(rng, 1, 8)
    assert drawn.link_ends is not None
    tail, count = drawn.link_ends[:, 0], len(drawn.flows)
    fifo = (rng.random(tail.max() + 1) < 0.25)[tail]
    bits = rng.choice([8000.0, 16_000.0, 32_000.0, 64_000.0], tail.max() + 1)[tail]
    rate = drawn.network.rate_bps * faster
    network = replace(
        drawn.network,
        rate_bps=rate,
        round_bits=rate,
        scheduler=np.where(fifo, Scheduler.FIFO, drawn.network.scheduler),
        queue_of_class=drawn.network.queue_of_class * ~fifo[:, None],
        buffer_packets=np.full((len(tail), 3), np.inf),
        buffer_bits=bits[:, None].repeat(3, axis=1),
    )
    flows = replace(
        drawn.flows,
        rate_bps=drawn.flows.rate_bps * faster * rng.uniform(0.7, 1),
        source=rng.choice([Source.POISSON, Source.CONSTANT, Source.ON_OFF], count),
        on_s=np.full(count, 5.0),
        off_s=np.full(count, 5.0),
        size_table=rng.integers(5, size=count),
        size_bits=np.tile(np.linspace(500, 1500, 5), (5, 1)),
        size_odds=rng.dirichlet(np.full(5, 1.5), 5),
    )
    return replace(drawn, network=network, flows=flows)


def wan(rng: Generator) -> RandomNetwork:
    """A mesh with any mix of sources, sizes, schedulers and buffers. Some have long paths."""
    sprawling = rng.random() < 0.15
    nodes = int(rng.integers(20, 41) if sprawling else rng.integers(5, 19))
    ends, paths = _mesh(rng, nodes, (1.0, 1.3) if sprawling else (1.2, 1.9))
    tail = ends[:, 0]
    if sprawling or rng.random() < 0.4:
        kept = rng.integers(nodes, min(len(paths), 400))
        paths = [paths[i] for i in rng.permutation(len(paths))[:kept]]
    classes = _class_count(rng, single=0.15)
    mix = rng.dirichlet(np.ones(len(Source)) * rng.choice([0.3, 3]))
    flows = _flows(rng, paths, classes, mix, _size_tables(rng))
    offered = np.bincount(flows.path_links, flows.rate_bps[flows.flow_of_hop], len(tail))
    speeds = np.array([1, 2.5, 4, 10, 25]) * np.median(offered[offered > 0]) / 4
    need = (offered + 1e-9) * rng.lognormal(0, rng.uniform(0.1, 0.8), len(tail))
    rate = speeds[abs(np.log(need[:, None] / speeds)).argmin(axis=1)]

    depth = _log_uniform(rng, 4, 100 if rng.random() < 0.7 else 2000, nodes)[tail]
    in_bits = rng.random() < 0.5
    mean_bits = flows.size_moment().mean()
    weights = rng.dirichlet(np.full(classes, 1.5), nodes)[tail] + 0.02
    network = Network.of(
        rate,
        buffer_packets=np.inf if in_bits else depth.round(),
        buffer_bits=np.maximum(depth * mean_bits, 2 * flows.size_bits.max()) if in_bits else np.inf,
        scheduler=rng.integers(len(Scheduler) if classes > 1 else 1, size=nodes)[tail],
        weights=-np.sort(-weights) if rng.random() < 0.5 else weights,
    )
    network = replace(network, round_bits=mean_bits * _log_uniform(rng, 2, 400, nodes)[tail])
    return _at_load(rng, network, flows, rng.uniform(0.2, 1.6))


def lab(rng: Generator) -> RandomNetwork:
    """A few flows on a small Clos fabric, whose links are mostly token buckets."""
    count = int(_log_uniform(rng, 1, 40))
    tier, paths = _clos(rng, count, *rng.integers([2, 1, 1], [5, 4, 4]))
    rate = np.array([rng.choice([0.5, 1, 1, 2, 2.5, 5, 10, 25]), 1, rng.choice([1, 1, 2])])[tier]
    if rng.random() < 0.3:
        rate = rate * rng.choice([0.2, 0.5, 1, 1, 1, 2], len(tier))
    frames = rng.choice([1600 / 1514, _log_uniform(rng, 0.05, 3), _log_uniform(rng, 1, 100)])
    burst = MTU_BITS * frames * (np.maximum(rate, 1) if rng.random() < 0.3 else 1)
    buffer = 100 if rng.random() < 0.6 else round(_log_uniform(rng, 10, 1000))
    return _data_centre(rng, rate, paths, buffer, np.inf, burst if rng.random() < 0.8 else 0)


def fabric(rng: Generator) -> RandomNetwork:
    """Up to thousands of flows on a Clos fabric with deep buffers, and perhaps token buckets."""
    count = int(_log_uniform(rng, 10, 2000))
    tier, paths = _clos(rng, count, *rng.integers([2, 1, 1], [6, 5, 7]))
    uplink = rng.choice([1, 1, 2, 2.5, 4, 4, 10, 16, 40])
    rate = np.array([1, uplink, uplink * rng.choice([1, 4])])[tier]
    if rng.random() < 0.3:
        rate = rate * rng.choice([0.25, 0.4, 1, 1, 1], len(tier))
    depth = round(_log_uniform(rng, 30, 3000 if rng.random() < 0.7 else 1e6))
    burst = rng.choice([0, 1600 * 8, MTU_BITS * _log_uniform(rng, 1, 100)], p=[0.5, 0.4, 0.1])
    if rng.random() < 0.5:
        return _data_centre(rng, rate, paths, np.inf, depth * MTU_BITS, burst)
    return _data_centre(rng, rate, paths, depth, np.inf, burst)


FAMILIES: dict[str, Callable[[Generator], RandomNetwork]] = {
    family.__name__: family for family in (challenge, bursty, wan, lab, fabric)
}


def _data_centre(
    rng: Generator,
    rate: Floats,
    paths: Paths,
    buffer_packets: float,
    buffer_bits: float,
    burst_bits: float | Floats,
) -> RandomNetwork:
    classes = _class_count(rng, single=0.5)
    schedulers = [Scheduler.PRIORITY, Scheduler.DRR, Scheduler.WFQ]
    network = Network.of(
        rate * 1e9,
        buffer_packets=buffer_packets,
        buffer_bits=buffer_bits,
        burst_bits=burst_bits,
        scheduler=rng.choice(schedulers, p=[0.4, 0.45, 0.15]) if classes > 1 else Scheduler.FIFO,
        weights=_log_uniform(rng, 1, rng.choice([4, 10, 100]), classes).round(),
    )
    mixes = [(1, 0, 0, 0), (0, 0, 0, 1), (0.5, 0, 0, 0.5), (0.25, 0.3, 0.2, 0.25), (0, 1, 0, 0)]
    mix = np.array(mixes[rng.choice(5, p=[0.3, 0.33, 0.22, 0.1, 0.05])])
    sizes: list[dict[float, float]] = [{MTU_BITS: 1}]
    if (draw := rng.random()) < 0.15:
        sizes = [{8 * rng.uniform(64, 1514): 1}]
    elif draw < 0.45:
        sizes += [{MTU_BITS: 1}, {8 * rng.uniform(64, 200): 1}, {8 * rng.uniform(100, 1514): 1}]
    elif draw < 0.6:
        sizes = _size_tables(rng)
    flows = _flows(rng, paths, classes, mix, sizes)
    if rng.random() < 0.4:
        flows = replace(flows, rate_bps=_fill(network, flows))
    peak = rng.choice(
        [rng.uniform(0.01, 0.7), rng.uniform(0.7, 0.96), rng.uniform(0.94, 1), 1 + rng.random()],
        p=[0.17, 0.4, 0.2, 0.23],
    )
    return _at_load(rng, network, flows, peak if rng.random() < 0.97 else rng.uniform(2, 10))


def _fill(network: Network, flows: Flows) -> Floats:
    """Rates like an allocator's, which leave many links equally full."""
    for _ in range(8):
        load = offered_load(network, flows)[flows.path_links]
        worst = np.maximum.reduceat(load, flows.path_start[:-1])
        flows = replace(flows, rate_bps=flows.rate_bps / worst)
    return flows.rate_bps


def _at_load(rng: Generator, network: Network, flows: Flows, peak: float) -> RandomNetwork:
    """Scales the traffic to load the busiest link to `peak`, and times the on/off sources."""
    rate = flows.rate_bps * peak / offered_load(network, flows).max()
    on_s = _log_uniform(rng, 1, 60) * np.median(flows.size_moment() / rate)
    off_s = on_s * rng.choice([1, _log_uniform(rng, 0.25, 6)])
    periods = {"on_s": np.full(len(flows), on_s), "off_s": np.full(len(flows), off_s)}
    return RandomNetwork(network, replace(flows, rate_bps=rate, **periods))


def _flows(
    rng: Generator, paths: Paths, classes: int, mix: Floats, sizes: list[dict[float, float]]
) -> Flows:
    flows = Flows.of(
        rng.lognormal(0, rng.uniform(0.05, 1.2), len(paths)),
        paths,
        traffic_class=rng.choice(classes, len(paths), p=rng.dirichlet(np.full(classes, 3))),
        source=rng.choice(len(Source), len(paths), p=mix),
        on_s=1,
        sizes=sizes,
        size_table=rng.integers(len(sizes), size=len(paths)),
    )
    # Flows of small packets are mostly light, and some flows are mere probes.
    rate = flows.rate_bps * (flows.size_moment() / MTU_BITS) ** rng.uniform(0, 1.2)
    return replace(flows, rate_bps=rate * np.where(rng.random(len(paths)) < 0.05, 0.03, 1))


def _size_tables(rng: Generator) -> list[dict[float, float]]:
    largest = 8 * float(rng.choice([1514, 1514, 9000]))
    smallest = rng.choice([8 * 64, largest / 6, largest / 3])
    sizes = np.linspace(smallest, largest, rng.integers(2, 7)).round()
    odds = rng.dirichlet(np.full(len(sizes), 1.5), rng.integers(1, 6))
    return [dict(zip(sizes, row, strict=True)) for row in odds]


def _class_count(rng: Generator, single: float) -> int:
    if rng.random() < single:
        return 1
    return int(rng.choice([2, 3, int(rng.integers(4, MAX_CLASSES + 1))], p=[0.3, 0.55, 0.15]))


def _mesh(rng: Generator, nodes: int, cables_a_node: tuple[float, float]) -> tuple[Ints, Paths]:
    """A connected graph: each link's two nodes, and a shortest path for every pair.

    Links 2i and 2i + 1 are the two directions of one cable.
    """
    place = rng.random((nodes, 2))
    nearness = np.exp(-rng.uniform(0, 10) * np.linalg.norm(place[:, None] - place, axis=2))
    cables = {(_pick(rng, nearness[v, :v]), v) for v in range(1, nodes)}
    wanted = min(round(nodes * rng.uniform(*cables_a_node)), nodes * (nodes - 1) // 2)
    while len(cables) < wanted:
        degree = np.bincount(np.ravel(sorted(cables)), minlength=nodes)
        u = _pick(rng, np.where(degree == 1, 4.0, 1.0))
        if (v := _pick(rng, nearness[u] * (np.arange(nodes) != u))) != u:
            cables.add((min(u, v), max(u, v)))
    ends = [pair for u, v in sorted(cables) for pair in ((u, v), (v, u))]
    link_of = {pair: link for link, pair in enumerate(ends)}
    length = np.zeros((nodes, nodes))
    length[tuple(np.transpose(ends))] = 1 + rng.random(len(ends)) * rng.choice([0.01, 0.01, 2])
    before = shortest_path(length, return_predecessors=True)[1].tolist()
    paths = []
    for source, target in np.argwhere(~np.eye(nodes, dtype=bool)).tolist():
        route = [target]
        while route[-1] != source:
            route.append(before[source][route[-1]])
        paths.append([link_of[pair] for pair in pairwise(route[::-1])])
    return np.array(ends), paths


def _clos(rng: Generator, count: int, leaves: int, spines: int, hosts: int) -> tuple[Ints, Paths]:
    """Random pinned paths in two or three tiers, and the tier of each link that they use."""
    pods = 2 if rng.random() < 0.25 else 1
    total = pods * leaves * hosts
    popularity = rng.dirichlet(np.full(total, rng.choice([0.3, 2, 20]))) + 1e-9
    first_tier = int(rng.random() < 0.1)  # host links may be left out as never the bottleneck
    link_of: dict[tuple[int, ...], int] = {}
    paths = []
    for target in rng.choice(total, count, p=popularity / popularity.sum()).tolist():
        source = (target + int(rng.integers(1, total))) % total
        spine = int(rng.integers(spines))
        up, down = (
            [
                (0, way, host),
                (1, way, host // hosts, spine),
                (2, way, host // hosts // leaves, spine),
            ]
            for way, host in enumerate((source, target))
        )
        height = 1 + sum(up[tier][2] != down[tier][2] for tier in (1, 2))
        low = min(first_tier, height - 1)
        route = up[low:height] + down[low:height][::-1]
        paths.append([link_of.setdefault(link, len(link_of)) for link in route])
    return np.array([link[0] for link in link_of]), paths


def _pick(rng: Generator, odds: Floats) -> int:
    return int(rng.choice(len(odds), p=odds / odds.sum()))


def _log_uniform(rng: Generator, low: float, high: float, size: int | None = None) -> Any:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))
