"""What a running controller says about itself, as JSON. The metrics come from the same figures."""

from typing import Any

import numpy as np

from fairhose.controller.runtime import Controller
from fairhose.fabric.keys import ends, find, take

MOST_PAIRS = 1000  # the busiest are listed


def status(controller: Controller) -> dict[str, Any]:
    plan, settings = controller.state.plan, controller.settings
    tenants, pairs = _traffic(controller)
    gap = plan.allocation.gap if plan else np.nan
    return {
        "clock_s": controller.clock(),
        "interval_s": settings.interval_s,
        "enforce": settings.enforce,
        "drop_precedence": controller.policy.coloured,
        "observe_only": settings.observe_only,
        "intervals": controller.counts["intervals"],
        "stage_s": dict(controller.stage_s),
        "solver": plan.allocation.solver if plan else None,
        "gap": gap if np.isfinite(gap) else None,
        "fallback": plan.fallback if plan else None,
        "fallbacks": controller.counts["fallbacks"],
        "reloads": controller.counts["reloads"],
        "reload_error": controller.reload_error,
        "active_pairs": len(controller.state.estimates.keys),
        "tenants": tenants,
        "pairs": pairs,
        "devices": _devices(controller),
        "links": [{"link": link, "mbps": mbps} for link, mbps in controller.changed_links.items()],
        "drained": sorted(controller.overrides.drained & controller.fabric.spine_place.keys()),
        "decisions": controller.steering.recent() if controller.steering else [],
        "withheld": {k: lines for k, lines in controller.dataplane.withheld.items() if lines},
    }


def _traffic(controller: Controller) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    fabric, state = controller.fabric, controller.state
    estimates, keys = state.estimates, state.estimates.keys
    limits, short = find(state.limits.keys, keys), controller.shortfall
    columns = {
        "demand_mbps": estimates.mbps,
        "grant_mbps": take(state.limits.grant_mbps, *limits, 0.0),
        "limit_mbps": take(state.limits.mbps, *limits, 0.0),
        "throughput_mbps": estimates.sent_mbps,
        "shortfall_mbps": take(short.mbps, *find(short.keys, keys), 0.0),
    }
    src, dst = ends(keys)
    owner = fabric.topology.vm_tenant[src]
    sums = {
        name: np.bincount(owner, values, len(fabric.tenants)) for name, values in columns.items()
    }
    tenants = {
        tenant.name: {name: float(total[index]) for name, total in sums.items()}
        | {"shortfall_mbit": controller.shortfall_mbit[tenant.name]}
        for index, tenant in enumerate(fabric.tenants)
    }
    pairs = [
        {"src": fabric.vms[src[row]], "dst": fabric.vms[dst[row]]}
        | {name: float(values[row]) for name, values in columns.items()}
        | {"greedy": bool(estimates.greedy[row]), "spines": _spines(controller, src[row], dst[row])}
        for row in np.argsort(-estimates.sent_mbps, kind="stable")[:MOST_PAIRS]
    ]
    return tenants, pairs


def _spines(controller: Controller, src: int, dst: int) -> dict[str, float]:
    t, routes = controller.fabric.topology, controller.state.routes
    first, last = np.searchsorted(routes.src_host, t.vm_host[src] + np.array([0, 1], np.int32))
    rows = first + np.flatnonzero(routes.dst_host[first:last] == t.vm_host[dst])
    spines = controller.fabric.spines[t.leaf_pod[t.host_leaf[t.vm_host[src]]]]
    return {
        s: float(p) for row in rows for s, p in zip(spines, routes.share[row], strict=True) if p
    }


def _devices(controller: Controller) -> list[dict[str, Any]]:
    """`installed` counts the wanted entries that the device has confirmed."""
    dataplane, devices = controller.dataplane, []
    sent = not controller.settings.observe_only

    def add(name: str, kind: str, wanted: int, installed: int, **rest: Any) -> None:
        installed = min(max(installed, 0), wanted) if sent else 0
        devices.append(
            {"name": name, "kind": kind, "wanted": wanted, "installed": installed} | rest
        )

    for name, mirror in dataplane.by_name.items():
        program, limits = dataplane.programs.get(name), dataplane.wanted.get(name)
        flows = program.flows if program else {}
        ids = limits.ids if limits else np.empty(0, np.uint64)
        held = len(flows) if mirror.holds is program else len(flows.keys() & mirror.flows.keys())
        held += int(find(mirror.limits.entries.ids, ids)[1].sum())
        installed = min(held, len(flows) + len(ids) - mirror.unconfirmed) if mirror.switch else 0
        add(
            name, "switch", len(flows) + len(ids), installed, fault=mirror.fault, drift=mirror.drift
        )
        if shapers := dataplane.shapers.get(name):
            shaped = find(shapers.installed.ids, ids)[1].sum() if shapers.installed else 0
            add(name, "agent", len(ids), int(shaped), fault=shapers.fault, drift=0)
    return devices
