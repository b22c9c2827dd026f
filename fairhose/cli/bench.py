"""The options of `fairhose bench`. Each benchmark is a module of `fairhose.benchmarks`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from fairhose.cli.options import OutDir, ProblemSeed, Seed, Size, argument, option

Seconds = Annotated[int, option("N", "Simulate this many seconds.", min=8, max=3600)]
Leaves = Annotated[int, option("N", "Leaves, each with 12 hosts and 192 VMs.", min=2, max=24)]

_TRACE = "A trace with one flattened traffic matrix a line."
_SOLVERS = "gnn,prices,greedy,gperfisol,lp-highs,lp"


def allocate(
    size: Size = "288_16_50",
    problems: Annotated[int, option("N", "Solve this many problems.", min=1, max=10_000)] = 5,
    solvers: Annotated[str, option("A,B,...", "The solvers to compare.")] = _SOLVERS,
    seed: ProblemSeed = 100,
    out: OutDir = Path("fairhose-bench"),
) -> None:
    """Time and score every solver on the same problems. `--size mixed` varies their shape."""
    from fairhose.benchmarks.allocate import run

    run(size, problems, solvers.split(","), seed, out)


def scale(
    hosts: Annotated[
        list[int] | None,
        option("N", "Repeatable. By default 1,000, 10,000 and 100,000 hosts.", min=4, max=100_000),
    ] = None,
    seed: ProblemSeed = 100,
) -> None:
    """Measure the default solver's time and memory. Each host has 16 VMs and 100 pairs."""
    from fairhose.benchmarks.scale import run

    run(hosts or [1000, 10_000, 100_000], seed)


def grpc(
    size: Size = "288_16_50",
    repeats: Annotated[int, option("N", "Time each way this many times.", min=1)] = 40,
    seed: ProblemSeed = 100,
) -> None:
    """Time what the server adds on loopback. Its peer is a bare exchange of the same bytes."""
    from fairhose.benchmarks.grpc import run

    run(size, repeats, seed)


def server(
    rounds: Annotated[int, option("N", "Calls by each quick caller in each trial.", min=1)] = 50,
    pairs: Annotated[int, option("N", "Pairs in each lp call.", min=1, max=250_000)] = 124_000,
    hops: Annotated[int, option("N", "Hops in each delay call.", min=4, max=2_000_000)] = 2_000_000,
) -> None:
    """Time quick calls beside abandoned and huge ones. Needs Linux and 5 GB."""
    from fairhose.benchmarks.server import run

    run(rounds, pairs, hops)


def delay(
    datasets: Annotated[
        list[Path] | None,
        argument("[DATASET]...", "Labelled DataNet folders. By default it simulates its own."),
    ] = None,
    full_runs: Annotated[int, option("N", "Simulate N samples a folder in full.", min=0)] = 8,
    paths: Annotated[int, option("N", "Time up to this many paths.", min=0, max=500_000)] = 100_000,
) -> None:
    """Compare the delay models with M/M/1/K and the simulator. It prints Markdown tables."""
    from fairhose.benchmarks.delay import run

    run(datasets or [], full_runs, paths)


def isolation() -> None:
    """Measure the promises under each kind of enforcement. Needs root, for real switches."""
    from fairhose.benchmarks.isolation import run

    run()


def packets() -> None:
    """Measure the minimum under awkward traffic and faults. Needs root, for real switches."""
    from fairhose.benchmarks.packets import run

    run()


def host(
    only: Annotated[
        Literal["limits", "speed", "link", "pairs"] | None,
        Option(help="Run one part. All four take about eight minutes."),
    ] = None,
) -> None:
    """Measure the agent at gigabits, on this machine's own kernel. Needs root."""
    from fairhose.benchmarks.host.run import run

    run(only)


def grants(
    intervals: Annotated[int, option("N", "Simulate this many intervals.", min=1)] = 1_000_000,
    seed: Seed = 0,
) -> None:
    """Add up the grants under simulated reloads and faults. Every 10,000 intervals take a seed."""
    from fairhose.benchmarks.grants import run

    run(intervals, seed)


def loop(
    lab: Annotated[bool, Option("--lab", help="Use 64 VMs on real switches. Needs root.")] = False,
    intervals: Annotated[int, option("N", "Time this many intervals of a second.", min=6)] = 30,
    pairs: Annotated[int, option("N", "Pairs for each 288 hosts.", min=1, max=150_000)] = 100_000,
    churn: Annotated[
        float,
        option("FRACTION", "The demands that change each interval, without --lab.", min=0, max=1),
    ] = 0.001,
    hosts: Annotated[int | None, option("N", "Simulate only this many.", min=8, max=2000)] = None,
) -> None:
    """Time each stage of the control loop. It runs on 288 and 1,000 simulated hosts, or the lab."""
    from fairhose.benchmarks.loop import run

    run(lab, intervals, pairs, churn, hosts)


def routing(
    only: Annotated[
        Literal["scale", "trials", "delays"] | None,
        Option(help="Run one part. They take 1, 3 and 12 minutes, and only scale needs no root."),
    ] = None,
    out: OutDir = Path("fairhose-routing"),
    seed: Seed = 0,
    rescore: Annotated[Path | None, option("FILE", "Only score stored measurements.")] = None,
) -> None:
    """Try moves, splits and failures on real switches. It also scores the predicted delays."""
    from fairhose.benchmarks.routing.run import run

    run(only, out, seed, rescore)


def simulator(seconds: Seconds = 20, leaves: Leaves = 24) -> None:
    """Time the fluid simulator as its pairs grow tenfold."""
    from fairhose.benchmarks.simulator import run

    run(seconds, leaves)


def guarantees(
    trace: Annotated[Path | None, option("FILE", f"{_TRACE} Adds a replay of it.")] = None,
    seconds: Seconds = 120,
    leaves: Leaves = 24,
) -> None:
    """Simulate noisy neighbours in a data centre. It compares each regime that scales to it."""
    from fairhose.benchmarks.guarantees import run

    run(trace, seconds, leaves)


def forecast(trace: Annotated[Path, argument("TRACE", _TRACE)]) -> None:
    """Score the demand predictor beside moving averages. Only the trace's second half counts."""
    from fairhose.benchmarks.forecast import run

    run(trace)
