"""The geometry of the reports' charts. `templates/charts.html` draws them as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fairhose.fabric.topology import Floats

MOST_POINTS = 300


@dataclass(frozen=True, eq=False)
class Line:
    label: str
    values: Floats  # one for each step; NaN leaves a gap
    colour: int
    style: Literal["solid", "area", "dashed"] = "solid"


@dataclass(frozen=True)
class Mark:
    """A labelled moment or level."""

    at: float
    label: str
    colour: int | None = None


@dataclass(frozen=True)
class Chart:
    title: str
    unit: str
    duration_s: float
    lines: Sequence[Line]
    moments: Sequence[Mark] = ()
    levels: Sequence[Mark] = ()
    reach: float = 0.0  # the axis goes at least this high, so that charts can share a scale

    width, height = 480, 230
    left, right, top, bottom = 46, 470, 22, 204

    @property
    def y_ticks(self) -> list[float]:
        tops = [highest(line.values) for line in self.lines] + [mark.at for mark in self.levels]
        return ticks(max([self.reach, *tops]) or 1.0)

    @property
    def x_ticks(self) -> list[float]:
        return [tick for tick in ticks(1.05 * self.duration_s, 8) if tick <= self.duration_s]

    def x(self, time_s: float) -> float:
        return round(self.left + (self.right - self.left) * time_s / self.duration_s, 1)

    def y(self, value: float) -> float:
        return round(self.bottom - (self.bottom - self.top) * value / self.y_ticks[-1], 1)

    def path(self, line: Line, closed: bool = False) -> str:
        """Each value is drawn level across its step, since it is a mean over that step."""
        values = thinned(line.values, MOST_POINTS)
        edges = [self.x(t) for t in np.linspace(0, self.duration_s, len(values) + 1).tolist()]
        ys = self.bottom - (self.bottom - self.top) * values / self.y_ticks[-1]
        parts, drawing = [], closed
        for step, y in enumerate(np.nan_to_num(ys, nan=self.bottom) if closed else ys):
            if not math.isnan(y):
                parts.append(f"V{y:.1f}" if drawing else f"M{edges[step]} {y:.1f}")
                parts.append(f"H{edges[step + 1]}")
            drawing = not math.isnan(y)
        path = "".join(parts)
        return f"M{self.left} {self.bottom}{path}V{self.bottom}Z" if closed else path


def highest(values: Floats) -> float:
    return float(np.nan_to_num(values).max(initial=0))


def ticks(reach: float, most: int = 5) -> list[float]:
    """Round numbers from zero to `reach` or near it."""
    reach /= 1.05  # a line may run a little above the last tick
    power = 10 ** math.floor(math.log10(reach / most))
    step = next(power * m for m in (1, 2, 5, 10, 20) if power * m * most >= reach)
    return [step * n for n in range(math.ceil(reach / step) + 1)]


def thinned(values: np.ndarray, most: int) -> np.ndarray:
    """At most `most` rows, each the mean of the known values in a run of them."""
    if len(values) <= most:
        return values
    starts = np.arange(most) * len(values) // most
    total = np.add.reduceat(np.nan_to_num(values), starts)
    known = np.add.reduceat(~np.isnan(values), starts, dtype=int)
    return np.divide(total, known, out=np.full(total.shape, np.nan), where=known > 0)
