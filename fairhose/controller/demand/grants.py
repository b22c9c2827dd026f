"""Grants: each pair's part of its VMs' minimums. What a pair sends within its grant is green.

The grants of a VM add up to at most its minimum, sending and receiving, and all grants fit the
links on their routes. They are first booked as if no pair had an overhead, so that no pair's grant
depends on the size of another's frames.
"""

import numpy as np

from fairhose.allocation.overhead import with_room_for_overhead
from fairhose.allocation.problem import Problem
from fairhose.controller.demand.estimates import TRICKLE_MBPS
from fairhose.fabric.topology import Flags, Floats

_KEPT = 2.0  # times its part of the minimums: a sending pair keeps an older grant up to this
_WORTH_DEALING = 0.01  # of a grant


def bookings_for(problem: Problem, before_mbps: Floats, sending: Flags) -> Floats:
    """Each pair has its floor. Of what is left, it keeps what it had before, so a silent pair
    loses its grant only to another's floor. The rest goes to the sending pairs, in proportion.
    """
    floor, free = problem.floor, _unused(problem)
    active = floor * sending
    most = np.where(sending, _KEPT * (floor + _dealt(problem, active, free)), np.inf)
    extra = fitted(problem, np.maximum(np.minimum(before_mbps, most) - floor, 0), free)

    free = np.maximum(free - problem.link_load(extra), 0)
    more = fitted(problem, _dealt(problem, active, free), free)
    grant = floor + extra + more * (more > _WORTH_DEALING * (floor + extra))
    return grant * ((floor > 0) | (grant >= TRICKLE_MBPS))


def grants_for(problem: Problem, booked_mbps: Floats, overhead: Floats | None) -> Floats:
    """The bookings, less what a pair must give up for overhead that does not fit beside them."""
    if overhead is None:
        return booked_mbps
    free = np.maximum(problem.capacity - problem.link_load(booked_mbps), 0)
    return with_room_for_overhead(
        problem.paths, booked_mbps, overhead, free, problem.first_physical
    )


def _unused(problem: Problem) -> Floats:
    """For each link, what the floors leave. A VM's own two links stand for its minimum."""
    free, minimums = problem.spare.copy(), np.tile(problem.vm_min, 2)
    own = slice(len(minimums))
    free[own] = np.maximum(minimums - problem.link_load(problem.floor)[own], 0)
    return free


def _dealt(problem: Problem, weight: Floats, free: Floats) -> Floats:
    """What is free of each minimum, dealt by weight. A pair takes the lesser of its two parts."""
    of_vms = np.where(np.arange(len(free)) < 2 * len(problem.vm_min), free, np.inf)
    return weight * problem.path_min(_ratio(of_vms, problem.link_load(weight)))


def fitted(problem: Problem, mbps: Floats, free: Floats) -> Floats:
    """Scaled down on every link where it does not fit."""
    return mbps * np.minimum(problem.path_min(_ratio(free, problem.link_load(mbps))), 1)


def _ratio(free: Floats, load: Floats) -> Floats:
    return np.divide(free, load, out=np.zeros(len(load)), where=load > 1e-12)
