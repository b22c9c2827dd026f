"""Commands that play scenarios: the demo, one scenario file, and a sweep."""

from dataclasses import astuple
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.progress import Progress
from typer import Option

from fairhose.cli.options import OutDir, Processes, Scheduler, argument, option
from fairhose.errors import InputError
from fairhose.reports.terminal import show, warn
from fairhose.results import Results

Compare = Annotated[
    str | None,
    option("A,B,...", "none, static, any solver, or all. Default: the file's, or none,static,gnn."),
]


def demo(
    out: OutDir = Path("fairhose-demo"),
    simulate: Annotated[bool, Option("--simulate", help="Simulate even if a lab can run.")] = False,
) -> None:
    """Watch a tenant get its bandwidth back from a noisy neighbour."""
    from fairhose.demo.run import run_demo
    from fairhose.demo.terminal import Terminal

    run_demo(out, simulate, Terminal(Console(highlight=False)))


def simulate(
    path: Annotated[Path, argument("SCENARIO", "The scenario file (YAML).")],
    out: OutDir = Path("fairhose-results"),
    compare: Compare = None,
    emulate: Annotated[bool, Option("--emulate", help="Run it in the lab too, as root.")] = False,
    changes: Annotated[
        list[str] | None,
        option("KEY=VALUE", "Replace a value: workloads.flood.rate=2Gbps. Repeatable.", "--set"),
    ] = None,
) -> None:
    """Simulate a scenario under several regimes, and compare them. The oracle always runs."""
    from fairhose.api import run_scenario
    from fairhose.fabric.propagation import unreachable_objectives
    from fairhose.simulator.comparison import summary
    from fairhose.simulator.fluid.simulation import Watcher
    from fairhose.simulator.scenario.files import load_scenario

    scenario = load_scenario(path, _assignments("--set", changes), "--set")
    for cause in unreachable_objectives(scenario.fabric):
        warn(f"warning: {path}: {cause}")
    with _progress() as progress:

        def watcher(name: str) -> Watcher:
            task = progress.add_task(name, total=scenario.steps)
            return lambda *_: progress.advance(task)

        records = run_scenario(scenario, compare, emulate, out, watcher).records

    rows = (figures.cells() for figures in summary.figures_of(records))
    show(f"{scenario.title} (simulated{' and emulated' * emulate})", summary.HEADS, rows)
    if agreement := summary.agreement(scenario, records):
        rows = (row.cells() for row in agreement)
        show("The simulation against the lab", summary.AGREEMENT_HEADS, rows)
    print(f"The report: {(out / 'report.html').resolve().as_uri()}")


def sweep(
    paths: Annotated[list[Path], argument("SCENARIO...", "One or more scenario files (YAML).")],
    vary: Annotated[
        list[str] | None, option("KEY=A,B,...", "Values to try, as in seed=1,2,3. Repeatable.")
    ] = None,
    out: OutDir = Path("fairhose-results"),
    compare: Compare = None,
    processes: Processes = None,
    scheduler: Scheduler = None,
) -> None:
    """Simulate scenarios at every combination of some values. The figures go into sweep.csv."""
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


def _assignments(flag: str, given: list[str] | None) -> dict[str, str]:
    values: dict[str, str] = {}
    for text in given or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals):
            raise InputError(f"{flag}: {text!r} is not of the form KEY=VALUE")
        if key in values:
            raise InputError(f"{flag}: {key!r} is given twice")
        values[key] = value
    return values


def _progress() -> Progress:
    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)
