"""The guide's machines as namespaces on the userspace datapath, with a stand-in for systemd."""

import configparser
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from fairhose.simulator.lab.discovery import UNSHARE
from fairhose.simulator.lab.traffic import TCP_HEADER_BYTES
from tests.installs.light import LIGHT
from tests.lab.operator.guide import ROOT, Machines, guide_blocks

__all__ = ["ROOT", "Site", "guide_blocks"]


class Site(Machines):
    def __init__(self, folder):
        super().__init__(folder)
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

    def root_of(self, machine):
        return Path(f"/proc/{self.pid}/root")

    def check_services(self):
        for (machine, name), service in self.services.items():
            assert service.poll() is None, self.log(machine, name)

    def run_block(self, machine, commands):
        for part in re.split(r"^(systemctl .*\n)", commands, flags=re.MULTILINE):
            if part.startswith("systemctl "):
                self.systemctl(machine, *shlex.split(part)[1:])
            elif part:
                self.run(machine, part)

    def systemctl(self, machine, verb, *names):
        units = [name for name in names if name != "--now"]
        for unit in units if verb in ("disable", "restart") else ():
            self.stop(machine, unit)
        for unit in units if verb in ("enable", "restart") else ():
            self.start(machine, unit, f"exec {self._unit_line(machine, unit, 'ExecStart')}")
        for unit in units if verb == "reload" else ():
            line = self._unit_line(machine, unit, "ExecReload")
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
        return parsed["Service"][key].replace("%H", machine)
