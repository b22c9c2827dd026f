"""The demand predictor: each pair's rate in the next interval.

Smooth traffic is best predicted by its last value, and noisy traffic by a long mean. So each pair
has three moving means, and its forecast is the one that has lately missed by least.
"""

from dataclasses import dataclass

import numpy as np

from fairhose.fabric.topology import Flags, Floats

# These were chosen on the first halves of the Facebook and GEANT traces.
_MEMORIES = 1.0, 6.0, 40.0  # in intervals
_ERROR_MEMORY = 20.0
# A longer mean must do clearly better, so that a steady sender's step is followed at once.
_HANDICAPS = 1.0, 1.02, 1.04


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
        mbps, least = self.means[0], self.errors[0] * _HANDICAPS[0]
        for mean, error, handicap in zip(
            self.means[1:], self.errors[1:], _HANDICAPS[1:], strict=True
        ):
            missed = error * handicap
            mbps, least = np.where(missed < least, mean, mbps), np.minimum(missed, least)
        return mbps

    @property
    def error_mbps(self) -> Floats:
        """By how much the forecast has lately missed, on average."""
        compared = np.maximum(self.age - 1, 1)
        return self.errors.min(axis=0) / (1 - np.exp(np.log1p(-1 / _ERROR_MEMORY) * compared))

    def __getitem__(self, chosen: np.ndarray) -> "Forecast":
        rows = np.arange(len(self.age))[chosen]
        return Forecast(*(column.take(rows, axis=-1) for column in vars(self).values()))

    def spread_to(self, row: np.ndarray, found: Flags) -> "Forecast":
        """For another table of pairs, given where `find` placed them in this one."""
        if not found.any():
            return Forecast.blank(len(row))
        return Forecast(*(column.take(row, axis=-1) * found for column in vars(self).values()))

    def after(self, mbps: Floats, measured: Flags | bool = True) -> "Forecast":
        means, errors = np.empty_like(self.means), np.empty_like(self.errors)
        youth = measured / (self.age + 1)  # a young mean weighs all its values alike
        error_weight = (measured & (self.age > 0)) / _ERROR_MEMORY
        for row, memory in enumerate(_MEMORIES):  # a row at a time stays in the processor's cache
            mean, error = self.means[row], self.errors[row]
            weight = np.maximum(youth, measured / memory)
            means[row] = (1 - weight) * mean + weight * mbps
            errors[row] = error + (np.abs(mbps - mean) - error) * error_weight
        return Forecast(means, errors, self.age + measured)
