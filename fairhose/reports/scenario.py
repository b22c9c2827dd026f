"""The page that compares the runs of one scenario."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from fairhose.fabric.topology import Floats
from fairhose.reports import heat_map, pages
from fairhose.reports.charts import Chart, Line, Mark, highest
from fairhose.simulator.comparison import summary as figures
from fairhose.simulator.comparison.summary import label
from fairhose.simulator.record import Record
from fairhose.simulator.scenario.model import Scenario

MEANINGS = {
    "none": "No isolation: senders and queues decide.",
    "static": "Each VM is held to its minimum, whatever the others do.",
    "gnn": "fairhose as shipped: link prices from the learned rule.",
    "prices": "The same loop with a fixed price rule, and no learning.",
    "greedy": "The same loop with one greedy pass over the pairs.",
    "lp": "The same loop with the linear programme, solved by CBC.",
    "lp-highs": "The same loop with the linear programme, solved by HiGHS.",
    "gperfisol": "The same loop with the gPerfIsol paper's classifier.",
    "oracle": "Knows the true demand in advance, and keeps no headroom.",
}

_COLOURS = {"none": 5, "static": 4, "gnn": 0, "prices": 2, "lp": 1, "oracle": 7}
_MOST_KINDS = 8
_MOST_MOMENTS = 12
_MOST_DECISIONS = 30


def page(scenario: Scenario, records: Sequence[Record]) -> str:
    moments = _moments(scenario)
    marks = [Mark(at_s, str(number)) for number, (at_s, _) in enumerate(moments, 1)]
    heat = heat_map.HeatMap.of(scenario, records)
    kinds = _kinds(scenario, records)
    return pages.render(
        "scenario.html",
        scenario=scenario,
        pairs=len(scenario.offers().keys),
        runs=list(zip(map(label, records), records, figures.figures_of(records), strict=True)),
        colours=_colours(records),
        meanings=MEANINGS,
        moments=moments,
        charts=_over_time(scenario, records, marks),
        tenant_charts=_by_tenant(scenario, records, kinds, marks),
        all_kinds=len(kinds) == len(set(scenario.kinds)),
        agreement=figures.agreement(scenario, records),
        heat=heat,
        shades=heat_map.SHADES,
        down=heat_map.DOWN,
        most_decisions=_MOST_DECISIONS,
    )


def _moments(scenario: Scenario) -> list[tuple[float, str]]:
    """The first few times at which something happens, and what."""
    happenings = [(event.at_s, str(event)) for event in scenario.events]
    for workload in scenario.workloads:
        happenings += [
            (workload.start_s, f"{workload.name} starts"),
            (workload.stop_s, f"{workload.name} stops"),
        ]
    times_s = sorted({at_s for at_s, _ in happenings if 0 < at_s < scenario.duration_s})
    moments = []
    for time_s in times_s[:_MOST_MOMENTS]:
        what = [text for at_s, text in happenings if at_s == time_s]
        more = f" and {len(what) - 3} more" if len(what) > 3 else ""
        moments.append((time_s, ", ".join(what[:3]) + more))
    return moments


def _colours(records: Sequence[Record]) -> dict[str, int]:
    """The usual regimes look the same in every report."""
    usual = {r.regime: _COLOURS[r.regime] for r in records if r.regime in _COLOURS}
    others = dict.fromkeys(r.regime for r in records if r.regime not in _COLOURS)
    return usual | dict(zip(others, (3, 6, 8), strict=False))


def _over_time(scenario: Scenario, records: Sequence[Record], marks: list[Mark]) -> list[Chart]:
    oracle, colours = figures.oracle_among(records), _colours(records)
    shown = [record for record in records if record.mode == "simulated"]
    unit, mbps = _rate_unit(highest(oracle.tenants["throughput_mbps"].sum(axis=1)))
    measures: list[tuple[str, str, Callable[[Record], Floats]]] = [
        ("Guarantee shortfall", "% of active VMs", lambda r: 100 * figures.shortfall_share(r)),
        ("Throughput", unit, lambda r: r.tenants["throughput_mbps"].sum(axis=1) / mbps),
        ("Fairness", "Jain's index against the oracle", lambda r: figures.fairness(r, oracle)),
        ("Busiest link", "% in use", lambda r: 100 * figures.busiest_link(r)),
        ("Delay", "ms one way, mean over tenants", figures.delay_ms),
        ("Full links", "those over 99% in use", lambda r: (r.utilisation > 0.99).sum(axis=1) * 1.0),
    ]
    return [
        Chart(
            title,
            scale,
            scenario.duration_s,
            [
                Line(r.regime, measure(r), colours[r.regime], "dashed" if r is oracle else "solid")
                for r in shown
            ],
            marks,
        )
        for title, scale, measure in measures
    ]


def _kinds(scenario: Scenario, records: Sequence[Record]) -> dict[str, np.ndarray]:
    """The tenants that the oracle serves best, with copies together: their labels and columns."""
    kinds, counts = np.array(scenario.kinds), Counter(scenario.kinds)
    served: Counter[str] = Counter()
    carried = figures.oracle_among(records).tenants["throughput_mbps"].sum(axis=0)
    for kind, mbps in zip(scenario.kinds, carried, strict=True):
        served[kind] += mbps
    busiest = dict(served.most_common(_MOST_KINDS))
    return {
        kind + (f" ({count} tenants)" if count > 1 else ""): kinds == kind
        for kind, count in counts.items()
        if kind in busiest
    }


def _by_tenant(
    scenario: Scenario, records: Sequence[Record], kinds: dict[str, np.ndarray], marks: list[Mark]
) -> list[Chart]:
    def rates(record: Record, column: str) -> list[Floats]:
        return [record.tenants[column][:, chosen].sum(axis=1) for chosen in kinds.values()]

    reach = max(highest(each) for record in records for each in rates(record, "throughput_mbps"))
    unit, mbps = _rate_unit(reach)
    owed = rates(records[0], "guaranteed_mbps")
    owed_lines = [Line("", each / mbps, colour, "dashed") for colour, each in enumerate(owed)]
    charts = []
    for record in records:
        carried = enumerate(zip(kinds, rates(record, "throughput_mbps"), strict=True))
        lines = [*owed_lines, *(Line(name, each / mbps, n) for n, (name, each) in carried)]
        chart = Chart(label(record), unit, scenario.duration_s, lines, marks, reach=reach / mbps)
        charts.append(chart)
    return charts


def _rate_unit(highest_mbps: float) -> tuple[str, float]:
    return ("Gbit/s", 1e3) if highest_mbps >= 2e3 else ("Mbit/s", 1.0)
