"""From an allocation and the grants to the limits that are installed."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from fairhose.allocation.problem import Problem
from fairhose.controller.demand.estimates import MARGIN, TRICKLE_MBPS, Estimates
from fairhose.controller.demand.grants import fitted, grants_for
from fairhose.fabric.keys import Keys, ends, find, take
from fairhose.fabric.topology import Flags, Floats, Topology

# A limit stays as it is while it lies in this band around the new one.
_BAND = 0.995, 1.005
_SLACK_BAND = 0.8, 1.1  # for a limit that its pair is not expected to reach
_SERVED = 0.98  # of its demand
_BURST_ERRORS = 6.0  # of its forecast: a pair's room for bursts, where there are no colours
_NEW_PAIRS_PART = 0.05  # of a minimum that is all granted: as much as the links' headroom


@dataclass(frozen=True, eq=False)
class Limits:
    """Of the active pairs, and the silent ones that still hold a grant."""

    keys: Keys  # sorted
    mbps: Floats  # [pairs]
    grant_mbps: Floats  # [pairs]
    unlisted_mbps: Floats  # [VMs]: for the pairs of a VM that have no limit yet, together
    booked_mbps: Floats | None = None  # [pairs]: the grants before overhead; None if not known

    @classmethod
    def none(cls, topology: Topology, coloured: bool) -> "Limits":
        keys, nothing = np.empty(0, np.int64), np.empty(0)
        unlisted = topology.vm_min if coloured else _safe_for_receivers(topology, keys, nothing)
        return cls(keys, nothing, nothing, np.maximum(unlisted, TRICKLE_MBPS))


class Overheads(NamedTuple):
    """The first two are by pair, or None if no pair has any."""

    rate: Floats | None  # of what a pair is expected to send
    grant: Floats | None  # of all that it has booked
    vm: Floats  # of each VM's new pairs


def limits_for(
    pairs: Estimates,
    problem: Problem,
    rate: Floats,
    booked: Floats,
    overheads: Overheads,
    before: Limits,
    coloured: bool,
) -> Limits:
    """Each pair's rate and what it may borrow, and at least its grant, its share and its bursts.

    Where packets are `coloured`, borrowing hurts no minimum, so each pair may borrow all that is
    left over on its path. Elsewhere the pairs divide that. `problem` charges no overhead.
    """
    grant, load = grants_for(problem, booked, overheads.grant), problem.link_load(rate)
    if overheads.rate is not None:
        physical = slice(problem.first_physical, None)
        load[physical] += problem.link_load(rate * overheads.rate)[physical]
    left = np.maximum(problem.capacity - load, 0)
    if coloured:
        unlisted = np.maximum(
            _left_near_senders(problem, left) / (1 + overheads.vm), problem.vm_min
        )
    else:
        unlisted = _safe_for_receivers(problem.topology, pairs.keys, booked) / (1 + overheads.vm)
    unlisted, was = np.maximum(unlisted, TRICKLE_MBPS), before.unlisted_mbps
    unlisted = np.where(np.abs(was - unlisted) <= 0.05 * unlisted, was, unlisted)

    borrowed = problem.path_min(left) if coloured else _divided(problem, left)
    served = (rate >= _SERVED * pairs.mbps) | (problem.demand == 0)
    usual = np.maximum(rate, pairs.sent_mbps) * (served & (pairs.sent_mbps > 0))
    owed = np.maximum(problem.share, _bursts(pairs, problem, rate, served, coloured))
    # Floors that a failure has shrunk stay shrunk. A pair that is cut off loads no uplink.
    owed[(problem.floor < problem.promised * 0.999) & (problem.floor > 0)] = 0
    if overheads.grant is not None:
        borrowed, owed = (mbps / (1 + overheads.grant) for mbps in (borrowed, owed))
    # A silent pair may start as fast as a new one.
    least = np.maximum(
        np.where(problem.demand == 0, unlisted.take(problem.src), TRICKLE_MBPS), grant
    )
    wanted = reduce(np.maximum, [rate + borrowed, MARGIN * usual, owed, least])

    old = take(before.mbps, *find(before.keys, pairs.keys), np.nan)
    slack = served & (wanted > 1.5 * usual)
    low, high = (np.where(slack, *edge) for edge in zip(_SLACK_BAND, _BAND, strict=True))
    keep = (old >= np.maximum(low * wanted, grant)) & (old <= high * wanted)
    most = problem.topology.vm_max
    lesser_maximum = np.minimum(most.take(problem.src), most.take(problem.dst))
    mbps = np.minimum(np.where(keep, old, wanted), lesser_maximum)

    return Limits(pairs.keys, mbps, grant, np.minimum(unlisted, most), booked)


def _bursts(
    pairs: Estimates, problem: Problem, rate: Floats, served: Flags, coloured: bool
) -> Floats:
    """How far within the minimums each pair may go at once, without a new plan."""
    most = np.minimum(problem.vm_min.take(problem.src), problem.vm_min.take(problem.dst))
    sending = pairs.sent_mbps > 0
    if not coloured:  # a VM's pairs may all burst at once, so their room is at most its minimum
        room = _BURST_ERRORS * pairs.forecast.error_mbps * (served & sending)
        free = np.full(len(problem.capacity), np.inf)
        free[: 2 * len(problem.vm_min)] = np.tile(problem.vm_min, 2)
        return np.minimum(rate + fitted(problem, room, free), most) * (room > 0)
    # The others may all come at once, so they keep to what their receiver has left.
    unused = problem.vm_min - np.bincount(problem.dst, problem.floor, len(problem.vm_min))
    mbps = np.where(
        sending & served, most, np.minimum(problem.floor + unused.take(problem.dst), most)
    )
    # A pair that stays greedy has its rate, unless its VM turns out to be below its minimum.
    return mbps * ((pairs.greedy_for < 2) | pairs.noticed)


def _divided(problem: Problem, left: Floats) -> Floats:
    """Each pair's part of what is left over on its path, by weight."""
    weight = problem.weight * (problem.path_min(left - 0.002 * problem.capacity) > 0)
    claims = problem.link_load(weight)
    per_weight = np.divide(left, claims, out=np.zeros(len(left)), where=claims > 0)
    return weight * problem.path_min(per_weight)


def _left_near_senders(problem: Problem, left: Floats) -> Floats:
    """For each VM, what is left over on its host's link and on every uplink of its leaf."""
    t = problem.topology
    vms, hosts, leaves = len(t.vm_host), len(t.host_leaf), len(t.leaf_pod)
    left = np.where(problem.capacity > 0, left, np.inf)[2 * vms :]  # as `trace_paths` numbers them
    bundles = (len(left) - 2 * hosts) // (2 * (leaves + len(t.core_mbps)))
    uplinks = left[2 * hosts :][: leaves * bundles].reshape(leaves, bundles).min(axis=1)
    return np.minimum(left[:hosts], uplinks[t.host_leaf])[t.vm_host]


def _safe_for_receivers(topology: Topology, keys: Keys, grant: Floats) -> Floats:
    """For each VM, a rate that all VMs of its tenant could send to any one of them at once."""
    vm_min, tenant = topology.vm_min, topology.vm_tenant
    free_out, free_in = (
        np.maximum(vm_min - np.bincount(end, grant, len(vm_min)), _NEW_PAIRS_PART * vm_min)
        for end in ends(keys)
    )
    sizes = np.bincount(tenant)
    tightest = np.full(len(sizes), np.inf)
    np.minimum.at(tightest, tenant, np.where(vm_min > 0, free_in, np.inf))
    return np.minimum(free_out, (tightest / np.maximum(sizes - 1, 1))[tenant])
