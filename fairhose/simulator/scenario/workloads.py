"""What tenants want to send: who talks to whom, and how much at each moment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.random import Generator

from fairhose.fabric.keys import Keys, ends, merged
from fairhose.fabric.topology import Flags, Floats, Indices

Pattern = Literal["one-to-one", "many-to-many", "incast", "random", "all-reduce", "flood", "replay"]
PATTERNS: tuple[Pattern, ...] = get_args(Pattern)


@dataclass(frozen=True, eq=False)
class Series:
    """Rates that each hold until the next of their pair. Rows are sorted by pair, then by time."""

    changes: Keys  # [rows]: the pair's number and the time's, as one key
    mbps: Floats  # [rows]
    times_s: Floats  # sorted and distinct

    def factor(self, time_s: float, pairs: int) -> Floats:
        pair = np.arange(pairs)
        passed = np.searchsorted(self.times_s, time_s, side="right")
        row = np.searchsorted(self.changes, pair << 32 | passed) - 1
        return np.where((row >= 0) & (self.changes[row] >> 32 == pair), self.mbps[row], 0.0)


@dataclass(frozen=True, eq=False)
class Matrices:
    """A trace that each pair reads at its own cell, from its own line on, and round again."""

    lines: Floats  # [lines, cells]
    line_s: float
    cell: Indices  # [pairs]
    first_line: Indices  # [pairs]

    def factor(self, time_s: float, pairs: int) -> Floats:
        line = (self.first_line + int(time_s / self.line_s)) % len(self.lines)
        return self.lines[line, self.cell]


@dataclass(frozen=True, eq=False)
class Workload:
    name: str
    keys: Keys  # [pairs], distinct
    mbps: Floats  # [pairs]; infinite for TCP that takes all it can
    elastic: bool  # TCP backs off when packets are lost, and UDP does not
    flows: int = 1  # for each pair
    start_s: float = 0.0
    stop_s: float = math.inf
    on_s: float = math.inf
    off_s: float = 0.0
    phase_s: Floats | float = 0.0  # how far each pair is into its cycle of on and off at the start
    variation: float = 0.0  # the standard deviation of a pair's rate over its mean
    trace: Series | Matrices | None = None
    seed: int = 0

    def mbps_at(self, time_s: float, interval: int) -> Floats:
        """The same moment always gives the same rates."""
        if not self.start_s <= time_s < self.stop_s:
            return np.zeros(len(self.keys))
        mbps, running_s = self.mbps, time_s - self.start_s
        if self.trace:
            mbps = mbps * self.trace.factor(running_s, len(mbps))
        if self.variation:
            sigma = math.sqrt(math.log1p(self.variation**2))
            rng = np.random.default_rng([self.seed, interval])
            mbps = mbps * rng.lognormal(-(sigma**2) / 2, sigma, len(mbps))
        if self.off_s:
            is_on = (running_s + self.phase_s) % (self.on_s + self.off_s) < self.on_s
            mbps = np.where(is_on, mbps, 0.0)
        return mbps


@dataclass(frozen=True, eq=False)
class Offer:
    """The true demand of every pair of a scenario at one moment."""

    mbps: Floats
    elastic: Flags
    flows: Floats


class Offers:
    """All workloads together. Those that share a pair add up."""

    def __init__(self, workloads: Sequence[Workload], greedy_mbps: float) -> None:
        self.workloads = workloads
        self.greedy_mbps = greedy_mbps
        self.keys: Keys = merged(*(workload.keys for workload in workloads))
        self.src, self.dst = ends(self.keys)
        self.rows = [np.searchsorted(self.keys, workload.keys) for workload in workloads]

    def at(self, time_s: float, interval: int) -> Offer:
        pairs = len(self.keys)
        offer = Offer(np.zeros(pairs), np.ones(pairs, bool), np.zeros(pairs))
        for workload, rows in zip(self.workloads, self.rows, strict=True):
            mbps = workload.mbps_at(time_s, interval)
            offer.mbps[rows] += np.where(np.isinf(mbps), self.greedy_mbps, mbps)
            offer.flows[rows] += workload.flows * (mbps > 0)
            if not workload.elastic:
                offer.elastic[rows[mbps > 0]] = False
        return offer


def default_sides(pattern: Pattern, vms: Indices) -> tuple[Indices, Indices]:
    """Which of a tenant's VMs send and which receive, unless the scenario says."""
    if pattern == "incast":
        return vms[:-1], vms[-1:]
    if pattern in ("one-to-one", "flood"):
        return vms[: len(vms) // 2], vms[len(vms) // 2 :]
    return vms, vms


def pairs_of(
    pattern: Pattern, senders: Indices, receivers: Indices, peers: int, rng: Generator
) -> tuple[Indices, Indices]:
    """`peers` is how many receivers each sender draws under `random`."""
    if pattern == "all-reduce":
        src, dst = senders, np.roll(senders, -1)
    elif pattern in ("one-to-one", "flood"):
        src, dst = senders, np.resize(receivers, len(senders))
    elif pattern == "random":
        most = min(peers + 1, len(receivers))  # one more, in case a sender draws itself
        draws = (rng.choice(receivers, most, replace=False) for _ in senders)
        chosen = [drawn[drawn != vm][:peers] for vm, drawn in zip(senders, draws, strict=True)]
        src, dst = senders.repeat([len(each) for each in chosen]), np.concatenate(chosen)
    else:
        src, dst = senders.repeat(len(receivers)), np.tile(receivers, len(senders))
    return src[src != dst], dst[src != dst]


def most_pairs(pattern: Pattern, senders: int, receivers: int, peers: int) -> int:
    """A bound on what `pairs_of` returns, known before any memory is spent."""
    each = {"many-to-many": receivers, "incast": receivers, "random": min(peers, receivers)}
    return senders * each.get(pattern, 1)
