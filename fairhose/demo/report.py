"""The demo's figures, and the page that shows them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fairhose.demo import messages, reroute
from fairhose.formats.numbers import figure, percent
from fairhose.reports import pages
from fairhose.reports.charts import Chart, Line, Mark, highest
from fairhose.simulator.lab.messages import seconds_at
from fairhose.simulator.record import Record
from fairhose.simulator.scenario.model import Scenario

TITLES = {"without": "Without fairhose", "with": "With fairhose"}
VICTIM, NEIGHBOUR = 0, 1  # as tenants, and as workloads

_SETTLING_INTERVALS = 3


def minimums_mbps(scenario: Scenario) -> list[float]:
    t = scenario.fabric.topology
    return [float(t.vm_min[t.vm_tenant == tenant][0]) for tenant in (VICTIM, NEIGHBOUR)]


def bottleneck_mbps(scenario: Scenario) -> float:
    return min(scenario.fabric.links.values())


def moments(scenario: Scenario) -> list[Mark]:
    victim, flood = scenario.workloads
    return [Mark(flood.start_s, "flood starts"), Mark(victim.stop_s, "shop stops")]


def description(scenario: Scenario) -> str:
    (shop, batch), flood = minimums_mbps(scenario), scenario.workloads[NEIGHBOUR]
    return (
        f"Two tenants share a link of {bottleneck_mbps(scenario):g} Mbit/s. shop was promised "
        f"{shop:g} and sends TCP. batch was promised {batch:g}, and after {flood.start_s:g} s "
        f"floods the link with {flood.mbps[0]:g} Mbit/s of UDP. The same traffic runs twice."
    )


def summarise(
    scenario: Scenario,
    records: dict[str, Record],
    message_ms: dict[str, float],
    why_simulated: str | None,
) -> dict[str, Any]:
    """A run whose messages were not measured is given their time at the victim's rate."""
    victim, flood = scenario.workloads
    window_s = flood.start_s + _SETTLING_INTERVALS * scenario.interval_s, victim.stop_s
    steps = slice(*(round(edge_s / scenario.step_s) for edge_s in window_s))
    summary: dict[str, Any] = {
        "mode": records["with"].mode,
        "why_simulated": why_simulated,
        "window_s": window_s,
        "bottleneck_mbps": bottleneck_mbps(scenario),
        "flood_mbps": float(flood.mbps[0]),
        "victim_min_mbps": minimums_mbps(scenario)[VICTIM],
        "message_bytes": messages.SIZE_BYTES,
        "message_timeout_ms": 1e3 * messages.TIMEOUT_S,
    }
    for run, record in records.items():
        mbps = record.tenants["throughput_mbps"][steps].mean(axis=0)
        rtts = record.tenants["delay_ms"][steps, VICTIM]
        rtts = rtts[~np.isnan(rtts)]
        fluid_s = min(seconds_at(summary["message_bytes"], mbps[VICTIM] + 1e-9), messages.TIMEOUT_S)
        # Receivers' clocks differ a little, which can put a full link a hair above 1.
        in_use = min(mbps.sum() / bottleneck_mbps(scenario), 1)
        summary |= {
            f"message_ms_{run}": round(float(message_ms.get(run, 1e3 * fluid_s)), 1),
            f"victim_mbps_{run}": round(float(mbps[VICTIM]), 3),
            f"neighbour_mbps_{run}": round(float(mbps[NEIGHBOUR]), 3),
            f"victim_rtt_ms_{run}": round(float(np.median(rtts)), 2) if len(rtts) else None,
            f"bottleneck_utilisation_{run}": round(in_use, 4),
        }
    return summary | {"fallbacks": records["with"].fallbacks}


def rows(summary: dict[str, Any]) -> list[tuple[str, ...]]:
    """The table of before and after."""

    def message_time(ms: float) -> str:
        return "over " * (ms >= summary["message_timeout_ms"]) + figure(ms)

    shown: list[tuple[str, str, Callable[[float], str]]] = [
        (f"shop, Mbit/s (promised {summary['victim_min_mbps']:g})", "victim_mbps", figure),
        ("batch, Mbit/s", "neighbour_mbps", figure),
        ("shop's round-trip time, ms", "victim_rtt_ms", figure),
        (f"shop's {summary['message_bytes'] // 1000} kB message, ms", "message_ms", message_time),
        ("bottleneck in use", "bottleneck_utilisation", percent),
    ]
    return [(name, *(form(summary[f"{key}_{run}"]) for run in TITLES)) for name, key, form in shown]


def page(scenario: Scenario, records: dict[str, Record], summary: dict[str, Any]) -> str:
    def lines(record: Record, column: str, style: Any = "solid", suffix: str = "") -> list[Line]:
        series = enumerate(zip(scenario.fabric.tenants, record.tenants[column].T, strict=True))
        return [Line(t.name + suffix, v, i, style) for i, (t, v) in series if highest(v)]

    def reach(*columns: str) -> float:
        return highest([record.tenants[c] for record in records.values() for c in columns])

    def charts(record: Record) -> list[Chart]:
        rates = lines(record, "throughput_mbps", "area")
        rates += lines(record, "limit_mbps", "dashed", "'s limit")
        promise = [Mark(summary["victim_min_mbps"], "shop's minimum", f"C{VICTIM}")]
        delays, fastest = lines(record, "delay_ms"), reach("throughput_mbps", "limit_mbps")
        duration_s, marks = scenario.duration_s, moments(scenario)
        return [
            Chart("Throughput", "Mbit/s", duration_s, rates, marks, promise, fastest),
            Chart("Round-trip time", "ms", duration_s, delays, marks, reach=reach("delay_ms")),
        ]

    return pages.render(
        "demo.html",
        s=summary,
        description=description(scenario),
        minimums=minimums_mbps(scenario),
        columns={TITLES[run]: charts(record) for run, record in records.items()},
        rows=rows(summary),
        reroute=reroute.view(summary["routing"]) if "routing" in summary else None,
    )
