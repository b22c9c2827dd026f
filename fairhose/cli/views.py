"""What a controller reports, for a terminal: its status, and a decision of its gate."""

from typing import Any

from rich.console import Console, Group, RenderableType
from rich.text import Text

from fairhose.reports.terminal import table

_RATES = ("demand_mbps", "grant_mbps", "limit_mbps", "throughput_mbps", "shortfall_mbps")
_RATE_HEADS = ("demand", "grant", "limit", "sent", "shortfall")
_DECISION_HEADS = ("tenant", "Mbit/s", "delay, ms", "objective, ms", "loss, %")
_MOST_ROWS = 20


def view(status: dict[str, Any]) -> Group:
    parts: list[RenderableType] = [Text(_headline(status))]
    parts += [Text(line, "yellow") for line in _warnings(status)]
    tenants = [(name, *(rates[key] for key in _RATES)) for name, rates in status["tenants"].items()]
    parts.append(table("Tenants, Mbit/s", ("tenant", *_RATE_HEADS), tenants))
    if pairs := status["pairs"][:_MOST_ROWS]:
        title = f"Busiest {len(pairs)} of {status['active_pairs']:,} pairs, Mbit/s"
        rows = [(p["src"], p["dst"], *(p[key] for key in _RATES), _spines(p)) for p in pairs]
        parts.append(table(title, ("from", "to", *_RATE_HEADS, "spine"), rows))
    if decisions := status["decisions"][-8:]:
        keys, now_s = ("change", "verdict", "reason"), status["clock_s"]
        rows = [(f"{now_s - d['clock_s']:.0f} s ago", *(d[key] for key in keys)) for d in decisions]
        parts.append(table("Routing decisions", ("when", *keys), rows))
    for device, lines in status["withheld"].items():
        parts += [Text(f"Would change {device}:", "bold"), *(Text(f"  {line}") for line in lines)]
    return Group(*parts)


def show_decision(decision: dict[str, Any]) -> None:
    console = Console()
    console.print(Text(f"change:  {decision['change']}"), soft_wrap=True)
    console.print(Text(f"verdict: {decision['verdict']}", "bold"))
    console.print(Text(f"reason:  {decision['reason']}"), soft_wrap=True)
    rows = [
        (
            name,
            _both(forecast["mbps"], ",.2f"),
            _both(forecast["delay_ms"], ".3g"),
            f"{forecast['objective_ms']:g}" if forecast["objective_ms"] else "",
            _both([None if loss is None else 100 * loss for loss in forecast["loss"]], ".2f"),
        )
        for name, forecast in decision["tenants"].items()
    ]
    if rows:
        console.print("", table("Predicted, before -> after", _DECISION_HEADS, rows), sep="")


def _both(values: list[float | None], style: str) -> str:
    return " -> ".join("?" if value is None else format(value, style) for value in values)


def _headline(status: dict[str, Any]) -> str:
    wanted, installed = (sum(d[key] for d in status["devices"]) for key in ("wanted", "installed"))
    stages = ", ".join(f"{stage} {1e3 * s:.0f} ms" for stage, s in status["stage_s"].items())
    mode = "observing only" if status["observe_only"] else f"enforcement: {status['enforce']}"
    mode += ", with drop precedence" * status["drop_precedence"]
    gap = "" if status["gap"] is None else f", gap {status['gap']:.1g}"
    return (
        f"Interval {status['intervals']:,}: {stages}\n"
        f"Solver: {status['solver']}{gap}; {mode}; {installed:,} of {wanted:,} entries installed"
    )


def _warnings(status: dict[str, Any]) -> list[str]:
    lines = [f"{d['kind']} {d['name']}: {d['fault']}" for d in status["devices"] if d["fault"]]
    for link in status["links"]:
        state = f"runs at {link['mbps']:g} Mbit/s" if link["mbps"] else "is down"
        lines.append(f"the link {' - '.join(link['link'])} {state}")
    lines += [f"{spine} is drained" for spine in status["drained"]]
    if status["fallback"]:
        lines.append(f"allocating locally: {status['fallback']}")
    if status["reload_error"]:
        lines.append(f"the last reload was refused: {status['reload_error']}")
    return lines


def _spines(pair: dict[str, Any]) -> str:
    shares = pair["spines"].items()
    return ", ".join(name if share == 1 else f"{name} {share:.0%}" for name, share in shares)
