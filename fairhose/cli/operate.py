"""Commands that run the controller and the agents, and ask how they are doing."""

import json
import signal
import time
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from fairhose.cli.groups import app
from fairhose.cli.options import FabricFile, LabName, RunDir, controller_at
from fairhose.cli.tls import AllowInsecure, TlsCa, TlsCert, TlsKey
from fairhose.errors import InputError, UnavailableError

Enforce = Annotated[
    Literal["both", "shapers", "meters", "none"], Option(help="What holds pairs to their limits.")
]
Interval = Annotated[float, Option(help="Seconds between allocations.")]


@app.command()
def controller(
    fabric: FabricFile,
    server: Annotated[str, Option(help="The gRPC target of `fairhose serve`.")] = "127.0.0.1:50051",
    openflow: Annotated[
        str | None,
        Option(help="HOST:PORT or unix:PATH for the switches. [default: RUN_DIR/openflow.sock]"),
    ] = None,
    interval: Interval = 1.0,
    objective: Annotated[Literal["fair", "throughput"], Option(help="Above the floors.")] = "fair",
    solver: Annotated[str, Option(help="The solver to ask the server for.")] = "gnn",
    enforce: Enforce = "both",
    observe_only: Annotated[
        bool, Option("--observe-only", help="Install nothing; `status` shows what would be.")
    ] = False,
    reroute: Annotated[bool, Option(help="Look for better routes unasked.")] = True,
    first_table: Annotated[int, Option(help="The first of four flow tables to use.")] = 0,
    next_table: Annotated[
        int | None, Option(help="Only limit, and leave forwarding to this table.")
    ] = None,
    metrics: Annotated[str | None, Option(help="Serve Prometheus metrics on HOST:PORT.")] = None,
    run_dir: Annotated[Path, Option(help="For its sockets.")] = Path("/run/fairhose"),
    state_dir: Annotated[
        Path | None,
        Option(
            help="For drains and link rates. [default: /var/lib/NAME for /run/NAME, or RUN_DIR]"
        ),
    ] = None,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    allow_insecure: AllowInsecure = False,
    emulated: Annotated[bool, Option("--emulated", hidden=True)] = False,  # the lab says so
) -> None:
    """Run the Ryu application. SIGHUP reloads the fabric file."""
    from fairhose.controller.assembly import Connections, assembled
    from fairhose.controller.ryu.hosting import host_app
    from fairhose.controller.settings import Settings
    from fairhose.formats.document import unknown
    from fairhose.logs import log_as_json
    from fairhose.models.solvers import SOLVERS, THROUGHPUT_ONLY
    from fairhose.proto.addresses import openflow_socket
    from fairhose.proto.transport import optional_tls

    if solver not in SOLVERS:
        raise InputError(unknown("solver", solver, SOLVERS))
    if solver in THROUGHPUT_ONLY and objective != "throughput":
        raise InputError(f"the solver {solver!r} needs --objective throughput")
    log_as_json()
    tls = optional_tls(tls_ca, tls_cert, tls_key)
    settings = Settings(
        interval,
        objective,
        solver,
        enforce,
        observe_only,
        first_table,
        next_table,
        run_dir,
        reroute,
        emulated,
        state_dir,
    )
    with assembled(fabric, settings, Connections(server, metrics, tls, allow_insecure)) as running:
        signal.signal(signal.SIGHUP, lambda *_: running.call(lambda: running.reload(fabric)))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: running.post(running.stop))
        host_app(running, openflow or openflow_socket(run_dir), tls, allow_insecure)
        try:
            running.run()
        except (InputError, OSError) as error:  # status 2 would tell systemd not to restart it
            raise UnavailableError(f"the controller failed: {error}") from None


@app.command()
def agent(
    fabric: FabricFile,
    host: Annotated[str, Option(help="This host's name in the fabric file.")],
    listen: Annotated[
        str | None,
        Option(help="HOST:PORT or unix:PATH. [default: unix:/run/fairhose/agent-HOST.sock]"),
    ] = None,
    clear: Annotated[bool, Option("--clear", help="Remove the shapers, and exit.")] = False,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    allow_insecure: AllowInsecure = False,
) -> None:
    """Set the tc shapers of one host's VMs for the controller. SIGHUP reloads the fabric file."""
    from fairhose.agent.daemon import run_agent
    from fairhose.agent.host import HostShapers
    from fairhose.agent.vms import vms_of
    from fairhose.fabric.files import load_fabric
    from fairhose.logs import log_as_json
    from fairhose.proto.transport import optional_tls

    log_as_json()
    if clear:
        HostShapers(vms_of(load_fabric(fabric), host)).clear()
    else:
        run_agent(fabric, host, listen, optional_tls(tls_ca, tls_cert, tls_key), allow_insecure)


@app.command()
def status(
    watch: Annotated[
        bool, Option("--watch", help="Update once an interval, until Ctrl-C.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a line.")] = False,
    run_dir: RunDir = None,
    lab: LabName = "default",
) -> None:
    """Show a running controller's tenants, pairs, devices and routing decisions."""
    from rich.live import Live

    from fairhose.cli.status_view import view

    live = Live(auto_refresh=False, redirect_stdout=False)
    with controller_at(run_dir, lab) as remote:
        try:
            while True:
                figures = remote.status()
                if as_json:
                    print(json.dumps(figures), flush=True)
                elif watch and live.console.is_terminal:
                    live.start()
                    live.update(view(figures), refresh=True)
                else:
                    live.console.print(view(figures))
                if not watch:
                    return
                time.sleep(figures["interval_s"])
        except KeyboardInterrupt:
            return
        finally:
            live.stop()


@app.command()
def reload(run_dir: RunDir = None, lab: LabName = "default") -> None:
    """Have the controller read its fabric file again, and say why if it refuses."""
    with controller_at(run_dir, lab) as remote:
        remote.reload()
