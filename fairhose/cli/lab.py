"""Commands for the emulated data centre."""

import os
import signal
import sys
from typing import Annotated, Literal

from typer import Argument, Option

from fairhose.cli.groups import lab
from fairhose.cli.operate import Enforce, Interval
from fairhose.cli.options import FabricFile, LabName
from fairhose.errors import InputError

Part = Annotated[str, Argument(help="controller, server, agent:HOST, switch:HOST or fabric.")]


@lab.command()
def up(
    fabric_file: FabricFile,
    enforce: Enforce = "both",
    interval: Interval = 1.0,
    reroute: Annotated[bool, Option(help="Look for better routes unasked.")] = True,
    name: LabName = "default",
) -> None:
    """Build the fabric, start its server, controller and agents, and leave them running."""
    from rich.console import Console

    from fairhose.cli.status_view import table
    from fairhose.fabric.files import MAX_FILE_MIB
    from fairhose.formats.text import read_text
    from fairhose.simulator.lab import handle

    if not 0.2 <= interval <= 60:
        raise InputError(f"the interval is {interval} s, but must be from 0.2 to 60 s")
    options = [f"--interval={interval}", "--reroute" if reroute else "--no-reroute"]
    text = read_text(fabric_file, MAX_FILE_MIB)
    running = handle.Lab.start(
        text, source=str(fabric_file), name=name, enforce=enforce, options=options
    )
    fabric = running.fabric
    rows = [
        (vm, fabric.tenant_of(i).name, fabric.hosts[fabric.topology.vm_host[i]], wired.address.ip)
        for i, (vm, wired) in enumerate(zip(fabric.vms, fabric.wiring.vms, strict=True))
    ]
    Console().print(
        table(f"The lab is up; enforcement: {enforce}", ("VM", "tenant", "host", "address"), rows)
    )
    print("Run programs with `fairhose lab exec VM -- COMMAND`.")
    print("The VMs of a tenant know each other by name.")
    if enforce != "none":
        print(f"The server is at unix:{running.run_dir}/server.sock")
    if max(fabric.links.values()) > handle.HONEST_LINK_MBPS or len(fabric.vms) > handle.HONEST_VMS:
        honest = f"links of {handle.HONEST_LINK_MBPS:g} Mbit/s and {handle.HONEST_VMS} VMs"
        print(f"note: beyond {honest}, the processor may be what limits traffic", file=sys.stderr)


@lab.command("exec", context_settings={"ignore_unknown_options": True})
def execute(
    vm: Annotated[str, Argument(help="A VM, or a host or switch.")],
    command: Annotated[list[str], Argument(help="After --, the program and its arguments.")],
    name: LabName = "default",
) -> None:
    """Run a program in a VM. Its output and exit status are the command's own."""
    from fairhose.simulator.lab.handle import Lab

    words = Lab(name).command(vm, command)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited
    os.execvp(words[0], words)


@lab.command()
def link(
    one: Annotated[str, Argument(help="A host, leaf or spine.")],
    other: Annotated[str, Argument(help="The link's other end.")],
    change: Annotated[str, Argument(help="down, up, or a rate such as 10Mbps.")],
    name: LabName = "default",
) -> None:
    """Take a link down or up, or change its speed."""
    from fairhose.formats.units import parse_mbps
    from fairhose.simulator.lab.handle import Lab

    if change in ("up", "down"):
        Lab(name).link(one, other, up=change == "up")
    else:
        mbps = parse_mbps(change)
        Lab(name).link(one, other, mbps=mbps)


@lab.command()
def reload(fabric_file: FabricFile, name: LabName = "default") -> None:
    """Add, move and remove VMs and change their rates, to match an edited fabric file."""
    from fairhose.fabric.files import MAX_FILE_MIB
    from fairhose.formats.text import read_text
    from fairhose.simulator.lab.handle import Lab

    Lab(name).reload(read_text(fabric_file, MAX_FILE_MIB), str(fabric_file))


@lab.command()
def fault(
    action: Literal["kill", "stall", "resume", "restart"], part: Part, name: LabName = "default"
) -> None:
    """Kill, stall, resume or restart a part of the lab."""
    from fairhose.simulator.lab.handle import Lab

    signals = {"kill": signal.SIGKILL, "stall": signal.SIGSTOP, "resume": signal.SIGCONT}
    if action == "restart":
        Lab(name).restart(part)
    else:
        Lab(name).signal(part, signals[action])


@lab.command()
def log(part: Part = "controller", name: LabName = "default") -> None:
    """Print the log of a part of the lab."""
    from fairhose.simulator.lab.handle import Lab

    print(Lab(name).log(part), end="")


@lab.command()
def down(name: LabName = "default") -> None:
    """End the lab and everything that runs in it."""
    from fairhose.simulator.lab.handle import Lab

    Lab(name).down()
