"""How pairs answer link prices under each objective, and what those prices prove.

A pair pays `q`, the sum of price times fraction on its path. By weak duality any prices give an
upper bound on the optimum, so every answer carries its own gap.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fairhose.allocation import passes
from fairhose.allocation.contest import Contest
from fairhose.allocation.passes import kernel
from fairhose.allocation.problem import Objective
from fairhose.fabric.paths import Paths
from fairhose.fabric.topology import Floats

TINY = 1e-100
STRIDE = 1.0  # under `throughput`, how far one round moves a pair, relative to its size


class Response(NamedTuple):
    """What each link sees of its pairs' answer to the prices."""

    load: Floats  # above the floors
    elastic: Floats  # the load that a rise of one `unit` in price would remove, to first order
    unit: Floats  # the size of the prices on its pairs' paths
    share: Floats  # 0 to 1: how much of a Newton step it can safely take alone


class Market(ABC):
    """The pairs' side of the price rounds. `extra` is their latest answer, before repair."""

    extra: Floats
    opening_prices: Floats
    scale: Floats  # [links]: a price that is plausible for each
    target_gap: float
    refill_growth: float  # the most that repair first adds to a pair, relative to its rate

    def __init__(self, contest: Contest) -> None:
        self.contest = contest

    @abstractmethod
    def respond(self, prices: Floats) -> Response:
        """One pass over the pairs."""

    @abstractmethod
    def residual(self, response: Response) -> float:
        """An estimate of the error left, on the scale of `target_gap`, from the links alone."""

    @abstractmethod
    def gap(self, extra: Floats) -> float:
        """A proven bound for feasible `extra`, from the prices answered so far."""


class FairMarket(Market):
    """A pair takes `weight / q`, between its floor and its ceiling."""

    target_gap = 1e-3
    refill_growth = 0.02

    def __init__(self, contest: Contest) -> None:
        super().__init__(contest)
        self.extra = np.zeros(len(contest.room))
        weight = contest.link_weight / contest.mean_fraction
        self.scale = weight / (contest.capacity - contest.spare + contest.offered)
        self.opening_prices = 0.5 * (weight / contest.capacity - self.scale).clip(0)
        self._slack_cost = 0.0

    def respond(self, prices: Floats) -> Response:
        c = self.contest
        sums = _respond_fair(c.paths, prices, c.weight, c.floor, c.room, self.extra)
        response, self._slack_cost = _read_fair(sums, prices, c.spare, self.scale)
        return response

    def residual(self, response: Response) -> float:
        c = self.contest
        return _fair_residual(
            response,
            c.spare,
            c.capacity,
            c.link_pairs,
            len(c.room),
            self.extra.sum() + c.floor.sum(),
        )

    def gap(self, extra: Floats) -> float:
        c = self.contest
        lost = _utility_lost(c.weight, c.floor, self.extra, extra) + self._slack_cost
        return max(lost / (float(c.weight.sum()) + TINY), 0.0)


class ThroughputMarket(Market):
    """A pair earns `1 - q` a unit, and moves that way from its last rate: a proximal step."""

    target_gap = 4e-3
    refill_growth = 0.0

    def __init__(self, contest: Contest) -> None:
        super().__init__(contest)
        fits = contest.spare / contest.offered
        self.size = contest.room * np.minimum(passes.path_min(contest.paths, fits, False), 1)
        self.extra = self.size.copy()
        self.scale = 1 / contest.mean_fraction
        self.opening_prices = 0.5 * (1 - fits) * self.scale
        self._floors = float(contest.floor.sum())
        self._bound = np.inf
        self._total = 0.0

    def respond(self, prices: Floats) -> Response:
        c = self.contest
        sums, profit, self._total = _respond_throughput(
            c.paths, prices, self.size, c.room, self.extra
        )
        response, revenue = _read_throughput(sums, prices, c.spare, self.scale)
        self._bound = min(self._bound, profit + revenue)
        return response

    def residual(self, response: Response) -> float:
        excess = np.maximum(response.load - self.contest.spare, 0).sum()
        return self._gap(self._total - excess)

    def gap(self, extra: Floats) -> float:
        return self._gap(float(extra.sum()))

    def _gap(self, total: float) -> float:
        return max((self._bound - total) / (self._bound + self._floors + TINY), 0.0)


MARKETS: dict[Objective, type[Market]] = {"fair": FairMarket, "throughput": ThroughputMarket}


@kernel
def _respond_fair(
    paths: Paths, prices: Floats, weight: Floats, floor: Floats, room: Floats, extra: Floats
) -> Floats:
    head, trunk, tail = paths.head, paths.trunk, paths.tail
    cost = passes.segment_sum(paths, prices)
    sums = np.zeros((len(cost), 4))
    for pair in range(len(head)):
        h, k, t = head[pair], trunk[pair], tail[pair]
        inverse = 1 / (cost[h] + cost[k] + cost[t] + TINY)
        rate = weight[pair] * inverse
        wanted = rate - floor[pair]
        taken = min(max(wanted, 0.0), room[pair])
        extra[pair] = taken
        elastic = rate * (taken == wanted)
        passes.add_on_path(sums, h, k, t, (taken, elastic, 0.0, elastic * inverse))
    return passes.link_sums(paths, sums)


@kernel
def _read_fair(
    sums: Floats, prices: Floats, spare: Floats, scale: Floats
) -> tuple[Response, float]:
    """The response, and what the unused capacity costs at these prices."""
    load, elastic = sums[:, 0].copy(), sums[:, 1].copy()
    unit, slack_cost = np.empty(len(load)), 0.0
    for link in range(len(load)):
        if elastic[link] > 0:
            unit[link] = elastic[link] / sums[link, 3]
        elif load[link] > spare[link]:
            unit[link] = max(prices[link], 0.1 * scale[link])
        else:
            unit[link] = prices[link]
        unit[link] = max(unit[link], 1e-9 * scale[link])
        slack_cost += prices[link] * (spare[link] - load[link])
    return Response(load, elastic, unit, np.minimum(prices / unit, 1.0)), slack_cost


@kernel
def _fair_residual(
    response: Response,
    spare: Floats,
    capacity: Floats,
    link_pairs: Floats,
    pairs: int,
    total: float,
) -> float:
    """The relative change that the links still ask of the rates, averaged by pair and by rate."""
    by_pair = by_rate = 0.0
    for link in range(len(spare)):
        excess = response.load[link] - spare[link]
        wrong = excess if excess > 0 else -excess * response.share[link]
        by_pair += (
            link_pairs[link]
            * wrong
            / (response.elastic[link] + abs(excess) + 0.05 * capacity[link])
        )
        by_rate += wrong
    return max(by_pair / pairs, by_rate / (total + TINY)) / 4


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
    paths: Paths, prices: Floats, size: Floats, room: Floats, extra: Floats
) -> tuple[Floats, float, float]:
    """The links' sums, the most that pairs could earn at these prices, and their total."""
    head, trunk, tail = paths.head, paths.trunk, paths.tail
    cost = passes.segment_sum(paths, prices)
    sums, profit, total = np.zeros((len(cost), 4)), 0.0, 0.0
    for pair in range(len(head)):
        h, k, t = head[pair], trunk[pair], tail[pair]
        margin = 1 - (cost[h] + cost[k] + cost[t])
        stride = STRIDE * (size[pair] + extra[pair])
        wanted = extra[pair] + stride * margin
        taken = min(max(wanted, 0.0), room[pair])
        extra[pair] = taken
        profit += room[pair] * max(margin, 0.0)
        total += taken
        passes.add_on_path(sums, h, k, t, (taken, stride * (taken == wanted), stride, 0.0))
    return passes.link_sums(paths, sums), profit, total


@kernel
def _read_throughput(
    sums: Floats, prices: Floats, spare: Floats, scale: Floats
) -> tuple[Response, float]:
    """The response, and what the spare capacity is worth at these prices."""
    load, elastic = sums[:, 0].copy(), sums[:, 1].copy()
    imbalance = np.abs(load - spare)
    share = (elastic + imbalance) / (sums[:, 2] + imbalance + TINY)
    return Response(load, elastic, scale, share), (prices * spare).sum()
