"""Trials of the promises on real switches. Each returns what it measured at the receivers."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fairhose.benchmarks.fabrics import leaf_spine_text
from fairhose.formats.units import FRAME_BYTES
from fairhose.reports.terminal import say
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.traffic import SAMPLE_S, Traffic, Transfer

Figures = dict[str, float]

BOTTLENECK_MBPS = 20
GOLD_MIN_MBPS, BRONZE_MIN_MBPS = 12, 4
SINK_MAX_MBPS, NEIGHBOUR_MIN_MBPS = 8, 10
SETTLE_S = 3  # three intervals
SPAN_S = 3
SMALL_FRAME_BYTES = 156  # 64 of payload

BOTTLENECK = f"""
fabric:
  spines: [spine]
  spine_link: {BOTTLENECK_MBPS}Mbps
  host_link: 50Mbps
  leaves: {{left: [a, b], right: [c]}}
tenants:
  gold: {{min: {GOLD_MIN_MBPS}Mbps, max: 40Mbps, vms: {{gold-1: a, gold-2: c}}}}
  bronze: {{min: {BRONZE_MIN_MBPS}Mbps, max: 40Mbps, vms: {{bronze-1: b, bronze-2: c}}}}
"""

_CROWDED = {
    "crowd": (4, SINK_MAX_MBPS, {"sink": "d", "crowd-1": "a", "crowd-2": "b", "crowd-3": "c"}),
    "calm": (NEIGHBOUR_MIN_MBPS, 20, {"calm-1": "a", "neighbour": "d"}),
}
INCAST = leaf_spine_text(
    ["spine"], 50, BOTTLENECK_MBPS, _CROWDED, leaves={"left": ["a", "b", "c"], "right": ["d"]}
)


def run() -> None:
    for mode in ("none", "both", "shapers", "meters"):
        with Lab.start(BOTTLENECK, enforce=mode) as lab:
            report("flood arrives", flood_arrives(lab), mode)
            report("small-packet flood arrives", flood_arrives(lab, SMALL_FRAME_BYTES), mode)
            if mode != "none":
                report("victim arrives and leaves", victim_arrives_and_leaves(lab), mode)
                report("1:3, one flow each", two_greedy_tenants(lab), mode)
                report("1:3, 16 flows against one", two_greedy_tenants(lab, 16), mode)
    with Lab.start(INCAST) as lab:
        report("incast", incast(lab), "both")


def flood_arrives(lab: Lab, frame_bytes: int = FRAME_BYTES) -> Figures:
    """A UDP flood at twice the bottleneck joins a TCP flow.

    Of small packets, the lab's switches can forward only about the bottleneck itself.
    """
    flood_mbps = BOTTLENECK_MBPS * (2 if frame_bytes == FRAME_BYTES else 1)
    with quiet(lab) as traffic:
        victim = traffic.tcp("gold-1", "gold-2")
        ping = traffic.ping("gold-1", "gold-2", every_s=0.05)
        time.sleep(2)
        flood = traffic.udp("bronze-1", "bronze-2", flood_mbps, frame_bytes=frame_bytes)
        span = _settled(flood.started_s)
        figures = _shared(victim, flood, span)
        return figures | {"victim_rtt_ms": statistics.median(ping.rtts_ms(*span))}


def victim_arrives_and_leaves(lab: Lab) -> Figures:
    """A TCP flow starts on a link that a flood already fills, and later stops."""
    with quiet(lab) as traffic:
        flood = traffic.udp("bronze-1", "bronze-2", 2 * BOTTLENECK_MBPS)
        time.sleep(SETTLE_S)
        victim = traffic.tcp("gold-1", "gold-2")
        figures = _shared(victim, flood, _settled(victim.started_s))
        figures["victim_regained_s"] = _seconds_until(victim, victim.started_s, 0.9 * GOLD_MIN_MBPS)
        victim.stop()
        stopped_s = time.monotonic()
        figures["utilisation_after"] = flood.mbps(*_settled(stopped_s, 1)) / BOTTLENECK_MBPS
        figures["link_refilled_s"] = _seconds_until(flood, stopped_s, 0.85 * BOTTLENECK_MBPS)
        return figures


def two_greedy_tenants(lab: Lab, bronze_streams: int = 1) -> Figures:
    with quiet(lab) as traffic:
        bronze = traffic.tcp("bronze-1", "bronze-2", streams=bronze_streams)
        gold = traffic.tcp("gold-1", "gold-2")
        since_s, until_s = _settled(gold.started_s + 1, 5)
        time.sleep(since_s - time.monotonic())
        limits = []
        while time.monotonic() < until_s:
            pairs = lab.status()["pairs"]
            limits.append(next(p["limit_mbps"] for p in pairs if p["src"] == "gold-1"))
            time.sleep(0.5)
        gold_mbps, bronze_mbps = (each.mbps(since_s, until_s) for each in (gold, bronze))
        return {
            "ratio": gold_mbps / bronze_mbps,
            "utilisation": (gold_mbps + bronze_mbps) / BOTTLENECK_MBPS,
            "limit_swing": max(limits) / min(limits) - 1,
        }


def incast(lab: Lab) -> Figures:
    """Three VMs flood one, which shares its host's link with a TCP receiver."""
    with quiet(lab) as traffic:
        calm = traffic.tcp("calm-1", "neighbour")
        floods = []
        for number in (1, 2, 3):
            time.sleep(0.3)  # iperf3 does not outlive the loss of its first datagram
            floods.append(traffic.udp(f"crowd-{number}", "sink", BOTTLENECK_MBPS))
        span = _settled(floods[-1].started_s)
        return {
            "sink_mbps": sum(flood.mbps(*span) for flood in floods),
            "neighbour_mbps": calm.mbps(*span),
        }


def report(trial: str, figures: Figures, mode: str = "") -> None:
    listed = ", ".join(f"{name} {round(value, 2):g}" for name, value in figures.items())
    say(f"{mode:13} {trial}: {listed}".lstrip())


@contextmanager
def quiet(lab: Lab) -> Iterator[Traffic]:
    """Waits until the controller has forgotten the pairs of earlier trials."""
    lab.wait_ready(60)
    stop_s = time.monotonic() + 15
    while lab.status()["active_pairs"] and time.monotonic() < stop_s:
        time.sleep(0.1)
    with Traffic(lab) as traffic:
        yield traffic


def _settled(since_s: float, span_s: float = SPAN_S) -> tuple[float, float]:
    return since_s + SETTLE_S, since_s + SETTLE_S + span_s


def _shared(victim: Transfer, flood: Transfer, span: tuple[float, float]) -> Figures:
    victim_mbps = victim.mbps(*span)
    used = (victim_mbps + flood.mbps(*span)) / BOTTLENECK_MBPS
    return {"victim_mbps": victim_mbps, "utilisation": used}


def _seconds_until(transfer: Transfer, since_s: float, mbps: float) -> float:
    """When the first whole second at this rate began."""
    waited_s = 0.0
    while since_s + waited_s + 1 <= time.monotonic():
        if transfer.mbps(since_s + waited_s, since_s + waited_s + 1) >= mbps:
            return waited_s
        waited_s += SAMPLE_S
    return float("inf")
