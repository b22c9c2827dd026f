"""Follows docs/operating.md on machines that fairhose did not build, whatever they are made of."""

import re
import shutil
import subprocess
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from fairhose.controller.api.remote import Remote
from fairhose.errors import UnavailableError
from tests.lab.waiting import until

ROOT = Path(__file__).parents[3]
SWITCHES = ["host1", "host2", "leaf1", "leaf2", "spine1"]


def guide_blocks():
    """The heading, the machines and the commands of each block of the guide."""
    for section in re.split(r"\n##+ ", (ROOT / "docs/operating.md").read_text()):
        for machines, commands in re.findall(r"```sh\n# on (.*?)\n(.*?)```", section, re.DOTALL):
            yield section.partition("\n")[0], machines.split(), commands


def bridge_of(machine):
    return "br-int" if machine.startswith("host") else "br0"


class Machines(ABC):
    patience_s = 120
    pause_s = 0.0  # between two questions to the controller

    def __init__(self, folder):
        self.folder = shutil.copytree(ROOT / "examples/operator", folder / "operator")

    @abstractmethod
    def command(self, machine, *words):
        """What runs these words on that machine, in the working folder."""

    @abstractmethod
    def run_block(self, machine, commands): ...

    @abstractmethod
    def root_of(self, machine):
        """Where that machine's files can be reached from here."""

    @abstractmethod
    def check_services(self):
        """Fails if a service has ended by itself."""

    def run(self, machine, script):
        command = self.command(machine, "bash", "-euo", "pipefail", "-c", script)
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=self.patience_s,
        )
        assert done.returncode == 0, f"{machine}: {script}\n{done.stderr}"
        return done.stdout

    def follow(self, wanted_heading):
        blocks = [block for block in guide_blocks() if block[0].startswith(wanted_heading)]
        assert blocks, f"the guide has no commands under {wanted_heading!r}"
        for _, machines, commands in blocks:
            if "is_connected" in commands:
                until(self._checked_status, "the controller", self.patience_s)
            if commands.startswith("fairhose status"):
                self.wait_converged()
            for machine in machines:
                self.run_block(machine, commands)

    def status(self):
        target = f"unix:{self.root_of('control')}/run/fairhose/controller.sock"
        with Remote(target) as controller, suppress(UnavailableError):
            return controller.status()

    def _checked_status(self):
        time.sleep(self.pause_s)
        self.check_services()
        return self.status()

    def wait_converged(self):
        def converged():
            status = self._checked_status()
            if not status or not status["solver"] or status["fallback"]:
                return None
            complete = all(d["installed"] == d["wanted"] for d in status["devices"])
            healthy = not any(d["fault"] for d in status["devices"])
            return healthy and (complete or status["observe_only"]) and status

        return until(converged, "every device to be in order", self.patience_s)

    def entries(self, machine):
        dumps = "for kind in flows groups meters; do ovs-ofctl -O OpenFlow13 --no-stats"
        lines = self.run(machine, f"{dumps} dump-$kind {bridge_of(machine)}; done")
        return sorted(lines.splitlines())

    def shaper_classes(self):
        """Those of shop-1, in tc's words."""
        return self.run("host1", "tc class show dev fairhose11s")

    def settings(self, machine):
        """What decides how a bridge behaves when Open vSwitch next starts."""
        bridge = bridge_of(machine)
        words = f"get Bridge {bridge} fail_mode -- get-controller {bridge} -- get-ssl"
        return self.run(machine, f"ovs-vsctl {words}")

    def switch_states(self):
        return {name: (self.entries(name), self.settings(name)) for name in SWITCHES}

    def add_entries_of_the_operators_own(self):
        """One of each kind, and a setting that is not the default."""
        self.run(
            "host2",
            """ofctl="ovs-ofctl -O OpenFlow13"
            $ofctl add-meter br-int meter=7,kbps,band=type=drop,rate=9
            $ofctl add-meter br-int meter=8,pktps,burst,stats,band=type=drop,rate=9,burst_size=5
            $ofctl add-group br-int group_id=7,type=all,bucket=output:1
            $ofctl add-flow br-int table=1,tcp,tp_dst=1,actions=meter:7,group:7""",
        )
        self.run(
            "spine1",
            "ovs-vsctl set-fail-mode br0 secure; ovs-ofctl add-flow br0 priority=0,actions=normal",
        )
