"""How exactly one pair is held to its limit, and what the agent costs it under none."""

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from fairhose.agent.programs import run
from fairhose.benchmarks.host.flows import OffloadedFlow
from fairhose.benchmarks.host.machines import Machines
from fairhose.proto.agent import pair_id
from fairhose.simulator.lab.cables import relay

LIMITS_MBPS = 1, 10, 100, 1000, 5000

_NO_LIMIT_MBPS = 100_000
_SETTLE_S, _SPAN_S, _LEAST_FRAMES = 1.5, 3.0, 300
_FLOOD = 1.5  # times the limit
_TURNS = 3

_FABRIC = """
fabric: {{spines: [s], spine_link: 1Tbps, host_link: 1Tbps, leaves: {{l: [host]}}, mtu: {mtu}}}
tenants:
  t:
    min: 10Gbps
    vms:
      one: {{host: host, device: tap1, port: 1}}
      two: {{host: host, device: tap2, port: 2}}
"""


@contextmanager
def two_vms(mtu: int) -> Iterator[Machines]:
    """`one` and `two`, on the bridge of a host that has its agent."""
    with Machines(_FABRIC.format(mtu=mtu)) as machines:
        for vm in machines.fabric.vms:
            machines.plug(vm)
        machines.start_agent("host")
        yield machines


def limit(machines: Machines, mbps: float, grant_mbps: float) -> None:
    """From `one` to `two`. The way back has no limit."""
    one, two = machines.wired("one"), machines.wired("two")
    there, back = pair_id(one.port, two.mac), pair_id(two.port, one.mac)
    machines.set_limits("host", {there: (grant_mbps, mbps), back: (1000, _NO_LIMIT_MBPS)})


def under_limits(mtu: int) -> Iterator[tuple[float, float, float]]:
    """Each limit, and what TCP and a UDP flood get under it. Half of it is granted."""
    with two_vms(mtu) as machines:
        for mbps in LIMITS_MBPS:
            limit(machines, mbps, mbps / 2)
            span_s = max(_SPAN_S, _LEAST_FRAMES * machines.fabric.frame_bytes * 8e-6 / mbps)
            yield mbps, _rate(machines, span_s), _rate(machines, span_s, _FLOOD * mbps)


def without_a_limit(mtu: int) -> dict[str, float]:
    """One TCP flow on each path. The paths take turns, and each has its median."""
    text = _FABRIC.format(mtu=mtu)
    with Machines(text) as bare, Machines(text) as chain, two_vms(mtu) as shaped:
        for machines, vm in ((bare, "one"), (bare, "two"), (chain, "two")):
            machines.plug(vm)
        _plug_through_chain(chain)

        def granted(mbps: float) -> float:
            limit(shaped, _NO_LIMIT_MBPS, mbps)
            return _rate(shaped)

        turns = [
            {
                "bare": _rate(bare),
                "segmenting chain": _rate(chain),
                "agent, 1 Gbit/s granted": granted(1000),
                "agent, 10 Mbit/s granted": granted(10),
            }
            for _ in range(_TURNS)
        ]
    return {path: median(turn[path] for turn in turns) for path in turns[0]}


def _rate(machines: Machines, span_s: float = _SPAN_S, udp_mbps: float | None = None) -> float:
    with OffloadedFlow(machines, "one", "two", udp_mbps) as flow:
        since_s = flow.started_s + _SETTLE_S
        return flow.mbps(since_s, since_s + span_s)


def _plug_through_chain(machines: Machines) -> None:
    """The usual way to shape a VM with tc alone: one veth pair cuts all its packets into frames,
    and HTB stands on a second. It has no marker, so it is as fast as such a chain can be.
    """
    host, mtu = machines.namespaces["host"], f"mtu {machines.fabric.mtu}"
    machines.plug("one", bridged=False)
    for one, other in (("cut", "whole"), ("shape", "port")):
        pair = f"link add {one} up {mtu} type veth peer name {other} {mtu}"
        host.run("ip", pair, f"link set {other} up")
    host.run("ip", "link set port master br0")
    with host.entered():
        run("ethtool", "-K", "cut", "tx", "off")
    ways = ("tap1", "cut"), ("whole", "shape"), ("shape", "tap1")
    host.run("tc", *(line for way in ways for line in relay(*way)[:2]))
    rate = f"rate {_NO_LIMIT_MBPS}mbit burst 25m cburst 25m quantum 60000"
    shaper = "qdisc add dev shape root handle 1: htb default 1"
    host.run("tc", shaper, f"class add dev shape parent 1: classid 1:1 htb {rate}")
