"""The demand predictor: each pair's rate in the next interval, and how far it may stray.

Data-centre pairs scatter widely around a level that holds for minutes and then jumps. So the
forecast is a long mean whose memory is cut short once its errors lean to one side. It works on
the square roots of rates, where bursts weigh less and the scatter is about symmetric.
"""

from dataclasses import dataclass, replace

import numpy as np

from fairhose.fabric.topology import Flags, Floats

_LEAST_SCATTER = 0.01  # of the level, so that a steady sender's jitter is not taken for a jump
_OUTLIER = 3.0  # in scatters: a larger error widens the scatter no further
_TRUSTED_AGE = 3  # errors seen before any of them is called an outlier
_COLUMNS = 6


@dataclass(frozen=True)
class Tuning:
    """The defaults were fitted to the first half of the Facebook pod trace."""

    memory: float = 32.0  # the most intervals that the mean covers
    lean_gain: float = 0.1
    jump_from: float = 0.4  # the lean, in scatters, at which the memory begins to shrink
    jump_span: float = 1.1  # and how much further it is gone
    scatter_gain: float = 0.04  # 0 takes every pair for steady


FITTED = Tuning()


@dataclass(frozen=True, eq=False)
class Forecast:
    """`table` is [6, pairs]: level, scatter, lean, memory, age and mean. A new pair is zeros."""

    table: Floats
    tuning: Tuning = FITTED

    @classmethod
    def blank(cls, pairs: int, tuning: Tuning = FITTED) -> "Forecast":
        return cls(np.zeros((_COLUMNS, pairs)), tuning)

    @property
    def age(self) -> Floats:
        """The intervals that were measured."""
        return self.table[4]

    @property
    def mean_mbps(self) -> Floats:
        """Bursts put it above the likeliest rate."""
        return self.table[5]

    def mbps(self, scatters: float = 0.0) -> Floats:
        """The likeliest rate, or one that many mean absolute errors from it."""
        level, scatter = self.table[:2]
        return np.maximum(level + scatters * scatter, 0) ** 2

    def __getitem__(self, chosen: np.ndarray) -> "Forecast":
        return replace(self, table=self.table[:, chosen])

    def spread_to(self, row: np.ndarray, found: Flags) -> "Forecast":
        """For another table of pairs, given where `find` placed them in this one."""
        if not found.any():
            return Forecast.blank(len(row), self.tuning)
        return replace(self, table=self.table.take(row, axis=1) * found)

    def forgetting(self, pairs: Flags) -> "Forecast":
        return replace(self, table=self.table * ~pairs) if pairs.any() else self

    def after(self, sent_mbps: Floats, measured: Flags | bool = True) -> "Forecast":
        level, scatter, lean, memory, age, mean = self.table
        tuning, error = self.tuning, np.sqrt(sent_mbps) - level
        usual = np.maximum(scatter, _LEAST_SCATTER * level + 1e-9)
        lean = lean + tuning.lean_gain * (error - lean)
        jump = np.minimum((np.abs(lean) / usual - tuning.jump_from) / tuning.jump_span, 1)
        gain = np.maximum(1 / np.minimum(memory + 1, tuning.memory), jump)

        miss = np.minimum(np.abs(error), np.where(age < _TRUSTED_AGE, np.inf, _OUTLIER * usual))
        weight = np.maximum(tuning.scatter_gain, 1 / np.maximum(age, 1)) * (age > 0)
        weight *= tuning.scatter_gain > 0
        columns = [
            level + gain * error,
            scatter + weight * (miss - scatter),
            lean * (1 - gain),
            1 / gain,
            age + 1,
            mean + gain * (sent_mbps - mean),
        ]
        table = np.stack(columns)
        np.copyto(table, self.table, where=np.logical_not(measured))
        return replace(self, table=table)
