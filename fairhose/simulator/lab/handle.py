"""Starting a lab, and using one that runs, from outside it."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from fairhose.controller.api.remote import Remote
from fairhose.errors import InputError, UnavailableError
from fairhose.fabric.files import MAX_FILE_MIB, load_fabric, parse_fabric
from fairhose.fabric.model import Fabric
from fairhose.formats.document import unknown
from fairhose.formats.text import canonical, read_text
from fairhose.proto.addresses import control_socket
from fairhose.simulator.lab.discovery import (
    DAEMON,
    UNSHARE,
    find_pid,
    run_dir_of,
    why_no_link_delay,
    why_unavailable,
)
from fairhose.simulator.lab.names import with_hosts_of
from fairhose.simulator.lab.ovs import ovs_environment

MAX_VMS, MAX_SWITCHES = 256, 64

_START_S = 300.0  # the first start after installing also compiles the kernels


class Lab:
    """An emulated data centre with real switches. `Lab.start` builds one; it needs root."""

    def __init__(self, name: str) -> None:
        """The lab of that name, which already runs."""
        self.name = name
        self.pid = find_pid(name) or 0
        self.run_dir = run_dir_of(self.pid)
        self._child: subprocess.Popen | None = None

    @classmethod
    def start(
        cls,
        fabric: str | Path,
        *,
        source: str = "fabric",
        name: str | None = None,
        enforce: str = "both",
        server: str | None = None,
        options: Sequence[str] = (),
    ) -> Self:
        """Builds a lab, and returns once its controller is in charge.

        `fabric` is a fabric file's path, or its text, which errors then call `source`. A lab
        without a name ends with this process. `server` is the `unix:` target of a server to use
        in place of the lab's own, and `options` go to `fairhose controller`.
        """
        text, source = _checked_text(fabric, source)
        if reason := why_unavailable():
            raise UnavailableError(reason)
        check_link_delay(parse_fabric(text, source), source)
        if name is not None and find_pid(name, required=False):
            raise UnavailableError(f"the lab {name!r} is already up; see `fairhose lab down`")
        settings = {"text": text, "enforce": enforce, "server": server, "options": list(options)}
        settings_line = json.dumps(settings | {"owned": name is None})
        name = uuid.uuid4().hex if name is None else name
        # The shell is the namespace's first process: it reaps orphans, and ends with the daemon.
        daemon = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-P", "-m", DAEMON, name]
        with tempfile.TemporaryFile("w+") as errors:
            child = subprocess.Popen(
                [*UNSHARE, *daemon],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
            )
            assert child.stdin
            assert child.stdout
            try:
                print(settings_line, file=child.stdin, flush=True)
                with child.stdout:
                    if not (built := child.stdout.readline()):
                        errors.seek(0)
                        raise UnavailableError(f"the lab did not start: {errors.read()[-2000:]}")
                _result(built)
                lab = cls(name)
                lab._child = child
                lab.wait_ready()
            except BaseException:
                child.kill()
                child.wait()
                raise
        return lab

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.down()

    @property
    def fabric(self) -> Fabric:
        """The fabric that the lab has now."""
        return load_fabric(self.run_dir / "fabric.yaml")

    @property
    def datapath(self) -> str:
        """Where its switches forward: `kernel` or `userspace`."""
        return self._ask("describe")["datapath"]

    def controller(self) -> Remote:
        return Remote(control_socket(self.run_dir))

    def status(self) -> dict[str, Any]:
        """What `fairhose status --json` prints."""
        with self.controller() as controller:
            return controller.status()

    def wait_ready(self, timeout_s: float = _START_S) -> None:
        """Until every device holds what it should, every sound link is in use, and the server
        answers the controller."""
        began_s = time.monotonic()
        while True:
            lab = self._ask("describe")
            if ended := [part for part, pid in lab["pids"].items() if not pid]:
                raise UnavailableError(f"the lab's {ended[0]} ended: {self.log(ended[0])[-2000:]}")
            try:
                waiting = _waiting_for(self.status(), lab["failed"])
            except UnavailableError as error:
                waiting = str(error)
            if not waiting:
                self._ask("connected")
                return
            if (waited_s := time.monotonic() - began_s) > timeout_s:
                raise UnavailableError(f"the lab did not become ready: {waiting}")
            time.sleep(max(0.1, waited_s / 30))  # on a slow machine, asking holds up the parts

    def command(self, place: str, words: Sequence[str]) -> list[str]:
        """The command line that runs `words` in a VM or host, or beside a leaf or spine.

        Outside a VM, Open vSwitch's programs reach that switch, and $BRIDGE names its bridge.
        """
        lab, place = self._ask("describe"), canonical(place)
        if place not in lab["namespaces"]:
            raise InputError(unknown("VM, host or switch", place, lab["namespaces"]))
        namespace = lab["namespaces"][place]
        enter = [
            "nsenter",
            f"--target={self.pid}",
            "--mount",
            "--pid",
            "--net",
            f"--wd={Path.cwd()}",
        ]
        enter += ["setpriv", "--pdeathsig", "TERM"]  # nsenter forks, and passes on no signal
        if place in lab["bridges"]:
            variables = ovs_environment(namespace) | {"BRIDGE": lab["bridges"][place]}
            enter += ["env", *(f"{key}={value}" for key, value in variables.items())]
        if namespace:
            enter += ["ip", "netns", "exec", namespace]
        if place not in lab["bridges"]:
            enter += with_hosts_of(namespace)
        return [*enter, *words]

    def run(
        self, place: str, *words: str, timeout_s: float = 60
    ) -> subprocess.CompletedProcess[str]:
        """Runs a program in a VM, host or switch, and returns when it has ended."""
        command = self.command(place, words)
        return subprocess.run(command, capture_output=True, text=True, timeout=timeout_s)

    def link(
        self,
        one: str,
        other: str,
        up: bool | None = None,
        mbps: float | None = None,
        *,
        silent: bool = False,
    ) -> None:
        """Takes the link between two named ends down or up, or changes its rate.

        A `silent` link keeps its carrier and passes nothing, until it is taken up.
        """
        if silent and up is not None:
            raise InputError("a silent link is neither up nor down: give `up` or `silent`")
        self._ask("link", one, other, up, mbps, silent)

    def reload(self, fabric: str | Path, source: str = "fabric") -> None:
        """Adds, moves and removes VMs to match an edited fabric, given as for `start`."""
        self._ask("reload", *_checked_text(fabric, source))

    def signal(self, part: str, number: int) -> None:
        """Signals the `controller`, `server`, `agent:HOST`, `switch:HOST` or `fabric`."""
        self._ask("signal", part, number)

    def restart(self, part: str) -> None:
        """Starts a part again. Parts are named as for `signal`."""
        self._ask("restart", part)

    def log(self, part: str) -> str:
        """What a part has logged so far."""
        return self._ask("log", part)

    def process_folder(self, part: str) -> Path:
        return Path(f"/proc/{self.pid}/root/proc/{self._ask('describe')['pids'][part]}")

    def down(self) -> None:
        """Returns once every process of the lab has gone."""
        if find_pid(self.name, required=False) == self.pid:
            status = Path(f"/proc/{self.pid}/stat").read_text()
            first = os.pidfd_open(int(status.rpartition(")")[2].split()[1]))
            signal.pidfd_send_signal(first, signal.SIGKILL)
            select.select([first], [], [], 30)
            os.close(first)
        if self._child and self._child.stdin:
            self._child.stdin.close()
            self._child.wait()

    def _ask(self, *request: object) -> Any:
        with socket.socket(socket.AF_UNIX) as connection:
            try:
                connection.connect(str(self.run_dir / "lab.sock"))
            except OSError:
                raise UnavailableError(f"the lab {self.name!r} is starting, or has ended") from None
            connection.sendall(json.dumps(request).encode() + b"\n")
            with connection.makefile() as answer:
                return _result(answer.read())


def check_link_delay(fabric: Fabric, source: str) -> None:
    if fabric.link_delay_ms and (reason := why_no_link_delay()):
        raise UnavailableError(
            f"{source}: fabric.link_delay: the lab cannot delay packets, because {reason}; "
            "leave the key out, or use the simulator"
        )


def _result(line: str) -> Any:
    answer = json.loads(line) if line else {"error": "the lab failed", "bad_input": False}
    if "error" in answer:
        raise (InputError if answer["bad_input"] else UnavailableError)(answer["error"])
    return answer["result"]


def _checked_text(given: str | Path, source: str) -> tuple[str, str]:
    """A fabric's text and its name in errors. On one line, only `{...}` can be a whole fabric."""
    if isinstance(given, Path) or not ("\n" in given or given.lstrip().startswith("{")):
        given, source = read_text(given, MAX_FILE_MIB), str(given)
    fabric = parse_fabric(given, source)
    switches = len(fabric.hosts) + len(fabric.leaves) + len(fabric.spine_place)
    if len(fabric.vms) > MAX_VMS or switches > MAX_SWITCHES:
        limits = f"{MAX_VMS} VMs and {MAX_SWITCHES} hosts and switches"
        raise InputError(f"{source}: the lab holds at most {limits}; see `fairhose simulate`")
    return given, source


def _waiting_for(status: dict[str, Any], failed: list[list[str]]) -> str | None:
    for device in status["devices"]:
        if device["fault"] or (
            device["installed"] < device["wanted"] and not status["observe_only"]
        ):
            return f"{device['kind']} {device['name']}: {device['fault'] or 'not programmed'}"
    for link in status["links"]:
        if not link["mbps"] and link["link"] not in failed:
            return f"the link {' - '.join(link['link'])} is down"
    if status["enforce"] != "none" and not status["solver"]:
        return "no allocation yet"
    return status["fallback"]
