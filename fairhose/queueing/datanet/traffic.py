"""A line of traffic.txt or simulationResults.txt: one cell for each ordered pair of nodes."""

from dataclasses import dataclass

import numpy as np

from fairhose.errors import InputError
from fairhose.queueing.network import Floats, Source

# By arrival code: the source, and how many parameters follow the code.
ARRIVALS = {0: (Source.POISSON, 3), 1: (Source.CONSTANT, 2), 4: (Source.ON_OFF, 5)}
_UNSUPPORTED = {2: "uniform", 3: "normal", 5: "Pareto burst"}
_UNIFORM_POINTS = 32
_GENERATED, _DROPPED, _DELAY = 1, 2, 3

Sizes = tuple[tuple[float, float], ...]  # (bits, odds)


@dataclass(frozen=True)
class DatanetFlow:
    src: int
    dst: int
    rate: float
    source: Source
    on: float
    off: float
    sizes: Sizes
    tos: int


def parse_traffic(line: str, nodes: int) -> list[DatanetFlow]:
    """The pairs that send, in the order of their cells."""
    demands = []
    for index, cell in enumerate(_cells(line, nodes, "traffic.txt")):
        src, dst = divmod(index, nodes)
        if src == dst or cell.startswith("-1"):
            continue
        try:
            demand = _demand(src, dst, cell)
        except InputError as error:
            raise InputError(f"traffic.txt, pair {src} to {dst}: {error}") from None
        except (ValueError, IndexError, OverflowError):
            cause = f"cannot read the flow {cell[:80]!r}"
            raise InputError(f"traffic.txt, pair {src} to {dst}: {cause}") from None
        if demand.rate:
            demands.append(demand)
    return demands


def parse_results(line: str, nodes: int, demands: list[DatanetFlow]) -> tuple[Floats, Floats]:
    """Each demand's mean delay and loss; nan where the file has none."""
    cells = _cells(line, nodes, "simulationResults.txt")
    delay, loss = np.full((2, len(demands)), np.nan)
    for i, demand in enumerate(demands):
        cell = cells[demand.src * nodes + demand.dst]
        try:
            values = [float(value) for value in cell.split(",")[: _DELAY + 1]]
            if 0 < values[_DELAY] < np.inf:
                delay[i] = values[_DELAY]
            if values[_GENERATED] > 0 and values[_DROPPED] >= 0:
                loss[i] = values[_DROPPED] / values[_GENERATED]
        except (ValueError, IndexError):
            place = f"simulationResults.txt, pair {demand.src} to {demand.dst}"
            raise InputError(f"{place}: cannot read {cell[:80]!r}") from None
    return delay, loss


def _cells(line: str, nodes: int, name: str) -> list[str]:
    body = line.partition("|")[2].removesuffix(";")
    if (count := body.count(";") + 1 if body else 0) != nodes * nodes:
        raise InputError(f"{name} has {count:,} cells, but {nodes} nodes need {nodes * nodes:,}")
    return body.split(";")


def _demand(src: int, dst: int, cell: str) -> DatanetFlow:
    if ":" in cell:
        raise InputError("unsupported traffic: several flows between one pair")
    code, *values = map(float, cell.split(",", 1000))
    if code not in ARRIVALS:
        kind = _UNSUPPORTED.get(int(code), "unknown")
        raise InputError(
            f"unsupported traffic: {kind} arrivals (code {code:g}); "
            "supported are Poisson (0), constant rate (1) and on/off (4)"
        )
    source, count = ARRIVALS[int(code)]
    rate, tos = values[0], values[-1]
    if not 0 <= rate < np.inf:
        raise InputError(f"the bit rate is {rate:g}")
    if tos != int(tos) or abs(tos) > 255:
        raise InputError(f"the ToS is {tos:g}")
    off, on = values[2:4] if source == Source.ON_OFF else (0.0, 0.0)
    sizes = _sizes(values[count], values[count + 1 : -1])
    return DatanetFlow(src, dst, rate, source, on, off, sizes, int(tos))


def _sizes(code: float, values: list[float]) -> Sizes:
    if code == 0:
        (size,) = values
        return ((size, 1.0),)
    if code == 1:
        _, low, high = values
        middles = (np.arange(_UNIFORM_POINTS) + 0.5) / _UNIFORM_POINTS
        return tuple((low + (high - low) * middle, 1.0) for middle in middles.tolist())
    if code == 2:
        mean, first, second = values
        odds = (second - mean) / (second - first) if first != second else 0.5
        return ((first, odds), (second, 1 - odds))
    if code == 3:
        if len(values) != 2 + 2 * values[1]:
            raise InputError(f"the size table should have {values[1]:g} sizes with their odds")
        return tuple(zip(values[2::2], values[3::2], strict=True))
    raise InputError(f"unsupported traffic: packet size code {code:g}")
