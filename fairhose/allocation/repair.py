"""From any proposed rates to rates that fit, with no usable capacity left over."""

import numpy as np

from fairhose.allocation import kernels
from fairhose.allocation.kernels import kernel
from fairhose.allocation.problem import ROUNDING
from fairhose.allocation.residual import Residual
from fairhose.fabric.paths import Numbers, Paths
from fairhose.fabric.topology import Flags, Floats


def repair(residual: Residual, extra: Floats, load: Floats, growth: float) -> Floats:
    """Scales each pair down by its most overloaded link, and hands out what that frees.

    `extra` lies between 0 and the room, and `load` is its load. So that the first pairs in line
    do not take all that is freed, each may first add only `growth` of its rate.
    """
    fitted, load = _scale_down(residual.paths, extra, residual.spare / load.clip(residual.spare))
    free, order = residual.spare - load, np.arange(len(extra), dtype=np.uint32)
    if growth:
        order = fill(residual, fitted, free, order, growth)
    fill(residual, fitted, free, order)
    return fitted


def fill(
    residual: Residual, extra: Floats, free: Floats, order: Numbers, growth: float = np.inf
) -> Numbers:
    """Raises pairs in `order` out of `free`, in place. Returns those that could rise further."""
    full = ROUNDING * residual.capacity
    is_open = kernels.segment_min(residual.paths, free - full, False) > 0
    return _fill(
        residual.paths, residual.floor, residual.room, extra, free, full, is_open, order, growth
    )


@kernel
def _scale_down(paths: Paths, extra: Floats, fits: Floats) -> tuple[Floats, Floats]:
    """The pairs' new rates, and the links' load."""
    head, trunk, tail = paths.head, paths.trunk, paths.tail
    least = kernels.segment_min(paths, fits, False)
    fitted, load = np.empty(len(extra)), np.zeros(len(least))
    for turn in range(len(extra)):
        pair = kernels.in_turn(turn, len(extra))
        h, k, t = head[pair], trunk[pair], tail[pair]
        rate = fitted[pair] = extra[pair] * min(least[h], least[k], least[t], 1.0)
        load[h] += rate
        load[t] += rate
        if k:
            load[k] += rate
    return fitted, kernels.link_sum(paths, load)


@kernel
def _fill(
    paths: Paths,
    floor: Floats,
    room: Floats,
    extra: Floats,
    free: Floats,
    full: Floats,
    is_open: Flags,
    order: Numbers,
    growth: float,
) -> Numbers:
    head, trunk, tail, start = paths.head, paths.trunk, paths.tail, paths.start
    link, fraction = paths.link, paths.fraction
    unfinished, count = np.empty(len(order), np.uint32), 0
    for pair in order:
        segments = head[pair], trunk[pair], tail[pair]
        if not (
            is_open[segments[0]]
            & is_open[segments[1]]
            & is_open[segments[2]]
            & (extra[pair] < room[pair])
        ):
            continue
        step = room[pair] - extra[pair]
        for segment in segments:
            for entry in range(start[segment], start[segment + 1]):
                if free[link[entry]] <= full[link[entry]]:
                    is_open[segment], step = False, 0.0
                elif free[link[entry]] < step * fraction[entry]:
                    step = free[link[entry]] / fraction[entry]
        if step == 0:
            continue
        if step > growth * (floor[pair] + extra[pair]):
            step = growth * (floor[pair] + extra[pair])
            unfinished[count] = pair
            count += 1
        extra[pair] += step
        for segment in segments:
            for entry in range(start[segment], start[segment + 1]):
                free[link[entry]] -= step * fraction[entry]
    return unfinished[:count]
