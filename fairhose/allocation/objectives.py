"""How pairs answer link prices under each objective, and what those prices prove.

A pair pays `q`, the sum of price times fraction on its path. By weak duality any prices give an
upper bound on the optimum, so every answer carries its own gap.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from fairhose.allocation import kernels
from fairhose.allocation.answer import Objective
from fairhose.allocation.kernels import kernel
from fairhose.allocation.problem import tolerance_for
from fairhose.allocation.repair import repair
from fairhose.allocation.residual import Residual
from fairhose.fabric.paths import Paths
from fairhose.fabric.topology import Floats

TINY = 1e-100
# Pairs at a floor or a ceiling count as this elastic, since a small move may free them.
FAIR_GIVE, THROUGHPUT_GIVE = 0.025, 0.25
_ERROR_SCALE = 0.3  # an error at the target gap then leaves rates within about 0.5%
_WORTH_ROUNDING = 0.05  # an error
_FAIR_REFILL = 0.02  # what a pair may add before all others have had their turn


class Response(NamedTuple):
    """What each link sees of its pairs' answer to the prices."""

    load: Floats  # above the floors
    elastic: Floats  # the load that a rise of one `unit` in price would remove, to first order
    unit: Floats  # the size of the prices on its pairs' paths
    share: Floats  # 0 to 1: how much of a Newton step it can safely take alone


class Utility(ABC):
    """The pairs' side of the price rounds."""

    target_gap: ClassVar[float]
    small_target_gap: ClassVar[float]
    first_try: ClassVar[float]  # the likely gap, in targets, at which repair first pays
    retry: ClassVar[float]  # how far it must then shrink before each further try
    step_bound: ClassVar[float]  # how much of its last move a link may take back after it overshot

    extra: Floats  # [pairs]: their latest answer, which may overload links
    repaired: Floats  # [pairs]: what `gap` is about
    gap: float
    error: float  # the error left in `extra`, estimated from the links, on the scale of the gap
    likely_gap: float  # what `settle` would prove now, on the same estimate
    opening_prices: Floats  # [links]
    scale: Floats  # [links]: a price that is plausible for each

    def __init__(self, residual: Residual) -> None:
        self.residual, self.gap = residual, np.inf
        self._sums = kernels.new_sums(residual.paths)
        self._floors = float(residual.floor.sum())
        self.target = tolerance_for(len(residual.room), self.small_target_gap, self.target_gap)

    @abstractmethod
    def respond(self, prices: Floats) -> Response:
        """One pass over the pairs."""

    @abstractmethod
    def settle(self, extra: Floats, load: Floats) -> None:
        """Repairs `extra`, and proves a gap from the prices answered so far."""


class FairUtility(Utility):
    """A pair takes `weight / q`, between its floor and its ceiling."""

    target_gap, small_target_gap = 1e-3, 1e-5
    first_try, retry, step_bound = 1.0, 0.7, 0.8

    def __init__(self, residual: Residual) -> None:
        super().__init__(residual)
        self.extra = np.zeros(len(residual.room))
        weight = residual.link_weight / residual.mean_fraction
        self.scale = weight / (residual.capacity - residual.spare + residual.offered)
        self.widest_unit = 0.35 * weight / residual.capacity  # beyond the link's own price
        self.opening_prices = 0.5 * (weight / residual.capacity - self.scale).clip(0)

    def respond(self, prices: Floats) -> Response:
        c = self.residual
        self._sums.fill(0)
        sums, total = _respond_fair(
            c.paths, prices, c.weight, c.floor, c.room, self.extra, self._sums
        )
        response, self._slack_cost = _read_fair(sums, prices, c.spare, self.scale, self.widest_unit)
        by_pair, by_rate = _changes_asked(response, sums, prices, c.spare, c.capacity, c.link_pairs)
        self.error = self.likely_gap = _ERROR_SCALE * max(
            by_pair / len(c.room), by_rate / (self._floors + total)
        )
        return response

    def settle(self, extra: Floats, load: Floats) -> None:
        c = self.residual
        self.repaired = repair(c, extra, load, _FAIR_REFILL)
        lost = _utility_lost(c.weight, c.floor, self.extra, self.repaired) + self._slack_cost
        self.gap = max(lost / float(c.weight.sum()), 0.0)


class ThroughputUtility(Utility):
    """A pair earns `1 - q` a unit, and moves that way from its last rate: a proximal step.

    Good rates come much sooner than prices that prove them good, so the best of each is kept.
    """

    target_gap, small_target_gap = 5e-3, 1e-3
    first_try, retry, step_bound = 4.0, 0.5, 1.1

    def __init__(self, residual: Residual) -> None:
        super().__init__(residual)
        fits = residual.spare / residual.offered
        self._reach = residual.room * np.minimum(kernels.path_min(residual.paths, fits, False), 1)
        self.extra = self._reach.copy()
        self.scale = 1 / residual.mean_fraction
        self.opening_prices = 0.5 * (1 - fits) * self.scale
        self._bound, self._carried = np.inf, -np.inf
        self._strides = strides()
        self._cut = np.zeros(0, bool)

    def respond(self, prices: Floats) -> Response:
        c = self.residual
        self._sums.fill(0)
        sums, profit, total = _respond_throughput(
            c.paths, prices, next(self._strides), self._reach, c.room, self.extra, self._sums
        )
        response, revenue, overload = _read_throughput(sums, prices, c.spare, self.scale)
        self._bound = min(self._bound, profit + revenue)
        self.error = self._gap(profit + revenue, total - overload)
        if self.error < _WORTH_ROUNDING:
            self._try_rounded(prices)
        self.gap = self._gap(self._bound, self._carried)
        self.likely_gap = self._gap(self._bound, total - overload)
        return response

    def settle(self, extra: Floats, load: Floats) -> None:
        repaired = repair(self.residual, extra, load, 0.0)
        if (carried := float(repaired.sum())) > self._carried:
            self.repaired, self._carried = repaired, carried
            self.gap = self._gap(self._bound, carried)

    def _try_rounded(self, prices: Floats) -> None:
        """The best prices mostly mark a cut, each 0 or 1, and the rounds only creep towards it."""
        c, cut = self.residual, prices > 0.5 * self.scale
        if not np.array_equal(cut, self._cut):
            self._cut, rounded = cut, cut * self.scale
            self._bound = min(self._bound, _profit(c.paths, rounded, c.room) + rounded @ c.spare)

    def _gap(self, bound: float, total: float) -> float:
        return max((bound - total) / (bound + self._floors), 0.0)


def strides() -> Iterator[float]:
    """How far each round moves a pair, relative to its rate. Short strides let prices move fast."""
    return (0.22 + 0.55 * 0.6**number for number in itertools.count())


UTILITIES: dict[Objective, type[Utility]] = {"fair": FairUtility, "throughput": ThroughputUtility}


@kernel
def _respond_fair(
    paths: Paths,
    prices: Floats,
    weight: Floats,
    floor: Floats,
    room: Floats,
    extra: Floats,
    sums: Floats,
) -> tuple[Floats, float]:
    """The links' sums, and the pairs' total."""
    head, trunk, tail = paths.head, paths.trunk, paths.tail
    cost = kernels.segment_sum(paths, prices)
    total = TINY
    for turn in range(len(head)):
        pair = kernels.in_turn(turn, len(head))
        h, k, t = head[pair], trunk[pair], tail[pair]
        inverse = 1 / (cost[h] + cost[k] + cost[t] + TINY)
        rate = weight[pair] * inverse
        wanted = rate - floor[pair]
        taken = min(max(wanted, 0.0), room[pair])
        extra[pair] = taken
        total += taken
        inverse *= taken == wanted
        elastic = weight[pair] * inverse
        kernels.add_on_path(sums, h, k, t, (taken, elastic, inverse, elastic * inverse))
    return kernels.link_sums(paths, sums), total


@kernel
def _read_fair(
    sums: Floats, prices: Floats, spare: Floats, scale: Floats, widest_unit: Floats
) -> tuple[Response, float]:
    """The response, and what the unused capacity costs at these prices."""
    load, elastic = sums[:, 0].copy(), sums[:, 1].copy()
    unit, share, slack_cost = np.empty(len(load)), np.empty(len(load)), 0.0
    for link in range(len(load)):
        if elastic[link] > 0:
            unit[link] = min(elastic[link] / sums[link, 3], prices[link] + widest_unit[link])
        elif load[link] > spare[link]:
            unit[link] = max(prices[link], 0.1 * scale[link])
        else:
            unit[link] = prices[link]
        unit[link] = max(unit[link], 1e-9 * scale[link])
        elastic[link] = unit[link] * sums[link, 3] + FAIR_GIVE * load[link]
        share[link] = min(prices[link] / unit[link], 1.0)
        slack_cost += prices[link] * (spare[link] - load[link])
    return Response(load, elastic, unit, share), slack_cost


@kernel
def _changes_asked(
    response: Response,
    sums: Floats,
    prices: Floats,
    spare: Floats,
    capacity: Floats,
    link_pairs: Floats,
) -> tuple[float, float]:
    """What the links still ask of the rates: the sum of relative changes, and that in Mbit/s.

    A link's load speaks for its large pairs. Its price step over each pair's `q` speaks for the
    small ones, whose whole price it may be.
    """
    by_pair = by_rate = 0.0
    for link in range(len(spare)):
        excess = response.load[link] - spare[link]
        wrong = excess if excess > 0 else -excess * response.share[link]
        give = response.elastic[link] + abs(excess) + TINY
        step = max(response.unit[link] * excess / give, -prices[link])
        by_load = link_pairs[link] * wrong / (give + 0.05 * capacity[link])
        by_pair += max(by_load, min(0.6 * abs(step) * sums[link, 2], link_pairs[link]))
        by_rate += wrong
    return by_pair, by_rate


@kernel
def _utility_lost(weight: Floats, floor: Floats, best: Floats, extra: Floats) -> float:
    """At least the sum of `weight * log(best rate / rate)`.

    It uses `log(1 + z) <= z (6 + z) / (6 + 4 z)`, which is tight to the fourth order.
    """
    lost = 0.0
    for pair in range(len(weight)):
        change, rate = best[pair] - extra[pair], floor[pair] + extra[pair] + TINY
        lost += weight[pair] * change * (6 * rate + change) / (rate * (6 * rate + 4 * change))
    return lost


@kernel
def _respond_throughput(
    paths: Paths,
    prices: Floats,
    stride: float,
    reach: Floats,
    room: Floats,
    extra: Floats,
    sums: Floats,
) -> tuple[Floats, float, float]:
    """The links' sums, the most that pairs could earn at these prices, and their total."""
    head, trunk, tail = paths.head, paths.trunk, paths.tail
    cost = kernels.segment_sum(paths, prices)
    profit = total = 0.0
    for turn in range(len(head)):
        pair = kernels.in_turn(turn, len(head))
        h, k, t = head[pair], trunk[pair], tail[pair]
        margin = 1 - (cost[h] + cost[k] + cost[t])
        step = stride * (reach[pair] + extra[pair])
        wanted = extra[pair] + step * margin
        taken = min(max(wanted, 0.0), room[pair])
        extra[pair] = taken
        profit += room[pair] * max(margin, 0.0)
        total += taken
        kernels.add_on_path(sums, h, k, t, (taken, step * (taken == wanted), step, 0.0))
    return kernels.link_sums(paths, sums), profit, total


@kernel
def _profit(paths: Paths, prices: Floats, room: Floats) -> float:
    """The most that pairs could earn at these prices."""
    head, trunk, tail = paths.head, paths.trunk, paths.tail
    cost, profit = kernels.segment_sum(paths, prices), 0.0
    for pair in range(len(head)):
        margin = 1 - (cost[head[pair]] + cost[trunk[pair]] + cost[tail[pair]])
        profit += room[pair] * max(margin, 0.0)
    return profit


@kernel
def _read_throughput(
    sums: Floats, prices: Floats, spare: Floats, scale: Floats
) -> tuple[Response, float, float]:
    """The response, what the spare capacity is worth at these prices, and the rate that is over."""
    load, elastic, share = sums[:, 0].copy(), np.empty(len(spare)), np.empty(len(spare))
    revenue = overload = 0.0
    for link in range(len(spare)):
        excess, steps = load[link] - spare[link], sums[link, 2]
        elastic[link] = sums[link, 1] + THROUGHPUT_GIVE * (steps - sums[link, 1])
        share[link] = (elastic[link] + abs(excess)) / (steps + abs(excess) + TINY)
        revenue += prices[link] * spare[link]
        overload += max(excess, 0.0) * scale[link]
    return Response(load, elastic, scale, share), revenue, overload
