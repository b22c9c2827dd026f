"""One decision of the routing gate, for a terminal."""

from typing import Any

from rich.console import Console
from rich.text import Text

from fairhose.cli.status_view import table

_HEADS = ("tenant", "Mbit/s", "delay, ms", "objective, ms", "loss, %")


def show(decision: dict[str, Any]) -> None:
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
        console.print("", table("Predicted, before -> after", _HEADS, rows), sep="")


def _both(values: list[float | None], style: str) -> str:
    return " -> ".join("?" if value is None else format(value, style) for value in values)
