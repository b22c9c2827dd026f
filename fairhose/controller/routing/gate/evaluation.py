"""What some routings would bring: the rates that each would be allocated, and then the delays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairhose.allocation.answer import Allocation
from fairhose.allocation.problem import Problem, build_problem, with_overhead
from fairhose.allocation.promises import broken_promises
from fairhose.controller.loop import AllocationRequest, Allocator, Policy, State
from fairhose.controller.routing import placement
from fairhose.controller.routing.gate.queues import FabricQueues
from fairhose.controller.routing.refit import refitted
from fairhose.errors import InputError, UnavailableError
from fairhose.fabric.model import Fabric
from fairhose.fabric.propagation import links_between
from fairhose.fabric.topology import Flags, Floats, Routes
from fairhose.queueing.network import Flows, Network
from fairhose.queueing.prediction import Prediction

# Several routings of one network in one call, as `Client.predict_delays`.
Predictor = Callable[[Network, Sequence[Flows]], Sequence[Prediction]]


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Arrays follow the pairs of `state.estimates`."""

    state: State
    problem: Problem
    allocation: Allocation
    delay_s: Floats | None = None  # None until the model has answered
    loss: Floats | None = None
    doubt: str | None = "the delay model was not asked"

    @property
    def sent_mbps(self) -> Floats:
        return np.minimum(self.offered_mbps, self.allocation.rate)

    @property
    def offered_mbps(self) -> Floats:
        """Without the margin that an estimate of demand carries. A greedy pair has no bound."""
        seen = self.state.estimates
        return np.where(seen.greedy, np.inf, np.maximum(seen.sent_mbps, seen.forecast.mbps))

    @property
    def held(self) -> Flags:
        """The pairs that their limits would pace. One that gets its demand has room to burst."""
        rate = 1.001 * self.allocation.rate
        short = rate < np.minimum(self.offered_mbps, self.problem.demand)
        return self.state.estimates.greedy | short

    @property
    def tenant(self) -> np.ndarray:
        return self.state.topology.vm_tenant[self.problem.src]

    def per_route(self, mbps: Floats) -> Floats:
        state, problem = self.state, self.problem
        return placement.per_route(state.topology, state.routes, problem.src, problem.dst, mbps)

    def propagation_ms(self, fabric: Fabric) -> Floats:
        crossed = links_between(self.state.topology, self.problem.src, self.problem.dst)
        return fabric.link_delay_ms * crossed.astype(np.float64)

    def wait_ms(self, fabric: Fabric) -> Floats | None:
        """Each pair's delay without its propagation, which no route changes."""
        if self.delay_s is None:
            return None
        return np.maximum(1e3 * self.delay_s - self.propagation_ms(fabric), 0)

    def tenant_delay_ms(self, tenants: int) -> Floats:
        """The mean one-way delay of each tenant's slowest pair; nan if none of them has one."""
        return 1e3 * self._longest(self.delay_s, tenants)

    def tenant_wait_ms(self, fabric: Fabric) -> Floats:
        return self._longest(self.wait_ms(fabric), len(fabric.tenants))

    def _longest(self, times: Floats | None, tenants: int) -> Floats:
        longest = np.full(tenants, np.nan)
        if times is not None and self.loss is not None:
            arrives = self.loss < 1
            np.fmax.at(longest, self.tenant[arrives], times[arrives])
        return longest

    def tenant_loss(self, tenants: int) -> Floats:
        """Pairs count by their rates; one that is cut off, by what it was promised."""
        if self.loss is None:
            return np.full(tenants, np.nan)
        weight = np.where(self.allocation.rate > 0, self.sent_mbps, self.problem.promised)
        lost, sent = (np.bincount(self.tenant, w, tenants) for w in (weight * self.loss, weight))
        return lost / np.maximum(sent, 1e-12)


@dataclass(frozen=True)
class Models:
    """The two models that the gate joins, wherever they run."""

    allocator: Allocator
    predictor: Predictor
    policy: Policy

    def evaluate(self, state: State, refit: bool = False) -> Evaluation:
        """With `refit`, routes first move to restore minimums, as they do in the loop."""
        if refit:
            demands = state.estimates.demands()
            routes, problem = refitted(state.usable, demands, state.routes, self.policy.headroom)
            state, problem = replace(state, routes=routes), _charged(state, problem)
        else:
            problem = self.problem(state, state.routes)
        return Evaluation(state, problem, self.allocation(state, state.routes, problem))

    def problem(self, state: State, routes: Routes | None) -> Problem:
        demands = state.estimates.demands()
        return _charged(state, build_problem(state.usable, demands, routes, self.policy.headroom))

    def allocation(self, state: State, routes: Routes | None, problem: Problem) -> Allocation:
        demands = state.estimates.demands()
        prices = state.plan.allocation.prices if state.plan and routes is not None else None
        answer = self.allocator(
            AllocationRequest(state.usable, demands, routes, self.policy, problem, prices)
        )
        if broken := broken_promises(problem, answer.rate):
            raise UnavailableError(f"the allocator's answer is wrong: {broken[0]}")
        return answer

    def with_delays(self, fabric: Fabric, evaluations: Sequence[Evaluation]) -> list[Evaluation]:
        """One call for all. They must share their links' rates, though not their drains."""
        queues = FabricQueues(fabric, evaluations[0].state.topology)
        routed = []
        for each in evaluations:
            mbps = each.state.framing.as_full_frames(each.sent_mbps, each.problem.overhead)
            sent = replace(each.state.estimates.demands(), mbps=mbps)
            routed.append(queues.routed(sent, each.held, each.state.routes))
        try:
            predictions = self.predictor(queues.network, [each.flows for each in routed])
        except (InputError, UnavailableError) as error:
            return [replace(each, doubt=f"no prediction: {error}") for each in evaluations]
        answered = []
        for evaluation, traffic, prediction in zip(evaluations, routed, predictions, strict=True):
            delay_s, loss = traffic.per_pair(prediction)
            if not (np.isfinite(delay_s) & (delay_s >= 0)).all():
                cause = "the delay model's answer is not a delay"
                answered.append(replace(evaluation, doubt=cause))
                continue
            outside = next(iter(prediction.outside), None)
            doubt = outside and f"outside the delay model's training: {outside}"
            answered.append(replace(evaluation, delay_s=delay_s, loss=loss, doubt=doubt))
        return answered


def _charged(state: State, problem: Problem) -> Problem:
    overhead = state.framing.overhead(state.estimates, problem.demand, len(problem.vm_min))
    return with_overhead(problem, overhead)
