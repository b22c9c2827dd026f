"""The HTB classes that one VM has for its pairs, in use or spare.

The kernel changes a class in microseconds. To make or delete one it visits all the others, which
takes half a millisecond once a host has 20,000. So a class is never deleted, but waits for the
next pair, and classes are made a few at a time.
"""

import numpy as np

from fairhose.fabric.topology import Floats
from fairhose.proto.agent import Ids

NUMBERS = range(0x10, 0xFFFF)


class ClassPool:
    """Its classes are the first `size` of NUMBERS."""

    def __init__(self, used: Ids) -> None:
        self._free_at_s: Floats = np.zeros(int(used.max(initial=NUMBERS.start)) + 1)  # by number
        self._free_at_s[: NUMBERS.start] = self._free_at_s[used] = np.inf
        self.lacking = 0  # classes that the last update asked for in vain

    @property
    def size(self) -> int:
        return len(self._free_at_s) - NUMBERS.start

    def spare(self, now_s: float) -> Ids:
        return np.flatnonzero(self._free_at_s <= now_s).astype(np.uint64)

    def grow(self, most: int) -> Ids:
        """Adds some of the classes that are lacking, and returns them for the caller to make."""
        added = NUMBERS[self.size :][: min(self.lacking, most)]
        self._free_at_s = np.pad(self._free_at_s, (0, len(added)))
        self.lacking = self.lacking - len(added) if added else 0
        return np.array(added, np.uint64)

    def take(self, numbers: Ids) -> None:
        self._free_at_s[numbers] = np.inf

    def release(self, numbers: Ids, at_s: Floats) -> None:
        self._free_at_s[numbers] = at_s
