"""Charging the physical links for what they carry beyond a pair's rate, such as its framing.

A pair with an overhead of 0.2 loads each physical link by 1.2 times its rate. Its VMs' minimums and
maximums count its rate alone. The charge is in the paths' fractions, so every solver heeds it.
"""

import numpy as np
from numpy.typing import NDArray

from fairhose.allocation import kernels
from fairhose.allocation.kernels import kernel
from fairhose.errors import InputError
from fairhose.fabric.hashing import number_keys
from fairhose.fabric.paths import MAX_TRUNK_SHARES, Numbers, Paths
from fairhose.fabric.topology import Floats

MAX_OVERHEAD = 5.0
STEP = 0.01  # overheads are rounded to this, so that pairs still share segments

_STEPS = round(MAX_OVERHEAD / STEP) + 1


def rounded(overhead: Floats) -> Floats:
    return np.rint(overhead / STEP) * STEP


def charged_paths(paths: Paths, overhead: Floats, first_physical: int) -> Paths:
    """Pairs with an overhead get copies of their segments, with larger fractions."""
    parts, original, step = _renumbered(paths, overhead)
    entries = int(paths.start[original + 1].sum() - paths.start[original].sum())
    if entries > MAX_TRUNK_SHARES:
        raise InputError(
            f"overhead: its different values need {entries:,} further links on paths, "
            f"which is past the limit of {MAX_TRUNK_SHARES:,}"
        )
    factor, (head, trunk, tail) = 1 + STEP * step, parts
    start, segment, link, fraction = _with_copies(paths, original, factor, entries, first_physical)
    return Paths(head, trunk, tail, start, segment, link, fraction, paths.links)


def with_room_for_overhead(
    paths: Paths, mbps: Floats, overhead: Floats, free: Floats, first_physical: int
) -> Floats:
    """What is left of rates that have their place on uncharged `paths`, once overhead counts.

    Overhead goes into what is `free` beside them. A pair gives up rate for the part of its own
    that does not fit there, so no pair loses by another's. If all fits, returns `mbps` itself.
    """
    load = kernels.link_load(paths, mbps * overhead)
    load[:first_physical] = 0
    if (load <= free).all():
        return mbps
    fits = np.divide(free, load, out=np.ones(len(load)), where=load > free)
    return mbps * ((1 + overhead * kernels.path_min(paths, fits, False)) / (1 + overhead))


@kernel
def _renumbered(
    paths: Paths, overhead: Floats
) -> tuple[Numbers, NDArray[np.int64], NDArray[np.int64]]:
    """The pairs' heads, trunks and tails. For each new segment, its original and its steps."""
    parts, charged = np.stack((paths.head, paths.trunk, paths.tail)), np.flatnonzero(overhead)
    keys, copies = np.empty(len(charged), np.int64), np.empty(0, np.int64)
    for part in parts:
        for at, pair in enumerate(charged):
            keys[at] = np.int64(part[pair]) * _STEPS + round(overhead[pair] / STEP)
        number, first = number_keys(keys)
        for at, pair in enumerate(charged):
            if part[pair]:
                part[pair] = len(paths.start) - 1 + len(copies) + number[at]
        copies = np.concatenate((copies, keys[first]))
    return parts, copies // _STEPS, copies % _STEPS


@kernel
def _with_copies(
    paths: Paths, original: NDArray[np.int64], factor: Floats, entries: int, first_physical: int
) -> tuple[Numbers, Numbers, Numbers, Floats]:
    """The rows of `paths`, and then the copies, which have so many `entries` in all."""
    segments, at = len(paths.start) - 1, len(paths.link)
    start = np.empty(segments + len(original) + 1, np.uint32)
    segment, link = np.empty(at + entries, np.uint32), np.empty(at + entries, np.uint32)
    fraction = np.empty(at + entries)
    start[: segments + 1], fraction[:at] = paths.start, paths.fraction
    segment[:at], link[:at] = paths.segment, paths.link
    for copy, row in enumerate(original):
        for entry in range(paths.start[row], paths.start[row + 1]):
            segment[at], link[at] = segments + copy, paths.link[entry]
            fraction[at] = paths.fraction[entry] * (
                factor[copy] if link[at] >= first_physical else 1
            )
            at += 1
        start[segments + copy + 1] = at
    return start, segment, link, fraction
