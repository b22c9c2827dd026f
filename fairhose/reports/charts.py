"""Charts over time. A page sets their titles and legends, as text that can wrap."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import ArrayLike

from fairhose.fabric.topology import Floats
from fairhose.reports.drawing import FAINT, TOOLTIP
from fairhose.simulator.comparison.summary import mean_along

WIDTH_INCHES = 480 / 72  # a point is then about a pixel in a column of the page
_MOST_POINTS = 300
_ROUND_STEPS = [1, 2, 5, 10]


@dataclass(frozen=True, eq=False)
class Line:
    label: str
    values: Floats  # the mean over each step; NaN leaves a gap
    colour: int
    style: Literal["solid", "area", "dashed"] = "solid"


@dataclass(frozen=True)
class Mark:
    """A labelled moment or level."""

    at: float
    label: str
    colour: str = FAINT  # or a line's, such as "C0"


@dataclass(frozen=True)
class Chart:
    title: str
    unit: str
    duration_s: float
    lines: Sequence[Line]
    moments: Sequence[Mark] = ()
    levels: Sequence[Mark] = ()
    reach: float = 0.0  # the axis goes at least this high, so that charts can share a scale

    def draw(self, figure: Figure) -> None:
        tops = [highest(line.values) for line in self.lines] + [mark.at for mark in self.levels]
        reach = (max([self.reach, *tops]) or 1) / 1.05  # a line may run a little above the axis
        ticks = MaxNLocator(5, steps=_ROUND_STEPS).tick_values(0, reach)
        figure.set_size_inches(WIDTH_INCHES, 230 / 72)
        axes = figure.add_axes((0.095, 0.11, 0.875, 0.79), frameon=False, yticks=ticks)
        axes.set(xlim=(0, self.duration_s), ylim=(0, ticks[-1]))
        axes.yaxis.set_major_formatter(EngFormatter(sep="") if ticks[-1] >= 1000 else "{x:g}")
        axes.xaxis.set(major_locator=MaxNLocator(8, steps=_ROUND_STEPS), major_formatter="{x:g} s")
        axes.xaxis.grid(False)
        for line in self.lines:
            values, colour = thinned(line.values), f"C{line.colour}"
            edges = np.linspace(0, self.duration_s, len(values) + 1)
            if line.style == "area":
                axes.stairs(np.nan_to_num(values), edges, fill=True, color=colour, alpha=0.12)
            stroke, width = ("--", 1.2) if line.style == "dashed" else ("-", 2)
            corners = edges.repeat(2)[1:-1], values.repeat(2)
            axes.plot(*corners, colour + stroke, lw=width, clip_on=False, gid=TOOLTIP + line.label)
        for mark in self.moments:
            axes.axvline(mark.at, ymax=1.03, color=mark.colour, ls=":", lw=1, clip_on=False)
            axes.text(mark.at, 1.055 * ticks[-1], mark.label, color=mark.colour, ha="center")
        for mark in self.levels:
            axes.axhline(mark.at, color=mark.colour, ls=":", lw=1, clip_on=False)
            beside = mark.at + ticks[-1] * (-0.07 if mark.at > ticks[-1] / 3 else 0.03)
            axes.text(self.duration_s / 2, beside, mark.label, color=mark.colour, ha="center")


def highest(values: ArrayLike) -> float:
    return float(np.nan_to_num(np.asarray(values)).max(initial=0))


def thinned(values: np.ndarray) -> np.ndarray:
    """No more rows than a figure can show, each the mean of the known values in a run of them."""
    rows = min(len(values), _MOST_POINTS)
    starts = np.arange(rows) * len(values) // rows
    return np.array([mean_along(run, 0) for run in np.split(values, starts[1:])])
