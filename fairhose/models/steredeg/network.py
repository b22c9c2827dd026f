"""Steredeg's model, which won the Graph Neural Networking Challenge 2020.

Bonniot, Neumann, Schnitzler and Taïani, "Graph Neural Networking Challenge 2020 - Steredeg's
solution", algorithm 1. Paths, links and nodes form three bipartite graphs, and each convolution is

    x_i' = gamma(x_i, aggregate_j phi(x_j))

The paper leaves the depth of gamma open, and whether the T iterations share their parameters.
Here gamma is one layer, and the iterations share, as those of RouteNet do.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, pad
from torch_geometric.data import HeteroData
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.aggr import Aggregation, MultiAggregation

PAPER_PARAMETERS = 11_465_185
POLICY_KINDS = 11
SERVICE_KINDS = 3
_EMBEDDING = 4
_PATH_FEATURES = 2 + _EMBEDDING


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


ENSEMBLES = {"paper": _ensemble(400, 300, 512), "small": _ensemble(32, 24, 128)}


class InOrder(Aggregation):
    """A GRU's state after each target's last message. Messages are grouped by target, in order.

    PyG's GRUAggregation runs on through the padding, so its result depends on the batch.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(width, width, batch_first=True)

    def forward(
        self, x: Tensor, index: Tensor, ptr: Tensor | None, dim_size: int, dim: int = -2
    ) -> Tensor:
        sequences, present = self.to_dense_batch(x, index, ptr, dim_size, dim)
        return self.gru(sequences)[0][torch.arange(dim_size), present.sum(dim=1) - 1]


class Convolution(MessagePassing):
    """From sources [S, H] to targets [T, H], by five order-free aggregations or by a GRU."""

    def __init__(self, width: int, ordered: bool = False) -> None:
        five = ["mean", "sum", "min", "max", "var"]
        super().__init__(aggr=InOrder(width) if ordered else MultiAggregation(five))
        self.phi = nn.Linear(width, width)
        self.gamma = nn.Linear(width * (2 if ordered else 1 + len(five)), width)

    def forward(self, sources: Tensor, targets: Tensor, edges: Tensor) -> Tensor:
        size = len(sources), len(targets)
        heard = self.propagate(edges, x=(leaky_relu(self.phi(sources)), None), size=size)
        return leaky_relu(self.gamma(torch.cat([targets, heard], dim=1)))


class Steredeg(nn.Module):
    """Predicts log(delay + 1) for each path of a graph from `graph.bipartite`."""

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
        self.link_to_path_in_order = Convolution(width, ordered=True)
        self.merge = nn.Linear(2 * width, width)
        self.node_to_path_in_order = Convolution(width, ordered=True)
        self.readout = nn.Sequential(
            nn.Linear(2 * width + _PATH_FEATURES, first),
            nn.LeakyReLU(),
            nn.Linear(first, second),
            nn.LeakyReLU(),
            nn.Linear(second, third),
        )
        self.last = nn.Linear(2 * third, 1)

    def forward(self, graph: HeteroData) -> Tensor:
        features = torch.cat([graph["path"].x, self.service(graph["path"].service)], dim=1)
        paths, links, nodes = (
            pad(x, (0, self.shape.hidden - x.shape[1]))
            for x in (features, graph["link"].x, self.policy(graph["node"].policy))
        )
        link_path, link_node = graph["link", "path"].edge_index, graph["link", "node"].edge_index
        for _ in range(self.shape.iterations):
            links = self.path_to_link(paths, links, link_path.flip(0))
            nodes = self.link_to_node(links, nodes, link_node)
            links = self.node_to_link(nodes, links, link_node.flip(0))
            both = (self.link_to_path, self.link_to_path_in_order)
            paths = self.merge(torch.cat([step(links, paths, link_path) for step in both], dim=1))
        by_nodes = self.node_to_path_in_order(nodes, paths, graph["node", "path"].edge_index)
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


def harmonic_mean(delays: Tensor) -> Tensor:
    """Over the members of an ensemble, along the first axis."""
    return 1 / (1 / delays).mean(dim=0)
