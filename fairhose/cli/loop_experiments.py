"""Benchmarks of the running loop."""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import Annotated

from typer import Option

from fairhose.cli.groups import bench


@bench.command()
def isolation() -> None:
    """Measure the promises on real switches, under each kind of enforcement. Needs root."""
    from fairhose.benchmarks.isolation import all_trials

    _print_trials(all_trials())


@bench.command()
def packets() -> None:
    """Measure the minimum on real switches under turns, messages and a dead controller."""
    from fairhose.benchmarks.packets import all_trials

    _print_trials(all_trials())


def _print_trials(trials: Iterable[tuple[str, str, dict[str, float]]]) -> None:
    for mode, trial, figures in trials:
        listed = ", ".join(f"{name} {value:.2f}" for name, value in figures.items())
        print(f"{mode:13} {trial}: {listed}", flush=True)


@bench.command()
def grants(
    intervals: Annotated[int, Option(help="Of simulated time, in all.", min=1)] = 1_000_000,
    seed: Annotated[int, Option(help="Each further 10,000 intervals take the next.", min=0)] = 0,
) -> None:
    """Play random traffic, reloads and faults on simulated devices, and add up the grants."""
    from fairhose.benchmarks.grants import green_soaks

    counts: Counter[str] = Counter()
    overbooked: list[str] = []
    for found, lines in green_soaks(intervals, seed):
        counts, overbooked = counts + found, overbooked + lines
        print(
            f"{counts['intervals']:,} simulated intervals: {counts['checked']:,} sums of grants "
            f"checked, {counts['full links']:,} on links over 90% full, "
            f"{len(overbooked)} overbooked",
            flush=True,
        )
    if overbooked:
        raise SystemExit("\n".join(overbooked[:20]))


@bench.command()
def loop(
    lab: Annotated[bool, Option("--lab", help="64 VMs on real switches. Needs root.")] = False,
    intervals: Annotated[int, Option(help="Of one second each.", min=6)] = 30,
    pairs: Annotated[int, Option(help="Without --lab.", min=1, max=150_000)] = 100_000,
    churn: Annotated[
        float, Option(help="Without --lab: the demands that change each interval.", min=0, max=1)
    ] = 0.001,
) -> None:
    """Time each stage of the loop: at 288 hosts with simulated agents, or in the lab."""
    import numpy as np
    from rich.console import Console

    from fairhose.benchmarks import loop
    from fairhose.cli.status_view import table

    logging.disable(logging.WARNING)  # faults are counted
    if lab:
        timings, where = loop.on_real_switches(intervals), "64 VMs on real switches"
    else:
        timings = loop.alone(intervals, pairs, churn)
        where = f"288 simulated hosts, {np.mean(timings.changed):.0%} of the limits changing"
    ms = 1e3 * np.array(timings.stage_s)
    columns = zip((*loop.STAGES, "all"), (*ms.T, ms.sum(axis=1)), strict=True)
    rows = [(name, *map(float, np.percentile(column, [50, 95, 100]))) for name, column in columns]
    print(f"{where}, {timings.pairs:,} pairs")
    Console().print(table("Milliseconds", ("stage", "median", "95th", "longest"), rows))
    print(f"The loop uses {np.median(ms.sum(axis=1)) / 1e3:.0%} of its interval.")
    print(f"Intervals with a fallback or a late device: {timings.faults} of {intervals}")
    thirds = ", ".join(f"{part.max():.1f}" for part in np.array_split(timings.memory_mib, 3))
    print(f"Peak resident memory in each third of the run, MiB: {thirds}")
