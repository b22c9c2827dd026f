"""Benchmarks of the simulator and of the demand predictor."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fairhose.cli.groups import bench
from fairhose.cli.simulate import show

Seconds = Annotated[int, Option(help="Of simulated time.", min=8, max=3600)]
Leaves = Annotated[int, Option(help="Each has 12 hosts and 192 VMs.", min=2, max=24)]

_TRACE = "A trace with one flattened matrix a line."


@bench.command()
def simulator(seconds: Seconds = 20, leaves: Leaves = 24) -> None:
    """Time the fluid simulator under the default solver, as its pairs grow tenfold."""
    from fairhose.benchmarks.simulator import cost

    rows, before = [], None
    for density in (1, 10, 100):
        now = cost(density, seconds, False, leaves)
        growth = ["-"] * 3
        if before:
            sizes = ((c.pairs, c.loop_s, max(c.memory_mib, 1)) for c in (now, before))
            growth = [f"{new / old:.1f}x" for new, old in zip(*sizes, strict=True)]
        speed, memory = f"{seconds / now.loop_s:.1f}x", f"{now.memory_mib:.0f}"
        rows.append((f"{now.pairs:,}", speed, memory, *growth))
        before = now
    heads = ("pairs", "real time", "MiB", "more pairs", "more time", "more memory")
    show(f"{12 * leaves} hosts, {192 * leaves:,} VMs, {seconds} s", heads, rows)
    gated = cost(10, seconds, True, leaves)
    print(
        f"With the routing gate on, at {gated.pairs:,} pairs: {gated.gate_s:.1f} s in the gate "
        f"and {gated.loop_s:.1f} s in the rest."
    )


@bench.command()
def guarantees(
    trace: Annotated[Path | None, Option(help=f"{_TRACE} Adds a replay of it.")] = None,
    seconds: Seconds = 120,
    leaves: Leaves = 24,
) -> None:
    """Simulate noisy neighbours in a data centre, under each regime that scales to it."""
    from fairhose.benchmarks import simulator
    from fairhose.simulator.comparison.runs import compared, simulated
    from fairhose.simulator.comparison.summary import HEADS, figures_of

    scenarios = [simulator.noisy_neighbours(seconds, leaves)]
    scenarios += [simulator.replay(trace, seconds, leaves)] if trace else []
    for scenario in scenarios:
        records = list(compared(scenario, ("none", "static", "greedy", "prices", "gnn", "oracle")))
        plain = simulated(simulator.without_drop_precedence(scenario), "gnn")
        records.insert(-1, replace(plain, regime="gnn, no precedence"))
        title = f"{scenario.title}, {len(scenario.offers().keys):,} pairs (simulated)"
        show(title, HEADS, (figures.cells() for figures in figures_of(records)))


@bench.command()
def forecast(trace: Annotated[Path, Argument(help=_TRACE)]) -> None:
    """Score the demand predictor on a trace's second half, beside moving averages."""
    from fairhose.benchmarks import forecast as scores
    from fairhose.formats.numbers import percent
    from fairhose.simulator.scenario.traces import load_matrices

    rates, steps = scores.pair_rates(load_matrices(trace), str(trace)), (1.0, *scores.STEPS)
    heads = ("predictor", "trace", *(f"step x{step:g}" for step in scores.STEPS))
    rows = (
        (name, *(percent(scores.error(predictor, rates, step), 2) for step in steps))
        for name, predictor in scores.PREDICTORS.items()
    )
    show("Absolute error, as a part of the traffic", heads, rows)
