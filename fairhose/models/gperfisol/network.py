"""Two SAGEConv layers over the data centre, and two heads on each demand's pair of embeddings."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import HeteroConv, SAGEConv

from fairhose.allocation.answer import Allocation, Objective
from fairhose.allocation.problem import Problem
from fairhose.allocation.solve import settle
from fairhose.errors import InputError
from fairhose.fabric.topology import Floats
from fairhose.models.gperfisol.graph import (
    EDGE_TYPES,
    NODE_FEATURES,
    PAIR_FEATURES,
    data_centre_graph,
)
from fairhose.models.weights import load_weights

FORMAT = "fairhose-gperfisol/1"
SHIPPED = Path(__file__).with_name("weights.safetensors")
MAX_PAIRS = 1_000_000
_WIDTH = 64
_INTO_VMS = [kind for kind in EDGE_TYPES if kind[2] == "vm"]


class GPerfIsol(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = HeteroConv(
            {k: SAGEConv((NODE_FEATURES[k[0]], NODE_FEATURES[k[2]]), _WIDTH) for k in EDGE_TYPES}
        )
        # The heads read only the VMs' embeddings, so the last layer computes no others.
        self.second = nn.ModuleList(
            SAGEConv(_WIDTH, _WIDTH, root_weight=kind == _INTO_VMS[0]) for kind in _INTO_VMS
        )
        self.sender, self.receiver = nn.Linear(_WIDTH, _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.pair = nn.Linear(PAIR_FEATURES, _WIDTH)
        self.heads = nn.Sequential(nn.ReLU(), nn.Linear(_WIDTH, 32), nn.ReLU(), nn.Linear(32, 2))

    def forward(self, graph: HeteroData, chosen: Tensor | slice = slice(None)) -> Tensor:
        """Logits [demands, 2]: of admission, and of the fraction served."""
        edges = graph.adj_t_dict
        hidden = {kind: x.relu() for kind, x in self.first(graph.x_dict, edges).items()}
        vm = sum(
            layer((hidden[kind[0]], hidden["vm"]), edges[kind])
            for layer, kind in zip(self.second, _INTO_VMS, strict=True)
        )
        src, dst = graph.ends[:, chosen]
        ends = self.sender(vm).index_select(0, src) + self.receiver(vm).index_select(0, dst)
        return self.heads(ends + self.pair(graph.pair_x[chosen]))

    @torch.no_grad()
    def propose(self, problem: Problem) -> tuple[Floats, Floats]:
        """The raw rates of the two heads: all or nothing, and a fraction of each demand."""
        if len(problem.demand) > MAX_PAIRS:
            raise InputError(f"{len(problem.demand):,} pairs are past gperfisol's {MAX_PAIRS:,}")
        admitted, fraction = np.zeros((2, len(problem.demand)))
        if problem.demand.any():
            graph = data_centre_graph(problem)
            logits, pairs = self(graph), graph.pairs.numpy()
            admitted[pairs], fraction[pairs] = logits[:, 0] > 0, logits[:, 1].sigmoid()
        return admitted * problem.demand, fraction * problem.demand

    def allocate(
        self, problem: Problem, objective: Objective, prices: Floats | None, deadline_s: float
    ) -> Allocation:
        return settle(problem, objective, self.propose(problem)[1], prices, "gperfisol")


def load_network(path: Path = SHIPPED) -> GPerfIsol:
    network = GPerfIsol()
    shapes = {name: tuple(value.shape) for name, value in network.state_dict().items()}
    tensors = load_weights(path, FORMAT, shapes)
    network.load_state_dict({name: torch.tensor(value) for name, value in tensors.items()})
    return network.eval()
