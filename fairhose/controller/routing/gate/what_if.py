"""The gate without a controller: stated demands in place of measured ones."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from fairhose.controller import loop
from fairhose.controller.demand.estimates import Estimates
from fairhose.controller.routing import placement
from fairhose.controller.routing.changes import Move, RouteChange, moves_between, named_routes
from fairhose.controller.routing.decisions import Decision, forecasts
from fairhose.controller.routing.gate.evaluation import Evaluation, Models
from fairhose.controller.routing.gate.review import review_candidates, review_proposal
from fairhose.controller.routing.gate.verdicts import objectives_ms
from fairhose.errors import InputError
from fairhose.fabric.keys import pair_keys
from fairhose.fabric.model import Fabric, Link
from fairhose.fabric.topology import Demands
from fairhose.formats.document import unknown
from fairhose.formats.text import canonical


def stated(fabric: Fabric, demands: Demands, pinned: Iterable[Move] = ()) -> loop.State:
    """A controller's state under these demands: default routes, apart from the pinned ones."""
    rows = np.flatnonzero(demands.mbps > 0)
    if not len(rows):
        raise InputError("no pair has any demand")
    keys = pair_keys(demands.src[rows], demands.dst[rows])
    order = np.argsort(keys)
    estimates = Estimates.known(keys[order], demands.mbps[rows[order]])
    state = loop.State.of(fabric)
    routes = placement.routes_for(state.usable, demands.src[rows], demands.dst[rows], state.routes)
    state = replace(state, estimates=estimates, routes=routes)
    return RouteChange("operator", named_routes(fabric, state, pinned)).applied_to(state)


def if_changed(models: Models, fabric: Fabric, state: loop.State, change: RouteChange) -> Decision:
    found = review_proposal(models, fabric, state, change)
    return Decision.on(fabric, state.routes, found, most=None)


def if_left_alone(models: Models, fabric: Fabric, state: loop.State) -> Decision:
    """The controller's own best candidate."""
    if found := review_candidates(models, fabric, state, np.zeros(state.routes.share.shape, bool)):
        return Decision.on(fabric, state.routes, found[0], most=None)
    now = models.with_delays(fabric, [models.evaluate(state)])[0]
    reason = "no better placement was found" + (f"; {now.doubt}" if now.doubt else "")
    return Decision(0.0, "none", "operator", "kept", reason, None, forecasts(fabric, now, now))


def if_failed(models: Models, fabric: Fabric, state: loop.State, links: Sequence[Link]) -> Decision:
    failed = loop.with_links(state, fabric.topology_with(dict.fromkeys(links, 0.0)))
    before, after = (
        models.with_delays(fabric, [models.evaluate(each, refit=True)])[0]
        for each in (state, failed)
    )
    moves = RouteChange("failure", moves_between(before.state.routes, after.state.routes))
    reason = "; ".join(["a repair does not wait for the gate", *_warnings(fabric, after)])
    change = moves.describe(fabric, before.state.routes)
    tenants = forecasts(fabric, before, after)
    return Decision(0.0, change, "failure", "required", reason, tenants=tenants)


def links_named(fabric: Fabric, ends: Sequence[str]) -> list[Link]:
    """One link by its two ends, or all links of one switch."""
    if len(ends) == 2:
        return [fabric.link_between(*ends)]
    if links := [link for link in fabric.links if canonical(ends[0]) in link]:
        return links
    raise InputError(unknown("switch", ends[0], {end for link in fabric.links for end in link}))


def _warnings(fabric: Fabric, after: Evaluation) -> list[str]:
    lines = [after.doubt] if after.doubt else []
    if (short := after.problem.shortfall_mbps(after.problem.floor)) > 0:
        lines.append(f"the minimums fall {short:.3g} Mbit/s short")
    late = np.flatnonzero(after.tenant_delay_ms(len(fabric.tenants)) > objectives_ms(fabric))
    return lines + [f"{fabric.tenants[t].name} passes its delay objective" for t in late[:5]]
