"""The guide's machines as containers on the kernel datapath, each under a systemd of its own."""

import re
import subprocess
import sys
from pathlib import Path

from tests.installs.light import LIGHT
from tests.lab.operator.guide import SWITCHES, Machines

# The emulated processor is slow, so the guide's rates shrink and its times grow.
SLOWER = 8
INTERVAL_S = 4
MACHINES = ["control", *SWITCHES]


def slowed(text):
    text = re.sub(r"(\d+)Mbps", lambda rate: f"{int(rate[1]) / SLOWER}Mbps", text)
    text = text.replace("bfd:mult=5", "bfd:mult=100")
    return text.replace("OPTIONS=", f"OPTIONS=--interval {INTERVAL_S} ")


class Containers(Machines):
    patience_s = 600
    pause_s = 1.0

    def __init__(self, folder):
        super().__init__(folder)
        fabric = self.folder / "fabric.yaml"
        fabric.write_text(slowed(fabric.read_text()))
        self.pids = {}

    def build(self):
        site = Path(__file__).with_name("site.sh")
        subprocess.run(["bash", site, sys.prefix, LIGHT or sys.prefix], check=True)
        self.pids = {name: int(Path("/run/machines", name).read_text()) for name in MACHINES}

    def close(self):
        subprocess.run(["systemctl", "stop", "machine-*"], check=True)
        for namespace in Path("/run/netns").iterdir():
            subprocess.run(["ip", "netns", "delete", namespace.name], check=True)

    def command(self, machine, *words):
        inside = ["--mount", "--net", "--pid", "--uts", "--ipc", "--cgroup"]
        enter = ["nsenter", f"--target={self.pids[machine]}", *inside]
        path = "PATH=/usr/local/bin:/usr/sbin:/usr/bin"
        return [*enter, "env", f"--chdir={self.folder}", path, *map(str, words)]

    def run_block(self, machine, commands):
        self.run(machine, slowed(commands))

    def root_of(self, machine):
        return Path(f"/proc/{self.pids[machine]}/root")

    def check_services(self):
        """systemd keeps a link for each unit that runs, and one for each that is enabled."""
        for machine in self.pids:
            root = self.root_of(machine)
            for unit in (root / "etc/systemd/system/multi-user.target.wants").iterdir():
                running = root / f"run/systemd/units/invocation:{unit.name}"
                assert running.is_symlink(), f"{unit.name} has stopped on {machine}"

    def journal(self, machine, lines=30):
        return self.run(machine, f"journalctl --no-pager -n {lines} -u 'fairhose-*'")

    def restarts(self):
        """How often systemd has had to restart each of fairhose's units."""
        show = "systemctl show --value -p NRestarts 'fairhose-*'"
        return {name: self.run(name, show).split() for name in ("control", "host1", "host2")}
