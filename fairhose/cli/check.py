"""The offline checker. It shares the controller's parser."""

from pathlib import Path
from typing import Annotated

import typer

from fairhose.cli.groups import app


@app.command()
def check(
    fabric: Annotated[Path, typer.Argument(help="The fabric file.")],
    demands: Annotated[Path | None, typer.Argument(help="A demands file to check as well.")] = None,
) -> None:
    """Validate a fabric file, and check that every minimum can be kept."""
    from fairhose.fabric.admission import fullest_links
    from fairhose.fabric.demands import load_demands
    from fairhose.fabric.files import load_fabric

    loaded = load_fabric(fabric)
    pairs = len(load_demands(demands, loaded).mbps) if demands else None
    sizes = {
        "tenants": loaded.tenants,
        "VMs": loaded.vms,
        "hosts": loaded.hosts,
        "leaves": loaded.leaves,
        "spines": loaded.spine_place,
    }
    print(f"{fabric}: ok. " + ", ".join(f"{what}: {len(of)}" for what, of in sizes.items()))
    for booking in fullest_links(loaded):
        print(f"Most booked is {booking}")
    if demands:
        print(f"{demands}: ok. pairs: {pairs}")
