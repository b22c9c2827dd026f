"""Every allocator on the same problems: time, quality, and speed as a ratio to the LP engines."""

import csv
import io
import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from matplotlib.figure import Figure

from fairhose.allocation.answer import (
    OBJECTIVES,
    THROUGHPUT_ONLY,
    Allocation,
    Objective,
    checked_objective,
)
from fairhose.allocation.lp import Engine, solve_lp
from fairhose.allocation.problem import Problem, build_problem
from fairhose.allocation.promises import broken_promises
from fairhose.allocation.solve import Solver, allocate, settle, warm_up
from fairhose.benchmarks.timing import timed, timed_in_turn
from fairhose.fabric.generate import GeneratedFabric, drift, mixed_sample, paper_sample
from fairhose.fabric.topology import Floats
from fairhose.models.solvers import load_solver
from fairhose.reports.drawing import file_bytes
from fairhose.reports.terminal import say, show
from fairhose.results import Results

_PEERS = {"cold": ("lp-highs", "lp", "prices"), "warm": ("lp-highs", "prices")}
_ENGINES: dict[str, tuple[Engine, ...]] = {"lp-highs": ("highs-ds", "highs-ipm"), "lp": ("cbc",)}
_REPEATS = 7
_SUMMARY = ("objective", "solver", "start", "ms", "rounds", "worst quality", "worst gap", "broken")
_RATIOS = ("objective", "start", "against", "mean", "least")


@dataclass(frozen=True)
class SolverRun:
    problem: int
    pairs: int
    objective: Objective
    solver: str
    start: str  # cold; or warm, from the prices of an interval in which a tenth of demands differed
    ms: float
    rounds: int
    quality: float
    gap: float
    broken: int


def run(size: str, problems: int, solvers: list[str], seed: int, out: Path) -> None:
    results = Results("bench allocate", out, ("runs.csv", "time-quality.png"))
    results.check()
    runs: list[SolverRun] = []
    with results.growing(say) as files:
        for each in measure(samples(size, problems, seed), solvers):
            runs.append(each)
            files["runs.csv"] = as_csv(runs)
            if len(runs) == 1 or each.problem != runs[-2].problem:
                say(f"problem {each.problem + 1} of {problems}: {each.pairs:,} pairs")
        files["time-quality.png"] = plot(runs)
    show("Each solver (ms and rounds are geometric means)", _SUMMARY, _summary(runs), names=3)
    show("How many times faster gnn is", _RATIOS, _ratios(runs), names=3)
    say(f"wrote runs.csv and time-quality.png in {out}")


def quality(rate: Floats, best: Floats, objective: Objective) -> float:
    """1 at the optimum. Under `fair` it is the lower of two measures.

    Overlap is sum(min(rate, best)) / sum(max(rate, best)), and weighs large pairs most.
    Fairness is exp(-mean |log(rate / best)|), and weighs all pairs alike.
    """
    if not best.any():
        return 1.0
    if objective == "throughput":
        return float(rate.sum() / best.sum())
    overlap = np.minimum(rate, best).sum() / np.maximum(rate, best).sum()
    fairness = np.exp(-np.abs(np.log((rate + 1e-6) / (best + 1e-6))).mean())
    return float(min(overlap, fairness))


def samples(size: str, count: int, seed: int) -> Iterator[GeneratedFabric]:
    """The paper's scenarios with oversubscription from 1 to 3, or the wide mix."""
    for number, oversubscription in enumerate(np.linspace(1, 3, count)):
        if size == "mixed":
            yield mixed_sample(seed + number, 60_000)
        else:
            yield paper_sample(size, seed + number, oversubscription)


def measure(problems: Iterable[GeneratedFabric], solvers: list[str]) -> Iterator[SolverRun]:
    """Our solvers are timed from topology and demands; the LP engines from the finished problem."""
    loaded = {name: load_solver(name) for name in solvers if name not in _ENGINES}
    for solver in loaded.values():
        warm_up(solver)
    for number, sample in enumerate(problems):
        problem = build_problem(sample.topology, sample.demands, sample.routes)
        exact = {name: _time_lp(problem, name) for name in _ENGINES if name in solvers}
        best = {
            "fair": allocate(problem, target_gap=1e-6).rate,
            "throughput": (exact.get("lp-highs") or _time_lp(problem, "lp-highs"))[0].rate,
        }
        timings = [("throughput", name, "cold", *result) for name, result in exact.items()]
        before = replace(sample, demands=drift(sample.demands, 0.1, np.random.default_rng(number)))
        for goal in OBJECTIVES:
            calls = {}
            for name, solver in loaded.items():
                if goal == "throughput" or name not in THROUGHPUT_ONLY:
                    calls[name, "cold"] = partial(_solve, solver, sample, goal, None)
                if name in ("gnn", "prices"):
                    prices = _solve(solver, before, goal, None).prices
                    calls[name, "warm"] = partial(_solve, solver, sample, goal, prices)
            results = timed_in_turn(list(calls.values()), _REPEATS)
            timings += [(goal, *way, *result) for way, result in zip(calls, results, strict=True)]
        for objective, name, start, answer, ms in timings:
            goal = checked_objective(objective)
            reached = quality(answer.rate, best[goal], goal)
            broken = len(broken_promises(problem, answer.rate))
            pairs = len(problem.demand)
            yield SolverRun(
                number, pairs, goal, name, start, ms, answer.rounds, reached, answer.gap, broken
            )


def _solve(
    solver: Solver, sample: GeneratedFabric, goal: Objective, prices: Floats | None
) -> Allocation:
    problem = build_problem(sample.topology, sample.demands, sample.routes)
    return solver(problem, goal, prices, math.inf)


def _time_lp(problem: Problem, name: str) -> tuple[Allocation, float]:
    """The faster of the engine's methods on this problem."""
    tries = [timed(partial(solve_lp, problem, engine), 1) for engine in _ENGINES[name]]
    (rate, duals), ms = min(tries, key=lambda result: result[1])
    return settle(problem, "throughput", rate, duals, name), ms


def _grouped(runs: list[SolverRun]) -> dict[tuple[str, str, str], list[SolverRun]]:
    groups: dict[tuple[str, str, str], list[SolverRun]] = {}
    for run in sorted(runs, key=lambda run: (run.objective, run.start)):
        groups.setdefault((run.objective, run.solver, run.start), []).append(run)
    return groups


def _summary(runs: list[SolverRun]) -> Iterator[tuple[str, ...]]:
    for key, group in _grouped(runs).items():
        rounds = [run.rounds for run in group if run.rounds]
        yield (
            *key,
            f"{geometric_mean(run.ms for run in group):,.1f}",
            f"{geometric_mean(rounds):.1f}" if rounds else "",
            f"{min(run.quality for run in group):.4f}",
            f"{max(run.gap for run in group):.1e}",
            str(sum(run.broken for run in group)),
        )


def _ratios(runs: list[SolverRun]) -> Iterator[tuple[str, ...]]:
    """Problem by problem. An LP engine has only its cold start on `throughput`."""
    groups = _grouped(runs)
    for (goal, solver, start), ours in groups.items():
        for peer in _PEERS[start] if solver == "gnn" else ():
            key = ("throughput", peer, "cold") if peer in _ENGINES else (goal, peer, start)
            if key in groups:
                speed = [other.ms / own.ms for other, own in zip(groups[key], ours, strict=True)]
                yield goal, start, peer, f"{geometric_mean(speed):.2f}x", f"{min(speed):.2f}x"


def as_csv(runs: list[SolverRun]) -> Iterator[str]:
    """Lazy, so that it costs nothing until it is saved."""
    text = io.StringIO()
    rows = csv.DictWriter(text, [field.name for field in fields(SolverRun)])
    rows.writeheader()
    rows.writerows(map(asdict, runs))
    yield text.getvalue()


def plot(runs: list[SolverRun]) -> bytes:
    """A PNG of quality against time, with one point for each run."""
    return file_bytes(partial(_draw, runs), "png", dpi=100)


def _draw(runs: list[SolverRun], figure: Figure) -> None:
    figure.set(size_inches=(10, 4), layout_engine="constrained")
    colours = {name: f"C{n}" for n, name in enumerate(sorted({run.solver for run in runs}))}
    for axes, goal in zip(figure.subplots(1, 2, sharey=True), OBJECTIVES, strict=True):
        for (objective, name, start), group in _grouped(runs).items():
            if objective == goal:
                axes.scatter(
                    [run.ms for run in group],
                    [max(1 - run.quality, 1e-5) for run in group],
                    color=colours[name],
                    marker="o" if start == "cold" else "x",
                    label=name if start == "cold" else f"{name}, warm",
                )
        axes.set(title=goal, xscale="log", yscale="log", xlabel="milliseconds")
        axes.legend(fontsize="small")
    figure.axes[0].set_ylabel("1 - quality (at least 1e-5)")
