"""Trials of the minimum under awkward traffic, on real switches, measured at the receivers."""

import itertools
import math
import signal
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from fairhose.benchmarks.fabrics import leaf_spine_text
from fairhose.benchmarks.isolation import BOTTLENECK_MBPS, SETTLE_S, Figures, quiet, report
from fairhose.simulator.lab.datagrams import Datagrams, Stream
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.messages import MessageConnection, seconds_at
from fairhose.simulator.lab.traffic import SAMPLE_S, Traffic, sleep_until

GOLD_MIN_MBPS, SMALL_MIN_MBPS = 12, 4
SINK_MAX_MBPS = 8
CROWD = [f"crowd-{n}" for n in range(1, 26)]
GOLD_RECEIVERS = [f"gold-{n}" for n in range(2, 7)]
SMALL_RECEIVERS = [f"small-{n}" for n in range(2, 13)]

# Bytes, seconds apart, how many, and whether each opens a connection.
_MESSAGES = [
    (20_000, 0.1, 15, False),
    (100_000, 6, 3, True),
    (200_000, 1.5, 7, False),
    (200_000, 10, 3, False),
    (2_000_000, 0.5, 5, False),
]


def run() -> None:
    for mode, enforce in [("precedence", "both"), ("no precedence", "both"), ("meters", "meters")]:
        with Lab.start(fabric_text(mode == "precedence"), enforce=enforce) as lab:
            report("changing receiver", changing_receiver(lab, flooded=False), mode)
            report("changing receiver, flooded", changing_receiver(lab, flooded=True), mode)
            report("turns of 1 s", turns_onto_one_receiver(lab), mode)
            report("turns of 0.7 s", turns_onto_one_receiver(lab, turn_s=0.7), mode)
            report("incast, controller dead", incast_without_controller(lab), mode)
            report("large beside trickles, controller dead", large_beside_trickles(lab), mode)
            if mode == "precedence":
                report("time to a grant", time_to_grant(lab), mode)
                _messages(lab, mode, flooded=True)
    for mode, enforce in [("precedence", "both"), ("no limits", "none")]:
        with Lab.start(fabric_text(gold_min_mbps=2), enforce=enforce) as lab:
            _messages(lab, mode, flooded=False)


def fabric_text(drop_precedence: bool = True, gold_min_mbps: float = GOLD_MIN_MBPS) -> str:
    """Three tenants whose minimums by default fill the one link between the leaves."""
    tenants = {
        "gold": (gold_min_mbps, 40, {"gold-1": "a"} | dict.fromkeys(GOLD_RECEIVERS, "c")),
        "crowd": (4, SINK_MAX_MBPS, dict.fromkeys(CROWD, "b") | {"sink": "c"}),
        "small": (SMALL_MIN_MBPS, 40, {"small-1": "b"} | dict.fromkeys(SMALL_RECEIVERS, "c")),
    }
    leaves, queues = {"left": ["a", "b"], "right": ["c"]}, {"drop_precedence": drop_precedence}
    return leaf_spine_text(["spine"], BOTTLENECK_MBPS, 50, tenants, leaves=leaves, queues=queues)


def turns_onto_one_receiver(
    lab: Lab, seconds: int = 12, turn_s: float = 1.0, mbps: float = 8
) -> Figures:
    """Beside steady TCP, 25 VMs take turns to flood one, five at a time."""
    with quiet(lab) as traffic, Datagrams(lab) as datagrams:
        floods = [datagrams.poisson(vm, "sink", 0) for vm in CROWD]
        steady = traffic.tcp("gold-1", "gold-2")
        time.sleep(SETTLE_S)
        began_s = time.monotonic()
        for turn in range(math.ceil(seconds / turn_s)):
            for number, flood in enumerate(floods):
                flood.mbps = mbps * (number // 5 == turn % 5)
            sleep_until(began_s + (turn + 1) * turn_s)
        return _beside_incast(steady.mbps, floods, began_s, began_s + seconds)


def incast_without_controller(lab: Lab, after_s: float = 0.0, seconds: int = 6) -> Figures:
    """Beside steady TCP, eight VMs begin to flood one, that long after the controller died."""
    with quiet(lab) as traffic, Datagrams(lab) as datagrams:
        floods = [datagrams.poisson(vm, "sink", 0) for vm in CROWD[:8]]
        steady = traffic.tcp("gold-1", "gold-2")
        time.sleep(SETTLE_S)
        with _controller_dead(lab):
            time.sleep(after_s)
            for flood in floods:
                flood.mbps = SINK_MAX_MBPS
            began_s = time.monotonic()
            time.sleep(seconds)
            return _beside_incast(steady.mbps, floods, began_s, began_s + seconds)


def changing_receiver(lab: Lab, flooded: bool, seconds: int = 8, turn_s: float = 1.0) -> Figures:
    """A sender streams to each of five receivers in turn."""
    with quiet(lab) as traffic, ExitStack() as stack:
        streams = [
            stack.enter_context(MessageConnection(lab, "gold-1", vm)) for vm in GOLD_RECEIVERS
        ]
        if flooded:
            _flood(traffic)
        began_s = time.monotonic()
        for turn, stream in zip(range(math.ceil(seconds / turn_s)), itertools.cycle(streams)):
            stream.stream(began_s + (turn + 1) * turn_s)
        rates = _each_span(lambda *span: sum(s.mbps(*span) for s in streams), began_s, seconds)
        return {"least_mbps": min(rates), "mean_mbps": statistics.fmean(rates)}


def large_beside_trickles(lab: Lab, seconds: int = 6) -> Figures:
    """One VM has a TCP flow and ten trickles, beside another's flood, when the controller dies."""
    with quiet(lab) as traffic, Datagrams(lab) as datagrams:
        for vm in SMALL_RECEIVERS[1:]:
            datagrams.poisson("small-1", vm, 0.01, frame_bytes=200)
        large = traffic.tcp("small-1", SMALL_RECEIVERS[0])
        traffic.udp("gold-1", "gold-2", 2 * BOTTLENECK_MBPS)
        time.sleep(SETTLE_S)
        with _controller_dead(lab):
            return {"least_mbps": min(_each_span(large.mbps, time.monotonic(), seconds))}


def message_times(
    lab: Lab, size_bytes: int, gap_s: float, count: int, flooded: bool, reconnect: bool = False
) -> Figures:
    """Each message follows `gap_s` after the last one has arrived. With `reconnect` it has a
    connection of its own, whose handshake counts.
    """
    with quiet(lab) as traffic, ExitStack() as stack:
        connections = [
            stack.enter_context(MessageConnection(lab, "gold-1", "gold-2"))
            for _ in range(count if reconnect else 1)
        ]
        if not reconnect:
            connections[0].message(1)
        if flooded:
            _flood(traffic)
        times_ms = []
        for number, connection in zip(range(count), itertools.cycle(connections)):
            time.sleep(gap_s * bool(number))
            times_ms.append(1e3 * connection.message(size_bytes))
    min_mbps = float(lab.fabric.topology.vm_min[lab.fabric.vm_index["gold-1"]])
    return {
        "median_ms": statistics.median(times_ms),
        "worst_ms": max(times_ms),
        "at_minimum_ms": 1e3 * seconds_at(size_bytes, min_mbps),
    }


def time_to_grant(lab: Lab) -> Figures:
    """From a new pair's first packet until the first green one arrives, for each of five pairs."""
    with quiet(lab) as traffic, Datagrams(lab) as datagrams:
        streams = [datagrams.poisson("gold-1", vm, 0) for vm in GOLD_RECEIVERS]
        _flood(traffic)
        for stream in streams:
            stream.mbps = 6
            time.sleep(0.43)  # so that they start at different points of the interval
            stream.mbps = 0
        waits_ms = [1e3 * (each.first_green_s - each.sent_s[0]) for each in streams]
        return {"median_ms": statistics.median(waits_ms), "worst_ms": max(waits_ms)}


def _messages(lab: Lab, mode: str, flooded: bool) -> None:
    for size_bytes, gap_s, count, reconnect in _MESSAGES:
        trial = f"{size_bytes // 1000} kB every {gap_s} s" + ", reconnecting" * reconnect
        times = message_times(lab, size_bytes, gap_s, count, flooded, reconnect)
        report(trial + ", flooded" * flooded, times, mode)


def _flood(traffic: Traffic) -> None:
    """Returns once the flood has been lent the link."""
    traffic.udp("small-1", "small-2", 2 * BOTTLENECK_MBPS)
    time.sleep(SETTLE_S)


@contextmanager
def _controller_dead(lab: Lab) -> Iterator[None]:
    lab.signal("controller", signal.SIGKILL)
    try:
        yield
    finally:
        lab.restart("controller")


def _beside_incast(
    steady_mbps: Callable[[float, float], float],
    floods: Sequence[Stream],
    since_s: float,
    until_s: float,
) -> Figures:
    seconds = round(until_s - since_s)
    received = _each_span(
        lambda *span: sum(f.received_mbps(*span) for f in floods), since_s, seconds
    )
    return {
        "least_mbps": min(_each_span(steady_mbps, since_s, seconds)),
        "least_over_2_s_mbps": min(_each_span(steady_mbps, since_s, seconds, span_s=2)),
        "receiver_most_mbps": max(received),
    }


def _each_span(
    mbps: Callable[[float, float], float], since_s: float, seconds: int, span_s: float = 1
) -> list[float]:
    """The rate over every such span, begun each quarter of a second."""
    sleep_until(since_s + seconds + 0.1)
    starts_s = since_s + np.arange(0, seconds - span_s + SAMPLE_S / 2, SAMPLE_S)
    return [mbps(start_s, start_s + span_s) for start_s in starts_s.tolist()]
