"""The routing gate, asked offline."""

import csv
import json
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from fairhose.cli.groups import delay
from fairhose.cli.options import FabricFile
from fairhose.cli.route import AsJson
from fairhose.cli.tls import TlsCa, TlsCert, TlsKey
from fairhose.errors import InputError

if TYPE_CHECKING:
    from fairhose.controller.routing.changes import Move

_MOVE = "SRC,DST,SPINE"


@delay.command("what-if")
def what_if(
    fabric_file: FabricFile,
    demands_file: Annotated[Path, Argument(metavar="DEMANDS", help="The demands file (CSV).")],
    move: Annotated[
        list[str] | None, Option(metavar=_MOVE, help="A pair of hosts to move. Repeatable.")
    ] = None,
    drain: Annotated[str | None, Option(metavar="SPINE", help="A spine to drain.")] = None,
    fail: Annotated[
        list[str] | None,
        Option(metavar="SWITCH[,SWITCH]", help="A switch, or a link, that fails. Repeatable."),
    ] = None,
    route: Annotated[
        list[str] | None,
        Option(metavar=_MOVE, help="A route in place beforehand, if not the default. Repeatable."),
    ] = None,
    objective: Annotated[Literal["fair", "throughput"], Option(help="Above the floors.")] = "fair",
    server: Annotated[
        str | None, Option(help="Ask this `fairhose serve`, and load no model here.")
    ] = None,
    as_json: AsJson = False,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
) -> None:
    """Each tenant's delay and loss before and after a change or a failure, and the gate's verdict.

    Without --move, --drain or --fail, it shows the change that the controller would choose.
    """
    from fairhose.cli.decision_view import show
    from fairhose.client import Client
    from fairhose.controller.loop import Policy
    from fairhose.controller.routing import changes
    from fairhose.controller.routing.gate import what_if
    from fairhose.fabric.demands import load_demands
    from fairhose.fabric.files import load_fabric
    from fairhose.proto.transport import optional_tls
    from fairhose.simulator.gate_models import local_models, served_models

    if sum(map(bool, (move, drain, fail))) > 1:
        raise InputError("give only one of --move, --drain and --fail")
    fabric = load_fabric(fabric_file)
    state = what_if.stated(fabric, load_demands(demands_file, fabric), _moves("--route", route))
    links = [
        link
        for text in fail or ()
        for link in what_if.links_named(fabric, _names("--fail", text, "SWITCH", "SWITCH,SWITCH"))
    ]
    moves = _moves("--move", move)
    with ExitStack() as stack:
        if server:
            client = stack.enter_context(Client(server, optional_tls(tls_ca, tls_cert, tls_key)))
            models = served_models(client, Policy(objective))
        else:
            models = local_models(Policy(objective))
        state = models.evaluate(state, refit=True).state
        if links:
            decision = what_if.if_failed(models, fabric, state, links)
        elif drain:
            decision = what_if.if_changed(
                models, fabric, state, changes.draining(fabric, state, drain)
            )
        elif moves:
            decision = what_if.if_changed(
                models, fabric, state, changes.proposal(fabric, state, moves)
            )
        else:
            decision = what_if.if_left_alone(models, fabric, state)
    figures = {
        key: value for key, value in vars(decision).items() if key not in ("clock_s", "times")
    }
    if as_json:
        print(json.dumps(figures))
    else:
        show(figures)


def _moves(option: str, texts: list[str] | None) -> "list[Move]":
    return [(a, b, c) for a, b, c in (_names(option, text, _MOVE) for text in texts or ())]


def _names(option: str, text: str, *forms: str) -> list[str]:
    """Read as a line of CSV, so that a name with a comma can be quoted."""
    names = next(csv.reader([" ".join(text.splitlines())[:1000]], skipinitialspace=True), [])
    if len(names) not in [len(form.split(",")) for form in forms]:
        raise InputError(f"{option} {text!r}: expected {' or '.join(forms)}")
    return names
