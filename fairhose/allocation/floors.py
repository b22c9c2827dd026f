"""Shares of the VMs' minimums, and floors that keep both promises about them."""

import numpy as np

from fairhose.allocation.kernels import in_turn, kernel
from fairhose.fabric.paths import Numbers
from fairhose.fabric.topology import Floats

_MOST_SWEEPS = 200
_SPENT = 1e-12  # of a minimum: what is left below this is rounding


@kernel
def split_minimums(
    src: Numbers, dst: Numbers, demand: Floats, vm_min: Floats, vm_weight: Floats
) -> tuple[Floats, Floats]:
    """Each pair's share `min(out, in)` and weight `out + in`; both are 0 without demand."""
    active = np.zeros((2, len(vm_min)), np.int32)
    for turn in range(len(src)):
        pair = in_turn(turn, len(src))
        active[0, src[pair]] += demand[pair] > 0
        active[1, dst[pair]] += demand[pair] > 0
    share, weight = np.zeros(len(src)), np.zeros(len(src))
    for pair in range(len(src)):
        if demand[pair] > 0:
            a, b = src[pair], dst[pair]
            of_sender, of_receiver = 1 / active[0, a], 1 / active[1, b]
            share[pair] = min(vm_min[a] * of_sender, vm_min[b] * of_receiver)
            weight[pair] = vm_weight[a] * of_sender + vm_weight[b] * of_receiver
    return share, weight


@kernel
def hose_floors(
    src: Numbers, dst: Numbers, demand: Floats, share: Floats, vm_min: Floats, tolerance: float
) -> Floats:
    """Floors of at least `min(demand, share)`, below demand only where an end has its minimum.

    Each sweep splits what is left of every minimum evenly over the pairs that can still use it.
    A VM leaves the sweeps once less than `tolerance` of its minimum is left, and that remainder
    goes to its pairs in order.
    """
    floor = np.empty(len(src))
    free_out, free_in = vm_min.copy(), vm_min.copy()
    rising, count = np.empty(len(src), np.uint32), 0
    for turn in range(len(src)):
        pair = in_turn(turn, len(src))
        floor[pair] = min(demand[pair], share[pair])
        free_out[src[pair]] -= floor[pair]
        free_in[dst[pair]] -= floor[pair]
        rising[count] = pair
        count += floor[pair] < demand[pair]

    open_out, open_in = np.empty(len(vm_min), np.bool_), np.empty(len(vm_min), np.bool_)
    step_out, step_in = np.empty(len(vm_min)), np.empty(len(vm_min))
    for _ in range(_MOST_SWEEPS):
        takers_out, takers_in = np.zeros(len(vm_min), np.int32), np.zeros(len(vm_min), np.int32)
        for vm in range(len(vm_min)):
            enough = tolerance * vm_min[vm]
            open_out[vm], open_in[vm] = free_out[vm] > enough, free_in[vm] > enough
        listed, count = count, 0
        for pair in rising[:listed]:
            a, b = src[pair], dst[pair]
            takes = open_out[a] & open_in[b] & (floor[pair] < demand[pair])
            takers_out[a] += takes
            takers_in[b] += takes
            rising[count] = pair
            count += takes
        if not count:
            break
        for vm in range(len(vm_min)):
            step_out[vm], step_in[vm] = free_out[vm] / takers_out[vm], free_in[vm] / takers_in[vm]
        for pair in rising[:count]:
            a, b = src[pair], dst[pair]
            raised = min(demand[pair], floor[pair] + min(step_out[a], step_in[b]))
            free_out[a] -= raised - floor[pair]
            free_in[b] -= raised - floor[pair]
            floor[pair] = raised

    for pair in range(len(src)):
        a, b = src[pair], dst[pair]
        if (free_out[a] > _SPENT * vm_min[a]) & (free_in[b] > _SPENT * vm_min[b]):
            step = min(demand[pair] - floor[pair], free_out[a], free_in[b])
            floor[pair] = min(demand[pair], floor[pair] + step)
            free_out[a] -= step
            free_in[b] -= step
    return floor
