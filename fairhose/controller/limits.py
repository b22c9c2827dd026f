"""From an allocation to the limits that are installed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fairhose.controller.demand import TRICKLE_MBPS
from fairhose.controller.keys import Keys, find, take
from fairhose.fabric.topology import Floats

if TYPE_CHECKING:  # an agent needs no compiled kernels
    from fairhose.allocation.problem import Problem

# A limit stays as it is while it lies in this band around the new one. The band reaches further
# down than up, so that limits left alone cannot add up to an overload.
_BAND = 0.97, 1.005
_SLACK_BAND_LOW = 0.8  # for a limit that is more than twice its pair's demand
_BURST_BAND = 0.8, 1.3  # of the room for bursts
_SERVED = 0.9  # of its demand: a pair that is allocated less has no room for bursts


@dataclass(frozen=True, eq=False)
class Limits:
    keys: Keys  # sorted
    mbps: Floats  # [pairs]
    floor_mbps: Floats  # [pairs]: what a pair falls back on when the lease ends
    unlisted_mbps: Floats  # [VMs]: for the pairs of a VM that have no limit yet, together

    @classmethod
    def none(cls, vm_min: Floats) -> Limits:
        return cls(np.empty(0, np.int64), np.empty(0), np.empty(0), vm_min)


def limits_for(
    keys: Keys, problem: Problem, rate: Floats, before: Limits, burst_mbps: Floats
) -> Limits:
    """Each pair's rate and at least its share. On top of the rate comes its part of the capacity
    left over, or its room for bursts if that is more.
    """
    left = np.maximum(problem.capacity - problem.link_load(rate), 0)
    can_grow = problem.path_min(left - 0.002 * problem.capacity) > 0
    weight = problem.weight * can_grow
    claims = problem.link_load(weight)
    per_weight = np.divide(left, claims, out=np.zeros(len(left)), where=claims > 0)
    wanted = rate + weight * problem.path_min(per_weight)
    burst = burst_mbps * np.clip(
        (rate / np.maximum(problem.demand, 1e-12) - _SERVED) / (1 - _SERVED), 0, 1
    )

    # Floors that a failure has shrunk stay shrunk. A pair that is cut off loads no uplink.
    shrunk = (problem.floor < problem.promised * 0.999) & (problem.floor > 0)
    floor = np.maximum(
        np.where(shrunk, np.minimum(rate, problem.share), problem.share), TRICKLE_MBPS
    )
    wanted = np.maximum(wanted, floor)

    old = take(before.mbps, *find(before.keys, keys), np.nan)
    low = np.where(wanted > 2 * problem.demand, _SLACK_BAND_LOW, _BAND[0])
    keep = old >= np.maximum(low * wanted, floor)
    keep &= (old >= rate + _BURST_BAND[0] * burst) | (burst == 0)
    keep &= old <= np.maximum(_BAND[1] * wanted, rate + _BURST_BAND[1] * burst)
    wanted = np.maximum(wanted, rate + burst)
    unlisted = _unlisted(problem, before.unlisted_mbps)
    return Limits(keys, np.where(keep, old, wanted), floor, unlisted)


def _unlisted(problem: Problem, before: Floats) -> Floats:
    """What is left of each VM's minimum, or the share of one more pair if that is larger."""
    vms = len(problem.vm_min)
    unused = problem.vm_min - np.bincount(problem.src, problem.promised, vms)
    share = problem.vm_min / (np.bincount(problem.src, minlength=vms) + 1)
    wanted = np.maximum(np.maximum(unused, share), TRICKLE_MBPS)
    keep = (before >= _SLACK_BAND_LOW * wanted) & (before <= 1.1 * wanted)
    return np.where(keep & (before <= problem.vm_min), before, wanted)
