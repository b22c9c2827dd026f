"""The page that compares the runs of one scenario."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from fairhose.fabric.topology import Floats
from fairhose.reports import pages
from fairhose.reports.charts import Chart, Line, Mark, highest
from fairhose.reports.heat_map import heat_maps
from fairhose.simulator.comparison import summary
from fairhose.simulator.record import Record
from fairhose.simulator.scenario.model import Scenario

# A regime has the same colour in every report: the one at its place here.
_COLOURS = ("gnn", "lp", "prices", "greedy", "static", "none", "lp-highs", "oracle", "gperfisol")
_MOST_KINDS = 8
_MOST_MOMENTS = 12


def page(scenario: Scenario, records: Sequence[Record]) -> str:
    moments = _moments(scenario)
    marks = [Mark(at_s, str(number)) for number, at_s in enumerate(moments, 1)]
    kinds, labels = _kinds(scenario, records), map(summary.label, records)
    return pages.render(
        "scenario.html",
        scenario=scenario,
        pairs=len(scenario.offers().keys),
        runs=list(zip(labels, records, summary.figures_of(records), strict=True)),
        colours=_COLOURS,
        moments=moments,
        charts=_over_time(scenario, records, marks),
        tenant_charts=_by_tenant(scenario, records, kinds, marks),
        all_kinds=len(kinds) == len(set(scenario.kinds)),
        agreement=summary.agreement(scenario, records),
        heat_maps=heat_maps(scenario, records),
    )


def _moments(scenario: Scenario) -> dict[float, list[str]]:
    """The first few times at which something happens, and what."""
    happenings = [(event.at_s, str(event)) for event in scenario.events]
    for w in scenario.workloads:
        happenings += [(w.start_s, f"{w.name} starts"), (w.stop_s, f"{w.name} stops")]
    times_s = sorted({at_s for at_s, _ in happenings if 0 < at_s < scenario.duration_s})
    return {t: [what for at_s, what in happenings if at_s == t] for t in times_s[:_MOST_MOMENTS]}


def _over_time(scenario: Scenario, records: Sequence[Record], marks: list[Mark]) -> list[Chart]:
    oracle = summary.oracle_among(records)
    shown = [record for record in records if record.mode == "simulated"]
    unit, mbps = _rate_unit(highest(oracle.tenants["throughput_mbps"].sum(axis=1)))
    measures: list[tuple[str, str, Callable[[Record], Floats]]] = [
        ("Guarantee shortfall", "% of active VMs", lambda r: 100 * summary.shortfall_share(r)),
        ("Throughput", unit, lambda r: r.tenants["throughput_mbps"].sum(axis=1) / mbps),
        ("Fairness", "Jain's index against the oracle", lambda r: summary.fairness(r, oracle)),
        ("Busiest link", "% in use", lambda r: 100 * summary.busiest_link(r)),
        ("Delay", "ms one way, mean over tenants", summary.delay_ms),
        ("Full links", "those over 99% in use", lambda r: (r.utilisation > 0.99).sum(axis=1) * 1.0),
    ]

    def line(record: Record, values: Floats) -> Line:
        colour = _COLOURS.index(record.regime)
        return Line(record.regime, values, colour, "dashed" if record is oracle else "solid")

    return [
        Chart(title, scale, scenario.duration_s, [line(r, measure(r)) for r in shown], marks)
        for title, scale, measure in measures
    ]


def _kinds(scenario: Scenario, records: Sequence[Record]) -> dict[str, np.ndarray]:
    """The tenants that the oracle serves best, with copies together: their labels and columns."""
    kinds, counts = np.array(scenario.kinds), Counter(scenario.kinds)
    carried = summary.oracle_among(records).tenants["throughput_mbps"].sum(axis=0)
    busiest = sorted(counts, key=lambda kind: -carried[kinds == kind].sum())[:_MOST_KINDS]
    names = {kind: f"{kind} ({n} tenants)" if n > 1 else kind for kind, n in counts.items()}
    return {names[kind]: kinds == kind for kind in counts if kind in busiest}


def _by_tenant(
    scenario: Scenario, records: Sequence[Record], kinds: dict[str, np.ndarray], marks: list[Mark]
) -> list[Chart]:
    def rates(record: Record, column: str) -> list[Floats]:
        return [record.tenants[column][:, chosen].sum(axis=1) for chosen in kinds.values()]

    carried = {summary.label(record): rates(record, "throughput_mbps") for record in records}
    reach = highest(list(carried.values()))
    unit, mbps = _rate_unit(reach)
    owed = rates(records[0], "guaranteed_mbps")
    charts = []
    for title, series in carried.items():
        lines = [Line("", each / mbps, n, "dashed") for n, each in enumerate(owed)]
        lines += [Line(name, series[n] / mbps, n) for n, name in enumerate(kinds)]
        charts.append(Chart(title, unit, scenario.duration_s, lines, marks, reach=reach / mbps))
    return charts


def _rate_unit(highest_mbps: float) -> tuple[str, float]:
    return ("Gbit/s", 1e3) if highest_mbps >= 2e3 else ("Mbit/s", 1.0)
