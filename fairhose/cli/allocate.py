"""Commands that allocate rates and serve them."""

import csv
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fairhose.cli.groups import app
from fairhose.cli.tls import AllowInsecure, TlsCa, TlsCert, TlsKey, TlsName
from fairhose.errors import InputError

if TYPE_CHECKING:
    from fairhose.allocation.problem import Allocation
    from fairhose.fabric.model import Fabric
    from fairhose.fabric.topology import Demands, Floats

Weights = Annotated[
    Path | None, Option(help="Weights from `fairhose train allocator`, not the shipped ones.")
]

_ROWS_AT_ONCE = 65_536


@app.command()
def allocate(
    fabric_file: Annotated[Path, Argument(metavar="FABRIC", help="The fabric file (YAML).")],
    demands_file: Annotated[Path, Argument(metavar="DEMANDS", help="CSV: src,dst,demand_mbps.")],
    objective: Annotated[str, Option(help="fair or throughput.")] = "fair",
    solver: Annotated[str, Option(help="gnn, prices, greedy, lp, lp-highs or gperfisol.")] = "gnn",
    server: Annotated[
        str | None, Option(help="Ask the server at HOST:PORT or unix:PATH.", metavar="TARGET")
    ] = None,
    deadline: Annotated[float, Option(help="Seconds to allow for solving.", min=0, max=1e6)] = 120,
    weights: Weights = None,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    tls_name: TlsName = None,
) -> None:
    """Print a rate for each demand as CSV. The summary goes to stderr."""
    from fairhose.allocation.problem import build_problem, checked_objective
    from fairhose.allocation.solve import warm_up
    from fairhose.fabric.demands import load_demands
    from fairhose.fabric.files import load_fabric
    from fairhose.models.solvers import THROUGHPUT_ONLY, load_solver
    from fairhose.proto.transport import optional_tls

    goal = checked_objective(objective)
    tls = optional_tls(tls_ca, tls_cert, tls_key, tls_name)
    if server is not None and weights:
        raise InputError("--weights does not reach a server: give it to `fairhose serve`")
    if server is None and tls:
        raise InputError("the TLS options need --server")
    fabric = load_fabric(fabric_file)
    demands = load_demands(demands_file, fabric)
    if server is None:
        solve = load_solver(solver, weights)
        warm_up(solve)
        began = time.perf_counter()
        allocation = solve(build_problem(fabric.topology, demands), goal, None, deadline)
    else:
        from fairhose.client import Client

        with Client(server, tls) as client:
            began = time.perf_counter()
            allocation = client.allocate(
                fabric, demands, objective=goal, solver=solver, timeout_s=deadline
            )
    elapsed_s = time.perf_counter() - began

    _print_rates(fabric, demands, allocation.rate)
    print(_summary(demands, allocation, goal, elapsed_s), file=sys.stderr)
    if goal == "fair" and solver in THROUGHPUT_ONLY:
        print(f"note: {solver} aims at throughput only, so its rates are not fair", file=sys.stderr)


@app.command()
def serve(
    listen: Annotated[str, Option(help="HOST:PORT or unix:PATH.")] = "127.0.0.1:50051",
    weights: Weights = None,
    delay_weights: Annotated[
        Path | None, Option(help="Weights from `fairhose train delay`, not the shipped ones.")
    ] = None,
    max_message_mb: Annotated[
        int, Option(help="Refuse larger requests (MiB).", min=1, max=256)
    ] = 256,
    memory_mb: Annotated[
        int, Option(help="The memory that all calls may use together (MiB).", min=1024)
    ] = 8192,
    workers: Annotated[
        int, Option(help="How many slow calls run at once, each in a process.", min=1, max=64)
    ] = 2,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    allow_insecure: AllowInsecure = False,
) -> None:
    """Answer gRPC requests from the GNNs until SIGTERM or Ctrl-C."""
    from fairhose.proto.transport import optional_tls
    from fairhose.server.hosting import serving

    with serving(
        listen,
        optional_tls(tls_ca, tls_cert, tls_key),
        allow_insecure=allow_insecure,
        weights=weights,
        delay_weights=delay_weights,
        max_message_bytes=max_message_mb * 2**20,
        memory_bytes=memory_mb * 2**20,
        workers=workers,
    ) as target:
        stopped = threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stopped.set())
        print(f"serving on {target}", file=sys.stderr, flush=True)
        # Python runs a handler only in this thread, and the signal may wake another.
        while not stopped.wait(0.2):
            pass
    # An ordinary exit would wait for threads that still compute for callers who are gone.
    os._exit(0)


def _print_rates(fabric: "Fabric", demands: "Demands", rate: "Floats") -> None:
    from fairhose.formats.table import csv_text

    names = [csv_text(name) for name in fabric.vms]
    rows = csv.writer(sys.stdout, lineterminator="\n")
    rows.writerow(["src", "dst", "demand_mbps", "rate_mbps"])
    for first in range(0, len(rate), _ROWS_AT_ONCE):
        columns = (demands.src, demands.dst, demands.mbps, rate)
        block = (column[first : first + _ROWS_AT_ONCE].tolist() for column in columns)
        rows.writerows(
            (names[src], names[dst], f"{wanted:.10g}", f"{given:.10g}")
            for src, dst, wanted, given in zip(*block, strict=True)
        )
    sys.stdout.flush()


def _summary(demands: "Demands", allocation: "Allocation", objective: str, elapsed_s: float) -> str:
    lines = [
        f"{len(demands.mbps):,} pairs get {allocation.rate.sum():,.1f} "
        f"of {demands.mbps.sum():,.1f} Mbit/s",
        f"{allocation.solver}: {allocation.rounds} rounds in {elapsed_s * 1e3:,.1f} ms, "
        f"proven gap to the {objective} optimum {allocation.gap:.2g}",
    ]
    if allocation.shortfall_mbps:
        lines.append(f"shortfall: {allocation.shortfall_mbps:,.1f} Mbit/s of minimums do not fit")
    return "\n".join(lines)
