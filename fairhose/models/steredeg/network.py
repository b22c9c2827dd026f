"""Steredeg's model, which won the Graph Neural Networking Challenge 2020.

Bonniot, Neumann, Schnitzler and Taïani, "Graph Neural Networking Challenge 2020 - Steredeg's
solution", algorithm 1. Paths, links and nodes form three bipartite graphs, and each convolution is

    x_i' = gamma(x_i, aggregate_j phi(x_j))

The paper leaves the depth of gamma open, and whether the T iterations share their parameters.
Here gamma is one layer, and the iterations share, as those of RouteNet do.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, pad
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.aggr import MultiAggregation

from fairhose.models.steredeg.graph import (
    POLICY_KINDS,
    SERVICE_KINDS,
    SPARE_VERTICES,
    SteredegGraph,
)

PAPER_PARAMETERS = 11_465_185
_EMBEDDING = 4
_PATH_FEATURES = 2 + _EMBEDDING
_LEAST_DELAY = 1e-3


@dataclass(frozen=True)
class Shape:
    """One row of the paper's table 2."""

    loss: str  # "mape" or "mse", on log(delay + 1)
    hidden: int
    readout: tuple[int, int, int]
    iterations: int = 3


def _ensemble(large: int, small: int, wide: int) -> tuple[Shape, ...]:
    readouts = ((large, (wide, wide // 2, wide // 2)), (small, (wide // 4, wide // 4, wide // 2)))
    return tuple(Shape(loss, *sizes) for sizes in readouts for loss in ("mape", "mse"))


ENSEMBLES = {
    "small": _ensemble(32, 24, 128),
    # Squared error neglects short delays, and a harmonic mean follows its lowest member.
    "wide": tuple(replace(shape, loss="mape") for shape in _ensemble(192, 144, 512)),
    "paper": _ensemble(400, 300, 512),
}


class Convolution(MessagePassing):
    """From sources [S, H] to targets [T, H], by five aggregations that ignore order."""

    def __init__(self, width: int) -> None:
        five = ["mean", "sum", "min", "max", "var"]
        super().__init__(aggr=MultiAggregation(five))
        self.phi = nn.Linear(width, width)
        self.gamma = nn.Linear(width * (1 + len(five)), width)

    def forward(self, sources: Tensor, targets: Tensor, edges: Tensor) -> Tensor:
        said = pad(leaky_relu(self.phi(sources)), (0, 0, 0, SPARE_VERTICES))
        size = len(said), len(targets) + SPARE_VERTICES
        heard = self.propagate(edges, x=(said, None), size=size)[: len(targets)]
        return leaky_relu(self.gamma(torch.cat([targets, heard], dim=1)))


class OrderedConvolution(nn.Module):
    """From sources [S, H] to paths [P, H], by a GRU that walks each path from its start.

    `walk`, `walkers` and `last` are as `SteredegGraph` describes them. PyG's GRUAggregation pads
    every path to the longest and runs on through the padding, so its result depends on the batch.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        # Stored weights have the GRU under this name.
        self.aggr_module = nn.ModuleDict({"gru": nn.GRU(width, width)})
        self.phi = nn.Linear(width, width)
        self.gamma = nn.Linear(2 * width, width)

    def forward(
        self, sources: Tensor, paths: Tensor, walk: Tensor, walkers: list[int], last: Tensor
    ) -> Tensor:
        weights = list(self.aggr_module.parameters())
        states = [torch.zeros_like(paths)]
        for said in leaky_relu(self.phi(sources)).index_select(0, walk).split(walkers):
            states.append(torch.gru_cell(said, states[-1][: len(said)], *weights))
        heard = torch.cat(states[1:]).index_select(0, last)
        return leaky_relu(self.gamma(torch.cat([paths, heard], dim=1)))


class Steredeg(nn.Module):
    """Predicts log(delay + 1) for each row of paths."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        width, (first, second, third) = shape.hidden, shape.readout
        self.policy = nn.Embedding(POLICY_KINDS, _EMBEDDING)
        self.service = nn.Embedding(SERVICE_KINDS, _EMBEDDING)
        self.path_to_link = Convolution(width)
        self.link_to_node = Convolution(width)
        self.node_to_link = Convolution(width)
        self.link_to_path = Convolution(width)
        self.link_to_path_in_order = OrderedConvolution(width)
        self.merge = nn.Linear(2 * width, width)
        self.node_to_path_in_order = OrderedConvolution(width)
        self.readout = nn.Sequential(
            nn.Linear(2 * width + _PATH_FEATURES, first),
            nn.LeakyReLU(),
            nn.Linear(first, second),
            nn.LeakyReLU(),
            nn.Linear(second, third),
        )
        self.last = nn.Linear(2 * third, 1)

    def forward(self, graph: SteredegGraph) -> Tensor:
        service = self.service.weight.index_select(0, graph.service)
        features = torch.cat([graph.path_features, service], dim=1)
        paths, links, nodes = (
            pad(x, (0, self.shape.hidden - x.shape[1]))
            for x in (
                features,
                graph.link_features,
                self.policy.weight.index_select(0, graph.policy),
            )
        )
        path_link, node_link = graph.link_path.flip(0), graph.link_node.flip(0)
        by_link = graph.link_walk, graph.walkers, graph.last_link
        for _ in range(self.shape.iterations):
            links = self.path_to_link(paths, links, path_link)
            nodes = self.link_to_node(links, nodes, graph.link_node)
            links = self.node_to_link(nodes, links, node_link)
            unordered = self.link_to_path(links, paths, graph.link_path)
            ordered = self.link_to_path_in_order(links, paths, *by_link)
            paths = self.merge(torch.cat([unordered, ordered], dim=1))
        # A walk over nodes has one more step, at its start, in which every path takes part.
        by_node = graph.node_walk, [len(paths), *graph.walkers], graph.last_link + len(paths)
        by_nodes = self.node_to_path_in_order(nodes, paths, *by_node)
        hidden = self.readout(torch.cat([paths, by_nodes, features], dim=1))
        return self.last(torch.cat([leaky_relu(hidden), hidden.tanh()], dim=1))[:, 0]


def parameter_count(shape: Shape) -> int:
    return sum(parameter.numel() for parameter in Steredeg(shape).parameters())


def describe(size: str) -> str:
    counts = ", ".join(f"{parameter_count(shape):,}" for shape in ENSEMBLES[size])
    return (
        f"parameters of the four {size} networks: {counts}; "
        f"the paper reports {PAPER_PARAMETERS:,} for its first"
    )


def member_delays(members: Iterable[nn.Module], graph: SteredegGraph) -> Tensor:
    """What each network predicts for each flow, as [members, flows]."""
    with torch.inference_mode():
        rows = torch.stack([member(graph) for member in members])
        return rows[:, graph.row_of_flow].expm1().clamp(min=_LEAST_DELAY)


def harmonic_mean(delays: Tensor) -> Tensor:
    """Over the members of an ensemble, along the first axis."""
    return 1 / (1 / delays).mean(dim=0)
