"""The arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

if TYPE_CHECKING:
    from fairhose.controller.api.remote import Remote


def argument(metavar: str, text: str, **rest: Any) -> Any:
    """The usage line shows `metavar` as it is, so an optional one has its own brackets."""
    return Argument(metavar=metavar, help=text, **rest)


def option(metavar: str, text: str, *names: str, **rest: Any) -> Any:
    return Option(*names, metavar=metavar, help=text, **rest)


FabricFile = Annotated[Path, argument("FABRIC", "The fabric file (YAML).")]
DemandsFile = Annotated[Path, argument("DEMANDS", "The demands file (CSV: src,dst,demand_mbps).")]
OutDir = Annotated[Path, option("DIR", "The folder for the results.", "--out")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, one value a line.")]

Server = Annotated[str | None, option("TARGET", "Ask `fairhose serve` at HOST:PORT or unix:PATH.")]
Weights = Annotated[Path | None, option("FILE", "Use these weights from `fairhose train`.")]
Solver = Annotated[str, option("NAME", "Use gnn, prices, greedy, lp, lp-highs or gperfisol.")]
Objective = Annotated[Literal["fair", "throughput"], Option(help="How spare capacity is shared.")]
Enforce = Annotated[
    Literal["both", "shapers", "meters", "none"], Option(help="What holds pairs to their limits.")
]
Interval = Annotated[float, option("SECONDS", "The time between allocations.")]
Reroute = Annotated[bool, Option(help="Look for better routes without being asked.")]

Seed = Annotated[int, option("N", "The same seed gives the same result.", min=0, max=2**32)]
ProblemSeed = Annotated[int, option("N", "The seed of the generated problems.", min=0, max=900_000)]
Size = Annotated[str, option("SIZE", "Generate fabrics of HOSTS_VMS_TENANTS, such as 32_4_6.")]
Processes = Annotated[int | None, option("N", "Simulate on N processes, not on all cores.", min=1)]
Scheduler = Annotated[str | None, option("ADDRESS", "Simulate on the Dask cluster at ADDRESS.")]

TlsCa = Annotated[Path | None, option("FILE", "PEM certificate of the CA that signs every peer.")]
TlsCert = Annotated[Path | None, option("FILE", "PEM certificate of this process.")]
TlsKey = Annotated[Path | None, option("FILE", "PEM private key of this process.")]
TlsName = Annotated[str | None, option("NAME", "The server's certified name, if not its host.")]
AllowInsecure = Annotated[
    bool, Option("--allow-insecure", help="Listen without TLS where that is otherwise refused.")
]

Watch = Annotated[bool, Option("--watch", help="Update once an interval, until Ctrl-C.")]
LabName = Annotated[str, option("NAME", "The lab, if several run.", "--lab", envvar="FAIRHOSE_LAB")]
RunDir = Annotated[
    Path | None,
    option("DIR", "The controller's --run-dir. By default /run/fairhose, or else the running lab."),
]


def controller_at(run_dir: Path | None, lab: str) -> "Remote":
    from fairhose.controller.api.remote import Remote
    from fairhose.proto.addresses import RUN_DIR, control_socket
    from fairhose.simulator.lab.discovery import DEFAULT_NAME, find_pid, run_dir_of

    if run_dir is None:
        outside = lab == DEFAULT_NAME and Path(control_socket().removeprefix("unix:")).is_socket()
        pid = None if outside else find_pid(lab, required=lab != DEFAULT_NAME)
        run_dir = run_dir_of(pid) if pid else RUN_DIR
    return Remote(control_socket(run_dir))
