"""What is left to decide once the floors are set: who gets the spare capacity of crowded links."""

from dataclasses import dataclass

import numpy as np

from fairhose.allocation import kernels
from fairhose.allocation.kernels import kernel
from fairhose.allocation.problem import ROUNDING, Problem
from fairhose.fabric.paths import Paths
from fairhose.fabric.topology import Flags, Floats


@dataclass(frozen=True, eq=False)
class Residual:
    """Choose `0 <= extra <= room`, on top of the floors, with `link_load(extra) <= spare`.

    A link that can carry all of its pairs' room never has a price, and is left out.
    """

    floor: Floats  # [pairs]
    room: Floats  # [pairs]: what demand and the narrowest link allow above the floor
    weight: Floats  # [pairs]
    congested: Flags  # [the problem's links]
    paths: Paths  # over congested links, like the arrays below
    capacity: Floats  # [links]
    spare: Floats  # [links]
    offered: Floats  # [links]: the load of every pair's room
    link_weight: Floats  # [links]: the load of the weights
    link_pairs: Floats  # [links]: how many pairs cross, each counted by its fraction
    mean_fraction: Floats  # [links]


def find_residual(problem: Problem) -> Residual:
    spare = np.where(problem.spare > ROUNDING * problem.capacity, problem.spare, 0)
    room, paths = problem.demand - problem.floor, problem.paths
    sums = _cut_room_and_sum(paths, spare, room, problem.weight, kernels.new_sums(paths))
    congested = sums[:, 0] > spare * (1 + ROUNDING)
    offered, link_weight, link_pairs, squared = np.ascontiguousarray(sums[congested].T)
    return Residual(
        floor=problem.floor,
        room=room,
        weight=problem.weight,
        congested=congested,
        paths=kernels.restrict(paths, congested),
        capacity=problem.capacity[congested],
        spare=spare[congested],
        offered=offered,
        link_weight=link_weight,
        link_pairs=link_pairs,
        mean_fraction=squared / offered,
    )


@kernel
def _cut_room_and_sum(
    paths: Paths, spare: Floats, room: Floats, weight: Floats, sums: Floats
) -> Floats:
    """Cuts `room` to each pair's narrowest link. Returns the links' sums that `Residual` holds."""
    head, trunk, tail = paths.head, paths.trunk, paths.tail
    narrowest = kernels.segment_min(paths, spare, True)
    for turn in range(len(head)):
        pair = kernels.in_turn(turn, len(head))
        h, k, t = head[pair], trunk[pair], tail[pair]
        space = min(room[pair], narrowest[h], narrowest[k], narrowest[t])
        room[pair] = space
        takes_part = 1.0 if space > 0 else 0.0
        kernels.add_on_path(sums, h, k, t, (space, weight[pair] * takes_part, takes_part, space))
    return kernels.link_sums(paths, sums)
