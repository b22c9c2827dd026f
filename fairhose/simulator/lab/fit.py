"""Whether the lab can carry a scenario, so that links and not the processor set its rates."""

from collections.abc import Callable

import numpy as np

from fairhose.controller.routing.placement import no_routes
from fairhose.errors import InputError
from fairhose.fabric.model import Fabric
from fairhose.simulator.fluid.network import FluidNetwork
from fairhose.simulator.lab.capacity import ANYWHERE, HONEST_VMS, Capacity
from fairhose.simulator.scenario.model import LinkChange, Scenario

MAX_PAIRS = 32  # each needs two iperf3 processes
MAX_DURATION_S = 1800
LEAST_STEP_S = 0.25
LEAST_HOLD_S = 2.0  # a new rate means a new iperf3, which takes a moment to start


def check_fit(
    scenario: Scenario, capacity_for: Callable[[Fabric], Capacity] = lambda _: ANYWHERE
) -> None:
    """`capacity_for` is asked only about a scenario that not every machine can carry."""
    cause = _too_large(scenario)
    if not cause and (cause := _too_fast(scenario, ANYWHERE)):
        cause = _too_fast(scenario, capacity_for(scenario.fabric))
    if cause:
        raise InputError(f"{scenario.source}: too much for the lab: {cause}; leave out --emulate")


def _too_large(scenario: Scenario) -> str | None:
    sizes = [
        ("{:,} VMs", len(scenario.fabric.vms), HONEST_VMS),
        ("{:,} pairs", len(scenario.offers().keys), MAX_PAIRS),
        ("{:,g} s", scenario.duration_s, MAX_DURATION_S),
    ]
    for what, size, most in sizes:
        if size > most:
            return f"{what.format(size)}, where the limit is {most:,g}"
    if scenario.step_s < LEAST_STEP_S:
        return f"a step of {scenario.step_s:g} s, where iperf3 reports every {LEAST_STEP_S:g} s"
    return None


def _too_fast(scenario: Scenario, capacity: Capacity) -> str | None:
    """Judged by what would be sent without any limits."""
    limit = "this machine's measured limit" if capacity.measured else "the limit"
    changes = [event for event in scenario.events if isinstance(event, LinkChange)]
    fastest = max([*scenario.fabric.links.values(), *(change.mbps for change in changes)])
    if fastest > capacity.link_mbps:
        return f"a link of {fastest:,g} Mbit/s, where {limit} is {capacity.link_mbps:,.0f}"
    offers, topology = scenario.offers(), scenario.fabric.topology
    network = FluidNetwork(topology, offers.src, offers.dst, no_routes(topology.planes))
    before, changed_s = np.zeros(len(offers.keys)), np.full(len(offers.keys), -np.inf)
    for step, (_, offer) in enumerate(scenario.timeline(offers)):
        now_s, changed = step * scenario.step_s, offer.mbps != before
        if (
            changed & (before > 0) & (now_s - changed_s < LEAST_HOLD_S * 0.999) & (changed_s > 0)
        ).any():
            return f"at {now_s:g} s, a pair's rate has held for less than {LEAST_HOLD_S:g} s"
        sent = network.carry(offer, [offer.mbps], 1).sent_mbps.sum() if changed.any() else 0.0
        if sent > capacity.total_mbps * 1.001:
            most = f"where {limit} is {capacity.total_mbps:,.0f}"
            return f"at {now_s:g} s, {sent:,.0f} Mbit/s are sent in all, {most}"
        before, changed_s[changed] = offer.mbps, now_s
    return None
