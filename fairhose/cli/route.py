"""`fairhose route`: changes of route, put before a running controller's gate."""

import json
from typing import Annotated, Any

from typer import Exit, Option

from fairhose.cli.options import AsJson, LabName, RunDir, argument, controller_at
from fairhose.cli.views import show_decision
from fairhose.errors import InputError

Force = Annotated[bool, Option("--force", help="Apply it whatever the gate finds.")]
Spine = Annotated[str, argument("SPINE", "The spine's name in the fabric file.")]

NOT_APPLIED = 3  # an exit status

_MOVE = "Two hosts or VMs, and the spine for their traffic in that direction."


def propose(
    moves: Annotated[list[str] | None, argument("[SRC DST SPINE]...", _MOVE)] = None,
    force: Force = False,
    as_json: AsJson = False,
    run_dir: RunDir = None,
    lab: LabName = "default",
) -> None:
    """Move pairs of hosts to other spines, if the gate agrees. If not, the status is 3.

    Without a move, the controller looks for a better placement itself.
    """
    words = moves or []
    if len(words) % 3:
        raise InputError(f"a move is three names, SRC DST SPINE, but {len(words)} were given")
    triples = list(zip(words[::3], words[1::3], words[2::3], strict=True))
    with controller_at(run_dir, lab) as remote:
        _report(remote.propose(triples, force), as_json)


def drain(
    spine: Spine,
    force: Force = False,
    as_json: AsJson = False,
    run_dir: RunDir = None,
    lab: LabName = "default",
) -> None:
    """Keep all traffic off a spine, if the gate agrees. If not, the status is 3."""
    with controller_at(run_dir, lab) as remote:
        _report(remote.drain(spine, force), as_json)


def undrain(
    spine: Spine, as_json: AsJson = False, run_dir: RunDir = None, lab: LabName = "default"
) -> None:
    """Let traffic use a drained spine again."""
    with controller_at(run_dir, lab) as remote:
        _report(remote.undrain(spine), as_json)


def _report(decisions: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print(json.dumps(decisions))
    elif decisions:
        show_decision(decisions[-1])
    else:
        print("no better placement was found")
    if not decisions or decisions[-1]["verdict"] not in ("applied", "forced"):
        raise Exit(NOT_APPLIED)
