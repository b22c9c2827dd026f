"""Commands that train the allocators and measure them."""

from pathlib import Path
from typing import Annotated, Literal

from rich.console import Console
from typer import Option

from fairhose.cli.groups import bench, train
from fairhose.errors import InputError
from fairhose.results import Results

Out = Annotated[Path, Option(help="The weights file to write.", dir_okay=False)]
Seed = Annotated[int, Option(min=0, max=900_000)]
Device = Annotated[str, Option(help="cpu, cuda or cuda:N.")]
Size = Annotated[str, Option(help="HOSTS_VMS_TENANTS, such as 32_4_6 or 512_16_50.")]


@train.command("allocator")
def train_allocator(
    out: Out = Path("allocator.safetensors"),
    steps: Annotated[int, Option(min=1)] = 2000,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Train the default solver, gnn, on generated problems. It also runs under torchrun."""
    from fairhose.models.prices import training

    _require_folder_of(out)
    training.train(training.TrainingSettings(steps=steps, seed=seed, device=device), out, _say)


@train.command("prices")
def train_prices(
    problems: Annotated[int, Option(min=1)] = 60,
    generations: Annotated[int, Option(min=0)] = 15,
) -> None:
    """Tune the constants of the fixed price rule, and print them."""
    from fairhose.allocation.problem import OBJECTIVES
    from fairhose.allocation.tuning import tune

    for objective in OBJECTIVES:
        _say(f"{objective}: {tune(objective, problems, generations, _say)}")


@train.command("gperfisol")
def train_gperfisol(
    out: Out = Path("gperfisol.safetensors"),
    labels: Annotated[Path, Option(help="Where the LP's labels are kept between runs.")] = Path(
        "gperfisol-labels"
    ),
    size: Size = "288_16_50",
    graphs: Annotated[int, Option(min=6)] = 151,
    engine: Annotated[Literal["cbc", "highs-ds", "highs-ipm"], Option()] = "cbc",
    epochs: Annotated[int, Option(min=1)] = 100,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Repeat the gPerfIsol paper's experiment, and score the model on its test split."""
    from fairhose.models.gperfisol import training

    _require_folder_of(out)
    plan = training.ExperimentSettings(size, graphs, engine, epochs, seed, device)
    for name, figure in training.experiment(plan, labels, out, _say).items():
        _say(f"{name}: {figure:.4f}")
    _say("in the paper: precision 0.964, recall 0.973")


@bench.command("allocate")
def bench_allocate(
    size: Annotated[
        str, Option(help="HOSTS_VMS_TENANTS, or `mixed` for many shapes of fabric and traffic.")
    ] = "288_16_50",
    problems: Annotated[int, Option(min=1, max=10_000)] = 5,
    solvers: Annotated[
        str, Option(help="Separated by commas.")
    ] = "gnn,prices,greedy,gperfisol,lp-highs,lp",
    seed: Seed = 100,
    out: Annotated[Path, Option(help="For the plot and CSV.", file_okay=False)] = Path(
        "fairhose-bench"
    ),
) -> None:
    """Time and score every solver on the same problems."""
    from fairhose.benchmarks import allocate as benchmark

    results = Results("bench allocate", out, ("runs.csv", "time-quality.png"))
    results.check()
    runs: list[benchmark.SolverRun] = []
    with results.growing(_say) as files:
        for run in benchmark.measure(benchmark.samples(size, problems, seed), solvers.split(",")):
            runs.append(run)
            files["runs.csv"] = benchmark.as_csv(runs)
            if len(runs) == 1 or run.problem != runs[-2].problem:
                _say(f"problem {run.problem + 1} of {problems}: {run.pairs:,} pairs")
        files["time-quality.png"] = benchmark.plot(runs)
    Console().print(benchmark.summary(runs), "", benchmark.ratios(runs, size == "288_16_50"))
    _say(f"wrote runs.csv and time-quality.png in {out}")


@bench.command("scale")
def bench_scale(
    hosts: Annotated[
        list[int] | None,
        Option(help="Repeatable. By default 1,000, 10,000 and 100,000.", min=4, max=100_000),
    ] = None,
    seed: Seed = 100,
) -> None:
    """Time and memory of the default solver, with 16 VMs and 100 pairs a host."""
    from fairhose.benchmarks.scale import scale

    Console(width=100).print(scale(hosts or [1000, 10_000, 100_000], seed))


@bench.command("grpc")
def bench_grpc(
    size: Size = "288_16_50", repeats: Annotated[int, Option(min=1)] = 40, seed: Seed = 100
) -> None:
    """What the server adds on loopback, beside a bare exchange of the same bytes."""
    from fairhose.benchmarks.grpc import wire_cost
    from fairhose.fabric.generate import paper_sample

    Console().print(wire_cost(paper_sample(size, seed, 2.0), repeats))


def _say(line: str) -> None:
    print(line, flush=True)


def _require_folder_of(out: Path) -> None:
    if not out.parent.is_dir():
        raise InputError(f"{out.parent}: no such directory for --out")
