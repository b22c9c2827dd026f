"""Commands that run scenario files."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fairhose.cli.groups import app
from fairhose.errors import InputError
from fairhose.results import Results

if TYPE_CHECKING:
    from rich.progress import Progress

    from fairhose.simulator.fluid.simulation import Watcher

Compare = Annotated[
    str | None,
    Option(
        metavar="REGIMES",
        help="With commas: none, static, any solver; or all. By default the file's, or else "
        "none,static,gnn. The oracle always runs.",
    ),
]


@app.command()
def simulate(
    path: Annotated[Path, Argument(metavar="SCENARIO", help="The scenario file (YAML).")],
    out: Annotated[Path, Option(help="For report.html and CSV.")] = Path("fairhose-results"),
    compare: Compare = None,
    emulate: Annotated[
        bool, Option("--emulate", help="Also run it in the lab, in real time. Needs root.")
    ] = False,
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="As in workloads.flood.rate=2Gbps. Repeatable."),
    ] = None,
) -> None:
    """Run a scenario on the fluid simulator under several regimes, and compare them."""
    from fairhose.reports.scenario import page
    from fairhose.simulator.comparison import runs, summary
    from fairhose.simulator.comparison.tables import TABLES, tables
    from fairhose.simulator.scenario.files import load_scenario

    scenario = load_scenario(path, _assignments("--set", changes))
    regimes = runs.regimes_of(scenario, compare)
    emulated = runs.lab_regimes(scenario, regimes) if emulate else []
    results = Results("simulate", out, ("report.html", *TABLES))
    results.check()
    with _progress() as progress:

        def watcher(name: str) -> "Watcher":
            task = progress.add_task(name, total=scenario.steps)
            return lambda *_: progress.advance(task)

        records = list(runs.compared(scenario, regimes, emulated, watcher))
    report = {"report.html": page(scenario, records)}
    results.save({**report, **tables(scenario, records)})

    rows = (figures.cells() for figures in summary.figures_of(records))
    show(f"{scenario.title} (simulated{' and emulated' * emulate})", summary.HEADS, rows)
    if agreement := summary.agreement(scenario, records):
        rows = (row.cells() for row in agreement)
        show("The simulation against the lab", summary.AGREEMENT_HEADS, rows)
    print(f"The report: {(out / 'report.html').resolve().as_uri()}")


@app.command()
def sweep(
    paths: Annotated[list[Path], Argument(metavar="SCENARIO...", help="Scenario files (YAML).")],
    vary: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B,...", help="As in seed=1,2,3. Repeat it for every combination."),
    ] = None,
    out: Annotated[Path, Option(help="For sweep.csv.")] = Path("fairhose-results"),
    compare: Compare = None,
    processes: Annotated[int | None, Option(min=1, help="By default one for each core.")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Use this Dask cluster, not local processes.")
    ] = None,
) -> None:
    """Simulate scenarios at every combination of some values, into one table."""
    from fairhose.simulator.comparison.sweep import points_of, swept
    from fairhose.simulator.comparison.tables import FIGURE_COLUMNS, as_csv

    varied = {
        key: [value.strip() for value in values.split(",")]
        for key, values in _assignments("--vary", vary).items()
    }
    points = points_of(paths, varied, compare)
    results = Results("sweep", out, ("sweep.csv",))
    results.check()
    done = {}
    try:
        with _progress() as progress:
            task = progress.add_task("Simulating", total=len(points))
            for position, runs in swept(points, processes, scheduler):
                done[position] = runs
                progress.advance(task)
    finally:  # hours of finished runs outlive an interruption
        rows = [
            (point.scenario.source, *point.values, *astuple(run))
            for position, point in enumerate(points)
            for run in done.get(position, ())
        ]
        if rows:
            path, table = out / "sweep.csv", as_csv(("scenario", *varied, *FIGURE_COLUMNS), rows)
            early = len(done) < len(points)
            if early and path.exists():
                path = results.save_unfinished(path.name, table)
            else:
                results.save({path.name: table})
            print(f"{len(rows):,} simulated runs: {path}")
            if early:
                print(f"Stopped early, after {len(done):,} of {len(points):,} combinations.")


def show(title: str, heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A table whose first column names its rows."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(
        heads[0], box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True
    )
    table.columns[0].overflow = "fold"
    for head in heads[1:]:
        table.add_column(head, justify="right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(title, style="bold")
    console.print(table, "")


def _assignments(option: str, given: list[str] | None) -> dict[str, str]:
    values: dict[str, str] = {}
    for text in given or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals):
            raise InputError(f"{option}: {text!r} is not of the form KEY=VALUE")
        if key in values:
            raise InputError(f"{option}: {key!r} is given twice")
        values[key] = value
    return values


def _progress() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)
