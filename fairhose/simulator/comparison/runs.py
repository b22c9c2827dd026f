"""Runs one scenario under several regimes, simulated or in the lab."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from fairhose.allocation.answer import SOLVERS
from fairhose.allocation.solve import warm_up
from fairhose.controller.inference import solved_by
from fairhose.controller.loop import Policy
from fairhose.controller.routing.steering import Steering
from fairhose.errors import InputError, UnavailableError
from fairhose.formats.document import unknown
from fairhose.models.solvers import load_solver
from fairhose.simulator.fluid.regimes import REGIMES, Controlled, Oracle, Regime, Static
from fairhose.simulator.fluid.simulation import Watcher, simulate
from fairhose.simulator.lab.capacity import capacity_for
from fairhose.simulator.lab.discovery import why_unavailable
from fairhose.simulator.lab.emulation import emulate, start_lab
from fairhose.simulator.lab.fit import check_fit
from fairhose.simulator.lab.handle import check_link_delay
from fairhose.simulator.local_models import local_models
from fairhose.simulator.private_server import server_beside
from fairhose.simulator.record import Record
from fairhose.simulator.scenario.model import Scenario

_UNCONTROLLED = {"none": Regime, "static": Static, "oracle": Oracle}


def regimes_of(scenario: Scenario, asked: str | None) -> list[str]:
    """The oracle is the measure of the others, so it always runs, last."""
    names = scenario.compare if asked is None else [name.strip() for name in asked.split(",")]
    names = REGIMES if list(names) == ["all"] else names
    for name in names:
        if name not in REGIMES:
            raise InputError(f"--compare: {unknown('regime', name, (*REGIMES, 'all'))}")
    return [*dict.fromkeys(name for name in names if name != "oracle"), "oracle"]


def simulated(scenario: Scenario, regime: str, watch: Watcher | None = None) -> Record:
    record = Record.blank(scenario, regime, "simulated")
    if regime in _UNCONTROLLED:
        return simulate(scenario, _UNCONTROLLED[regime](scenario), record, watch)
    solver = load_solver(regime)
    warm_up(solver)
    steering = None
    if scenario.reroute and scenario.fabric.topology.planes > 1:
        # The gate's own allocations are not what is being compared, so they use the default.
        models = local_models(Policy(scenario.objective))
        steering = Steering(models, interval_s=scenario.interval_s)
    controlled = Controlled(scenario, record, solved_by(solver), steering)
    return simulate(scenario, controlled, record, watch)


def lab_regimes(scenario: Scenario, regimes: Sequence[str]) -> list[str]:
    """Those that a lab can run. Refuses a scenario that this machine's lab cannot carry."""
    check_fit(scenario, capacity_for)
    names = [name for name in regimes if name in ("none", *SOLVERS)]
    if not names:
        raise InputError("--emulate needs `none` or a solver among the regimes to compare")
    if reason := why_unavailable():
        raise UnavailableError(f"{reason}; leave out --emulate to simulate")
    check_link_delay(scenario.fabric, scenario.source)
    return names


def compared(
    scenario: Scenario,
    regimes: Sequence[str],
    emulated: Sequence[str] = (),
    watcher: Callable[[str], Watcher | None] = lambda _: None,
) -> Iterator[Record]:
    if emulated:  # like for like: the simulated gate judges the lab's links
        scenario = replace(scenario, fabric=scenario.fabric.in_lab())
    with ExitStack() as stack:
        ready = stack.enter_context(server_beside()) if set(emulated) - {"none"} else None
        for name in regimes:
            yield simulated(scenario, name, watcher(name))
        for name in emulated:
            watch, solver = watcher(f"{name}, emulated"), None if name == "none" else name
            with start_lab(scenario, solver, ready() if ready else None) as lab:
                record = emulate(scenario, lab, Record.blank(scenario, name, "emulated"), watch)
            yield record
