"""Commands that put a change of route before a running controller's gate."""

import json
from typing import Annotated, Any

from typer import Argument, Exit, Option

from fairhose.cli.groups import route
from fairhose.cli.options import LabName, RunDir, controller_at
from fairhose.errors import InputError

Force = Annotated[bool, Option("--force", help="Apply it whatever the gate finds.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Spine = Annotated[str, Argument(metavar="SPINE")]

NOT_APPLIED = 3  # an exit status


@route.command()
def propose(
    moves: Annotated[
        list[str] | None,
        Argument(
            metavar="[SRC DST SPINE]...",
            help="Two hosts or VMs, and the spine for their traffic in that direction. "
            "Without any, the controller looks for a better placement itself.",
        ),
    ] = None,
    force: Force = False,
    as_json: AsJson = False,
    run_dir: RunDir = None,
    lab: LabName = "default",
) -> None:
    """Move pairs of hosts to other spines, if the gate agrees. If not, the status is 3."""
    from fairhose.controller.api.remote_routing import RemoteRouting

    words = moves or []
    if len(words) % 3:
        raise InputError(f"a move is three names, SRC DST SPINE, but {len(words)} were given")
    triples = list(zip(words[::3], words[1::3], words[2::3], strict=True))
    with controller_at(run_dir, lab) as remote:
        _report(RemoteRouting(remote).propose(triples, force), as_json)


@route.command()
def drain(
    spine: Spine,
    force: Force = False,
    as_json: AsJson = False,
    run_dir: RunDir = None,
    lab: LabName = "default",
) -> None:
    """Move all traffic off a spine and keep it off, if the gate agrees. If not, the status is 3."""
    from fairhose.controller.api.remote_routing import RemoteRouting

    with controller_at(run_dir, lab) as remote:
        _report(RemoteRouting(remote).drain(spine, force), as_json)


@route.command()
def undrain(
    spine: Spine, as_json: AsJson = False, run_dir: RunDir = None, lab: LabName = "default"
) -> None:
    """Let traffic use a drained spine again."""
    from fairhose.controller.api.remote_routing import RemoteRouting

    with controller_at(run_dir, lab) as remote:
        _report(RemoteRouting(remote).undrain(spine), as_json)


def _report(decisions: list[dict[str, Any]], as_json: bool) -> None:
    from fairhose.cli.decision_view import show

    if as_json:
        print(json.dumps(decisions))
    elif decisions:
        show(decisions[-1])
    else:
        print("no better placement was found")
    if not decisions or decisions[-1]["verdict"] not in ("applied", "forced"):
        raise Exit(NOT_APPLIED)
