"""Runs scenarios at every combination of some values, on local processes or a Dask cluster."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from fairhose.errors import InputError
from fairhose.models.workers import run_jobs
from fairhose.simulator.comparison.runs import compared, regimes_of
from fairhose.simulator.comparison.summary import Figures, figures_of
from fairhose.simulator.scenario.files import load_scenario
from fairhose.simulator.scenario.model import Scenario

MAX_POINTS = 1000


@dataclass(frozen=True, eq=False)
class Point:
    """It holds the scenario and its traces, so that a worker needs none of the files."""

    scenario: Scenario
    values: tuple[str, ...]
    regimes: list[str]


def points_of(
    paths: Sequence[Path], varied: Mapping[str, Sequence[str]], compare: str | None
) -> list[Point]:
    """Every one is read and admitted before the first runs."""
    if (count := len(paths) * math.prod(map(len, varied.values()))) > MAX_POINTS:
        raise InputError(f"--vary: {count:,} combinations are past the limit of {MAX_POINTS:,}")
    points = []
    for path, values in product(paths, product(*varied.values())):
        origin = f"{path}: --vary" if len(paths) > 1 else "--vary"
        scenario = load_scenario(path, dict(zip(varied, values, strict=True)), origin)
        points.append(Point(scenario, values, regimes_of(scenario, compare)))
    return points


def swept(
    points: Sequence[Point], processes: int | None, scheduler: str | None
) -> Iterator[tuple[int, list[Figures]]]:
    """Each point's position and figures, as soon as it is done."""
    return run_jobs(_figures_at, points, processes=processes, scheduler=scheduler)


def _figures_at(point: Point) -> list[Figures]:
    return figures_of(list(compared(point.scenario, point.regimes)))
