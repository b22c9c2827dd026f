"""`fairhose delay`: predicting, simulating and scoring delay, and asking the gate offline."""

import csv
import json
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import fairhose
from fairhose.cli import options
from fairhose.cli.options import Weights, argument, option
from fairhose.cli.views import show_decision
from fairhose.errors import InputError, errors_at
from fairhose.reports.terminal import warn

if TYPE_CHECKING:
    from fairhose.controller.routing.changes import Move
    from fairhose.queueing.network import Floats
    from fairhose.queueing.sample import Sample

_MOST_WARNINGS = 5
_MOVE = "SRC,DST,SPINE"

Dataset = Annotated[
    Path, argument("NETWORK", "A graph (GML, GraphML, node-link JSON, SNDlib) or a DataNet folder.")
]
Traffic = Annotated[
    Path | None, option("FILE", "A graph's traffic: CSV src,dst,rate_mbps, a CSV matrix or SNDlib.")
]
Routes = Annotated[Path | None, option("FILE", "Routes as CSV src,dst,path, not the shortest.")]
DefaultRate = Annotated[str | None, option("RATE", "For links that state none, as in 10Gbps.")]
Model = Annotated[str, option("NAME", "Use default, steredeg, steredeg-single, mm1k or simulator.")]
Limit = Annotated[int | None, option("N", "Stop after this many samples.", min=1)]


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
    """Predict each path's delay, as CSV. It is in seconds, or in a DataNet folder's time units."""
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
            warn(f"warning: {sample.place}: outside the model's training: {sample.named(reason)}")
    if outside > _MOST_WARNINGS:
        warn(f"warning: {outside:,} samples in all lie outside the model's training")


def eval_(
    dataset: Annotated[Path, argument("DATASET", "A DataNet folder with labels.")],
    model: Model = "default",
    weights: Weights = None,
    plot: Annotated[Path | None, option("FILE", "Plot the result as .png, .svg or .pdf.")] = None,
    limit: Limit = None,
) -> None:
    """Score a model against labels. It gives MAPE and the median, by scheduler, class and load."""
    from fairhose.models.delay.methods import load_method
    from fairhose.models.delay.scores import breakdown, labelled_samples, score
    from fairhose.results import Results

    if plot and (plot.suffix.lower() not in (".png", ".svg", ".pdf") or not plot.parent.is_dir()):
        raise InputError(f"{plot}: --plot needs a .png, .svg or .pdf file in a folder that exists")
    if plot:
        results = Results("delay eval", plot.parent, (plot.name,), "--plot")
        results.check()
    skipped: list[str] = []
    samples = islice(labelled_samples(dataset, skipped), limit)
    scores = score(load_method(model, weights), samples)
    print(breakdown(scores))
    if skipped:
        warn(f"note: {len(skipped):,} samples without labels were left out, first {skipped[0]}")
    if scores.outside:
        warn(f"warning: {scores.outside:,} samples lie outside the model's training")
    if plot:
        from fairhose.reports.delay_scores import picture

        title = f"{model} on {dataset.resolve().name}"
        results.save({plot.name: picture(scores, title, plot.suffix[1:].lower())})


def simulate(
    dataset: Dataset,
    traffic: Traffic = None,
    routes: Routes = None,
    default_rate: DefaultRate = None,
    duration: Annotated[float | None, option("TIME", "Seconds or DataNet units to run.")] = None,
    packets: Annotated[
        int | None,
        option("N", "Or run N packets of the mean flow, by default 40,000.", min=1, max=10**11),
    ] = None,
    warm_up: Annotated[
        float | None,
        option("TIME", "The time before measuring. By default 5% of the run, plus propagation."),
    ] = None,
    seed: options.Seed = 0,
    out: Annotated[Path | None, option("DIR", "Also write a labelled DataNet folder.")] = None,
    limit: Limit = None,
) -> None:
    """Simulate packets. It prints each path's delay, jitter, loss and percentiles as CSV."""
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


def what_if(
    fabric_file: options.FabricFile,
    demands_file: options.DemandsFile,
    move: Annotated[list[str] | None, option(_MOVE, "A pair of hosts to move. Repeatable.")] = None,
    drain: Annotated[str | None, option("SPINE", "A spine to drain.")] = None,
    fail: Annotated[
        list[str] | None, option("SWITCH[,SWITCH]", "A switch, or a link, that fails. Repeatable.")
    ] = None,
    route: Annotated[list[str] | None, option(_MOVE, "A route to start from. Repeatable.")] = None,
    objective: options.Objective = "fair",
    server: options.Server = None,
    as_json: options.AsJson = False,
    tls_ca: options.TlsCa = None,
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
) -> None:
    """Ask the gate about a change or a failure. It shows each tenant's delay, before and after.

    Without --move, --drain or --fail, it shows the change that the controller would choose.
    """
    from fairhose.controller.inference import served_models
    from fairhose.controller.loop import Policy
    from fairhose.controller.routing import changes
    from fairhose.controller.routing.gate import what_if
    from fairhose.fabric.propagation import unreachable_objectives
    from fairhose.proto.transport import optional_tls
    from fairhose.simulator.local_models import local_models

    if sum(map(bool, (move, drain, fail))) > 1:
        raise InputError("give only one of --move, --drain and --fail")
    fabric = fairhose.load_fabric(fabric_file)
    demands = fairhose.load_demands(demands_file, fabric)
    for cause in unreachable_objectives(fabric):
        warn(f"warning: {fabric_file}: {cause}")
    state = what_if.stated(fabric, demands, _moves("--route", route))
    links = [
        link
        for text in fail or ()
        for link in what_if.links_named(fabric, _names("--fail", text, "SWITCH", "SWITCH,SWITCH"))
    ]
    moves = _moves("--move", move)
    with ExitStack() as stack:
        if server:
            client = fairhose.Client(server, optional_tls(tls_ca, tls_cert, tls_key))
            models = served_models(stack.enter_context(client), Policy(objective))
        else:
            models = local_models(Policy(objective))
        state = models.evaluate(state, refit=True).state
        if links:
            decision = what_if.if_failed(models, fabric, state, links)
        elif drain:
            change = changes.draining(fabric, state, drain)
            decision = what_if.if_changed(models, fabric, state, change)
        elif moves:
            change = changes.proposal(fabric, state, moves)
            decision = what_if.if_changed(models, fabric, state, change)
        else:
            decision = what_if.if_left_alone(models, fabric, state)
    figures = {key: each for key, each in vars(decision).items() if key not in ("clock_s", "times")}
    if as_json:
        print(json.dumps(figures))
    else:
        show_decision(figures)


def _moves(flag: str, texts: list[str] | None) -> "list[Move]":
    return [(a, b, c) for a, b, c in (_names(flag, text, _MOVE) for text in texts or ())]


def _names(flag: str, text: str, *forms: str) -> list[str]:
    """Read as a line of CSV, so that a name with a comma can be quoted."""
    names = next(csv.reader([" ".join(text.splitlines())[:1000]], skipinitialspace=True), [])
    if len(names) not in [len(form.split(",")) for form in forms]:
        raise InputError(f"{flag} {text!r}: expected {' or '.join(forms)}")
    return names


def _print_notes(sample: "Sample") -> None:
    for note in sample.notes:
        warn(f"note: {sample.place}: {note}")


def _print_rows(number: int, sample: "Sample", columns: Mapping[str, "Floats"]) -> None:
    from fairhose.formats.table import csv_text

    rows = csv.writer(sys.stdout, lineterminator="\n")
    if number == 0:
        rows.writerow(["sample", "src", "dst", *columns])
    names = [csv_text(name) for name in sample.nodes]
    for src, dst, *values in zip(sample.src, sample.dst, *columns.values(), strict=True):
        rows.writerow([number, names[src], names[dst], *(f"{value:.6g}" for value in values)])
    sys.stdout.flush()
