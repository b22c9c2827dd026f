"""Who sets the limits in a simulation: nobody, a fixed rule, the control loop, or an oracle."""

import os
import time
from dataclasses import replace

import numpy as np

from fairhose.allocation.answer import DEFAULT_SOLVER, SOLVERS, Allocation
from fairhose.controller import loop
from fairhose.controller.demand.estimates import Estimates, Usage
from fairhose.controller.demand.framing import Framing
from fairhose.controller.demand.limits import Limits
from fairhose.controller.routing.steering import Steering
from fairhose.fabric.keys import Keys, merged
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Floats, Topology
from fairhose.simulator.record import Record
from fairhose.simulator.scenario.model import Scenario

REGIMES = ("none", "static", *SOLVERS, "oracle")
DEFAULT_REGIMES: tuple[str, ...] = ("none", "static", DEFAULT_SOLVER)


class Regime:
    """No isolation. Switches still route around links that are down."""

    limited = False
    has_agents = False  # which notice pairs, and hold VMs to their maximums for receiving
    coloured = False

    def __init__(self, scenario: Scenario) -> None:
        self.fabric = scenario.fabric
        self.installed = loop.State.start(scenario.fabric.topology)

    def begin(self, step: int, keys: Keys, demand_mbps: Floats) -> None:
        """Called before each step. Only the oracle may look at the demand."""

    def noticed(self, keys: Keys) -> None:
        raise NotImplementedError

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
        return loop.carried_over(state, self.fabric, fabric, topology, state.drained)


class Static(Regime):
    """Each VM sends at most its minimum, whatever the others do."""

    limited = True

    def begin(self, step: int, keys: Keys, demand_mbps: Floats) -> None:
        limits, vm_min = self.installed.limits, self.fabric.topology.vm_min
        if limits.unlisted_mbps is not vm_min:
            self.installed = replace(self.installed, limits=replace(limits, unlisted_mbps=vm_min))


class Oracle(Regime):
    """Allocates for the true demand, at once, and with headroom only for the framing."""

    limited = True

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        headroom = 1 - Framing.of(scenario.fabric).counted_part
        self.policy = loop.Policy(scenario.objective, headroom)
        self._no_limits = self.installed.limits

    def begin(self, step: int, keys: Keys, demand_mbps: Floats) -> None:
        active = demand_mbps > 0
        known = Estimates.known(keys[active], demand_mbps[active])
        state = replace(self.installed, estimates=known, limits=self._no_limits)
        state = loop.replan(state, loop.local_rule, self.policy)
        assert state.plan
        rate = state.plan.allocation.rate
        limits = Limits(known.keys, rate, rate, state.topology.vm_min)
        self.installed = replace(state, estimates=Estimates.none(), limits=limits)

    def changed(self, step: int, fabric: Fabric, topology: Topology) -> None:
        """It has no gate to bring traffic back to a mended link, so it places it afresh."""
        self.fabric, self.installed = fabric, loop.State.start(topology)


class Controlled(Regime):
    """The control loop. While its solver works, the old limits stay and counters go unread."""

    limited = has_agents = True

    def __init__(
        self,
        scenario: Scenario,
        record: Record,
        allocator: loop.Allocator,
        steering: Steering | None = None,
    ) -> None:
        super().__init__(scenario)
        self.scenario, self.record, self.allocator = scenario, record, allocator
        self.steering = steering
        self.coloured = bool(scenario.fabric.queues.drop_precedence)
        self.policy = loop.Policy(scenario.objective, coloured=self.coloured)
        self.state = self.installed = loop.State.of(scenario.fabric, self.coloured)
        self.ready_step = 0  # when `state` is installed
        self._notices: Keys = np.empty(0, np.int64)

    def noticed(self, keys: Keys) -> None:
        self._notices = merged(self._notices, keys)

    def begin(self, step: int, keys: Keys, demand_mbps: Floats) -> None:
        """Notices get a plan of their own, unless that would hold up the next reading."""
        if step >= self.ready_step:
            self.installed = self.state
        steps_left = -step % self.scenario.steps_per_interval or self.scenario.steps_per_interval
        if step >= self.ready_step and self._solving_steps() <= steps_left and self._take_notices():
            self.state = loop.replan(self.state, self._timed, self.policy)
            self.ready_step = step + self._solving_steps()
        if step >= self.ready_step:
            self.installed = self.state

    def listens(self, step: int) -> bool:
        return step >= max(self.ready_step, 1) and step % self.scenario.steps_per_interval == 0

    def measured(self, step: int, usage: Usage) -> None:
        self.installed = self.state
        self.state = loop.observe(self.state, usage)
        self._take_notices()
        self._plan(step)

    def changed(self, step: int, fabric: Fabric, topology: Topology) -> None:
        planned = self.state.plan is not None
        self.state = self._followed(self.state, fabric, topology)
        super().changed(step, fabric, topology)
        if planned and step >= self.ready_step:
            self._plan(step)

    def _plan(self, step: int) -> None:
        now_s, steering = step * self.scenario.step_s, self.steering
        self.state = loop.step(self.fabric, self.state, self._timed, self.policy, steering, now_s)
        if steering:
            self.record.note_decisions(steering.recent())
        self.record.fallbacks += bool(self.state.plan and self.state.plan.fallback)
        self.ready_step = step + self._solving_steps()

    def _take_notices(self) -> bool:
        before = self.state
        self.state = loop.with_notices(before, self._notices, self.policy)
        self._notices = self._notices[:0]
        return self.state is not before

    def _solving_steps(self) -> int:
        """What the last plan was charged."""
        charged = self.record.solving_s[-1:] if self.scenario.charge_solver else []
        return round(sum(charged) / self.scenario.step_s)

    def _timed(self, request: loop.AllocationRequest) -> Allocation:
        """Time that other programs took from the solver is not charged to it."""
        began = _clocks_s()
        try:
            return self.allocator(request)
        finally:
            self.record.solving_s.append(float((_clocks_s() - began).min()))


def _clocks_s() -> Floats:
    """The time that has passed, and the processor time of this process and its children."""
    spent = os.times()
    own_s = time.process_time() + spent.children_user + spent.children_system
    return np.array([time.perf_counter(), own_s])
