"""Plays a scenario on the fluid fabric, step by step, under one regime."""

from collections.abc import Callable

import numpy as np

from fairhose.fabric.model import Link
from fairhose.simulator.fluid.network import FluidNetwork, Wire
from fairhose.simulator.fluid.regimes import Regime
from fairhose.simulator.fluid.shaping import FluidCounters, FluidShapers
from fairhose.simulator.fluid.slow_start import SlowStart
from fairhose.simulator.record import Auditor, Record
from fairhose.simulator.scenario.model import Move, Scenario

Watcher = Callable[[Record, int], None]  # called once a step is in the record


def simulate(
    scenario: Scenario, regime: Regime, record: Record, watch: Watcher | None = None
) -> Record:
    offers, fabric = scenario.offers(), scenario.fabric
    auditor, counters = Auditor(scenario, offers, record), FluidCounters(len(offers.keys))
    shapers = FluidShapers(offers.keys, regime.installed.limits, fabric.topology)
    causes = np.zeros((2, len(offers.keys)), bool)
    network: FluidNetwork | None = None
    changed_links: dict[Link, float] = {}
    wire = Wire.of(fabric)
    slow_start = SlowStart(len(offers.keys), scenario.step_s, wire.frame_mbit)

    for step, (events, offer) in enumerate(scenario.timeline(offers)):
        if regime.has_agents:  # they notice a cause when it begins
            before, causes = causes, shapers.causes(offer.mbps)
            regime.noticed(offers.keys[(causes & ~before).any(axis=0)])
        if regime.listens(step):
            regime.measured(step, counters.usage(shapers))
            counters = FluidCounters(len(offers.keys))
        for event in events:
            if isinstance(event, Move):
                fabric = event.applied(fabric)
            else:
                changed_links[event.link] = event.mbps
        if events:
            regime.changed(step, fabric, fabric.topology_with(changed_links))
        regime.begin(step, offers.keys, offer.mbps)

        state = regime.installed
        if network is None or not network.follows(state.topology, state.routes):
            network = FluidNetwork(
                state.topology, offers.src, offers.dst, state.routes, regime.has_agents, wire
            )
        if shapers.limits is not state.limits:
            shapers = FluidShapers(offers.keys, state.limits, fabric.topology)
        shaped = shapers.passed(offer.mbps) if regime.limited else offer.mbps
        seen = offer
        if wire.delay_s:
            seen, shaped = slow_start.limited(offer, shaped, 2 * network.propagation_s)
        colours = shapers.coloured(shaped) if regime.coloured else [shaped]
        flow = network.carry(seen, colours, fabric.queues.buffer_packets)
        if wire.delay_s:
            slow_start.sent(flow.sent_mbps)
        counters.count(offer, flow.sent_mbps)

        auditor.audit(step, offer.mbps, flow.delivered_mbps)
        record.utilisation[step] = flow.utilisation
        arriving = flow.delivered_mbps > 0
        record.tenants["delay_ms"][step] = auditor.mean_by_tenant(flow.delay_ms, arriving)
        if regime.limited:
            auditor.note_limits(step, shapers.vm_limit_mbps(offer.mbps > 0))
        if watch:
            watch(record, step)
    return record
