"""A private Open vSwitch: its own database, daemon and folders."""

import json
import os
import socket
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from fairhose.errors import UnavailableError
from fairhose.proto.addresses import RUN_DIR, openflow_socket
from fairhose.simulator.lab.programs import entering, run

_NOTICES_PER_SECOND = 200
_TRIES = 100
# A link that passes nothing fails after a second. Less, and a busy machine would fail sound ones.
_BFD = "bfd:enable=true", "bfd:min_tx=200", "bfd:min_rx=200", "bfd:mult=5"


def ovs_environment(namespace: str | None) -> dict[str, str]:
    folder = str(RUN_DIR / "ovs" / (namespace or "fabric"))
    return dict.fromkeys(("OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR"), folder)


class Ovs:
    def __init__(self, namespace: str | None, in_kernel: bool) -> None:
        self.namespace = namespace
        self.in_kernel = in_kernel  # whether it uses the kernel datapath, or that in user space
        self.environment = os.environ | ovs_environment(namespace)
        self.folder = Path(self.environment["OVS_RUNDIR"])
        self._controlled: list[str] = []  # its bridges that belong to the controller

    def start_database(self) -> None:
        self.folder.mkdir(parents=True)
        # Open vSwitch connects only to the Unix sockets in its own folder.
        (self.folder / "controller.sock").symlink_to(openflow_socket().removeprefix("unix:"))
        run(["ovsdb-tool", "create"], environment=self.environment)
        server = ["ovsdb-server", f"--remote=punix:{self.folder}/db.sock", "--detach", "--pidfile"]
        run(server, environment=self.environment)
        threads = ["other_config:n-handler-threads=1", "other_config:n-revalidator-threads=1"]
        self.configure([["init"], ["set", "Open_vSwitch", ".", *threads]], wait=False)

    def daemon_command(self) -> list[str]:
        control = f"--unixctl={self.folder}/switch.ctl"
        # Whenever a device changes, the userspace datapath would read the kernel's routes anew, and
        # for that moment take tunnel packets for its own. So it is given its one route by hand.
        alone = ["--disable-system", "--disable-system-route"]
        daemon = ["ovs-vswitchd", "--pidfile", control, "-vsyslog:off"]
        daemon += [] if self.in_kernel else alone
        return [*entering(self.namespace), "nice", "-n", "-10", *daemon, "-vconsole:warn"]

    def configure(self, commands: Iterable[list[str]], wait: bool = True) -> None:
        words = [word for command in commands for word in ("--", *command)]
        options = ["--timeout=30"] if wait else ["--no-wait"]
        run(["ovs-vsctl", *options, *words], environment=self.environment)

    def controlled_bridge(
        self, bridge: str, dpid: int, ports: Mapping[str, int]
    ) -> list[list[str]]:
        self._controlled.append(bridge)
        datapath = "system" if self.in_kernel else "netdev"
        return [
            ["add-br", bridge],
            [
                *("set", "Bridge", bridge, f"datapath_type={datapath}", "fail_mode=secure"),
                "protocols=OpenFlow10,OpenFlow13",
                *(f"other_config:datapath-id={dpid:016x}", "other_config:disable-in-band=true"),
            ],
            *(command for name, port in ports.items() for command in add_port(bridge, name, port)),
        ]

    def connect(self) -> None:
        """Once the controller listens: until a bridge has first connected, it backs off for 8 s."""
        target = f'target="unix:{self.folder}/controller.sock"'
        settings = target, "max_backoff=1000", f"controller_rate_limit={_NOTICES_PER_SECOND}"
        self.configure(
            command
            for bridge in self._controlled
            for command in (
                [f"--id=@{bridge}", "create", "Controller", *settings],
                ["set", "Bridge", bridge, f"controller=@{bridge}"],
            )
        )

    def reconfigure(self) -> None:
        """Open vSwitch heeds `max_backoff` only once it has been reconfigured while connected."""
        self.configure([["set", "Open_vSwitch", ".", f"external_ids:changed={time.time_ns()}"]])

    def appctl(self, *commands: list[str]) -> None:
        """Many of `ovs-appctl`'s commands, without a process for each."""
        with socket.socket(socket.AF_UNIX) as control:
            control.connect(str(self.folder / "switch.ctl"))
            for method, *params in commands:
                request = json.dumps({"id": 0, "method": method, "params": params}).encode()
                for _ in range(_TRIES):  # the daemon may not have heard of a new address yet
                    control.sendall(request)
                    if not (error := json.loads(control.recv(65536))["error"]):
                        break
                    time.sleep(0.05)
                else:
                    raise UnavailableError(f"{method} failed in the lab: {error}")


def use_bfd(device: str) -> list[str]:
    return ["set", "Interface", device, *_BFD]


def add_port(bridge: str, device: str, port: int) -> list[list[str]]:
    return [["add-port", bridge, device], ["set", "Interface", device, f"ofport_request={port}"]]
