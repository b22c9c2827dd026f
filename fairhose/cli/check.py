"""The offline checker. It shares its parsers with the controller and the simulator."""

from pathlib import Path
from typing import Annotated

from fairhose.cli.options import argument
from fairhose.reports.terminal import warn

# A fabric file has none of these.
_SCENARIO_KEYS = {"duration", "workloads", "fabric_file", "generate"}


def check(
    path: Annotated[Path, argument("FILE", "A fabric file or a scenario file (YAML).")],
    demands: Annotated[Path | None, argument("[DEMANDS]", "A demands file to check too.")] = None,
) -> None:
    """Validate a fabric or a scenario. It also checks that every minimum can be kept."""
    from fairhose.fabric.admission import fullest_links
    from fairhose.fabric.demands import load_demands
    from fairhose.fabric.files import MAX_FILE_MIB, fabric_from
    from fairhose.fabric.propagation import unreachable_objectives
    from fairhose.formats.document import parse_document
    from fairhose.formats.text import read_text

    document = parse_document(read_text(path, MAX_FILE_MIB), str(path))
    if _SCENARIO_KEYS & document.entries().keys():
        from fairhose.simulator.scenario.files import scenario_from

        scenario = scenario_from(document, path.parent)
        fabric = scenario.fabric
        played = f", workloads: {len(scenario.workloads)}, events: {len(scenario.events)}"
        played += f", duration: {scenario.duration_s:g} s"
    else:
        fabric, played = fabric_from(document), ""
    pairs = len(load_demands(demands, fabric).mbps) if demands else None
    print(
        f"{path}: ok. tenants: {len(fabric.tenants)}, VMs: {len(fabric.vms)}, "
        f"hosts: {len(fabric.hosts)}, leaves: {len(fabric.leaves)}, "
        f"spines: {len(fabric.spine_place)}{played}"
    )
    for booking in fullest_links(fabric):
        print(f"Most booked is {booking}")
    for cause in unreachable_objectives(fabric):
        warn(f"warning: {path}: {cause}")
    if demands:
        print(f"{demands}: ok. pairs: {pairs}")
