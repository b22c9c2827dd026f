"""How much of its interval the loop uses: on real switches, and alone at data-centre size."""

import concurrent.futures
import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fairhose.allocation.solve import warm_up
from fairhose.benchmarks.data_centre import PAPER_HOSTS, LateSwitch, data_centre, simulated_agents
from fairhose.benchmarks.fabrics import leaf_spine_text
from fairhose.client import Client
from fairhose.controller.demand.limits import Limits
from fairhose.controller.devices.dataplane import Environment
from fairhose.controller.devices.remote_agent import RemoteAgent
from fairhose.controller.inference import served_by
from fairhose.controller.runtime import SETTLED_INTERVALS, Controller, settle_collector
from fairhose.controller.settings import Settings
from fairhose.fabric.keys import find, take
from fairhose.fabric.topology import Floats
from fairhose.models.workers import in_own_process
from fairhose.reports.terminal import show
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.traffic import Traffic, sleep_until
from fairhose.simulator.private_server import server_beside

STAGES = ("read", "estimate", "allocate", "install")
WARM_UP_INTERVALS = 25
SIZES = PAPER_HOSTS, 1000  # hosts


@dataclass
class Timings:
    """A row for each interval after the warm-up."""

    pairs: int = 0
    stage_s: list[list[float]] = field(default_factory=list)
    other_s: list[float] = field(default_factory=list)  # the controller's work outside its stages
    cpu_s: list[float] = field(default_factory=list)  # of all its threads
    changed: list[float] = field(default_factory=list)  # the fraction of the limits
    memory_mib: list[float] = field(default_factory=list)
    late: int = 0  # intervals that overran, fell back, or had a device that did not answer in time

    def columns(self) -> dict[str, Floats]:
        """Milliseconds."""
        parts = dict(zip(STAGES, np.transpose(self.stage_s), strict=True))
        if self.other_s:
            parts["other"] = np.array(self.other_s)
        parts["all"] = np.sum(list(parts.values()), axis=0)
        if self.cpu_s:
            parts["CPU time"] = np.array(self.cpu_s)
        return {name: 1e3 * seconds for name, seconds in parts.items()}


def run(lab: bool, intervals: int, pairs: int, churn: float, hosts: int | None = None) -> None:
    """`pairs` are those of 288 hosts. Without `hosts`, both of the usual sizes are run."""
    if lab:
        _report("64 VMs on real switches", on_real_switches(intervals))
        return
    runs = []
    for size in [hosts] if hosts else SIZES:
        measure = partial(alone, intervals, round(pairs * size / PAPER_HOSTS), churn, size)
        runs.append(timings := in_own_process(measure))
        changing = f"{np.mean(timings.changed):.0%} of the limits changing"
        _report(f"{size:,} simulated hosts, {changing}", timings)
    if len(runs) == 2:
        _compare(*runs)


def _report(where: str, timings: Timings) -> None:
    ms = timings.columns()
    rows = [(name, *map(float, np.percentile(each, [50, 95, 100]))) for name, each in ms.items()]
    print(f"{where}, {timings.pairs:,} pairs")
    show("Milliseconds", ("stage", "median", "95th", "longest"), rows)
    print(f"The loop uses {np.median(ms['all']) / 1e3:.0%} of its interval.")
    print(
        f"Late intervals, by a fallback, a device or the loop: {timings.late} of {len(ms['all'])}"
    )
    thirds = ", ".join(f"{part.max():.1f}" for part in np.array_split(timings.memory_mib, 3))
    print(f"Peak resident memory in each third of the run, MiB: {thirds}\n", flush=True)


def _compare(small: Timings, large: Timings) -> None:
    def figures(of: Timings) -> dict[str, float]:
        ms = {name: float(np.median(each)) for name, each in of.columns().items()}
        return {"time": ms["all"], "CPU time": ms["CPU time"], "memory": max(of.memory_mib)}

    pairs, before = large.pairs / small.pairs, figures(small)
    print(f"With {pairs:.2f} times the pairs:")
    for name, after in figures(large).items():
        growth = after / before[name]
        verdict = "no faster than" if growth <= pairs else "faster than"
        print(f"  {name} grows {growth:.2f} times, {verdict} the pairs")


def on_real_switches(intervals: int) -> Timings:
    """64 VMs on 8 hosts. Each pings two others, and 16 greedy TCP flows fill the uplinks."""
    hosts = [f"host{n}" for n in range(8)]
    leaves = {"leaf1": hosts[:4], "leaf2": hosts[4:]}
    groups = [[f"t{t}-{n}" for n in range(8)] for t in range(8)]
    tenants = {f"t{t}": (0.25, 5, dict(zip(groups[t], hosts, strict=True))) for t in range(8)}
    text, timings = leaf_spine_text(["spine1", "spine2"], 5, 20, tenants, leaves=leaves), Timings()
    with Lab.start(text) as lab, Traffic(lab) as traffic:
        for t, vms in enumerate(groups):
            for n, vm in enumerate(vms):
                for step in (1, 3):
                    traffic.ping(vm, vms[(n + step) % 8], every_s=0.5)
            for n in (t, (t + 5) % 8):
                traffic.tcp(vms[n], vms[(n + 4) % 8])
        process = lab.process_folder("controller")
        for number, status in enumerate(_each_interval(lab, WARM_UP_INTERVALS + intervals)):
            if number >= WARM_UP_INTERVALS:
                timings.pairs = status["active_pairs"]
                timings.stage_s.append([status["stage_s"][stage] for stage in STAGES])
                timings.memory_mib.append(_resident_mib(process))
                faulty = status["fallback"] or any(d["fault"] for d in status["devices"])
                timings.late += bool(faulty)
    return timings


def alone(intervals: int, pairs: int, churn: float, hosts: int = PAPER_HOSTS) -> Timings:
    """The server and the simulated agents are other processes, reached over gRPC.

    Changes to switches are serialised as OpenFlow. The simulated devices do their own work between
    the intervals, so that it is not taken for the controller's. Whatever the controller's other
    threads do in that time, such as taking in a reading that comes early, is counted.
    """
    logging.disable(logging.WARNING)  # faults are counted
    fabric, demands = data_centre(pairs, hosts)
    timings = Timings()
    with ExitStack() as stack:
        settings = Settings(run_dir=Path(stack.enter_context(tempfile.TemporaryDirectory())))
        targets = [settings.agent_target(fabric, host) for host in fabric.hosts]
        server = stack.enter_context(server_beside())
        next_interval = stack.enter_context(simulated_agents(targets, pairs, churn))
        client = stack.enter_context(Client(server()))
        warm_up()

        def connect_agent(target: str) -> RemoteAgent:
            return stack.enter_context(closing(RemoteAgent(target)))

        environment = Environment(time.monotonic, concurrent.futures.wait, connect_agent)
        allocator = served_by(client, timeout_s=settings.stage_timeout_s)
        controller = Controller(fabric, settings, environment, allocator)
        switches = {name: LateSwitch(ports.values()) for name, ports in fabric.wiring.ports.items()}
        for name, switch in switches.items():
            controller.switch_up(fabric.wiring.dpid[name], switch)
        ended = _Clocks.now()
        for number in range(-WARM_UP_INTERVALS, intervals):
            began, before = _Clocks.now(), controller.state.limits
            if controller.counts["intervals"] == 1:
                for host, wanted in zip(fabric.hosts, demands, strict=True):
                    controller.dataplane.notice(host, wanted.ids[wanted.mbps > 0])
            controller.react()
            controller.tick()
            between_s, ended = began.other_threads_s - ended.other_threads_s, _Clocks.now()
            if controller.counts["intervals"] == SETTLED_INTERVALS:
                settle_collector()  # as `Controller.run` does
            if number >= 0:
                timings.cpu_s.append(ended.process_s - began.process_s + between_s)
                _record(timings, controller, before, ended.wall_s - began.wall_s + between_s)
            for switch in switches.values():
                switch.catch_up(serialise=number >= -1)
            next_interval()
            sleep_until(began.wall_s + settings.interval_s)
    return timings


class _Clocks(NamedTuple):
    wall_s: float
    process_s: float  # CPU time
    other_threads_s: float

    @classmethod
    def now(cls) -> "_Clocks":
        process_s = time.process_time()
        return cls(time.monotonic(), process_s, process_s - time.thread_time())


def _record(timings: Timings, controller: Controller, before: Limits, all_s: float) -> None:
    limits, plan, dataplane = controller.state.limits, controller.state.plan, controller.dataplane
    timings.pairs = len(limits.keys)
    timings.stage_s.append([controller.stage_s[stage] for stage in STAGES])
    timings.other_s.append(all_s - sum(timings.stage_s[-1]))
    old = take(before.mbps, *find(before.keys, limits.keys), 0.0)
    timings.changed.append(float(np.mean(old != limits.mbps)))
    timings.memory_mib.append(_resident_mib(Path("/proc/self")))
    faults = [plan and plan.fallback, *(each.fault for each in dataplane.shapers.values())]
    timings.late += any(faults) or all_s > controller.settings.interval_s


def _each_interval(lab: Lab, count: int) -> Iterator[dict[str, Any]]:
    seen = 0
    with lab.controller() as controller:
        while count:
            time.sleep(0.4)
            if (status := controller.status())["intervals"] > seen:
                seen, count = status["intervals"], count - 1
                yield status


def _resident_mib(process: Path) -> float:
    fields = (process / "status").read_text().split()
    return int(fields[fields.index("VmRSS:") + 1]) / 1024
