"""The benchmark of routing."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, get_args

from typer import Option

from fairhose.cli.groups import bench
from fairhose.errors import InputError, UnavailableError
from fairhose.results import Results

if TYPE_CHECKING:
    from fairhose.benchmarks.isolation import Figures
    from fairhose.benchmarks.routing.delays import Measurements

_MEASUREMENTS = "measurements.json"
_HEADS = ("traffic", "method", "median error", "90th", "better routing", "better for a pair")


@bench.command()
def routing(
    only: Annotated[
        Literal["scale", "trials", "delays"] | None,
        Option(help="These take 1, 3 and 12 minutes. Only scale needs no root."),
    ] = None,
    out: Annotated[Path, Option(help=f"For {_MEASUREMENTS}.")] = Path("fairhose-routing"),
    seed: Annotated[int, Option(help="Of the loads and routes.", min=0)] = 0,
    rescore: Annotated[
        Path | None, Option(metavar="FILE", help="Score stored measurements. Needs no root.")
    ] = None,
) -> None:
    """Try moves, splits and failures on real switches, and score predicted delays."""
    from fairhose.benchmarks.routing.delays import Measurements, every_series, load_measurements
    from fairhose.simulator.lab.discovery import why_unavailable
    from fairhose.simulator.private_server import server_beside

    if rescore:
        if only:
            raise InputError("--rescore measures nothing, so it does not go with --only")
        _show_scores(load_measurements(rescore), rescore)
        return
    parts = [only] if only else ["scale", "trials", "delays"]
    results = Results("bench routing", out, (_MEASUREMENTS,))
    if "delays" in parts:
        results.check()
    if parts != ["scale"] and (reason := why_unavailable()):
        raise UnavailableError(reason)
    with server_beside() as ready, results.growing(print) as files:
        for trial, figures in _trials(ready(), parts):
            listed = ", ".join(f"{name} {round(value, 2):g}" for name, value in figures.items())
            print(f"{trial}: {listed}", flush=True)
        if "delays" not in parts:
            return
        measured = []
        for series in every_series(ready(), seed):
            measured.append(series)
            measurements = Measurements(version=1, seed=seed, series=measured)
            files[_MEASUREMENTS] = measurements.model_dump_json() + "\n"
            print(f"{len(series.runs)} combinations of {series.traffic} traffic", flush=True)
    _show_scores(measurements, out / _MEASUREMENTS)


def _trials(server: str, parts: Sequence[str]) -> "Iterator[tuple[str, Figures]]":
    from fairhose.benchmarks.routing import scale, trials
    from fairhose.demo import reroute

    if "scale" in parts:
        yield "the gate beside the loop, 288 hosts", scale.beside_the_loop(server)
    if "trials" not in parts:
        return
    yield "two heavy pairs on one spine", trials.separation(server)
    yield "one minimum of 15", trials.unpinnable(server, 1, 15)
    yield "three minimums of 6", trials.unpinnable(server, 3, 6)
    yield "a link fails", trials.failover(server)
    yield "a harmful proposal", reroute.veto(reroute.play(server, False, lambda _: None))


def _show_scores(measurements: "Measurements", path: Path) -> None:
    import numpy as np
    from rich.console import Console

    from fairhose.benchmarks.routing.delays import Kind
    from fairhose.benchmarks.routing.scores import METHODS, score
    from fairhose.cli.status_view import table

    rows, counts = [], {}
    for kind in get_args(Kind):
        for name, method in METHODS.items():
            found = score(measurements, kind, method, str(path))
            if len(found.errors):
                errors = (f"{error:.1%}" for error in np.percentile(found.errors, [50, 90]))
                picks = (f"{sum(p)} of {len(p)}" for p in (found.routings, found.pairs))
                rows.append((kind, name, *errors, *picks))
            counts[kind] = f"{kind}: {found.combinations} combinations, {len(found.errors)} delays"
    print(f"{path}\nOn links at 70-95% load, {'; '.join(counts.values())}")
    Console().print(table("Predicted against measured delay", _HEADS, rows))
