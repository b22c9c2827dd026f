"""Delays measured on real switches, under random loads and routes, kept for scoring later.

Six pairs cross two unequal spines, so that a path can meet two busy links. The controller is told
that those links are ten times as fast as they are: it installs the routes, and holds nobody back.
"""

import itertools
import json
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import numpy as np

from fairhose.benchmarks.routing.trials import fabric_text, spines_of, tenant, vms_of, wait_for
from fairhose.errors import InputError, errors_at
from fairhose.fabric.topology import Floats
from fairhose.formats.text import read_text
from fairhose.formats.units import FRAME_BYTES
from fairhose.simulator.lab.datagrams import Datagrams, Stream
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.traffic import Traffic

Kind = Literal["poisson", "tcp"]

BUSY = 0.70, 0.95  # the load of each routing's fullest link
LOADS, ROUTINGS = 4, 3  # in each lab, and for each load
BURST_BYTES = 100  # a fifteenth of a frame, which still lets a link carry its rate
SCHEDULERS: dict[str, dict[str, object]] = {
    "fifo": {},
    "priority": {"classes": 2},
    "weighted": {"weights": [3, 1]},
}
SPAN_S = {"poisson": 10.0, "tcp": 4.0}

_SPINE_MBPS = {"spine1": 5.0, "spine2": 4.0}
_LEAVES = {"leaf1": ["host1", "host2"], "leaf2": ["host3"], "leaf3": ["host4"], "leaf4": ["host5"]}
_HOSTS = list(itertools.product(("host1", "host2", "host3"), ("host4", "host5")))
_SENDERS, _PROBES = ([f"{stem}{n}" for n in range(len(_HOSTS))] for stem in ("pair", "probe"))
_PROBE_MBPS, _PROBE_BYTES = 0.04, 100
_SETTLE_S = 1.0


@dataclass(frozen=True)
class Pair:
    tenant: str
    spine: str
    mbps: float
    delay_ms: float | None  # None for TCP, which is shaped; a probe beside it has the delay


@dataclass(frozen=True)
class Run:
    load: int
    idle_ms: float  # meanwhile, on a path as long that carries no data
    pairs: list[Pair]


@dataclass(frozen=True)
class LabSeries:
    """What one lab measured."""

    traffic: Kind
    fabric: str
    runs: list[Run]


@dataclass(frozen=True)
class Measurements:
    version: Literal[1]
    seed: int
    series: list[LabSeries]


def load_measurements(path: Path) -> Measurements:
    text = read_text(path, 4)
    with errors_at(path):
        try:
            top = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"not valid JSON: {error}") from None
        return _checked(top, Measurements, "")


def _checked(value: Any, kind: Any, place: str) -> Any:
    """What JSON holds at `place`, as a `kind`: one of the records above, or a field's type."""

    def require(holds: bool, what: str) -> None:
        if not holds:
            raise InputError(f"{place.lstrip('.') or 'the file'}: expected {what}")

    if types := getattr(kind, "__annotations__", None):
        require(type(value) is dict and value.keys() == types.keys(), f"the keys {[*types]}")
        return kind(**{key: _checked(value[key], types[key], f"{place}.{key}") for key in types})
    if get_origin(kind) is list:
        require(type(value) is list and bool(value), "a list that is not empty")
        return [_checked(item, get_args(kind)[0], f"{place}.{n}") for n, item in enumerate(value)]
    if get_origin(kind) is Literal:
        require(value in get_args(kind), " or ".join(map(str, get_args(kind))))
    elif kind in (str, int):
        require(type(value) is kind, "text" if kind is str else "a whole number")
    elif value is not None or kind is float:
        require(type(value) in (int, float) and 0 < value <= 1e6, "a number above 0, up to 1e6")
    return value


def measure(server: str, kind: Kind, scheduler: str, seed: int) -> LabSeries:
    text = fabric_for(scheduler, np.full(len(_HOSTS), 20.0))
    enforce, options = "both" if kind == "tcp" else "meters", ["--no-reroute", "--interval=0.5"]
    with (
        Lab.start(text, enforce=enforce, server=server, options=options) as lab,
        Datagrams(lab, seed) as datagrams,
    ):
        with lab.controller() as controller:
            for leaf, (spine, rate) in itertools.product(_LEAVES, _SPINE_MBPS.items()):
                controller.set_link_rate(leaf, spine, 10 * rate)
        names, size = (_PROBES, _PROBE_BYTES) if kind == "tcp" else (_SENDERS, FRAME_BYTES)
        streams = {name: datagrams.poisson(*vms_of(name), _PROBE_MBPS, size) for name in names}
        wait_for(lambda: all(spines_of(lab, name) for name in names), "the first routes")
        backwards = vms_of(_PROBES[0])[::-1]
        idle, runs = datagrams.poisson(*backwards, 2 * _PROBE_MBPS, _PROBE_BYTES), []

        for load, (mbps, routings) in enumerate(draw_loads(seed, scheduler)):
            with Traffic(lab) as traffic:
                transfers = {}
                if kind == "tcp":
                    lab.reload(fabric_for(scheduler, mbps))
                    transfers = {name: traffic.tcp(*vms_of(name)) for name in _SENDERS}
                    time.sleep(_SETTLE_S)
                else:
                    for stream, rate in zip(streams.values(), mbps.tolist(), strict=True):
                        stream.mbps = rate
                for spines in routings:
                    _route(lab, names, spines)
                    since_s = time.monotonic() + _SETTLE_S
                    span = since_s, since_s + SPAN_S[kind]
                    pairs = [
                        _timed(name, spine, streams[name], span)
                        for name, spine in zip(names, spines, strict=True)
                    ]
                    pairs += [
                        Pair(tenant=name, spine=s, mbps=round(tcp.mbps(*span), 4), delay_ms=None)
                        for (name, tcp), s in zip(transfers.items(), spines, strict=False)
                    ]
                    runs.append(Run(load=load, idle_ms=_mean_ms(idle, span), pairs=pairs))
    return LabSeries(traffic=kind, fabric=text, runs=runs)


def fabric_for(scheduler: str, most_mbps: Floats) -> str:
    """A probe has the hosts and the class of its pair, but not its shaper."""
    tenants = {}
    for number, (hosts, most) in enumerate(zip(_HOSTS, most_mbps.tolist(), strict=True)):
        extra: dict[str, Any] = {"class": int(number % 3 > 0)} if SCHEDULERS[scheduler] else {}
        tenants[_SENDERS[number]] = tenant(*hosts, 0.3, most, **extra)
        tenants[_PROBES[number]] = tenant(*hosts, 0.3, 20, **extra)
    rates = {spine: f"{mbps:g}Mbps" for spine, mbps in _SPINE_MBPS.items()}
    queues = {"scheduler": scheduler, "burst_bytes": BURST_BYTES} | SCHEDULERS[scheduler]
    queues["drop_precedence"] = False  # the delay model knows only plain queues
    return fabric_text(tenants, leaves=_LEAVES, links=dict.fromkeys(_LEAVES, rates), queues=queues)


def draw_loads(seed: int, scheduler: str) -> Iterator[tuple[Floats, list[tuple[str, ...]]]]:
    """Each pair's Mbit/s, and some of the routings under which the fullest link is busy."""
    rng = np.random.default_rng([seed, list(SCHEDULERS).index(scheduler)])
    on_leaf = np.array(
        [[bool(set(own) & set(ends)) for ends in _HOSTS] for own in _LEAVES.values()]
    )

    def fullest(mbps: Floats, spines: tuple[str, ...]) -> float:
        chosen = np.array(spines)
        return max((on_leaf @ (mbps * (chosen == s))).max() / r for s, r in _SPINE_MBPS.items())

    every = list(itertools.product(_SPINE_MBPS, repeat=len(_HOSTS)))
    for _ in range(LOADS):
        busy: list[tuple[str, ...]] = []
        while len(busy) < ROUTINGS:
            mbps = rng.uniform(0.5, 2.5, len(_HOSTS)).round(2)
            busy = [spines for spines in every if BUSY[0] <= fullest(mbps, spines) <= BUSY[1]]
        yield mbps, [busy[row] for row in rng.permutation(len(busy))[:ROUTINGS]]


def _route(lab: Lab, names: list[str], spines: tuple[str, ...]) -> None:
    wanted = zip(names, spines, strict=True)
    if moves := [(*vms_of(name), s) for name, s in wanted if s not in spines_of(lab, name)]:
        with lab.controller() as controller:
            controller.propose(moves, force=True)


def _timed(name: str, spine: str, stream: Stream, span: tuple[float, float]) -> Pair:
    delay_ms = _mean_ms(stream, span)  # waits for the span to end
    return Pair(tenant=name, spine=spine, mbps=round(stream.sent_mbps(*span), 4), delay_ms=delay_ms)


def _mean_ms(stream: Stream, span: tuple[float, float]) -> float:
    return round(statistics.fmean(stream.delays_ms(*span)), 4)
