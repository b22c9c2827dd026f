"""The host's Open vSwitch bridge, and which devices stand at its VMs' ports."""

import json
from dataclasses import dataclass
from typing import Any

from fairhose.agent.programs import run

# The switch's daemon may be stalled or restarting, and the database is all that needs to know.
_VSCTL = "ovs-vsctl", "--no-wait", "--timeout=5", "-vconsole:err"
_MARK = "fairhose-device"  # on the ports that an agent added: the VM's own device


@dataclass(frozen=True)
class BridgePort:
    name: str
    number: int | None  # the one that it asked for, or else the one that it got
    requested: bool
    vm_device: str | None  # None unless an agent added it


@dataclass(frozen=True)
class Bridge:
    name: str
    userspace: bool
    ports: dict[str, BridgePort]  # by name, of those that are plain devices

    def put(self, name: str, number: int, vm_device: str) -> None:
        """Gives a device that port. It stands for `vm_device`, which leaves the bridge."""
        commands = [["del-port", self.name, each] for each in self._displaced(name, number)]
        if name != vm_device and vm_device in self.ports:
            commands.append(["del-port", self.name, vm_device])
        held = self.ports.get(name)
        if not held:  # libvirt may be adding it at this moment too
            commands.append(["--may-exist", "add-port", self.name, name])
        if not held or held.vm_device not in (None, vm_device):
            commands.append(["set", "Interface", name, f'external_ids:{_MARK}="{vm_device}"'])
        if not held or held.number != number:
            commands.append(["set", "Interface", name, f"ofport_request={number}"])
        _configure(commands)

    def hand_over(self, device: str, number: int) -> None:
        """Leaves a VM's own device at its port, as if no agent had put it there."""
        commands = [["del-port", self.name, each] for each in self._displaced(device, number)]
        commands += [
            ["--may-exist", "add-port", self.name, device],
            ["set", "Interface", device, f"ofport_request={number}"],
            ["remove", "Interface", device, "external_ids", _MARK],
        ]
        _configure(commands)

    def remove(self, names: list[str]) -> None:
        _configure([["--if-exists", "del-port", self.name, name] for name in names])

    def _displaced(self, name: str, number: int) -> list[str]:
        ours = (port for port in self.ports.values() if port.vm_device)
        return [port.name for port in ours if port.number == number and port.name != name]


def find_bridge(dpid: int) -> Bridge | None:
    """None if Open vSwitch has no such bridge. Raises UnavailableError if it does not answer."""
    queries = (
        ("--columns=name,datapath_type,ports", "find", "Bridge", f'datapath_id="{dpid:016x}"'),
        ("--columns=_uuid,name", "list", "Port"),
        ("--columns=name,type,ofport,ofport_request,external_ids", "list", "Interface"),
    )
    listing = run(*_VSCTL, "--format=json", *(word for each in queries for word in ("--", *each)))
    bridges, ports, interfaces = (json.loads(line)["data"] for line in listing.splitlines())
    if not bridges:
        return None
    bridge, datapath, members = bridges[0]
    uuids = {uuid for _, uuid in _items(members)}
    names = {name for (_, uuid), name in ports if uuid in uuids}
    found = {}
    for name, kind, got, asked, (_, external_ids) in interfaces:
        if name in names and kind in ("", "system"):
            number = next(iter(_items(asked) or _items(got)), None)
            found[name] = BridgePort(
                name, number, bool(_items(asked)), dict(external_ids).get(_MARK)
            )
    return Bridge(bridge, datapath == "netdev", found)


def _items(column: Any) -> list:
    """The database writes a set of one as that one item."""
    return column[1] if isinstance(column, list) and column[0] == "set" else [column]


def _configure(commands: list[list[str]]) -> None:
    if commands:
        run(*_VSCTL, *(word for command in commands for word in ("--", *command)))
