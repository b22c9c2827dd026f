"""Recorded traffic: a CSV time series by pair, or one flattened matrix a line."""

import math
from array import array
from pathlib import Path

import numpy as np

from fairhose.errors import InputError
from fairhose.fabric.demands import pair_of
from fairhose.fabric.keys import Keys, pair_keys
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Floats
from fairhose.formats.table import Table
from fairhose.formats.text import read_text
from fairhose.formats.units import MAX_MBPS
from fairhose.simulator.scenario.workloads import Series

MAX_MATRICES_MIB = 256


def load_series(path: Path, fabric: Fabric) -> tuple[Keys, Series]:
    """The pairs, sorted, and their rates. Rows may come in any order."""
    table = Table(path, ("time_s", "src", "dst", "demand_mbps"))
    vms, lines, numbers = array("i"), array("i"), array("d")
    for time_s, src, dst, demand in table:
        vms.extend(table.parsed(pair_of, fabric, src, dst))
        numbers.extend((table.amount(time_s, "time_s"), table.amount(demand, "demand_mbps")))
        if numbers[-1] > MAX_MBPS:
            raise table.error(f"demand_mbps {demand!r} is past the limit of {MAX_MBPS:g}")
        lines.append(table.line)
    if not lines:
        raise table.error("the file has no rows below its header")
    keys, pair = np.unique(pair_keys(*np.array(vms).reshape(-1, 2).T), return_inverse=True)
    when_s, mbps = np.array(numbers).reshape(-1, 2).T
    times_s, moment = np.unique(when_s, return_inverse=True)
    changes = pair_keys(pair, moment)
    order = np.argsort(changes, kind="stable")
    if len(repeats := np.flatnonzero(np.diff(changes[order]) == 0)):
        first, again = (lines[row] for row in order[repeats[0] : repeats[0] + 2])
        raise InputError(f"{path}:{again}: this pair and time are already on line {first}")
    return keys, Series(changes[order], mbps[order], times_s)


def load_matrices(path: Path) -> Floats:
    """[lines, n, n], in the file's own unit. What a node sends to itself is left out."""
    rows: list[Floats] = []
    for line, text in enumerate(read_text(path, MAX_MATRICES_MIB).splitlines(), 1):
        # A comma separates numbers only where nothing else does, so that 1,5 is never 1 and 5.
        cells = text.partition("#")[0].replace(";", " ").replace(", ", " ").split()
        cells = cells[0].strip(",").split(",") if len(cells) == 1 else cells
        if not any(cells):
            continue
        try:
            row = np.array(cells, float)
        except ValueError as error:
            raise InputError(f"{path}:{line}: {str(error)[:100]}") from None
        side = math.isqrt(len(row))
        if rows and len(row) != len(rows[0]):
            raise InputError(
                f"{path}:{line}: {len(row)} numbers; earlier lines have {len(rows[0])}"
            )
        if side < 2 or side**2 != len(row):
            raise InputError(f"{path}:{line}: {len(row)} numbers do not make a square matrix")
        if not ((row >= 0) & (row < 1e100)).all():
            raise InputError(f"{path}:{line}: a number is negative, too large or not a number")
        rows.append(row)
    if not rows:
        raise InputError(f"{path}:1: the file is empty; it needs one flattened matrix a line")
    side = math.isqrt(len(rows[0]))
    matrices = np.stack(rows).reshape(-1, side, side) * (1 - np.eye(side))
    if not matrices.any():
        raise InputError(f"{path}: no node sends anything to another")
    return matrices
