"""`fairhose allocate`: rates for a file of demands, solved here or by a server."""

import csv
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import fairhose
from fairhose.cli import options
from fairhose.cli.options import DemandsFile, FabricFile, Server, Weights, option
from fairhose.errors import InputError
from fairhose.reports.terminal import warn

_ROWS_AT_ONCE = 65_536


def allocate(
    fabric_file: FabricFile,
    demands_file: DemandsFile,
    objective: Annotated[str, option("NAME", "What to maximise: fair or throughput.")] = "fair",
    solver: options.Solver = "gnn",
    server: Server = None,
    deadline: Annotated[float, option("SECONDS", "The time for solving.", min=0, max=1e6)] = 120,
    weights: Weights = None,
    tls_ca: options.TlsCa = None,
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
    tls_name: options.TlsName = None,
) -> None:
    """Print a rate for each demand as CSV. The summary goes to stderr."""
    from fairhose.allocation.answer import THROUGHPUT_ONLY, checked_objective
    from fairhose.proto.transport import optional_tls

    goal = checked_objective(objective)
    tls = optional_tls(tls_ca, tls_cert, tls_key, tls_name)
    if server is not None and weights:
        raise InputError("--weights does not reach a server: give it to `fairhose serve`")
    if server is None and tls:
        raise InputError("the TLS options need --server")
    fabric = fairhose.load_fabric(fabric_file)
    demands = fairhose.load_demands(demands_file, fabric)
    if server is None:
        from fairhose.allocation.problem import build_problem
        from fairhose.allocation.solve import warm_up
        from fairhose.models.solvers import load_solver

        solve = load_solver(solver, weights)
        warm_up(solve)
        began = time.perf_counter()
        allocation = solve(build_problem(fabric.topology, demands), goal, None, deadline)
    else:
        with fairhose.Client(server, tls) as client:
            began = time.perf_counter()
            allocation = client.allocate(
                fabric, demands, objective=goal, solver=solver, timeout_s=deadline
            )
    elapsed_s = time.perf_counter() - began

    _print_rates(fabric.vms, (demands.src, demands.dst, demands.mbps, allocation.rate))
    rate, shortfall = allocation.rate.sum(), allocation.shortfall_mbps
    warn(f"{len(demands.mbps):,} pairs get {rate:,.1f} of {demands.mbps.sum():,.1f} Mbit/s")
    warn(
        f"{allocation.solver}: {allocation.rounds} rounds in {elapsed_s * 1e3:,.1f} ms, "
        f"proven gap to the {goal} optimum {allocation.gap:.2g}"
    )
    if shortfall:
        warn(f"shortfall: {shortfall:,.1f} Mbit/s of minimums do not fit")
    if goal == "fair" and solver in THROUGHPUT_ONLY:
        warn(f"note: {solver} aims at throughput only, so its rates are not fair")


def _print_rates(vms: Iterable[str], columns: Sequence[Any]) -> None:
    from fairhose.formats.table import csv_text

    names = [csv_text(name) for name in vms]
    rows = csv.writer(sys.stdout, lineterminator="\n")
    rows.writerow(["src", "dst", "demand_mbps", "rate_mbps"])
    for first in range(0, len(columns[0]), _ROWS_AT_ONCE):
        block = (column[first : first + _ROWS_AT_ONCE].tolist() for column in columns)
        rows.writerows(
            (names[src], names[dst], f"{wanted:.10g}", f"{given:.10g}")
            for src, dst, wanted, given in zip(*block, strict=True)
        )
    sys.stdout.flush()
