"""What the gate costs the loop at data-centre size, when it works without a break."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from fairhose.benchmarks.data_centre import data_centre
from fairhose.benchmarks.isolation import Figures
from fairhose.client import Client
from fairhose.controller import loop
from fairhose.controller.demand.estimates import Usage
from fairhose.controller.devices.pair_ids import PairIds
from fairhose.controller.inference import served_by, served_models
from fairhose.controller.routing.gate import candidates
from fairhose.controller.routing.steering import RouteRequest, Steering
from fairhose.controller.settings import Settings
from fairhose.fabric.keys import find, take
from fairhose.simulator.lab.traffic import sleep_until

_WARM_UP, _MEASURED = 4, 15  # intervals
_UPLINKS = 0.4  # of the paper's rate, so that many are hot


def beside_the_loop(server: str, pairs: int = 100_000) -> Figures:
    """The time to estimate and plan, first with the gate at rest. No device is programmed."""
    fabric, by_host = data_centre(pairs)
    topology = replace(fabric.topology, uplink_mbps=_UPLINKS * fabric.topology.uplink_mbps)
    hosts = np.repeat(np.arange(len(by_host)), [len(own.ids) for own in by_host])
    keys, valid = PairIds(fabric).keys(hosts, np.concatenate([own.ids for own in by_host]))
    rows = np.flatnonzero(valid)[np.argsort(keys[valid])]
    keys, wanted = keys[rows], np.concatenate([own.mbps for own in by_host])[rows]
    candidates.warm_up(topology)

    settings, state = Settings(), loop.State.start(topology)
    plan_ms: dict[bool, list[float]] = {False: [], True: []}  # by whether the gate works
    request, fallbacks, reviews = None, 0, 0
    with Client(server) as client, ThreadPoolExecutor(1) as gate:
        steering = Steering(served_models(client, settings.policy), gate.submit, reroute=False)
        allocator = served_by(client, timeout_s=settings.stage_timeout_s)
        for number in range(-_WARM_UP, 2 * _MEASURED):
            limit = take(state.limits.mbps, *find(state.limits.keys, keys), np.inf)
            usage = Usage(keys, np.minimum(wanted, limit), 0 * wanted, limit)
            began_s = time.monotonic()
            state = loop.observe(state, usage)
            state = loop.step(fabric, state, allocator, settings.policy, steering, began_s)
            if number >= 0:
                plan_ms[number >= _MEASURED].append(1e3 * (time.monotonic() - began_s))
                fallbacks += bool(state.plan and state.plan.fallback)
            if number >= _MEASURED - 1 and (request is None or request.answer.done()):
                reviews += bool(request and any(d.tenants for d in request.answer.result()))
                steering.ask(request := RouteRequest(None), fabric, state, began_s)
            sleep_until(began_s + settings.interval_s)
    return {
        "pairs": len(keys),
        "alone_median_ms": statistics.median(plan_ms[False]),
        "alone_longest_ms": max(plan_ms[False]),
        "beside_median_ms": statistics.median(plan_ms[True]),
        "beside_longest_ms": max(plan_ms[True]),
        "fallbacks": fallbacks,
        f"reviews_in_{_MEASURED}_s": reviews,
    }
