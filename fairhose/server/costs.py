"""The memory and time that a request will take, estimated from its sizes.

The bytes for each item are measured peaks of resident memory, rounded up. The times are rough,
and only sort requests into queues.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fairhose.allocation.checks import checked_demands, checked_routes
from fairhose.fabric.keys import find, pair_keys
from fairhose.fabric.paths import MAX_TRUNK_SHARES
from fairhose.fabric.topology import Demands, Floats, Routes, Topology
from fairhose.queueing.network import Flows, Ints, Network, Source


class _SolverBytes(NamedTuple):
    """What a solver needs beyond the problem and its repair."""

    pair: int
    link: int
    crossing: int  # one link on one pair's path, which is a coefficient of the LP


_PAIR, _LINK, _ROUTE = 150, 130, 50
_TRUNK_SHARE, _TRUNK_LINK = 30, 40  # each plane of a trunk, and each link that it really uses
_PAIR_WITH_OVERHEAD, _CHARGED_PAIR, _COPIED_LINK = 40, 100, 35
_FEW_COPIES = 1_000_000  # not worth counting more exactly
_SOLVERS = {
    "lp": _SolverBytes(1800, 1500, 450),  # with CBC and its files
    "lp-highs": _SolverBytes(900, 700, 200),
    "gperfisol": _SolverBytes(1200, 1300, 0),
}
_FLOW, _HOP, _TURN, _QUEUE, _USED_QUEUE = 120, 220, 1150, 300, 4500
_CALL = 16 * 2**20  # whatever its size
_PRICE_ROUNDS_S_PER_BYTE, _OTHER_S_PER_BYTE = 1.5e-9, 5e-9
_CANDIDATE_S = 1e-3


@dataclass(frozen=True)
class Cost:
    memory_bytes: int
    seconds: float


def array_bytes(*records: Topology | Demands | Routes | Network | Flows | None) -> int:
    held = (record for record in records if record is not None)
    return sum(getattr(record, field.name).nbytes for record in held for field in fields(record))


def allocation_cost(
    solver: str,
    topology: Topology,
    demands: Demands,
    routes: Routes | None,
    overhead: Floats | None = None,
) -> Cost:
    """`topology` has been checked. The price solvers need no pass over pairs without overhead."""
    pairs = len(demands.src)
    planes = len(topology.bundles()) if routes is None else topology.planes
    leaves, pods = len(topology.leaf_pod), len(topology.core_mbps)
    links = 2 * (len(topology.vm_host) + len(topology.host_leaf) + (leaves + pods) * planes)
    per_plane = 4 if pods > 1 else 2  # links between switches on a path
    memory = pairs * _PAIR + links * _LINK + array_bytes(routes)
    if planes > 1:
        # Pairs share a trunk if they have the same leaves, and the same plane, split or no route.
        routed, used, whole = _shares_in(routes) if routes else (0, 0, 0)
        pinned, split = min(whole, leaves**2 * planes), max(routed - whole, 0)
        shares = min(min(pairs, leaves**2 + pinned + split) * planes, MAX_TRUNK_SHARES)
        used = min(min(pairs, leaves**2) * planes + used - whole + pinned, shares)
        memory += routed * _ROUTE
        memory += shares * _TRUNK_SHARE + used * per_plane * _TRUNK_LINK
    if overhead is not None:  # each pair that has one may need a copy of its path
        charged = int(np.count_nonzero(overhead))
        copied = charged * (4 + per_plane * planes)
        if copied > _FEW_COPIES:
            crossed = _planes_crossed(topology, demands, routes, planes)
            copied = min(copied, 4 * charged + per_plane * crossed, MAX_TRUNK_SHARES)
        memory += pairs * _PAIR_WITH_OVERHEAD + charged * _CHARGED_PAIR + copied * _COPIED_LINK
    if solver not in _SOLVERS:
        return Cost(_CALL + memory, memory * _PRICE_ROUNDS_S_PER_BYTE)
    each = _SOLVERS[solver]
    crossings = 4 * pairs + per_plane * _planes_crossed(topology, demands, routes, planes)
    memory += pairs * each.pair + crossings * each.crossing
    memory += (min(links, crossings) if each.crossing else links) * each.link
    return Cost(_CALL + memory, memory * _OTHER_S_PER_BYTE)


def delay_cost(network: Network, candidates: Sequence[Flows]) -> Cost:
    """Candidates are predicted in turn, so only their inputs and answers add up."""
    each = [_prediction_bytes(network, flows) for flows in candidates]
    memory = 2 * array_bytes(network, *candidates) + max(each, default=0)
    return Cost(_CALL + memory, sum(each) * _OTHER_S_PER_BYTE + len(each) * _CANDIDATE_S)


@lru_cache(maxsize=1)  # routes that are only named cost no pass over their table
def _shares_in(routes: Routes) -> tuple[int, int, int]:
    """The number of routes, of shares above 0, and of shares of 1."""
    share = routes.share
    return len(share), int(np.count_nonzero(share != 0)), int(np.count_nonzero(share == 1))


def _planes_crossed(
    topology: Topology, demands: Demands, routes: Routes | None, planes: int
) -> int:
    """Summed over the pairs. Only a pinned pair is known to use fewer than all."""
    demands = checked_demands(demands, topology)
    src, dst = topology.vm_host[demands.src], topology.vm_host[demands.dst]
    crosses = topology.host_leaf[src] != topology.host_leaf[dst]
    pinned = 0
    if routes is not None:
        routes = checked_routes(routes, topology)
        listed = pair_keys(routes.src_host, routes.dst_host)
        single = listed[np.count_nonzero(routes.share, axis=1) == 1]
        pinned = int(find(np.sort(single), np.sort(pair_keys(src, dst)[crosses]))[1].sum())
    return (int(crosses.sum()) - pinned) * planes + pinned


def _prediction_bytes(network: Network, flows: Flows) -> int:
    """Turns, the distinct steps from one queue to the next, cost five times what hops do."""
    queues, routed = network.share.size, flows.hops > 0
    queue = network.queue_of_hop(flows)
    before = np.roll(queue, 1)
    before[flows.path_start[:-1][routed]] = queues + flows.source[routed]
    turns = _distinct(queue * (queues + len(Source)) + before)
    return (
        len(flows) * _FLOW
        + len(queue) * _HOP
        + turns * _TURN
        + queues * _QUEUE
        + int(np.count_nonzero(np.bincount(queue))) * _USED_QUEUE
    )


def _distinct(keys: Ints) -> int:
    return int(np.count_nonzero(np.diff(np.sort(keys), prepend=-1)))
