"""Machines that fairhose did not build, and as much of systemd as the guide uses."""

import configparser
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from fairhose.controller.api.remote import Remote
from fairhose.errors import UnavailableError
from fairhose.simulator.lab.discovery import UNSHARE
from fairhose.simulator.lab.traffic import TCP_HEADER_BYTES
from tests.installs.light import LIGHT
from tests.lab.waiting import until

ROOT = Path(__file__).parents[3]


def guide_blocks():
    """The section, the machines and the commands of each block of the guide."""
    for section in (ROOT / "docs/operating.md").read_text().split("\n## "):
        for machines, commands in re.findall(r"```sh\n# on (.*?)\n(.*?)```", section, re.DOTALL):
            yield section[0], machines.split(), commands


class Site:
    def __init__(self, folder):
        self.folder = shutil.copytree(ROOT / "examples/operator", folder / "operator")
        self.services = {}  # by machine and unit
        self.builder = subprocess.Popen(
            [*UNSHARE, "bash", Path(__file__).with_name("site.sh")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self.builder.stdout.readline() == "built\n"
        pid = self.builder.pid
        self.pid = Path(f"/proc/{pid}/task/{pid}/children").read_text().strip()

    def close(self):
        self.builder.communicate()
        for service in self.services.values():
            service.wait()

    def command(self, machine, *words):
        folders = [f"OVS_{kind}DIR=/run/ovs/{machine}" for kind in ("RUN", "DB", "LOG")]
        light = LIGHT and machine.startswith("host")  # the guide asks no more of the hosts
        programs = LIGHT / "bin" if light else Path(sys.executable).parent
        path = f"PATH={programs}:{os.environ['PATH']}"
        enter = ["nsenter", f"--target={self.pid}", "--mount", "--pid", f"--wd={self.folder}"]
        inside = ["ip", "netns", "exec", machine, "env", path, *folders, f"HOSTNAME={machine}"]
        return [*enter, *inside, *map(str, words)]

    def run(self, machine, script):
        command = self.command(machine, "bash", "-euo", "pipefail", "-c", script)
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, f"{machine}: {script}\n{done.stderr}"
        return done.stdout

    def follow(self, wanted_section):
        for section, machines, commands in guide_blocks():
            script, _, last = commands.partition("systemctl ")
            for machine in machines if section == wanted_section else ():
                if script.startswith("fairhose status"):
                    self.wait_converged()
                self.run(machine, script)
                if last:
                    self.systemctl(machine, *shlex.split(last))

    def systemctl(self, machine, verb, *names):
        running = [unit for place, unit in self.services if place == machine]
        matching = [unit for unit in running if any(fnmatch(unit, name) for name in names)]
        for unit in matching if verb in ("stop", "restart") else ():
            self.stop(machine, unit)
        for unit in names[1:] if verb == "enable" else matching if verb == "restart" else ():
            self.start(machine, unit, f"exec {self._unit_line(machine, unit, 'ExecStart')}")
        for unit in matching if verb == "reload" else ():
            if line := self._unit_line(machine, unit, "ExecReload"):
                self.run(machine, f"MAINPID=$(cat {machine}.{unit}.pid); {line}")

    def start(self, machine, name, script):
        options = "OPTIONS=$(cut -d= -f2- /etc/fairhose/controller.env 2>/dev/null)"
        prelude = f"echo $$ >{machine}.{name}.pid; CREDENTIALS_DIRECTORY=/etc/fairhose/tls"
        with (self.folder / f"{machine}.{name}.log").open("a") as log:
            command = self.command(machine, "bash", "-c", f"{prelude}; {options}; {script}")
            self.services[machine, name] = subprocess.Popen(command, stdout=log, stderr=log)

    def stop(self, machine, name):
        self.run(machine, f"kill $(cat {machine}.{name}.pid)")
        return self.services.pop((machine, name)).wait(30)

    def log(self, machine, name):
        return (self.folder / f"{machine}.{name}.log").read_text()

    def status(self):
        target = f"unix:/proc/{self.pid}/root/run/fairhose/controller.sock"
        with Remote(target) as controller, suppress(UnavailableError):
            return controller.status()

    def wait_converged(self):
        def converged():
            for (machine, name), service in self.services.items():
                assert service.poll() is None, self.log(machine, name)
            status = self.status()
            if not status or not status["solver"] or status["fallback"]:
                return None
            complete = all(d["installed"] == d["wanted"] for d in status["devices"])
            healthy = not any(d["fault"] for d in status["devices"])
            return healthy and (complete or status["observe_only"]) and status

        return until(converged, "every device to be in order", timeout_s=90)

    def entries(self, machine):
        dumps = "for kind in flows groups meters; do ovs-ofctl -O OpenFlow13 --no-stats"
        bridge = "br-int" if machine.startswith("host") else "br0"
        return sorted(self.run(machine, f"{dumps} dump-$kind {bridge}; done").splitlines())

    def tcp_mbps(self, *tenants):
        """What greedy flows of these tenants get together, at the receivers, in underlay frames."""
        clients = []
        for tenant in tenants:
            address = f"10.{['shop', 'batch'].index(tenant) + 1}.0.2"
            self.run(f"{tenant}-2", "iperf3 -s -1 -D; until ss -ltn | grep 5201; do :; done")
            self.run(f"{tenant}-1", f"ping -c1 -w10 -i0.2 {address}")
            iperf = ["iperf3", "-c", address, "-C", "cubic", "-O", 3, "-t", 3, "-J"]
            command = self.command(f"{tenant}-1", *iperf)
            clients.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        ends = [json.loads(client.communicate(timeout=60)[0])["end"] for client in clients]
        gross = 1514 / (1514 - TCP_HEADER_BYTES)
        return [end["sum_received"]["bits_per_second"] / 1e6 * gross for end in ends]

    def metrics(self):
        fetch = "import urllib.request as r; print(r.build_opener(r.ProxyHandler({}))"
        fetch += '.open("http://127.0.0.1:9464/metrics").read().decode())'
        return self.run("control", f"python -c {shlex.quote(fetch)}")

    def _unit_line(self, machine, unit, key):
        text = self.run(machine, f"cat /etc/systemd/system/{unit}.service").replace("\\\n", "")
        parsed = configparser.ConfigParser(strict=False, interpolation=None)
        parsed.read_string(text)
        return parsed["Service"].get(key, "").replace("%H", machine)
