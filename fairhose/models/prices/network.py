"""The price GNN in PyTorch Geometric: the rounds of `allocation.solve`, made differentiable.

The graph is bipartite. An edge joins a pair to a link that it crosses, and carries its fraction.
One round is one layer, and all rounds share their weights:

    links -> pairs   q = sum of fraction * price; the pair answers with a rate
    pairs -> links   load, elastic load and its slope, which become the link's signals
    on each link     MLP(signals, state) gives the next state, and corrects the fixed rule's gains

Only links keep a learned state, so the cost per pair is that of the fixed rule.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import HeteroData
from torch_geometric.nn import MessagePassing

from fairhose.allocation import rules
from fairhose.allocation.answer import OBJECTIVES, Objective
from fairhose.allocation.objectives import FAIR_GIVE, THROUGHPUT_GIVE, UTILITIES, strides
from fairhose.models.prices.rule import LAYERS, STATE
from fairhose.models.weights import Tensors

CROSSES = ("pair", "crosses", "link")
_TINY = 1e-12  # graphs are scaled so that rates and weights are near 1


class Round(NamedTuple):
    prices: Tensor  # [links]
    cost: Tensor  # [pairs]: q
    extra: Tensor  # [pairs]
    load: Tensor  # [links]
    elastic: Tensor  # [links]
    unit: Tensor  # [links]
    share: Tensor  # [links]


class FractionSum(MessagePassing):
    """Sums a value per node over the edges, each weighted by its fraction."""

    def forward(self, values: Tensor, edges: Tensor, fraction: Tensor, targets: int) -> Tensor:
        size = (len(values), targets)
        return self.propagate(edges, x=(values, None), fraction=fraction, size=size)

    def message(self, x_j: Tensor, fraction: Tensor) -> Tensor:
        return x_j * fraction


class LinkUpdate(nn.Module):
    """The fixed rule's gains, and a learned correction to them that starts at zero.

    `signals` is [links, SIGNALS], `trust` [links], `state` [links, STATE], gains [links, GAINS].
    """

    constants: Tensor

    def __init__(self, constants: rules.Constants) -> None:
        super().__init__()
        layers = [nn.Linear(*shape) for shape in LAYERS]
        self.layers = nn.ModuleList(layers)
        self.register_buffer("constants", torch.tensor(constants))
        with torch.no_grad():
            layers[-1].weight[: rules.GAINS], layers[-1].bias[: rules.GAINS] = 0, 0

    def forward(self, signals: Tensor, trust: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        """The gains, and the next trust and state."""
        base, per_share, per_pressure, damping, momentum, braking, shrink, regrow = self.constants
        factor = torch.where(signals[:, rules.AGREEMENT] < rules.OPPOSED, shrink, regrow)
        trust = (trust * factor).clamp(rules.LEAST_TRUST, 1)
        gain = trust * (base + per_share * signals[:, rules.SHARE])
        fixed = [
            gain * (1 + per_pressure * signals[:, rules.PRESSURE]),
            -gain * damping,
            torch.where(signals[:, rules.ALIGNMENT] > 0, momentum, braking),
        ]
        first, second, last = self.layers
        hidden = second(first(torch.cat([signals, state], dim=1)).relu()).relu()
        correction, memory = last(hidden).split([rules.GAINS, STATE], dim=1)
        awake = ((signals[:, rules.LEVEL] > 0) | (signals[:, rules.PRESSURE] > 0))[:, None]
        gains = torch.stack(fixed, dim=1) + awake * trust[:, None] * correction
        return gains, trust, torch.where(awake, functional.softsign(memory), state)


class PriceNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        for objective in OBJECTIVES:
            self.add_module(objective, LinkUpdate(rules.FIXED_RULE.constants[objective]))
        self.total = FractionSum(aggr="sum", node_dim=0)

    def tensors(self) -> Tensors:
        return {name: value.numpy(force=True).copy() for name, value in self.state_dict().items()}

    def forward(self, graph: HeteroData, objective: Objective, rounds: int) -> Iterator[Round]:
        links, update = graph["link"], self.get_submodule(objective)
        edges = graph[CROSSES].edge_index.flip(0)
        prices, extra = links.prices, graph["pair"].reach
        excess, move = torch.zeros_like(prices), torch.zeros_like(prices)
        step_bound, state = torch.full_like(prices, torch.inf), prices.new_zeros(len(prices), STATE)
        trust = torch.ones_like(prices)
        slacks = rules.step_bound_slacks(UTILITIES[objective].step_bound)
        for stride, slack in islice(zip(strides(), slacks, strict=True), rounds):
            cost = self.total(prices, edges, graph[CROSSES].fraction, len(extra))
            if objective == "fair":
                now = self._respond_fair(graph, prices, cost)
            else:
                now = self._respond_throughput(graph, prices, cost, extra, stride)
            yield now
            signals = _signals(graph, now, excess, move)
            gains, trust, state = update(signals, trust, state)
            change = now.unit * (gains[:, :2] * signals[:, :2]).sum(dim=1) + gains[:, 2] * move
            overshot = (signals[:, 0] * signals[:, 1] < 0) & (move != 0)
            grown = rules.STEP_BOUND_GROWTH * step_bound
            step_bound = torch.where(overshot, slack * move.abs(), grown)
            step_bound = step_bound.maximum(rules.STEP_BOUND_GIVE * change.abs())
            step_bound = step_bound.minimum(rules.MOST_RISE * now.unit)
            most_fall = step_bound.minimum(rules.MOST_FALL * now.unit)
            moved = (prices + change.clamp(-most_fall, step_bound)).relu()
            prices, move, excess, extra = moved, moved - prices, now.load - links.spare, now.extra

    def _load(self, graph: HeteroData, per_pair: Tensor, power: int = 1) -> Tensor:
        edges = graph[CROSSES]
        fraction = edges.fraction if power == 1 else edges.fraction**power
        return self.total(per_pair, edges.edge_index, fraction, graph["link"].num_nodes)

    def _respond_fair(self, graph: HeteroData, prices: Tensor, cost: Tensor) -> Round:
        pairs, links = graph["pair"], graph["link"]
        inverse = 1 / (cost + _TINY)
        wanted = pairs.weight * inverse - pairs.floor
        extra = wanted.relu().minimum(pairs.room)
        moving = (pairs.floor + extra) * (extra == wanted)
        load, elastic = self._load(graph, extra), self._load(graph, moving)
        slope = self._load(graph, moving * inverse, power=2)
        stuck = torch.where(load > links.spare, prices.maximum(0.1 * links.scale), prices)
        unit = (elastic / (slope + _TINY)).minimum(prices + links.widest_unit)
        unit = torch.where(elastic > 0, unit, stuck).maximum(1e-9 * links.scale)
        elastic = unit * slope + FAIR_GIVE * load
        return Round(prices, cost, extra, load, elastic, unit, (prices / unit).clamp(max=1))

    def _respond_throughput(
        self, graph: HeteroData, prices: Tensor, cost: Tensor, last: Tensor, stride: float
    ) -> Round:
        pairs, links = graph["pair"], graph["link"]
        step = stride * (pairs.reach + last)
        wanted = last + step * (1 - cost)
        extra = wanted.relu().minimum(pairs.room)
        load, elastic = self._load(graph, extra), self._load(graph, step * (extra == wanted))
        steps, imbalance = self._load(graph, step), (load - links.spare).abs()
        elastic = elastic + THROUGHPUT_GIVE * (steps - elastic)
        share = (elastic + imbalance) / (steps + imbalance + _TINY)
        return Round(prices, cost, extra, load, elastic, links.scale, share)


def _signals(graph: HeteroData, now: Round, last_excess: Tensor, move: Tensor) -> Tensor:
    """[links, SIGNALS], in the order of `allocation.rules`."""
    links = graph["link"]
    excess, give = now.load - links.spare, now.elastic + 1e-6 * links.capacity
    pressure, last = excess / (give + excess.abs()), last_excess / (give + last_excess.abs())
    moved = move / (now.unit + move.abs() + _TINY)
    # Ratios of two vanishing numbers have huge gradients, which would drown all others.
    p, b, m = pressure.detach(), last.detach(), moved.detach()
    changing = [
        pressure,
        last,
        2 * p * b / (p * p + b * b + rules.QUIET),
        (p * p - b * b) / (p * p + b * b + rules.QUIET),
        p.abs() / (p.abs() + 0.03),
        moved,
        2 * p * m / (p * p + m * m + rules.QUIET),
        now.share,
        now.elastic / (now.elastic + links.capacity),
        now.prices / (now.prices + links.scale),
    ]
    return torch.cat([torch.stack(changing, dim=1), links.signals[:, rules.FIT :]], dim=1)
