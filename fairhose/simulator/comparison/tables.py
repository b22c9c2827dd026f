"""A comparison as tidy CSV: one observation a row, and an empty cell for what is unknown."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from itertools import islice
from typing import Any

from fairhose.errors import InputError
from fairhose.formats.document import unknown
from fairhose.formats.table import csv_text
from fairhose.simulator.comparison.summary import Figures, figures_of
from fairhose.simulator.links import link_names
from fairhose.simulator.record import TENANT_COLUMNS, Record
from fairhose.simulator.scenario.model import Scenario

FIGURE_COLUMNS = tuple(column.name for column in fields(Figures))
TABLES = ("summary.csv", "tenants.csv", "links.csv", "decisions.csv")

_WHEN = ("regime", "mode", "time_s")
_DECISION = ("change", "cause", "verdict", "reason")

Row = Sequence[object]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The runs of one scenario, as the four tables that `fairhose simulate` writes."""

    scenario: Scenario
    records: Sequence[Record]

    def table(self, name: str = "summary") -> list[dict[str, Any]]:
        """The rows of `summary`, `tenants`, `links` or `decisions`. An unknown figure is NaN."""
        tables = self._tables()
        if name not in tables:
            raise InputError(unknown("table", name, tables))
        heads, rows = tables[name]
        return [dict(zip(heads, row, strict=True)) for row in rows]

    def csv_files(self) -> dict[str, Iterator[str]]:
        """Each table's text, in parts, by the name of its file."""
        return {f"{name}.csv": as_csv(*table) for name, table in self._tables().items()}

    def _tables(self) -> dict[str, tuple[Sequence[str], Iterable[Row]]]:
        scenario, records = self.scenario, self.records
        decisions = (
            (record.regime, record.mode, each["clock_s"], *(each[key] for key in _DECISION))
            for record in records
            for each in record.decisions
        )
        return {
            "summary": (FIGURE_COLUMNS, _summary(records)),
            "tenants": ((*_WHEN, "tenant", *TENANT_COLUMNS), _tenants(scenario, records)),
            "links": ((*_WHEN, "from", "to", "utilisation"), _links(scenario, records)),
            "decisions": ((*_WHEN, *_DECISION), decisions),
        }


def as_csv(heads: Row, rows: Iterable[Row]) -> Iterator[str]:
    waiting, batch = iter(rows), [heads]
    while batch:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in batch)
        yield text.getvalue()
        batch = list(islice(waiting, 10_000))


def _cell(value: object) -> object:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{round(value, 6):.10g}"
    return csv_text(value) if isinstance(value, str) else value


def _summary(records: Sequence[Record]) -> Iterator[Row]:
    yield from map(astuple, figures_of(records))


def _tenants(scenario: Scenario, records: Sequence[Record]) -> Iterator[Row]:
    names = [tenant.name for tenant in scenario.fabric.tenants]
    for record in records:
        for step in range(scenario.steps):
            columns = (record.tenants[column][step].tolist() for column in TENANT_COLUMNS)
            for row in zip(names, *columns, strict=True):
                yield record.regime, record.mode, step * record.step_s, *row


def _links(scenario: Scenario, records: Sequence[Record]) -> Iterator[Row]:
    names = link_names(scenario.fabric)
    for record in records:
        for step, shares in enumerate(record.utilisation):
            for ends, share in zip(names, shares.tolist(), strict=True):
                yield record.regime, record.mode, step * record.step_s, *ends, share
