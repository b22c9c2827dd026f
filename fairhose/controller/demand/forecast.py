"""The demand predictor: each pair's rate in the next interval.

Smooth traffic is best predicted by its last value, and noisy traffic by a long mean. So each pair
has three moving means, and its forecast is the one that has lately missed by least.
"""

from dataclasses import dataclass

import numpy as np

from fairhose.fabric.topology import Flags, Floats

# These were chosen on the first halves of the Facebook and GEANT traces.
_MEMORIES = np.array([[1.0], [6.0], [40.0]])  # in intervals
_ERROR_MEMORY = 20.0
# A longer mean must do clearly better, so that a steady sender's step is followed at once.
_HANDICAPS = np.array([[1.0], [1.02], [1.04]])


@dataclass(frozen=True, eq=False)
class Forecast:
    """A new pair is all zeros."""

    means: Floats  # [memories, pairs]
    errors: Floats  # [memories, pairs]: by how much each mean has lately missed
    age: Floats  # [pairs]: the intervals that were measured

    @classmethod
    def blank(cls, pairs: int) -> "Forecast":
        shape = len(_MEMORIES), pairs
        return cls(np.zeros(shape), np.zeros(shape), np.zeros(pairs))

    @property
    def mbps(self) -> Floats:
        best = (self.errors * _HANDICAPS).argmin(axis=0)
        return self.means[best, np.arange(len(best))]

    @property
    def error_mbps(self) -> Floats:
        """By how much the forecast has lately missed, on average."""
        return self.errors.min(axis=0) / (
            1 - (1 - 1 / _ERROR_MEMORY) ** np.maximum(self.age - 1, 1)
        )

    def __getitem__(self, chosen: np.ndarray) -> "Forecast":
        return Forecast(self.means[:, chosen], self.errors[:, chosen], self.age[chosen])

    def spread_to(self, row: np.ndarray, found: Flags) -> "Forecast":
        """For another table of pairs, given where `find` placed them in this one."""
        if not found.any():
            return Forecast.blank(len(row))
        return Forecast(*(column.take(row, axis=-1) * found for column in vars(self).values()))

    def after(self, mbps: Floats, measured: Flags | bool = True) -> "Forecast":
        miss = (mbps - self.means) * measured
        weight = measured / np.minimum(_MEMORIES, self.age + 1)
        means = (1 - weight) * self.means + weight * mbps
        errors = (
            self.errors + (np.abs(miss) - self.errors) * (measured & (self.age > 0)) / _ERROR_MEMORY
        )
        return Forecast(means, errors, self.age + measured)
