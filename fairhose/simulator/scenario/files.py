"""The scenario file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from fairhose.allocation.answer import OBJECTIVES, Objective
from fairhose.errors import InputError
from fairhose.fabric.admission import admit
from fairhose.fabric.files import MAX_FILE_MIB, fabric_from
from fairhose.fabric.model import Fabric
from fairhose.formats.document import Node, parse_document, unknown
from fairhose.formats.text import canonical, read_text
from fairhose.formats.units import parse_mbps, parse_seconds
from fairhose.simulator.fluid.regimes import DEFAULT_REGIMES, REGIMES
from fairhose.simulator.scenario import generated
from fairhose.simulator.scenario.model import Event, LinkChange, Move, Scenario
from fairhose.simulator.scenario.workload_file import WorkloadReader

FORMAT_VERSION = 1
MAX_STEPS = 100_000
MAX_EVENTS = 10_000
MAX_RECORDED = 20_000_000  # steps times links and tenants

_INLINE = ("fabric", "tenants", "switches")
_OPTIONAL = (
    "version",
    "title",
    "interval",
    "step",
    "seed",
    "objective",
    "compare",
    "reroute",
    "charge_solver",
    "events",
)


def load_scenario(
    path: Path | str, changes: Mapping[str, str] | None = None, origin: str = "the change"
) -> Scenario:
    """`changes` replace single values, named by dotted keys such as `workloads.flood.rate`.

    An error in one of them is placed at `origin`, such as `--set`, and not in the file.
    """
    document, places = parse_document(read_text(path, MAX_FILE_MIB), str(path)), []
    for key, value in (changes or {}).items():
        places.append(f"{origin} {key}={value}")
        _change(document, key, _Given(value, places[-1], line=0))
    try:
        return scenario_from(document, Path(path).parent)
    except InputError as error:
        if not places or str(error).startswith(tuple(places)):
            raise
        # A change that is sound in itself may still clash with the rest of the file.
        raise InputError(f"{error} (with {', '.join(places)})") from None


def scenario_from(document: Node, folder: Path) -> Scenario:
    """Files that the scenario names are looked for from `folder`."""
    version = document.entries().get("version")
    if version and version.integer(1, 10**6) > FORMAT_VERSION:
        raise version.error(f"this release reads up to version {FORMAT_VERSION}")
    top = document.fields(
        ("duration", "workloads"), (*_OPTIONAL, *_INLINE, "fabric_file", "generate")
    )
    seed = top["seed"].integer(0, 2**32) if "seed" in top else 0
    steps, step_s, steps_per_interval = _clock(top)
    fabric_node, copies = _fabric_document(document, folder, seed)
    fabric = fabric_from(fabric_node).emulated()
    if steps * (recorded := 2 * len(fabric.links) + len(fabric.tenants)) > MAX_RECORDED:
        cause = f"{steps:,} steps of {recorded:,} links and tenants"
        raise top["duration"].error(f"{cause} are past the limit of {MAX_RECORDED:,} values")
    reader = WorkloadReader(fabric, copies, folder, steps * step_s, step_s, seed)
    objective = top["objective"].choice(OBJECTIVES, "objective") if "objective" in top else "fair"
    compare = DEFAULT_REGIMES
    if "compare" in top:
        compare = tuple(item.choice(REGIMES, "regime") for item in top["compare"].items())
    kind = {name: original for original, names in copies.items() for name in names}
    return Scenario(
        source=document.source,
        title=top["title"].text() if "title" in top else Path(document.source).stem,
        fabric=fabric,
        fabric_document=_plain(fabric_node),
        kinds=tuple(kind.get(tenant.name, tenant.name) for tenant in fabric.tenants),
        workloads=reader.read(top["workloads"]),
        events=_events(top["events"], fabric, (steps - 0.5) * step_s) if "events" in top else (),
        steps=steps,
        step_s=step_s,
        steps_per_interval=steps_per_interval,
        objective=cast(Objective, objective),
        reroute="reroute" not in top or top["reroute"].flag(),
        charge_solver="charge_solver" not in top or top["charge_solver"].flag(),
        seed=seed,
        compare=compare,
    )


class _Given(Node):
    """A value from outside the file. Its source says where it was given, key included."""

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.source}: {cause}")


def _change(document: Node, dotted: str, given: _Given) -> None:
    """Copies what lies on the way, so that an alias of it keeps its own value."""
    node = document
    *way, last = canonical(dotted).split(".")
    for key in way:
        entries = node.value = dict(node.entries())
        if key not in entries:
            raise given.error(unknown("key", key, entries))
        node = entries[key] = replace(entries[key])
        if not isinstance(node.value, dict):
            raise given.error(f"{key!r} has no keys of its own")
    given.line = node.entries().get(last, node).line
    node.value = node.entries() | {last: given}


def _clock(top: dict[str, Node]) -> tuple[int, float, int]:
    """The number of steps, their length, and how many make an interval."""
    interval_s = top["interval"].parsed(parse_seconds) if "interval" in top else 1.0
    if not 0.2 <= interval_s <= 60:
        raise top["interval"].error("must be from 0.2 s to 60 s")
    step_s = top["step"].parsed(parse_seconds) if "step" in top else interval_s
    parts = interval_s / max(step_s, 1e-9)
    if not 1 <= round(parts) <= 100 or abs(parts - round(parts)) > 1e-6:
        raise top["step"].error(f"must divide the interval, {interval_s:g} s, into 1 to 100 parts")
    steps = round(top["duration"].parsed(parse_seconds) / step_s)
    if not 1 <= steps <= MAX_STEPS:
        raise top["duration"].error(f"must be from 1 to {MAX_STEPS:,} steps of {step_s:g} s")
    return steps, step_s, round(parts)


def _fabric_document(document: Node, folder: Path, seed: int) -> tuple[Node, dict[str, list[str]]]:
    top = document.entries()
    inline = {key: top[key] for key in _INLINE if key in top}
    if bool(inline) + ("fabric_file" in top) + ("generate" in top) != 1:
        raise document.error(
            "needs just one of: 'fabric' with 'tenants', 'fabric_file', 'generate'"
        )
    if "generate" in top:
        return generated.expand(top["generate"], seed)
    if inline:
        return replace(document, value=inline), {}
    path = folder / top["fabric_file"].verbatim()
    text = top["fabric_file"].parsed(lambda _: read_text(path, MAX_FILE_MIB))
    return parse_document(text, str(path)), {}


def _plain(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _plain(item) for key, item in node.value.items()}
    return [_plain(item) for item in node.value] if isinstance(node.value, list) else node.value


def _events(node: Node, fabric: Fabric, last_s: float) -> tuple[Event, ...]:
    if len(node.items()) > MAX_EVENTS:
        raise node.error(f"more than the limit of {MAX_EVENTS:,} events")
    placed = [(_event(item, fabric), item) for item in node.items()]
    placed.sort(key=lambda each: each[0].at_s)
    for event, item in placed:
        if event.at_s > last_s:
            raise item.entries()["at"].error("is after the scenario's last step")
        if isinstance(event, Move):
            fabric = event.applied(fabric)
            admit(fabric, f"{item.source}:{item.line}: once {event}")
    return tuple(event for event, _ in placed)


def _event(node: Node, fabric: Fabric) -> Event:
    if "move" in node.entries():
        keys = node.fields(("at", "move", "to"))
        vm = keys["move"].choice(fabric.vm_index, "VM")
        host = keys["to"].choice(fabric.hosts, "host")
        return Move(keys["at"].parsed(parse_seconds), vm, host)
    keys = node.fields(("at", "link", "to"), ("move",))
    names = [item.text() for item in keys["link"].items()]
    if len(names) != 2:
        raise keys["link"].error("expected the link's two ends, as in [leaf1, spine1]")
    try:
        link = fabric.link_between(*names)
    except InputError as error:
        raise keys["link"].error(str(error)) from None
    states = {"down": 0.0, "up": fabric.links[link]}
    if keys["to"].text().isalpha():
        mbps = states[keys["to"].choice(states, "state")]
    else:
        mbps = keys["to"].parsed(parse_mbps)
    return LinkChange(keys["at"].parsed(parse_seconds), link, mbps)
