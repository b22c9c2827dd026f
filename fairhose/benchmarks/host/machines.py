"""Hosts and VMs as network namespaces, with Linux bridges and real agents, and no Open vSwitch."""

import ctypes
import os
import subprocess
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np

from fairhose.agent.programs import batch, run
from fairhose.controller.devices.remote_agent import RemoteAgent
from fairhose.errors import UnavailableError
from fairhose.fabric.files import load_fabric
from fairhose.fabric.wiring import VmWiring, format_mac
from fairhose.proto.addresses import agent_socket
from fairhose.proto.agent import HostLimits, Receipt, Update

PATIENCE_S = 30

_NETWORK = 0x4000_0000  # CLONE_NEWNET
_CURRENT = "/proc/thread-self/ns/net"


class Namespace:
    """It lasts until it is closed, and what was started in it has ended."""

    def __init__(self) -> None:
        with _returning():
            _call("unshare", _NETWORK)
            self._fd = os.open(_CURRENT, os.O_RDONLY)
            run("sysctl", "-qe", "net.ipv6.conf.default.disable_ipv6=1")  # so that it is quiet
        self.path = f"/proc/{os.getpid()}/fd/{self._fd}"

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets and processes that this thread makes meanwhile belong to the namespace."""
        with _returning():
            _call("setns", self._fd, _NETWORK)
            yield

    def run(self, program: str, *lines: str) -> str:
        """Lines for `ip` or `tc`."""
        with self.entered():
            return batch(program, lines)

    def close(self) -> None:
        os.close(self._fd)


class Machines:
    """The hosts and VMs of a fabric's text, not yet joined. Each host has a bridge, `br0`."""

    def __init__(self, text: str, without: Collection[str] = ()) -> None:
        """The VMs in `without` are only named in the fabric file."""
        self._stack = stack = ExitStack()
        self.folder = Path(stack.enter_context(TemporaryDirectory()))
        self.path = self.folder / "fabric.yaml"
        self.path.write_text(text)
        self.fabric = load_fabric(self.path)
        self.namespaces: dict[str, Namespace] = {}
        self.agents: dict[str, RemoteAgent] = {}
        self.processes: dict[str, subprocess.Popen] = {}
        for name in (*self.fabric.hosts, *self.fabric.vms):
            if name not in without:
                self.add_namespace(name)
        for host in self.fabric.hosts:
            self.namespaces[host].run("ip", f"link add br0 up mtu {self.fabric.mtu} type bridge")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def add_namespace(self, name: str) -> Namespace:
        self.namespaces[name] = added = Namespace()
        self._stack.callback(added.close)
        return added

    def wired(self, vm: str) -> VmWiring:
        return self.fabric.wiring.vms[self.fabric.vm_index[vm]]

    def host_of(self, vm: str) -> Namespace:
        fabric = self.fabric
        return self.namespaces[fabric.hosts[fabric.topology.vm_host[fabric.vm_index[vm]]]]

    def plug(self, vm: str, bridged: bool = True) -> None:
        """Makes the VM's device, with its offloads on."""
        wired, mtu, guest = self.wired(vm), self.fabric.vm_mtu, self.namespaces[vm]
        outer = f"name {wired.device} up mtu {mtu}" + " master br0" * bridged
        inner = f"name eth0 address {format_mac(wired.mac)} mtu {mtu} netns {guest.path}"
        self.host_of(vm).run("ip", f"link add {outer} type veth peer {inner}")
        address = f"address add {wired.address} dev eth0"
        guest.run("ip", address, "link set eth0 up")

    def start_agent(self, host: str, before: Sequence[str] = ()) -> RemoteAgent:
        """Returns once it answers. `before` goes in front of its command line."""
        target = agent_socket(host, self.folder)
        command = [*before, "setpriv", "--pdeathsig", "TERM", *self.agent_command(host)]
        with self.namespaces[host].entered(), (self.folder / f"{host}.log").open("a") as log:
            process = subprocess.Popen([*command, "--listen", target], stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.terminate)
        agent = self.agents[host] = RemoteAgent(target)
        self._stack.callback(agent.close)
        self.processes[host], stop_s = process, time.monotonic() + 2 * PATIENCE_S
        while agent.read(PATIENCE_S).exception():
            if process.poll() is not None or time.monotonic() > stop_s:
                raise UnavailableError(f"the agent did not start: {self.log(host)[-2000:]}")
            time.sleep(0.05)
        return agent

    def agent_command(self, host: str) -> list[str]:
        """The agent is kept from any Open vSwitch that this machine runs."""
        agent = ["-P", "-m", "fairhose", "agent", str(self.path), f"--host={host}"]
        return ["env", f"OVS_RUNDIR={self.folder}", sys.executable, *agent]

    def log(self, host: str) -> str:
        return (self.folder / f"{host}.log").read_text()

    def set_limits(
        self,
        host: str,
        rates: dict[int, tuple[float, float]],
        removed: Sequence[int] = (),
        lease_s: float = 600,
        coloured: bool = True,
    ) -> Receipt:
        """As a controller would. `rates` has the grant and the limit for each pair's id."""
        agent, ids = self.agents[host], sorted(rates)
        grants, limits = np.array([rates[each] for each in ids], float).reshape(-1, 2).T
        changed = HostLimits(np.array(ids, np.uint64), limits, grants)
        token = agent.read(PATIENCE_S).result().token
        update = Update(changed, np.array(removed, np.uint64), lease_s, token, coloured)
        return agent.apply(update, PATIENCE_S).result()


@contextmanager
def _returning() -> Iterator[None]:
    """Brings this thread back to the namespace that it is in now."""
    with open(_CURRENT) as home:
        try:
            yield
        finally:
            _call("setns", home.fileno(), _NETWORK)


def _call(function: str, *arguments: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        cause = os.strerror(ctypes.get_errno())
        raise UnavailableError(f"this needs root and network namespaces ({function}: {cause})")
