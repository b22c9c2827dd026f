"""Hold-down: the moves that the controller will not think of again for a while."""

from dataclasses import replace

import numpy as np

from fairhose.controller.routing.placement import route_keys
from fairhose.fabric.keys import find
from fairhose.fabric.topology import Flags, Routes, Topology

# In intervals
AFTER_MOVE = 30
AFTER_VETO = 10  # long enough for other candidates to have their turn
AFTER_ROLLBACK = 120
AFTER_OPERATOR = 600

_ANY_PLANE = -1


def alike(topology: Topology, routes: Routes, moves: Routes) -> Routes:
    """The same moves for every route between the same leaves: a bad path is bad for them all."""
    leaf, leaves = topology.host_leaf, len(topology.leaf_pod)
    taken = np.zeros((leaves, leaves, topology.planes))
    np.add.at(taken, (leaf[moves.src_host], leaf[moves.dst_host]), moves.share)
    return replace(routes, share=taken[leaf[routes.src_host], leaf[routes.dst_host]])


class HoldDown:
    def __init__(self) -> None:
        self._until_s: dict[tuple[int, int], float] = {}  # by pair of hosts, and plane

    def freeze(self, routes: Routes, until_s: float) -> None:
        """These pairs of hosts stay where they are."""
        self._until_s |= {(key, _ANY_PLANE): until_s for key in route_keys(routes).tolist()}

    def release(self, routes: Routes) -> None:
        """Ends `freeze` for these pairs of hosts."""
        for key in route_keys(routes).tolist():
            self._until_s.pop((key, _ANY_PLANE), None)

    def forbid(self, moves: Routes, until_s: float) -> None:
        """These pairs of hosts may move, but not to these planes."""
        rows, planes = np.nonzero(moves.share)
        places = zip(route_keys(moves)[rows].tolist(), planes.tolist(), strict=True)
        self._until_s |= dict.fromkeys(places, until_s)

    def barred(self, routes: Routes, now_s: float) -> Flags:
        """[routes, planes]"""
        self._until_s = {held: s for held, s in self._until_s.items() if s > now_s}
        keys, planes = np.array(list(self._until_s), np.int64).reshape(-1, 2).T
        row, found = find(route_keys(routes), keys)
        barred = np.zeros(routes.share.shape, bool)
        barred[row[found & (planes == _ANY_PLANE)]] = True
        barred[row[found], planes[found]] = True
        return barred
