"""Hash tables of 64-bit keys for compiled loops, where sorting the keys would take too long.

A table holds rows of an array of keys, each plus one, so that 0 is an empty slot.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fairhose.fabric.keys import Keys

Slots = NDArray[np.uint32]

_SCRAMBLER = 0x61C8864680B583EB  # from the golden ratio, as in Fibonacci hashing


@njit(cache=True, nogil=True)
def new_table(most_keys: int) -> Slots:
    slots = 2
    while slots < 2 * most_keys:
        slots *= 2
    return np.zeros(slots, np.uint32)


@njit(inline="always")
def slot_of(table: Slots, keys: Keys, key: int) -> np.uint64:
    """The slot that holds the row of `key` in `keys`, or else the empty one where it belongs."""
    slots = np.uint64(len(table))
    slot = (np.uint64(key * _SCRAMBLER) >> np.uint64(32)) * slots >> np.uint64(32)
    while table[slot] and keys[table[slot] - np.uint32(1)] != key:
        slot = (slot + np.uint64(1)) & (slots - np.uint64(1))
    return slot


@njit(cache=True, nogil=True)
def number_keys(keys: Keys) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Numbers distinct keys in order of appearance. Also returns where each first appears."""
    table, distinct = new_table(len(keys)), np.empty_like(keys)
    number, first, count = np.empty_like(keys), np.empty_like(keys), 0
    for at in range(len(keys)):
        slot = slot_of(table, distinct, keys[at])
        if not table[slot]:
            distinct[count], first[count] = keys[at], at
            count += 1
            table[slot] = count
        number[at] = table[slot] - 1
    return number, first[:count]
