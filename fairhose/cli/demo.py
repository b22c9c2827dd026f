"""The command that shows the whole system."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fairhose.cli.groups import app


@app.command()
def demo(
    out: Annotated[Path, Option(help="For report.html and summary.json.")] = Path("fairhose-demo"),
    simulate: Annotated[
        bool, Option("--simulate", help="Use the fluid simulator even where the lab can run.")
    ] = False,
) -> None:
    """Watch a tenant get its bandwidth back from a noisy neighbour."""
    from rich.console import Console

    from fairhose.demo.run import run_demo
    from fairhose.demo.terminal import Terminal

    run_demo(out, simulate, Terminal(Console(highlight=False)))
