"""The process that builds a lab inside its namespaces, and then takes commands for it.

When it ends, for whatever reason, the kernel ends every process and interface of the lab.
"""

import json
import os
import signal
import socketserver
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from fairhose.controller.api.remote import Remote
from fairhose.errors import InputError, UnavailableError
from fairhose.fabric.files import parse_fabric
from fairhose.fabric.renumbering import refuse_renumbering
from fairhose.formats.document import unknown
from fairhose.formats.text import canonical
from fairhose.proto.addresses import RUN_DIR, agent_socket, control_socket
from fairhose.simulator.lab.discovery import has_kernel_datapath
from fairhose.simulator.lab.network import LabNetwork
from fairhose.simulator.lab.ovs import Ovs
from fairhose.simulator.lab.programs import entering, run

FABRIC = RUN_DIR / "fabric.yaml"
FAIRHOSE = [sys.executable, "-P", "-m", "fairhose"]


class Daemon:
    """Its public methods are the commands. Parts are `server`, `controller`, `agent:HOST`,
    `switch:HOST`, and `fabric`, the one Open vSwitch of all leaves and spines."""

    def __init__(self, text: str, enforce: str, server: str | None, options: list[str]) -> None:
        self._shaped = enforce in ("both", "shapers")
        fabric = parse_fabric(text).in_lab(self._shaped)
        FABRIC.write_text(text)
        self._commands: dict[str, tuple[list[str], Mapping[str, str] | None]] = {}
        self._running: dict[str, subprocess.Popen] = {}
        target = server or f"unix:{RUN_DIR}/server.sock"
        if server is None and enforce != "none":
            self._add("server", [*FAIRHOSE, "serve", "--listen", target])
        options = ["--server", target, "--enforce", enforce, "--emulated", *options]
        options += ["--state-dir", str(RUN_DIR)]  # the lab writes nothing outside its namespaces
        self._add("controller", [*FAIRHOSE, "controller", str(FABRIC), *options])
        self._network = network = LabNetwork(fabric, has_kernel_datapath())

        def start_switch(host: str | None) -> None:
            ovs = network.ovs[host] if host else network.fabric_ovs
            ovs.start_database()
            self._add(f"switch:{host}" if host else "fabric", ovs.daemon_command(), ovs.environment)
            network.add_bridges(host)
            if host:
                network.address_host(host)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(start_switch, [None, *fabric.hosts]))
        network.place_vms(fabric)
        for host in fabric.hosts if self._shaped else ():
            listen = fabric.given.switches.get(host, {}).get("agent", agent_socket(host))
            if not listen.startswith(f"unix:{RUN_DIR}/"):
                raise InputError(f"switches.{host}.agent: leave this key out for the lab")
            agent = [*FAIRHOSE, "agent", str(FABRIC), f"--host={host}", "--listen", listen]
            ovs = network.ovs[host]
            self._add(f"agent:{host}", [*entering(ovs.namespace), *agent], ovs.environment)
        commands = Path(control_socket().removeprefix("unix:"))  # it opens once all is loaded
        while not commands.exists() and self._running["controller"].poll() is None:
            time.sleep(0.1)
        for ovs in (network.fabric_ovs, *network.ovs.values()):
            ovs.connect()

    def describe(self) -> dict[str, Any]:
        network = self._network
        hosts = {host: ovs.namespace for host, ovs in network.ovs.items()}
        return {
            "namespaces": {name: hosts.get(name) for name in network.switches}
            | {name: vm.node.name for name, vm in network.vms.items()},
            "bridges": {n: "br-int" if n in hosts else s.name for n, s in network.switches.items()},
            "datapath": "kernel" if network.in_kernel else "userspace",
            "failed": [link for link, c in network.cables.items() if c.silent or not c.up],
            "pids": {p: c.pid if c.poll() is None else None for p, c in self._running.items()},
        }

    def link(self, one: str, other: str, up: bool | None, mbps: float | None, silent: bool) -> None:
        fabric = self._network.fabric
        cable = self._network.cables[fabric.link_between(one, other)]
        if mbps is not None:
            cable.set_rate(fabric, mbps)
            with Remote(control_socket()) as controller:  # a veth reports no change of speed
                controller.set_link_rate(one, other, mbps)
        if silent or up is not None:
            cable.set_silent(silent)
            cable.set_up(fabric, silent or bool(up))

    def connected(self) -> None:
        """Says that the controller has every switch."""
        ovs = self._network.fabric_ovs, *self._network.ovs.values()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(Ovs.reconfigure, ovs))

    def reload(self, text: str, source: str) -> None:
        fabric = parse_fabric(text, source).in_lab(self._shaped)
        refuse_renumbering(self._network.fabric, fabric, source)
        self._network.place_vms(fabric)
        FABRIC.write_text(text)
        for part, child in self._running.items():
            if part.startswith("agent:"):
                child.send_signal(signal.SIGHUP)
        with Remote(control_socket()) as controller:
            controller.reload()

    def signal(self, part: str, number: int) -> None:
        self._running[self._known(part)].send_signal(number)

    def restart(self, part: str) -> None:
        part = self._known(part)
        self.signal(part, signal.SIGKILL)
        self._running[part].wait()
        self._start(part)
        if part.startswith("switch:"):
            self._network.address_host(part.removeprefix("switch:"))

    def log(self, part: str) -> str:
        number = list(self._commands).index(self._known(part))
        return (RUN_DIR / f"{number}.log").read_text(errors="replace")[-1_000_000:]

    def _known(self, part: str) -> str:
        part = canonical(part)
        if part not in self._commands:
            raise InputError(unknown("part of the lab", part, self._commands))
        return part

    def _add(self, part: str, command: list[str], env: Mapping[str, str] | None = None) -> None:
        self._commands[part] = command, env
        self._start(part)

    def _start(self, part: str) -> None:
        command, env = self._commands[part]
        with (RUN_DIR / f"{list(self._commands).index(part)}.log").open("ab") as log:
            self._running[part] = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )


def _answer(action: Callable[[], object]) -> str:
    try:
        return json.dumps({"result": action()})
    except (InputError, UnavailableError, OSError) as error:
        return json.dumps({"error": str(error), "bad_input": isinstance(error, InputError)})


def _end_with_owner() -> None:
    sys.stdin.read()
    os._exit(0)


def main() -> None:
    """Reads its settings from standard input, and answers with one line once the lab is built."""
    settings = json.loads(sys.stdin.readline())
    if settings.pop("owned"):
        threading.Thread(target=_end_with_owner, daemon=True).start()
    daemon: Daemon

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            command, *arguments = json.loads(self.rfile.readline())
            self.wfile.write(_answer(lambda: getattr(daemon, command)(*arguments)).encode())

    def build() -> None:
        nonlocal daemon
        run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run"])
        run(["mount", "-t", "sysfs", "sysfs", "/sys"])
        run(["ip", "link", "set", "lo", "up"])
        RUN_DIR.mkdir(mode=0o700)
        # Switches that wait for the processor would add delay and loss of their own. Where the
        # kernel schedules by session, this is what gives the lab's session precedence.
        with suppress(OSError):
            Path("/proc/self/autogroup").write_text("-15")
        daemon = Daemon(**settings)

    built = _answer(build)
    if "error" not in json.loads(built):
        server = socketserver.UnixStreamServer(str(RUN_DIR / "lab.sock"), Handler)
        os.chmod(RUN_DIR / "lab.sock", 0o600)
        print(built, flush=True)
        server.serve_forever()
    print(built, flush=True)


if __name__ == "__main__":
    main()
