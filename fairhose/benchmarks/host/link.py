"""A tenant's minimum beside a flood, on a link of 2 Gbit/s, with the real controller."""

import concurrent.futures
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import yaml

from fairhose.agent.programs import run
from fairhose.benchmarks.host.flows import OffloadedFlow
from fairhose.benchmarks.host.machines import Machines
from fairhose.bpf.detour import detour
from fairhose.controller.devices.dataplane import Environment
from fairhose.controller.devices.remote_agent import RemoteAgent
from fairhose.controller.loop import local_rule
from fairhose.controller.runtime import Controller
from fairhose.controller.settings import Settings
from fairhose.formats.units import TUNNEL_BYTES
from fairhose.simulator.lab.cables import drop_by_colour, relay

LINK_MBPS, MIN_MBPS, FLOOD_MBPS = 2000, 1200, 3000
BUFFER_BYTES = 3_000_000

_ALONE_S, _SETTLE_S, _SECONDS = 5, 3, 5

_TENANTS = f"""
tenants:
  gold:
    min: {MIN_MBPS}Mbps
    vms:
      gold-1: {{host: a, device: gold}}
      gold-2: {{host: b, device: gold}}
  bronze:
    min: 400Mbps
    vms:
      bronze-1: {{host: a, device: bronze}}
      bronze-2: {{host: b, device: bronze}}
"""


def beside_a_flood(mtu: int, mode: str) -> tuple[float, float]:
    """What TCP gets in its first second beside a running flood, and in its worst once settled.

    `mode` is `none` for no agents, `fifo`, or `colours` for a link with drop precedence.
    """
    queues = {"drop_precedence": mode == "colours", "buffer_packets": BUFFER_BYTES // mtu}
    links = {"spines": ["s"], "spine_link": "10Gbps", "host_link": f"{LINK_MBPS}Mbps"}
    network = links | {"leaves": {"l": ["a", "b"]}, "mtu": mtu, "queues": queues}
    with Machines(yaml.safe_dump({"fabric": network}) + _TENANTS) as machines:
        for vm in machines.fabric.vms:
            machines.plug(vm)
        _join_hosts(machines)
        with (
            _controlled(machines, mode != "none"),
            OffloadedFlow(machines, "bronze-1", "bronze-2", FLOOD_MBPS),
        ):
            time.sleep(_ALONE_S)
            with OffloadedFlow(machines, "gold-1", "gold-2") as gold:
                starts = (gold.started_s + second for second in range(_SETTLE_S + _SECONDS))
                rates = [gold.mbps(start, start + 1) for start in starts]
    return rates[0], min(rates[_SETTLE_S:])


def _join_hosts(machines: Machines) -> None:
    """As on a wire, packets are cut into frames before they queue. Only one way is shaped."""
    fabric, a, b = machines.fabric, machines.namespaces["a"], machines.namespaces["b"]
    mtu, queues = f"mtu {fabric.mtu}", fabric.queues
    middle = machines.add_namespace("link")
    for host, name in ((a, "near"), (b, "far")):
        peer = f"name {name} {mtu} netns {middle.path}"
        host.run("ip", f"link add uplink up {mtu} master br0 type veth peer {peer}")
        middle.run("ip", f"link set {name} up")
    with a.entered():
        run("ethtool", "-K", "uplink", "tso", "off", "tx-udp-segmentation", "off")
    with middle.entered():  # the receiver's veth then merges frames again, as a real card does
        run("ethtool", "-K", "far", "tso", "off")
    with b.entered():
        run("ethtool", "-K", "uplink", "gro", "on", "rx-udp-gro-forwarding", "on")
    middle.run("tc", *relay("near", "far"))
    device = "queue" if queues.drop_precedence else "far"
    if queues.drop_precedence:
        middle.run("ip", f"link add queue up {mtu} type ifb")
        middle.run("tc", *detour("far", "queue"))
        with middle.entered():
            drop_by_colour(["far"], queues)
    bucket = f"burst 250k cburst 250k overhead {TUNNEL_BYTES} quantum {fabric.frame_bytes}"
    middle.run(
        "tc",
        f"qdisc add dev {device} root handle 1: htb default 1",
        f"class add dev {device} parent 1: classid 1:1 htb rate {LINK_MBPS}mbit {bucket}",
        f"qdisc add dev {device} parent 1:1 pfifo limit {queues.buffer_packets}",
    )


@contextmanager
def _controlled(machines: Machines, wanted: bool) -> Iterator[None]:
    """The controller has no switches here, so it only sets the shapers."""
    if not wanted:
        yield
        return
    for host in machines.fabric.hosts:
        machines.start_agent(host).close()
    settings = Settings(enforce="shapers", next_table=10, run_dir=machines.folder)
    environment = Environment(time.monotonic, concurrent.futures.wait, RemoteAgent)
    controller = Controller(machines.fabric, settings, environment, local_rule)
    loop = threading.Thread(target=controller.run)
    loop.start()
    try:
        while loop.is_alive() and not controller.state.plan:
            time.sleep(0.05)
        yield
    finally:
        controller.post(controller.stop)
        loop.join()
        for shapers in controller.dataplane.shapers.values():
            shapers.agent.close()
