"""Options that say which running controller or lab a command is for."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from fairhose.controller.api.remote import Remote

FabricFile = Annotated[Path, Argument(metavar="FABRIC", help="The fabric file (YAML).")]
LabName = Annotated[str, Option("--lab", envvar="FAIRHOSE_LAB", help="Which lab, if several run.")]
RunDir = Annotated[
    Path | None,
    Option(help="The controller's --run-dir. By default /run/fairhose, or else the running lab."),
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
