"""The inputs of Steredeg's model, and its ensemble ready to answer."""

from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch_geometric.data import HeteroData

from fairhose.errors import InputError
from fairhose.models.delay.random_networks import CHALLENGE_RATES, CLOCK_PROFILES, DRR_PROFILES
from fairhose.models.delay.storage import load_parameters, read_notes
from fairhose.models.steredeg.network import ENSEMBLES, SERVICE_KINDS, Steredeg, harmonic_mean
from fairhose.queueing.network import Ints, Scheduler, Source
from fairhose.queueing.prediction import Prediction
from fairhose.queueing.sample import Sample

WEIGHTS_FORMAT = "fairhose-steredeg-1"
SHIPPED_WEIGHTS = Path(__file__).with_name("weights.safetensors")
MAX_PATH_STEPS = 2_000_000  # paths times the longest one: the GRUs pad to that

# The mean and deviation of each continuous feature over the training networks.
_FLOW_RATE = (720.0, 440.0)
_PACKET_RATE = (0.72, 0.44)
_LINK_RATE = (19_000.0, 16_000.0)
_LEAST_DELAY = 1e-3


class SteredegModel:
    """The harmonic mean of four networks. It knows the 2020 challenge's system, and no other."""

    def __init__(self, weights: Path | None = None) -> None:
        torch.set_num_threads(1)
        path = weights or SHIPPED_WEIGHTS
        shapes = ENSEMBLES.get(read_notes(path).get("size", ""), ENSEMBLES["small"])
        self.members = nn.ModuleList(map(Steredeg, shapes)).eval()
        load_parameters(self.members, path, WEIGHTS_FORMAT)

    def predict(self, sample: Sample) -> Prediction:
        if not len(sample.flows):
            return Prediction(np.zeros(0), np.zeros(0))
        graph = bipartite(sample)
        with torch.inference_mode():
            delays = torch.stack([member(graph) for member in self.members]).expm1()
        delay = harmonic_mean(delays.clamp(min=_LEAST_DELAY)).double().numpy()
        return Prediction(delay, np.full(len(delay), np.nan), _outside(sample))


def bipartite(sample: Sample) -> HeteroData:
    """The three graphs. Edges into a path are grouped by path, in the order of travel."""
    flows, ends = sample.flows, sample.link_ends
    if flows.traffic_class.max() >= SERVICE_KINDS:
        raise InputError(f"Steredeg's model has {SERVICE_KINDS} classes of service, not more")
    if len(flows) * flows.hops.max() > MAX_PATH_STEPS:
        raise InputError(f"Steredeg's model takes paths x longest path up to {MAX_PATH_STEPS:,}")
    graph = HeteroData()
    graph["path"].x = _standardised(
        (flows.rate_bps, _FLOW_RATE), (flows.rate_bps / flows.size_moment(), _PACKET_RATE)
    )
    graph["path"].service = torch.tensor(flows.traffic_class)
    graph["link"].x = _standardised((sample.network.rate_bps, _LINK_RATE))
    graph["node"].policy = torch.tensor(_node_policies(sample))
    graph["node"].num_nodes = len(sample.nodes)
    visited = np.insert(ends[flows.path_links, 1], flows.path_start[:-1], sample.src)
    edges = {
        ("link", "path"): (flows.path_links, flows.flow_of_hop),
        ("link", "node"): (np.arange(len(ends)).repeat(2), ends.ravel()),
        ("node", "path"): (visited, np.arange(len(flows)).repeat(flows.hops + 1)),
    }
    for (source, target), pairs in edges.items():
        graph[source, "to", target].edge_index = torch.tensor(np.array(pairs))
    return graph


def _standardised(*columns: tuple[np.ndarray, tuple[float, float]]) -> torch.Tensor:
    values = [(column - mean) / deviation for column, (mean, deviation) in columns]
    return torch.tensor(np.column_stack(values), dtype=torch.float32)


def _node_policies(sample: Sample) -> Ints:
    """0 for strict priority, then the five "WFQ" profiles, then the five of DRR."""
    network = sample.network
    kind = np.where(network.scheduler == Scheduler.PRIORITY, 0, -1)
    if network.classes == SERVICE_KINDS:
        known = [(Scheduler.VIRTUAL_CLOCK, weights) for weights in CLOCK_PROFILES]
        known += [(Scheduler.DRR, weights) for weights in DRR_PROFILES]
        for number, (scheduler, weights) in enumerate(known, 1):
            alike = (abs(network.share * 100 - weights) < 0.5).all(axis=1)
            kind[alike & (network.scheduler == scheduler)] = number
    if (kind < 0).any():
        node = sample.nodes[sample.link_ends[kind.argmin(), 0]]
        raise InputError(
            f"node {node} has none of the 11 scheduling policies of the 2020 challenge, "
            "which are all that Steredeg's model can represent"
        )
    policies = np.zeros(len(sample.nodes), np.int64)
    policies[sample.link_ends[:, 0]] = kind
    return policies


def _outside(sample: Sample) -> tuple[str, ...]:
    network, flows = sample.network, sample.flows
    alike = {
        "link rates": np.isin(network.rate_bps, CHALLENGE_RATES).all(),
        "buffers": (network.buffer_packets == 32).all(),
        "wires": not (network.propagation_s.any() or network.burst_bits.any()),
        "sources": (flows.source == Source.POISSON).all() and flows.rate_bps.max() <= 2100,
        "packet sizes": np.allclose(flows.size_moment(2), (300**2 + 1700**2) / 2),
    }
    return tuple(f"its {what} are not the 2020 challenge's" for what in alike if not alike[what])
