"""Commands that predict, score and simulate delay, and train the delay models."""

import csv
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fairhose.cli.groups import bench, delay, train
from fairhose.errors import InputError, errors_at

if TYPE_CHECKING:
    from fairhose.queueing.network import Floats
    from fairhose.queueing.sample import Sample

Dataset = Annotated[
    Path,
    Argument(
        help="A graph in GML, GraphML, node-link JSON or SNDlib's formats, or a DataNet folder."
    ),
]
Traffic = Annotated[
    Path | None,
    Option(help="For a graph: CSV with src,dst,rate_mbps, a CSV matrix, or SNDlib demands."),
]
Routes = Annotated[
    Path | None, Option(help="CSV for a graph: src,dst,path. Default: the shortest paths.")
]
DefaultRate = Annotated[
    str | None, Option(help="For a graph's links that state no rate, as in 10Gbps.", metavar="RATE")
]
Model = Annotated[str, Option(help="default, steredeg, mm1k or simulator.")]
Weights = Annotated[
    Path | None, Option(help="Weights from `fairhose train`, not the shipped ones.")
]
Limit = Annotated[int | None, Option(help="Stop after this many samples.", min=1)]
Seed = Annotated[int, Option(help="The same seed gives the same result.", min=0, max=2**32)]

Folder = Annotated[Path, Option("--out", help="Folder for the data, checkpoints and weights.")]
Shards = Annotated[int, Option(help="Shards of 16 simulated networks to train on.", min=1)]
HeldOut = Annotated[int, Option(help="Shards of longer simulations to score on.", min=1)]
Steps = Annotated[int, Option(help="Optimiser steps.", min=1)]
Device = Annotated[str, Option(help="cpu, cuda or cuda:N.")]
Processes = Annotated[int | None, Option(help="Simulate in this many. Default: all cores.", min=1)]
Cluster = Annotated[
    str | None, Option(help="Simulate on the Dask cluster at this address.", metavar="ADDRESS")
]

_MOST_WARNINGS = 5


@delay.command()
def predict(
    dataset: Dataset,
    traffic: Traffic = None,
    routes: Routes = None,
    default_rate: DefaultRate = None,
    model: Model = "default",
    weights: Weights = None,
    loss: Annotated[bool, Option("--loss", help="Add a column: the fraction dropped.")] = False,
    limit: Limit = None,
) -> None:
    """Print CSV sample,src,dst,delay, in seconds or in a DataNet folder's time units."""
    from fairhose.models.delay.methods import load_method, read_samples

    samples = read_samples(dataset, traffic, routes, default_rate)
    method = load_method(model, weights)
    outside = 0
    for number, sample in enumerate(islice(samples, limit)):
        _print_notes(sample)
        with errors_at(sample.place):
            prediction = method(sample)
        columns = {"delay": prediction.delay_s} | ({"loss": prediction.loss} if loss else {})
        _print_rows(number, sample, columns)
        outside += bool(prediction.outside)
        for reason in prediction.outside if outside <= _MOST_WARNINGS else ():
            _say(f"warning: {sample.place}: outside the model's training: {sample.named(reason)}")
    if outside > _MOST_WARNINGS:
        _say(f"warning: {outside:,} samples in all lie outside the model's training")


@delay.command("eval")
def evaluate(
    dataset: Annotated[Path, Argument(help="A DataNet folder with labels.")],
    model: Model = "default",
    weights: Weights = None,
    plot: Annotated[
        Path | None, Option(help="Draw predicted against real into this .png, .svg or .pdf.")
    ] = None,
    limit: Limit = None,
) -> None:
    """Score a model against labels: MAPE and median, by scheduler, class and load."""
    from fairhose.models.delay.methods import load_method
    from fairhose.reports import delay_scores

    if plot and (plot.suffix.lower() not in (".png", ".svg", ".pdf") or not plot.parent.is_dir()):
        raise InputError(f"{plot}: --plot needs a .png, .svg or .pdf file in a folder that exists")
    if plot:
        delay_scores.plot_file(plot).check()
    skipped: list[str] = []
    samples = islice(delay_scores.labelled_samples(dataset, skipped), limit)
    scores = delay_scores.score(load_method(model, weights), samples)
    print(delay_scores.breakdown(scores))
    if skipped:
        _say(f"note: {len(skipped):,} samples without labels were left out, first {skipped[0]}")
    if scores.outside:
        _say(f"warning: {scores.outside:,} samples lie outside the model's training")
    if plot:
        delay_scores.plot(scores, plot, f"{model} on {dataset.resolve().name}")


@delay.command()
def simulate(
    dataset: Dataset,
    traffic: Traffic = None,
    routes: Routes = None,
    default_rate: DefaultRate = None,
    duration: Annotated[
        float | None, Option(help="Seconds, or DataNet time units, to measure.")
    ] = None,
    packets: Annotated[
        int | None,
        Option(help="Or: packets for the average flow. Default: about 40,000.", min=1, max=10**11),
    ] = None,
    warm_up: Annotated[
        float | None,
        Option(help="Time before measuring. Default: 5% of the duration, plus propagation."),
    ] = None,
    seed: Seed = 0,
    out: Annotated[
        Path | None, Option(help="Also write a DataNet folder, with these simulated labels.")
    ] = None,
    limit: Limit = None,
) -> None:
    """Simulate packets, and print each path's delay, jitter, loss and percentiles as CSV."""
    from fairhose.models.delay.methods import Simulator, as_prediction, read_samples
    from fairhose.queueing.datanet.writing import DatanetWriter, check_writable
    from fairhose.queueing.simulation import PERCENTILES

    if duration is not None and packets is not None:
        raise InputError("give --duration or --packets, not both")
    simulator = Simulator(duration, packets, warm_up, seed)
    with ExitStack() as stack:
        writer = stack.enter_context(DatanetWriter(out)) if out else None
        samples = read_samples(dataset, traffic, routes, default_rate)
        for number, sample in enumerate(islice(samples, limit)):
            _print_notes(sample)
            if writer:
                check_writable(sample)
            with errors_at(sample.place):
                seen = simulator.measure(sample, percentiles=True)
            columns = {"delay": as_prediction(sample, seen).delay_s}
            columns |= {"jitter": seen.jitter_s, "loss": seen.loss}
            columns |= {f"p{p}": seen.percentiles_s[:, i] for i, p in enumerate(PERCENTILES)}
            _print_rows(number, sample, columns)
            if writer:
                writer.add(sample, seen)


@train.command("delay")
def train_delay(
    folder: Folder = Path("delay-training"),
    shards: Shards = 440,
    held_out: HeldOut = 6,
    steps: Steps = 7000,
    seed: Seed = 0,
    device: Device = "cpu",
    processes: Processes = None,
    scheduler: Cluster = None,
) -> None:
    """Simulate networks and train the default delay model. Run it again to resume."""
    from fairhose.models.delay.loop import TrainingRun
    from fairhose.models.delay.training import train_default

    run = TrainingRun(folder, shards, held_out, steps, seed, device, processes, scheduler, _say)
    train_default(run, folder / "default.safetensors")


@train.command("steredeg")
def train_steredeg(
    folder: Folder = Path("delay-training"),
    size: Annotated[str, Option(help="small, or the paper's own: paper.")] = "small",
    shards: Shards = 440,
    held_out: HeldOut = 6,
    steps: Steps = 4000,
    seed: Seed = 0,
    device: Device = "cpu",
    processes: Processes = None,
    scheduler: Cluster = None,
) -> None:
    """Train the four networks of Steredeg's ensemble. Run it again to resume."""
    from fairhose.models.delay import steredeg_training
    from fairhose.models.delay.loop import TrainingRun

    run = TrainingRun(folder, shards, held_out, steps, seed, device, processes, scheduler, _say)
    steredeg_training.train_steredeg(run, folder / "steredeg.safetensors", size)


@bench.command("delay")
def bench_delay(
    datasets: Annotated[
        list[Path] | None, Argument(help="Labelled DataNet folders. Default: own simulations.")
    ] = None,
    full_runs: Annotated[
        int, Option(help="Samples of each folder to simulate in full; seconds each.", min=0)
    ] = 8,
    paths: Annotated[
        int, Option(help="The largest fabric to time, in paths.", min=0, max=500_000)
    ] = 100_000,
) -> None:
    """Compare the delay models with M/M/1/K and with the simulator, as Markdown tables."""
    from fairhose.benchmarks.delay import run_bench

    sizes = [size for size in (paths // 100, paths // 10, paths // 2, paths) if size]
    for line in run_bench(datasets or [], full_runs, sizes):
        print(line, flush=True)


def _print_notes(sample: "Sample") -> None:
    for note in sample.notes:
        _say(f"note: {sample.place}: {note}")


def _print_rows(number: int, sample: "Sample", columns: Mapping[str, "Floats"]) -> None:
    from fairhose.formats.table import csv_text

    rows = csv.writer(sys.stdout, lineterminator="\n")
    if number == 0:
        rows.writerow(["sample", "src", "dst", *columns])
    names = [csv_text(name) for name in sample.nodes]
    for src, dst, *values in zip(sample.src, sample.dst, *columns.values(), strict=True):
        rows.writerow([number, names[src], names[dst], *(f"{value:.6g}" for value in values)])
    sys.stdout.flush()


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
