"""The input of Steredeg's model: networks as three bipartite graphs of paths, links and nodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fairhose.errors import InputError
from fairhose.models.delay.random_networks import CLOCK_PROFILES, DRR_PROFILES
from fairhose.queueing.network import Floats, Ints, Scheduler
from fairhose.queueing.sample import Sample

POLICY_KINDS = 11
SERVICE_KINDS = 3
# Edges that only fill room join this many vertices beyond the last. One would do, but a GPU's
# threads would queue for it.
SPARE_VERTICES = 64

# The mean and deviation of each continuous feature over the training networks.
_FLOW_RATE = (720.0, 440.0)
_PACKET_RATE = (0.72, 0.44)
_LINK_RATE = (19_000.0, 16_000.0)

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class SteredegGraph:
    """P rows of paths, L links and N nodes. The longest paths have the first rows.

    A walk lists what the paths meet at their first step, then at their second, and so on. The
    first `walkers[k]` rows take part in step k.
    """

    path_features: Tensor  # [P, 2]
    service: Tensor  # [P]
    link_features: Tensor  # [L, 1]
    policy: Tensor  # [N]
    link_path: Tensor  # [2, hops]
    link_node: Tensor  # [2, 2 L]
    link_walk: Tensor  # [sum(walkers)]
    node_walk: Tensor  # [P + sum(walkers)]
    last_link: Tensor  # [P] where in `link_walk` each path ends
    row_of_flow: Tensor  # [P] for the samples' flows in turn, then the rows that only fill room
    walkers: list[int]

    @staticmethod
    def of(arrays: Arrays, device: torch.device | None = None) -> "SteredegGraph":
        tensors = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
        return SteredegGraph(walkers=tensors.pop("walkers").tolist(), **tensors)


def room_needed(sample: Sample, longest: int) -> Ints:
    """Its nodes, links and hops, then the paths with at least 1, 2 ... `longest` links."""
    hops = sample.flows.hops
    walkers = np.bincount(hops, minlength=longest + 1)[::-1].cumsum()[::-1][1:]
    return np.array([len(sample.nodes), sample.network.links, hops.sum(), *walkers])


def bipartite(samples: Sequence[Sample], room: Ints | None = None) -> Arrays:
    """The fields of one `SteredegGraph` that holds the samples side by side.

    `room` is at least the sum of their `room_needed`. It fixes the shape of every array, and what
    fills it changes no flow's prediction.
    """
    all_flows = [sample.flows for sample in samples]
    service = np.concatenate([flows.traffic_class for flows in all_flows])
    if service.max() >= SERVICE_KINDS:
        raise InputError(f"Steredeg's model has {SERVICE_KINDS} classes of service, not more")
    hops = np.concatenate([flows.hops for flows in all_flows])
    needs = np.array([room_needed(sample, hops.max()) for sample in samples])
    room = needs.sum(axis=0) if room is None else room
    (nodes, links, all_hops, paths), walkers = room[:4], room[3:]
    first_node, first_link = (needs.cumsum(axis=0) - needs).T[:2]
    ends = np.concatenate([s.link_ends + n for s, n in zip(samples, first_node, strict=True)])
    link = np.concatenate([f.path_links + n for f, n in zip(all_flows, first_link, strict=True)])

    flow_of_row = np.argsort(-_filled(hops, paths), kind="stable")
    row_of_flow = np.argsort(flow_of_row)
    first_hop, step_start = hops.cumsum() - hops, walkers.cumsum() - walkers
    row = row_of_flow[: len(hops)].repeat(hops)
    link_walk = np.arange(walkers.sum()) % len(ends)  # nothing reads the steps past a path's end
    link_walk[step_start[np.arange(len(link)) - first_hop.repeat(hops)] + row] = link

    rate = np.concatenate([flows.rate_bps for flows in all_flows])
    packets = rate / np.concatenate([flows.size_moment() for flows in all_flows])
    path_features = _standardised((rate, _FLOW_RATE), (packets, _PACKET_RATE))
    link_rate = np.concatenate([sample.network.rate_bps for sample in samples])
    link_of_end = np.arange(len(ends)).repeat(2)
    return {
        "path_features": _filled(path_features, paths)[flow_of_row],
        "service": _filled(service.astype(np.int64), paths)[flow_of_row],
        "link_features": _filled(_standardised((link_rate, _LINK_RATE)), links),
        "policy": _filled(np.concatenate([_node_policies(sample) for sample in samples]), nodes),
        "link_path": _edges((link, row), all_hops, (links, paths)),
        "link_node": _edges((link_of_end, ends.ravel()), 2 * links, (links, nodes)),
        "link_walk": link_walk,
        "node_walk": np.concatenate([ends[link_walk[:paths], 0], ends[link_walk, 1]], dtype=int),
        "last_link": step_start[_filled(hops - 1, paths)[flow_of_row]] + np.arange(paths),
        "row_of_flow": row_of_flow,
        "walkers": walkers,
    }


def _filled(values: np.ndarray, rows: int) -> np.ndarray:
    zeros = np.zeros((rows - len(values), *values.shape[1:]), values.dtype)
    return np.concatenate([values, zeros])


def _edges(ends: tuple[Ints, Ints], count: int, vertices: tuple[int, int]) -> Ints:
    spare = np.arange(count - len(ends[0])) % SPARE_VERTICES
    return np.hstack([np.array(ends), np.add.outer(vertices, spare)])


def _standardised(*columns: tuple[Floats, tuple[float, float]]) -> np.ndarray:
    values = [(column - mean) / deviation for column, (mean, deviation) in columns]
    return np.column_stack(values).astype(np.float32)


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
