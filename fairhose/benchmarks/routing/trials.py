"""Trials of routing on real switches. Each builds its own lab, and measures at the receivers.

`server` is the `unix:` target of a running `fairhose serve`.
"""

import json
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeVar

from fairhose.benchmarks.isolation import Figures
from fairhose.errors import UnavailableError
from fairhose.simulator.lab.datagrams import Datagrams
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.traffic import Traffic, Transfer, sleep_until

T = TypeVar("T")

STEADY_INTERVALS = 60
CHANGES = ("applied", "forced", "required", "rolled back")  # the verdicts that move traffic

_PATIENCE_S = 90


def tenant(src: str, dst: str, least: float, most: float = 40, **rest: object) -> dict[str, Any]:
    return {"min": f"{least}Mbps", "max": f"{most}Mbps", "vms": (src, dst)} | rest


def fabric_text(tenants: dict[str, dict[str, Any]], **network: object) -> str:
    """Tenant `a` gets the VMs `a-1`, its sender, and `a-2`.

    Unless `network` says otherwise, traffic for host3 takes spine1, and that for host4 spine2.
    """
    leaves = {"leaf1": ["host1", "host2"], "leaf2": ["host3", "host4"]}
    usual = {"spines": ["spine1", "spine2"], "spine_link": "10Mbps", "leaves": leaves}
    fabric = ({} if "pods" in network else usual) | {"host_link": "50Mbps"} | network
    named = {
        name: keys | {"vms": dict(zip(vms_of(name), keys["vms"], strict=True))}
        for name, keys in tenants.items()
    }
    return json.dumps({"fabric": fabric, "tenants": named})


def vms_of(name: str) -> tuple[str, str]:
    return f"{name}-1", f"{name}-2"


def spines_of(lab: Lab, name: str) -> dict[str, float]:
    pairs = lab.status()["pairs"]
    return next((p["spines"] for p in pairs if (p["src"], p["dst"]) == vms_of(name)), {})


def decisions(lab: Lab, *verdicts: str) -> list[dict[str, Any]]:
    return [d for d in lab.status()["decisions"] if d["verdict"] in verdicts]


def wait_for(condition: Callable[[], T], what: str) -> T:
    stop_s = time.monotonic() + _PATIENCE_S
    while not (value := condition()):
        if time.monotonic() > stop_s:
            raise UnavailableError(f"waited {_PATIENCE_S} s in vain for {what}")
        time.sleep(0.1)
    return value


def separation(server: str, interval_s: float = 1.0) -> Figures:
    """A second greedy pair joins one that fills its spine. Pings share the routes of both."""
    places = {"a": "host1", "b": "host2", "ping-a": "host1", "ping-b": "host2"}
    text = fabric_text({name: tenant(host, "host3", 2) for name, host in places.items()})
    options = [f"--interval={interval_s}"]
    with Lab.start(text, server=server, options=options) as lab, Traffic(lab) as traffic:
        pings = [traffic.ping(*vms_of(name), every_s=0.01) for name in ("ping-a", "ping-b")]
        first = traffic.tcp(*vms_of("a"))
        wait_for(lambda: _latest_mbps(first) > 9, "the first pair to fill its spine")
        before_mbps = _latest_mbps(first)
        second = traffic.tcp(*vms_of("b"))
        shared = spines_of(lab, "a") == spines_of(lab, "ping-b")

        moved_s = wait_for(lambda: decisions(lab, "applied"), "a move")[0]["clock_s"]
        span = moved_s - 0.2, moved_s + 1
        lost = sum(ping.lost(*span) for ping in pings)
        answered = sum(len(ping.rtts_ms(*span)) for ping in pings)
        sleep_until(moved_s + STEADY_INTERVALS * interval_s)
        steady = moved_s + 2 * interval_s, time.monotonic()
        return {
            "began_on_one_spine": shared,
            "intervals_to_move": (moved_s - second.started_s) / interval_s,
            "before_mbps": before_mbps,
            "after_mbps": first.mbps(*steady) + second.mbps(*steady),
            "pings_lost": lost,
            "pings_answered": answered,
            "later_changes": len(decisions(lab, *CHANGES)) - 1,
        }


def unpinnable(server: str, pairs: int, least_mbps: float) -> Figures:
    """Greedy pairs of 16 TCP flows each, whose minimums fit two spines of 10 only if split."""
    places = [("host1", "host3"), ("host2", "host3"), ("host1", "host4")][:pairs]
    tenants = {f"t{n}": tenant(*hosts, least_mbps) for n, hosts in enumerate(places)}
    with Lab.start(fabric_text(tenants), server=server) as lab, Traffic(lab) as traffic:
        transfers = [traffic.tcp(*vms_of(name), streams=16) for name in tenants]
        span = transfers[-1].started_s + 3, transfers[-1].started_s + 7
        return {
            "least_mbps": min(transfer.mbps(*span) for transfer in transfers),
            "split_pairs": sum(len(spines_of(lab, name)) > 1 for name in tenants),
        }


def failover(server: str) -> Figures:
    """The receiving leaf loses the spine of a TCP pair, which must then share one with a flood.

    One probe travels each way. The sending leaf cannot see this failure, so the controller repairs
    that direction, and a failover group the other.
    """
    tenants = {
        "tcp": tenant("host1", "host3", 6),
        "flood": tenant("host2", "host4", 2),
        "out": tenant("host1", "host3", 0.5),  # on the route of tcp, so the gate leaves it there
        "back": tenant("host3", "host2", 0.5),
    }
    with (
        Lab.start(fabric_text(tenants), server=server) as lab,
        Traffic(lab) as traffic,
        Datagrams(lab) as datagrams,
    ):
        probes = {name: datagrams.poisson(*vms_of(name), 0.2, 125) for name in ("out", "back")}
        tcp, flood = traffic.tcp(*vms_of("tcp")), traffic.udp(*vms_of("flood"), 15)
        wait_for(lambda: min(_latest_mbps(tcp), _latest_mbps(flood)) > 8, "two full spines")
        exposed = sum(spines_of(lab, name) == {"spine1": 1} for name in ("tcp", *probes))

        failed_s = time.monotonic()
        lab.link("leaf2", "spine1", up=False)
        span = failed_s + 3, failed_s + 5
        figures = {"tcp_mbps": tcp.mbps(*span), "flood_mbps": flood.mbps(*span)}
        for name, probe in probes.items():
            times = [sent_s + ms / 1e3 for sent_s, ms in probe.arrived[:] if sent_s > failed_s - 1]
            gaps = (b - a for a, b in pairwise(sorted([failed_s - 1, *times, span[1] - 1])))
            figures[f"gap_{name}_ms"] = 1e3 * max(gaps)

        restored_s = time.monotonic()
        lab.link("leaf2", "spine1", up=True)
        wait_for(lambda: spines_of(lab, "tcp") != spines_of(lab, "flood"), "a move back")
        now_s = time.monotonic()
        return figures | {
            "pairs_on_the_failed_link": exposed,
            "moved_back_s": now_s - restored_s,
            "tcp_afterwards_mbps": tcp.mbps(now_s + 0.5, now_s + 2),
        }


def _latest_mbps(transfer: Transfer) -> float:
    now_s = time.monotonic()
    return transfer.mbps(now_s - 1, now_s)
