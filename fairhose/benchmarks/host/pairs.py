"""An agent with very many pairs: reading them all, and replacing a quarter at once."""

import json
import socket
import time
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import numpy as np

from fairhose.agent.devices import Names
from fairhose.agent.programs import run
from fairhose.benchmarks.host.machines import PATIENCE_S, Machines
from fairhose.controller.devices.remote_agent import RemoteAgent
from fairhose.errors import UnavailableError
from fairhose.fabric.wiring import format_mac
from fairhose.proto.agent import HostLimits, Ids, Update, pair_id, split_id
from fairhose.simulator.lab.traffic import sleep_until

VMS, PAIRS, REPLACED = 5, 20_000, 5_000

_PORTS = range(1, VMS + 1)
_FIRST_MAC = 0x02 << 40
_EXPERIMENTAL = bytes.fromhex("88b5")  # an Ethernet type that nothing answers
_TURNS = 7
_LONGEST_FILL_S = 120


@dataclass(frozen=True)
class PairTimes:
    """Medians, in milliseconds. The agent is timed from its controller, through gRPC."""

    read_ms: float
    tc_ms: float
    replace_ms: float
    longest_replace_ms: float
    first_s: float  # until a new agent had classes for them all


def many_pairs() -> PairTimes:
    vms = {f"vm{p}": {"host": "host", "device": f"tap{p}", "port": p} for p in _PORTS}
    macs = (format_mac(_FIRST_MAC + number) for number in range(PAIRS // VMS))
    others = {f"far{number}": {"host": "far", "mac": mac} for number, mac in enumerate(macs)}
    links = {"spines": ["s"], "spine_link": "100Tbps", "host_link": "100Tbps"}
    tenant = {"min": "10Gbps", "vms": vms | others}
    text = json.dumps(
        {"fabric": links | {"leaves": {"l": ["host", "far"]}}, "tenants": {"t": tenant}}
    )
    with Machines(text, without=others) as machines:
        for vm in vms:
            machines.plug(vm, bridged=False)
        machines.start_agent("host")
        first_s = _fill(machines, _ids(0))
        reads = [_read_beside_tc(machines, _ids(0)) for _ in range(_TURNS)]
        sets = (_ids(turn * REPLACED // VMS) for turn in range(_TURNS + 1))
        replacements = [_replace(machines, old, new) for old, new in pairwise(sets)]
    read_ms, tc_ms = map(median, zip(*reads, strict=True))
    return PairTimes(read_ms, tc_ms, median(replacements), max(replacements), first_s)


def _read_beside_tc(machines: Machines, ids: Ids) -> tuple[float, float]:
    """The milliseconds of each."""
    _send_on_each(machines, ids)
    began_s = time.perf_counter()
    reading = machines.agents["host"].read(PATIENCE_S).result()
    read_s = time.perf_counter()
    listings = [_tc(machines, f"-s class show dev {Names.at(port).shaper}") for port in _PORTS]
    tc_s = time.perf_counter()
    listed = sum(listing.count("class htb") for listing in listings)
    counted = np.isin(ids, reading.limits.ids[reading.counts[:, 1] > 0]).sum()
    if min(counted, listed, len(reading.arrival_ids)) < PAIRS:
        raise UnavailableError(f"of {PAIRS} pairs, {counted} sent, and tc has {listed}")
    return 1e3 * (read_s - began_s), 1e3 * (tc_s - read_s)


def _replace(machines: Machines, old: Ids, new: Ids) -> float:
    """Returns its milliseconds."""
    took_ms = _update(machines, np.setdiff1d(new, old), np.setdiff1d(old, new))
    if not np.isin(new, _held(machines.agents["host"])).all():
        raise UnavailableError("the agent left out some of the new pairs")
    return took_ms


def _ids(first: int) -> Ids:
    macs = np.arange(PAIRS // VMS, dtype=np.uint64) + np.uint64(_FIRST_MAC + first)
    return np.concatenate([np.uint64(pair_id(port, 0)) | macs for port in _PORTS])


def _fill(machines: Machines, ids: Ids) -> float:
    """Asks once a second for the pairs that are missing, as a controller does."""
    agent, began_s = machines.agents["host"], time.monotonic()
    for second in range(1, _LONGEST_FILL_S):
        _update(machines, np.setdiff1d(ids, _held(agent)), ids[:0])
        if np.isin(ids, _held(agent)).all():
            break
        sleep_until(began_s + second)
    return time.monotonic() - began_s


def _held(agent: RemoteAgent) -> Ids:
    return agent.read(PATIENCE_S).result().limits.ids


def _update(machines: Machines, added: Ids, removed: Ids) -> float:
    """Returns its milliseconds."""
    agent, ones = machines.agents["host"], np.ones(len(added))
    token = agent.read(PATIENCE_S).result().token
    began_s = time.perf_counter()
    update = Update(HostLimits(added, 10 * ones, ones), removed, 600, token, True)
    if refused := agent.apply(update, PATIENCE_S).result().refused:
        raise UnavailableError(f"the agent refused: {refused[0]}")
    return 1e3 * (time.perf_counter() - began_s)


def _send_on_each(machines: Machines, ids: Ids) -> None:
    """One frame each way, so that every counter is in use and has changed."""
    wires = {}
    for name in ("host", *(f"vm{port}" for port in _PORTS)):
        with machines.namespaces[name].entered():
            wires[name] = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    rest = _EXPERIMENTAL + bytes(46)
    for port, mac in map(split_id, ids.tolist()):
        own, other = machines.wired(f"vm{port}").mac.to_bytes(6), mac.to_bytes(6)
        wires[f"vm{port}"].sendto(other + own + rest, ("eth0", 0))
        wires["host"].sendto(own + other + rest, (f"tap{port}", 0))
    for wire in wires.values():
        wire.close()


def _tc(machines: Machines, words: str) -> str:
    with machines.namespaces["host"].entered():
        return run("tc", *words.split())
