"""`fairhose lab`: the emulated data centre."""

import os
import signal
from typing import Annotated, Literal

from typer import Context, Exit

import fairhose
from fairhose.cli import operate, options
from fairhose.cli.options import AsJson, FabricFile, LabName, Watch, argument
from fairhose.errors import InputError
from fairhose.reports.terminal import show, warn

# Options that `exec` does not know belong to the program, and so does -h once that is named.
EXEC_SETTINGS = {"ignore_unknown_options": True, "help_option_names": ["--help"]}

_PARTS = "controller, server, agent:HOST, switch:HOST or fabric."


def up(
    fabric_file: FabricFile,
    enforce: options.Enforce = "both",
    interval: options.Interval = 1.0,
    reroute: options.Reroute = True,
    name: LabName = "default",
) -> None:
    """Build the fabric and leave it running. It has a server, a controller and agents."""
    from fairhose.simulator.lab import capacity, handle

    if not 0.2 <= interval <= 60:
        raise InputError(f"the interval is {interval} s, but must be from 0.2 to 60 s")
    flags = [f"--interval={interval}", "--reroute" if reroute else "--no-reroute"]
    running = handle.Lab.start(fabric_file, name=name, enforce=enforce, options=flags)
    fabric = running.fabric
    rows = [
        (vm, fabric.tenant_of(i).name, fabric.hosts[fabric.topology.vm_host[i]], wired.address.ip)
        for i, (vm, wired) in enumerate(zip(fabric.vms, fabric.wiring.vms, strict=True))
    ]
    show(f"The lab is up; enforcement: {enforce}", ("VM", "tenant", "host", "address"), rows, 0)
    print(f"Its switches use the {running.datapath} datapath.")
    print("Run programs with `fairhose lab exec VM -- COMMAND`.")
    print("The VMs of a tenant know each other by name.")
    if enforce != "none":
        print(f"The server is at unix:{running.run_dir}/server.sock")
    fastest, most = max(fabric.links.values()), capacity.ANYWHERE
    if fastest > most.link_mbps:
        most = capacity.capacity_for(fabric)
    if most.measured:
        rates = f"links of {most.link_mbps:,.0f} Mbit/s, and {most.total_mbps:,.0f} Mbit/s in all"
        print(f"By measurement, this machine carries {rates}.")
    if fastest > most.link_mbps or len(fabric.vms) > capacity.HONEST_VMS:
        honest = f"links of {most.link_mbps:,.0f} Mbit/s and {capacity.HONEST_VMS} VMs"
        warn(f"note: beyond {honest}, the processor may be what limits traffic")


def status(watch: Watch = False, as_json: AsJson = False, name: LabName = "default") -> None:
    """Show how the lab's controller is doing, as `status` does."""
    operate.status(watch, as_json, fairhose.Lab(name).run_dir)


def _help_if_asked(context: Context, value: str | list[str]) -> str | list[str]:
    if value in ("-h", ["-h"]):
        print(context.get_help())
        raise Exit
    return value


def exec_(
    vm: Annotated[str, argument("VM", "A VM, or a host or switch.", callback=_help_if_asked)],
    command: Annotated[
        list[str], argument("[--] COMMAND...", "The program to run.", callback=_help_if_asked)
    ],
    name: LabName = "default",
) -> None:
    """Run a program in a VM. Its output and exit status are the command's own."""
    words = fairhose.Lab(name).command(vm, command)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that would be inherited
    os.execvp(words[0], words)


def link(
    one: Annotated[str, argument("END", "A host, leaf or spine.")],
    other: Annotated[str, argument("OTHER_END", "The link's other end.")],
    change: Annotated[str, argument("CHANGE", "down, silent, up, or a rate such as 10Mbps.")],
    name: LabName = "default",
) -> None:
    """Fail or restore a link, or change its speed. A silent link keeps its carrier."""
    from fairhose.formats.units import parse_mbps

    if change in ("up", "down"):
        fairhose.Lab(name).link(one, other, up=change == "up")
    elif change == "silent":
        fairhose.Lab(name).link(one, other, silent=True)
    else:
        mbps = parse_mbps(change)
        fairhose.Lab(name).link(one, other, mbps=mbps)


def reload(fabric_file: FabricFile, name: LabName = "default") -> None:
    """Match an edited fabric file. It can add, move and remove VMs, and change their rates."""
    fairhose.Lab(name).reload(fabric_file)


def fault(
    action: Annotated[
        Literal["kill", "stall", "resume", "restart"],
        argument("ACTION", "kill, stall, resume or restart."),
    ],
    part: Annotated[str, argument("PART", _PARTS)],
    name: LabName = "default",
) -> None:
    """Kill, stall, resume or restart a part of the lab."""
    signals = {"kill": signal.SIGKILL, "stall": signal.SIGSTOP, "resume": signal.SIGCONT}
    if action == "restart":
        fairhose.Lab(name).restart(part)
    else:
        fairhose.Lab(name).signal(part, signals[action])


def log(
    part: Annotated[str, argument("[PART]", _PARTS)] = "controller", name: LabName = "default"
) -> None:
    """Print the log of a part of the lab. By default it is the controller's."""
    print(fairhose.Lab(name).log(part), end="")


def down(name: LabName = "default") -> None:
    """End the lab and everything that runs in it."""
    fairhose.Lab(name).down()
