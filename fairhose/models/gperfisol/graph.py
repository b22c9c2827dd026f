"""The paper's heterogeneous graph: tenants, VMs, hosts, leaves and spines, with demand edges."""

import warnings

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import HeteroData

from fairhose.allocation.problem import Problem
from fairhose.fabric.topology import Floats

NODE_FEATURES = {"tenant": 3, "vm": 9, "host": 3, "leaf": 3, "spine": 1}
PAIR_FEATURES = 4
_WIRING = (
    ("vm", "demand", "vm"),
    ("tenant", "owns", "vm"),
    ("vm", "on", "host"),
    ("host", "under", "leaf"),
    ("leaf", "under", "spine"),
)
EDGE_TYPES = (*_WIRING, *((b, f"reverse_{name}", a) for a, name, b in _WIRING))


def data_centre_graph(problem: Problem) -> HeteroData:
    """SAGEConv reads no edge features, so capacities and demands are summed onto the nodes.

    Rates are relative to the mean host link. `graph.pairs` holds the active pairs' positions,
    `graph.ends` their VMs and `graph.pair_x` their features.
    """
    topology = problem.topology
    pairs = np.flatnonzero(problem.demand > 0)
    src, dst, demand = problem.src[pairs], problem.dst[pairs], problem.demand[pairs]
    unit = topology.host_mbps.mean() + 1e-9
    tenant = np.unique(topology.vm_tenant, return_inverse=True)[1]
    vms, host = np.arange(len(tenant)), topology.vm_host
    leaf, plane = np.nonzero(topology.uplink_mbps)
    spine = topology.leaf_pod[leaf] * topology.planes + plane
    spine_mbps = np.bincount(spine, topology.uplink_mbps[leaf, plane], topology.core_mbps.size)

    def pressure(node_of: np.ndarray, mbps: Floats) -> list[Tensor]:
        """Capacity, and what is asked of it in each direction."""
        asked = demand * (node_of[src] != node_of[dst])
        loads = (np.bincount(node_of[end], asked, len(mbps)) for end in (src, dst))
        return [_scaled(mbps / unit), *(_scaled(load / (mbps + 1e-9)) for load in loads)]

    sizes = np.bincount(tenant)
    degrees = [np.bincount(end, minlength=len(vms)) for end in (src, dst)]
    vm_pressure = pressure(vms, topology.vm_max)
    host_pressure = pressure(host, topology.host_mbps)
    features = {
        "tenant": [
            _scaled(sizes / 50),
            _scaled(np.bincount(tenant, topology.vm_min) / sizes / unit * 100),
            _scaled(np.bincount(tenant, topology.vm_max) / sizes / unit),
        ],
        "vm": [
            *vm_pressure,
            *(_scaled(degree / 20) for degree in degrees),
            *(_scaled(np.bincount(end, demand, len(vms)) / unit * 10) for end in (src, dst)),
            _scaled(topology.vm_min / unit * 100),
            torch.tensor(vms / len(vms), dtype=torch.float32),
        ],
        "host": host_pressure,
        "leaf": pressure(topology.host_leaf[host], topology.uplink_mbps.sum(axis=1)),
        "spine": [_scaled(spine_mbps / unit / 20)],
    }
    graph = HeteroData()
    for kind, columns in features.items():
        graph[kind].x = torch.stack(columns, dim=1)
    hosts = np.arange(len(topology.host_leaf))
    wiring: list[tuple[np.ndarray, np.ndarray]] = [
        (src, dst),
        (tenant, vms),
        (vms, host),
        (hosts, topology.host_leaf),
        (leaf, spine),
    ]
    for (a, name, b), (source, target) in zip(_WIRING, wiring, strict=True):
        size = (graph[a].num_nodes, graph[b].num_nodes)
        graph[a, name, b].adj_t = _adjacency(source, target, size)
        graph[b, f"reverse_{name}", a].adj_t = _adjacency(target, source, size[::-1])

    graph.pairs = torch.tensor(pairs)
    graph.ends = torch.tensor(np.stack([src, dst]), dtype=torch.int64)
    means = (np.bincount(end, demand)[end] / np.bincount(end)[end] for end in (src, dst))
    graph.pair_x = torch.stack(
        [
            _scaled(demand / unit * 500),
            *(_scaled(demand / mean) for mean in means),
            torch.tensor(problem.floor[pairs] / demand, dtype=torch.float32),
        ],
        dim=1,
    )
    return graph


def _scaled(values: np.ndarray) -> Tensor:
    return torch.tensor(np.log(0.1 + values), dtype=torch.float32)


def _adjacency(source: np.ndarray, target: np.ndarray, size: tuple[int, ...]) -> Tensor:
    """[targets, sources]. SAGEConv then aggregates by a product, without a message per edge."""
    rows = sparse.csr_array((np.ones(len(source), np.float32), (target, source)), size[::-1])
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # "CSR is in beta"
        return torch.sparse_csr_tensor(
            torch.tensor(rows.indptr),
            torch.tensor(rows.indices),
            torch.tensor(rows.data),
            rows.shape,
        )
