"""`allocate` and `simulate`: what the commands of those names do, for a Python program."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

from fairhose.allocation.answer import DEFAULT_SOLVER, Allocation, Objective, checked_objective
from fairhose.allocation.problem import build_problem
from fairhose.allocation.solve import warm_up
from fairhose.client import DEFAULT_TIMEOUT_S
from fairhose.errors import InputError
from fairhose.fabric.demands import demands_by_name, load_demands
from fairhose.fabric.files import load_fabric
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Demands, Floats, Routes, Topology
from fairhose.models.solvers import load_solver
from fairhose.results import Results
from fairhose.simulator.comparison import runs
from fairhose.simulator.comparison.tables import TABLES, Comparison
from fairhose.simulator.fluid.simulation import Watcher
from fairhose.simulator.scenario.files import load_scenario
from fairhose.simulator.scenario.model import Scenario


def allocate(
    fabric: Fabric | Topology | str | Path,
    demands: Demands | Mapping[tuple[str, str], float] | str | Path,
    *,
    routes: Routes | None = None,
    objective: Objective = "fair",
    solver: str = DEFAULT_SOLVER,
    headroom: float = 0.0,
    prices: Floats | None = None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    weights: str | Path | None = None,
) -> Allocation:
    """A rate for each demand, in the same order. It is `Client.allocate` without a server.

    `fabric` and `demands` may be the paths of their files, and `demands` may also be
    `{(src, dst): mbps}` by VM name. `weights` is a file from `fairhose train`.
    """
    if isinstance(fabric, str | Path):
        fabric = load_fabric(fabric)
    if not isinstance(demands, Demands):
        if not isinstance(fabric, Fabric):
            raise InputError("a Topology has no names: give the Demands from load_demands")
        if isinstance(demands, str | Path):
            demands = load_demands(demands, fabric)
        else:
            demands = demands_by_name(fabric, demands)
    topology = fabric.topology if isinstance(fabric, Fabric) else fabric
    solve = load_solver(solver, Path(weights) if weights else None)
    _compile_kernels(solver)
    problem = build_problem(topology, demands, routes, headroom)
    return solve(problem, checked_objective(objective), prices, timeout_s)


@cache
def _compile_kernels(solver: str) -> None:
    """Once, so that compiling does not count against a deadline."""
    warm_up(load_solver(solver))


def simulate(
    scenario: str | Path,
    *,
    compare: Sequence[str] | None = None,
    changes: Mapping[str, object] | None = None,
    emulate: bool = False,
    out: str | Path | None = None,
) -> Comparison:
    """Runs a scenario file under each regime in `compare`, and under the oracle.

    `changes` replaces values of the file, as in `{"workloads.flood.rate": "1Gbps"}`. `emulate`
    also runs it in the lab. If `out` names a folder, the report and the tables are written there.
    """
    loaded = load_scenario(scenario, {key: str(value) for key, value in (changes or {}).items()})
    names = compare if compare is None or isinstance(compare, str) else ",".join(compare)
    return run_scenario(loaded, names, emulate, None if out is None else Path(out))


def run_scenario(
    scenario: Scenario,
    compare: str | None,
    emulate: bool,
    out: Path | None,
    watcher: Callable[[str], Watcher | None] = lambda _: None,
) -> Comparison:
    """Whatever would be refused, the folder `out` included, is refused before the first run."""
    regimes = runs.regimes_of(scenario, compare)
    emulated = runs.lab_regimes(scenario, regimes) if emulate else []
    results = Results("simulate", out, ("report.html", *TABLES)) if out else None
    if results:
        results.check()
    comparison = Comparison(scenario, list(runs.compared(scenario, regimes, emulated, watcher)))
    if results:
        from fairhose.reports.scenario import page  # matplotlib is slow to import

        results.save({"report.html": page(scenario, comparison.records), **comparison.csv_files()})
    return comparison
