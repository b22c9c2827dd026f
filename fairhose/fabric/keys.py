"""Ordered pairs as sorted 64-bit keys, so that tables of them join without a Python loop."""

import numpy as np
from numpy.typing import NDArray

from fairhose.fabric.topology import Flags, Indices

Keys = NDArray[np.int64]


def pair_keys(src: NDArray[np.integer], dst: NDArray[np.integer]) -> Keys:
    return src.astype(np.int64) << 32 | dst


def ends(keys: Keys) -> tuple[Indices, Indices]:
    return (keys >> 32).astype(np.int32), (keys & 0xFFFFFFFF).astype(np.int32)


def find(table: NDArray[np.integer], keys: NDArray[np.integer]) -> tuple[NDArray[np.intp], Flags]:
    """Where each key stands in a sorted table, and whether it is there at all."""
    if not len(table):
        return np.zeros(len(keys), np.intp), np.zeros(len(keys), bool)
    if len(table) == len(keys) and (same := table == keys).all():  # as in most intervals
        return np.arange(len(keys)), same
    row = np.minimum(table.searchsorted(keys), len(table) - 1)
    return row, table[row] == keys


def take(column: NDArray, row: NDArray[np.intp], found: Flags, default: object) -> NDArray:
    """The rows that `find` returned, with `default` for the keys that were not there."""
    if not len(column):
        return np.full(len(row), default, column.dtype)
    taken = column.take(row, axis=0)
    return taken if found.all() else np.where(found, taken, default)  # type: ignore[call-overload]


def merged(*tables: NDArray[np.integer]) -> NDArray:
    """The sorted union. A stable sort joins runs that are already sorted in linear time."""
    return _without_repeats(np.sort(np.concatenate(tables), kind="stable"))


def distinct(keys: Keys) -> Keys:
    """Sorted, from keys in any order."""
    return _without_repeats(np.sort(keys))


def _without_repeats(keys: NDArray) -> NDArray:
    return keys.compress(np.concatenate([[True], keys[1:] != keys[:-1]])) if len(keys) else keys
