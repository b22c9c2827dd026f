"""Commands that run the server, the controller and the agents, and ask how they are doing."""

import json
import os
import signal
import threading
import time
from pathlib import Path
from typing import Annotated

from rich.live import Live
from typer import Option

from fairhose.cli import options
from fairhose.cli.options import FabricFile, LabName, RunDir, controller_at, option
from fairhose.cli.views import view
from fairhose.errors import InputError, UnavailableError
from fairhose.reports.terminal import say, warn

_TARGET = "HOST:PORT or unix:PATH"


def serve(
    listen: Annotated[str, option("TARGET", f"Listen on {_TARGET}.")] = "127.0.0.1:50051",
    weights: options.Weights = None,
    delay_weights: Annotated[Path | None, option("FILE", "Use these from `train delay`.")] = None,
    max_message_mb: Annotated[int, option("MIB", "Refuse larger requests.", min=1, max=256)] = 256,
    memory_mb: Annotated[int, option("MIB", "The memory for all calls together.", min=1024)] = 8192,
    workers: Annotated[int, option("N", "Run N slow calls at once.", min=1, max=64)] = 2,
    tls_ca: options.TlsCa = None,
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
    allow_insecure: options.AllowInsecure = False,
) -> None:
    """Answer gRPC requests for rates and delays. It runs until SIGTERM or Ctrl-C."""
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
        warn(f"serving on {target}")
        # Python runs a handler only in this thread, and the signal may wake another.
        while not stopped.wait(0.2):
            pass
    # An ordinary exit would wait for threads that still compute for callers who are gone.
    os._exit(0)


def controller(
    fabric: FabricFile,
    server: Annotated[str, option("TARGET", "Where `fairhose serve` listens.")] = "127.0.0.1:50051",
    openflow: Annotated[
        str | None,
        option("TARGET", f"Listen for switches on {_TARGET}. By default RUN_DIR/openflow.sock."),
    ] = None,
    interval: options.Interval = 1.0,
    objective: options.Objective = "fair",
    solver: options.Solver = "gnn",
    enforce: options.Enforce = "both",
    observe_only: Annotated[
        bool, Option("--observe-only", help="Install nothing; `status` shows what would be.")
    ] = False,
    reroute: options.Reroute = True,
    first_table: Annotated[int, option("N", "The first of four flow tables to use.")] = 0,
    next_table: Annotated[int | None, option("N", "Only limit, and let table N forward.")] = None,
    metrics: Annotated[str | None, option("HOST:PORT", "Serve Prometheus metrics here.")] = None,
    run_dir: Annotated[Path, option("DIR", "The folder for its sockets.")] = Path("/run/fairhose"),
    state_dir: Annotated[
        Path | None,
        option("DIR", "For drains and link rates. Default: /var/lib/X for /run/X, else RUN_DIR."),
    ] = None,
    tls_ca: options.TlsCa = None,
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
    allow_insecure: options.AllowInsecure = False,
    emulated: Annotated[bool, Option("--emulated", hidden=True)] = False,  # the lab says so
) -> None:
    """Run the OpenFlow controller. SIGHUP reloads the fabric file."""
    from fairhose.controller.listening import listen_for_switches, make_run_dir
    from fairhose.proto.addresses import openflow_socket
    from fairhose.proto.transport import optional_tls

    tls = optional_tls(tls_ca, tls_cert, tls_key)
    make_run_dir(run_dir)
    listener = listen_for_switches(openflow or openflow_socket(run_dir), tls, allow_insecure)

    # These take most of a second to load, and the switches can already connect meanwhile.
    from fairhose.allocation.answer import SOLVERS, THROUGHPUT_ONLY
    from fairhose.controller.assembly import Connections, assembled
    from fairhose.controller.ryu.hosting import host_app
    from fairhose.controller.settings import Settings
    from fairhose.formats.document import unknown
    from fairhose.logs import log_as_json

    if solver not in SOLVERS:
        raise InputError(unknown("solver", solver, SOLVERS))
    if solver in THROUGHPUT_ONLY and objective != "throughput":
        raise InputError(f"the solver {solver!r} needs --objective throughput")
    log_as_json()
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
        host_app(running, listener)
        try:
            running.run()
        except (InputError, OSError) as error:  # status 2 would tell systemd not to restart it
            raise UnavailableError(f"the controller failed: {error}") from None


def agent(
    fabric: FabricFile,
    host: Annotated[str, option("NAME", "This host's name in the fabric file.")],
    listen: Annotated[
        str | None,
        option("TARGET", f"Listen on {_TARGET}. By default unix:/run/fairhose/agent-HOST.sock."),
    ] = None,
    clear: Annotated[bool, Option("--clear", help="Remove all that it added, and exit.")] = False,
    tls_ca: options.TlsCa = None,
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
    allow_insecure: options.AllowInsecure = False,
) -> None:
    """Attach one host's VMs, and shape them for the controller. SIGHUP reloads the fabric file."""
    from fairhose.agent.daemon import clear_host, run_agent
    from fairhose.logs import log_as_json
    from fairhose.proto.transport import optional_tls

    log_as_json()
    if clear:
        clear_host(fabric, host)
    else:
        run_agent(fabric, host, listen, optional_tls(tls_ca, tls_cert, tls_key), allow_insecure)


def status(
    watch: options.Watch = False,
    as_json: options.AsJson = False,
    run_dir: RunDir = None,
    lab: LabName = "default",
) -> None:
    """Show how a running controller is doing. It lists tenants, pairs, faults and route changes."""
    live = Live(auto_refresh=False, redirect_stdout=False)
    with controller_at(run_dir, lab) as remote:
        try:
            while True:
                figures = remote.status()
                if as_json:
                    say(json.dumps(figures))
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


def reload(run_dir: RunDir = None, lab: LabName = "default") -> None:
    """Have the controller read its fabric file again. If it refuses, this says why."""
    with controller_at(run_dir, lab) as remote:
        remote.reload()
