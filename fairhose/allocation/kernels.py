"""Compiled passes between pairs and links. They know `Paths`, and nothing of any topology.

A pass goes through segments: links to segments to pairs on the way out, and back on the way in.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from fairhose.fabric.paths import Paths
from fairhose.fabric.topology import Flags, Floats

kernel = njit(cache=True, nogil=True, error_model="numpy")


@njit(inline="always")
def in_turn(turn: int, pairs: int) -> np.uint64:
    """Pairs from the first and the second half in turn.

    Neighbours tend to share a sender, and each addition to its sum would wait for the last.
    """
    return np.uint64((turn >> 1) + (turn & 1) * ((pairs + 1) >> 1))


@intrinsic
def add_on_path(typing: Any, sums: Any, head: Any, trunk: Any, tail: Any, values: Any) -> Any:
    """Adds four values to the rows of `sums` [segments, 4] that a pair's segments name.

    Numba would add them one by one. As one vector, four sums cost as much as one.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, head, trunk, tail, values = arguments
        row_type = ir.VectorType(ir.DoubleType(), 4)
        data = context.make_array(signature.args[0])(context, builder, array).data
        rows, addend = builder.bitcast(data, row_type.as_pointer()), ir.Constant(row_type, None)
        for lane in range(4):
            value = builder.extract_value(values, lane)
            addend = builder.insert_element(addend, value, ir.IntType(32)(lane))

        def add(segment: Any) -> None:
            row = builder.gep(rows, [builder.zext(segment, ir.IntType(64))])
            builder.store(builder.fadd(builder.load(row, align=8), addend), row, align=8)

        add(head)
        add(tail)
        with builder.if_then(builder.icmp_unsigned("!=", trunk, trunk.type(0))):
            add(trunk)

    segment, row = types.uint32, types.UniTuple(types.float64, 4)
    return types.void(types.float64[:, ::1], segment, segment, segment, row), generate


def new_sums(paths: Paths) -> Floats:
    """Zeros for `add_on_path`. NumPy asks for huge pages and a kernel does not."""
    sums = np.empty((len(paths.start) - 1, 4))
    sums.fill(0)
    return sums


@kernel
def link_sums(paths: Paths, sums: Floats) -> Floats:
    """[segments, 4] to [links, 4]. The last column is weighted by the fraction squared."""
    total = np.zeros((paths.links, 4))
    for entry in range(len(paths.link)):
        link, segment, fraction = paths.link[entry], paths.segment[entry], paths.fraction[entry]
        for column in range(3):
            total[link, column] += fraction * sums[segment, column]
        total[link, 3] += fraction * fraction * sums[segment, 3]
    return total


@kernel
def segment_sum(paths: Paths, per_link: Floats) -> Floats:
    total = np.zeros(len(paths.start) - 1)
    for entry in range(len(paths.link)):
        total[paths.segment[entry]] += paths.fraction[entry] * per_link[paths.link[entry]]
    return total


@kernel
def segment_min(paths: Paths, per_link: Floats, per_fraction: bool) -> Floats:
    least = np.full(len(paths.start) - 1, np.inf)
    for entry in range(len(paths.link)):
        value = per_link[paths.link[entry]]
        if per_fraction:
            value /= paths.fraction[entry]
        least[paths.segment[entry]] = min(least[paths.segment[entry]], value)
    return least


@kernel
def link_sum(paths: Paths, per_segment: Floats) -> Floats:
    total = np.zeros(paths.links)
    for entry in range(len(paths.link)):
        total[paths.link[entry]] += paths.fraction[entry] * per_segment[paths.segment[entry]]
    return total


@kernel
def link_load(paths: Paths, per_pair: Floats) -> Floats:
    """For each link, the sum over its pairs of value times fraction."""
    head, trunk, tail = paths.head, paths.trunk, paths.tail
    total = np.zeros(len(paths.start) - 1)
    for turn in range(len(head)):
        pair = in_turn(turn, len(head))
        total[head[pair]] += per_pair[pair]
        total[tail[pair]] += per_pair[pair]
        if trunk[pair]:
            total[trunk[pair]] += per_pair[pair]
    return link_sum(paths, total)


@kernel
def path_min(paths: Paths, per_link: Floats, per_fraction: bool) -> Floats:
    """For each pair, the least value on its links, each divided by its fraction if asked."""
    head, trunk, tail = paths.head, paths.trunk, paths.tail
    least = segment_min(paths, per_link, per_fraction)
    result = np.empty(len(head))
    for pair in range(len(head)):
        result[pair] = min(least[head[pair]], least[trunk[pair]], least[tail[pair]])
    return result


@kernel
def path_sum(paths: Paths, per_link: Floats) -> Floats:
    """For each pair, the sum over its links of value times fraction."""
    head, trunk, tail = paths.head, paths.trunk, paths.tail
    total = segment_sum(paths, per_link)
    result = np.empty(len(head))
    for pair in range(len(head)):
        result[pair] = total[head[pair]] + total[trunk[pair]] + total[tail[pair]]
    return result


@kernel
def restrict(paths: Paths, keep: Flags) -> Paths:
    """The same pairs and segments over the kept links alone, renumbered in order."""
    number, links = np.empty(paths.links, np.uint32), 0
    for old in range(paths.links):
        number[old] = links
        links += keep[old]
    size = len(paths.link)
    segment, link, fraction = np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(size)
    start, kept = np.zeros(len(paths.start), np.uint32), 0
    for entry in range(size):
        segment[kept], link[kept] = paths.segment[entry], number[paths.link[entry]]
        fraction[kept] = paths.fraction[entry]
        kept += keep[paths.link[entry]]
        start[paths.segment[entry] + 1] = kept
    for row in range(1, len(start)):
        start[row] = max(start[row], start[row - 1])
    return Paths(
        paths.head,
        paths.trunk,
        paths.tail,
        start,
        segment[:kept],
        link[:kept],
        fraction[:kept],
        links,
    )
