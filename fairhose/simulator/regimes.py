"""Who sets the limits in a simulation: nobody, a fixed rule, the control loop, or an oracle."""

import math
import os
import time
from dataclasses import replace

import numpy as np

from fairhose.allocation.problem import Allocation
from fairhose.allocation.solve import Solver
from fairhose.controller import loop
from fairhose.controller.demand import Estimates, Usage
from fairhose.controller.forecast import FITTED, Tuning
from fairhose.controller.keys import Keys
from fairhose.controller.limits import Limits
from fairhose.controller.steering import Steering
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Floats, Topology
from fairhose.models.solvers import DEFAULT_SOLVER, SOLVERS
from fairhose.simulator.record import Record
from fairhose.simulator.scenario import Scenario

REGIMES = ("none", "static", *SOLVERS, "oracle")
DEFAULT_REGIMES: tuple[str, ...] = ("none", "static", DEFAULT_SOLVER)


class Regime:
    """No isolation. Switches still route around links that are down."""

    limited = False

    def __init__(self, scenario: Scenario) -> None:
        self.fabric = scenario.fabric
        self.installed = loop.State.start(scenario.fabric.topology)

    def begin(self, step: int, keys: Keys, demand_mbps: Floats) -> None:
        """Called before each step. Only the oracle may look at the demand."""

    def listens(self, step: int) -> bool:
        """Whether it reads the counters before this step."""
        return False

    def measured(self, step: int, usage: Usage) -> None:
        raise NotImplementedError

    def changed(self, step: int, fabric: Fabric, topology: Topology) -> None:
        """A link changed or a VM moved."""
        self.installed = self._followed(self.installed, fabric, topology)
        self.fabric = fabric

    def _followed(self, state: loop.State, fabric: Fabric, topology: Topology) -> loop.State:
        if fabric is self.fabric:
            return loop.with_links(state, topology)
        return loop.carried_over(state, self.fabric, fabric, topology)


class Static(Regime):
    """Each VM sends at most its minimum, whatever the others do."""

    limited = True


class Oracle(Regime):
    """Allocates for the true demand, at once and without headroom."""

    limited = True

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        self.policy = loop.Policy(scenario.objective, headroom=0.0)

    def begin(self, step: int, keys: Keys, demand_mbps: Floats) -> None:
        active = demand_mbps > 0
        known = Estimates.known(keys[active], demand_mbps[active])
        state = loop.replan(replace(self.installed, estimates=known), loop.local_rule, self.policy)
        assert state.plan
        rate = state.plan.allocation.rate
        limits = Limits(known.keys, rate, rate, state.topology.vm_min)
        self.installed = replace(state, estimates=Estimates.none(), limits=limits)

    def changed(self, step: int, fabric: Fabric, topology: Topology) -> None:
        """It has no gate to bring traffic back to a mended link, so it places it afresh."""
        self.fabric, self.installed = fabric, loop.State.start(topology)


class Controlled(Regime):
    """The control loop. While its solver works, the old limits stay and counters go unread."""

    limited = True

    def __init__(
        self,
        scenario: Scenario,
        record: Record,
        allocator: loop.Allocator,
        steering: Steering | None = None,
        tuning: Tuning = FITTED,
    ) -> None:
        super().__init__(scenario)
        self.scenario, self.record, self.allocator = scenario, record, allocator
        self.steering = steering
        self.policy = loop.Policy(scenario.objective)
        self.state = replace(self.installed, estimates=Estimates.none(tuning))
        self.ready_step = 0  # when `state` is installed

    def begin(self, step: int, keys: Keys, demand_mbps: Floats) -> None:
        if step >= self.ready_step:
            self.installed = self.state

    def listens(self, step: int) -> bool:
        return step >= max(self.ready_step, 1) and step % self.scenario.steps_per_interval == 0

    def measured(self, step: int, usage: Usage) -> None:
        self.installed = self.state
        self.state = loop.observe(self.state, usage)
        self._plan(step)

    def changed(self, step: int, fabric: Fabric, topology: Topology) -> None:
        planned = self.state.plan is not None
        self.state = self._followed(self.state, fabric, topology)
        super().changed(step, fabric, topology)
        if planned and step >= self.ready_step:
            self._plan(step)

    def _plan(self, step: int) -> None:
        now_s, before = step * self.scenario.step_s, self.state
        began_s = time.perf_counter()
        if self.steering:
            before = self.steering.before_plan(self.fabric, before, now_s)
        self.record.gate_s += time.perf_counter() - began_s
        self.state = loop.replan(before, self._timed, self.policy)
        began_s = time.perf_counter()
        if self.steering:
            self.steering.after_plan(self.fabric, before, self.state, now_s)
            self.record.note_decisions(self.steering.recent())
        self.record.gate_s += time.perf_counter() - began_s
        self.record.fallbacks += bool(self.state.plan and self.state.plan.fallback)
        late_s = self.record.solving_s[-1] if self.scenario.charge_solver else 0.0
        self.ready_step = step + round(late_s / self.scenario.step_s)

    def _timed(self, question: loop.Question) -> Allocation:
        """Time that other programs took from the solver is not charged to it."""
        began = _clocks_s()
        try:
            return self.allocator(question)
        finally:
            self.record.solving_s.append(float((_clocks_s() - began).min()))


def solved_by(solver: Solver) -> loop.Allocator:
    return lambda asked: solver(asked.problem, asked.policy.objective, asked.prices, math.inf)


def _clocks_s() -> Floats:
    """The time that has passed, and the processor time of this process and its children."""
    spent = os.times()
    own_s = time.process_time() + spent.children_user + spent.children_system
    return np.array([time.perf_counter(), own_s])
