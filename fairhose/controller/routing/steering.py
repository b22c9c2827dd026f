"""Changes of route that need approval, beside the loop and never delaying it.

The gate works on a snapshot of the loop's state, wherever `submit` runs it. What it accepts is
applied at the start of a later plan, so that the routes and their limits are installed together.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from fairhose.controller.loop import State
from fairhose.controller.routing import hold_down
from fairhose.controller.routing.changes import Cause, RouteChange, moves_between, shares_in
from fairhose.controller.routing.decisions import MOST_TENANTS, Decision, DecisionLog, Verdict
from fairhose.controller.routing.gate.evaluation import Models
from fairhose.controller.routing.gate.review import review_candidates, review_proposal
from fairhose.controller.routing.gate.verdicts import Assessment
from fairhose.controller.routing.placement import no_routes, per_route, routes_for
from fairhose.controller.routing.rollback import RollbackCheck, settling_intervals
from fairhose.errors import InputError, UnavailableError
from fairhose.fabric.model import Fabric
from fairhose.fabric.topology import Routes

log = logging.getLogger(__name__)

REST_INTERVALS = 5  # between searches, while the same pairs are active and the same are greedy
PAIRS_PER_INTERVAL = 10_000  # a large fabric is searched less often

Findings = list[tuple[Assessment, Decision]]  # the best first
Review = Callable[[], Findings]
Submit = Callable[[Review], Future[Findings]]


def at_once(review: Review) -> Future[Findings]:
    """The `submit` of a simulation, whose clock stands still meanwhile."""
    done: Future[Findings] = Future()
    done.set_result(review())
    return done


@dataclass(frozen=True, eq=False)
class RouteRequest:
    """An operator's request. It holds names, so it can be read again if the fabric changes."""

    # None asks for the controller's own candidates.
    read: Callable[[Fabric, State], RouteChange] | None
    force: bool = False
    save: Callable[[RouteChange], None] | None = None  # if it fails, the change is not made
    answer: Future[list[Decision]] = field(default_factory=Future)


@dataclass(frozen=True, eq=False)
class _Pending:
    found: Future[Findings]
    request: RouteRequest | None
    epoch: int
    routes: Routes


class Steering:
    """The loop's thread calls these methods, and none of them waits for a model."""

    def __init__(
        self,
        models: Models,
        submit: Submit = at_once,
        interval_s: float = 1.0,
        reroute: bool = True,
        observe_only: bool = False,
    ) -> None:
        self.models = models
        self.submit = submit
        self.interval_s = interval_s
        self.reroute = reroute
        self.observe_only = observe_only
        self.decisions = DecisionLog()
        self._hold_down = hold_down.HoldDown()
        self._pending: list[_Pending] = []
        self._rollback_check: RollbackCheck | None = None
        self._last: tuple[Fabric, State] | None = None
        self._epoch = 0  # counts whatever makes a review's snapshot obsolete
        self._searched_s = -np.inf
        self._news = self._link_back = False

    def before_plan(self, fabric: Fabric, state: State, now_s: float) -> State:
        """Takes the state with this interval's estimates; returns it with approved changes."""
        self._follow(fabric, state, now_s)
        if self._rollback_check:
            state = self._check(self._rollback_check.after_interval(state), fabric, state, now_s)
        for pending in [each for each in self._pending if each.found.done()]:
            state = self._conclude(pending, fabric, state, now_s)
        return state

    def after_plan(self, fabric: Fabric, before: State, after: State, now_s: float) -> None:
        """Sees each new plan, and what it was made from."""
        self.record_refit(fabric, before, after, now_s)
        if self._last:
            old, new = self._last[1].estimates, after.estimates
            # A greedy pair's demand is known in full only in its second interval.
            was, now = (np.minimum(each.greedy_for, 2) for each in (old, new))
            self._news |= not (np.array_equal(old.keys, new.keys) and np.array_equal(was, now))
        self._last = fabric, after
        for overtaken in [each for each in self._pending if each.epoch != self._epoch]:
            self._pending.remove(overtaken)
            self._news = True
            if overtaken.request:
                self.ask(overtaken.request, fabric, after, now_s)

        least_rest = 1 if self._news else REST_INTERVALS
        rest = least_rest + len(after.estimates.keys) // PAIRS_PER_INTERVAL
        due = now_s - self._searched_s > (rest - 0.5) * self.interval_s
        if self.reroute and due and not (self._pending or self._rollback_check):
            self._search(None, fabric, after, now_s)

    def record_refit(self, fabric: Fabric, before: State, after: State, now_s: float) -> None:
        """Logs the routes that a plan moved by itself, if any."""
        if after.plan and after.plan.refitted:
            reason = "a minimum did not fit on its spine"
            pairs = after.plan.request.demands
            placed = routes_for(before.usable, pairs.src, pairs.dst, before.routes)
            self._record_required("minimum", reason, fabric, placed, after, now_s)

    def ask(self, request: RouteRequest, fabric: Fabric, state: State, now_s: float) -> None:
        """The request's `answer` is set in a later `before_plan`, or at once if it is bad."""
        if request.answer.cancelled():
            return
        if request.read is None:
            self._search(request, fabric, state, now_s)
            return
        try:
            change = request.read(fabric, state)
        except InputError as error:
            request.answer.set_exception(error)
            return
        self._start_review(
            lambda: [review_proposal(self.models, fabric, state, change)], request, fabric, state
        )

    def recent(self) -> list[dict[str, Any]]:
        """The latest decisions, oldest first, as JSON."""
        return [vars(decision) for decision in self.decisions.entries]

    def _search(
        self, request: RouteRequest | None, fabric: Fabric, state: State, now_s: float
    ) -> None:
        barred, link_back = self._hold_down.barred(state.routes, now_s), self._link_back
        self._searched_s, self._news, self._link_back = now_s, False, False
        review = partial(review_candidates, self.models, fabric, state, barred, link_back)
        self._start_review(review, request, fabric, state)

    def _start_review(
        self,
        review: Callable[[], list[Assessment]],
        request: RouteRequest | None,
        fabric: Fabric,
        state: State,
    ) -> None:
        def guarded() -> Findings:
            try:
                found = review()
            except Exception as error:  # a fault in the gate must not stop the loop
                log.exception("the routing gate failed")
                nothing = RouteChange("hot uplink", no_routes(state.topology.planes))
                found = [Assessment(nothing, "unknown", f"the gate failed: {error!r}")]
            return [(each, Decision.on(fabric, state.routes, each, MOST_TENANTS)) for each in found]

        self._pending.append(_Pending(self.submit(guarded), request, self._epoch, state.routes))

    def _follow(self, fabric: Fabric, state: State, now_s: float) -> None:
        """Notices what happened to the fabric since the last plan."""
        old_fabric, old = self._last or (fabric, state)
        if fabric is old_fabric and state.topology is old.topology:
            return
        self._epoch, self._rollback_check, self._news = self._epoch + 1, None, True
        if fabric.hosts != old_fabric.hosts or fabric.links.keys() != old_fabric.links.keys():
            self._hold_down = hold_down.HoldDown()  # hosts and planes have other numbers now
            return
        was, now = old.topology, state.topology
        if (now.uplink_mbps > was.uplink_mbps).any() or (now.core_mbps > was.core_mbps).any():
            self._link_back = True
        self._record_required("failure", "a link is down", fabric, old.routes, state, now_s)

    def _record_required(
        self, cause: Cause, reason: str, fabric: Fabric, old: Routes, state: State, now_s: float
    ) -> None:
        moves = moves_between(old, state.routes)
        if len(moves.share):
            change = RouteChange(cause, moves).describe(fabric, old)
            self.decisions.add(Decision(now_s, change, cause, "required", reason))
            self._news = True
            if cause == "failure" or state.topology is not fabric.topology:
                self._hold_down.release(moves)  # a fault has undone the moves that they protected
            if self._rollback_check and shares_in(moves, self._rollback_check.undo.moves).any():
                self._rollback_check = None

    def _check(self, check: RollbackCheck, fabric: Fabric, state: State, now_s: float) -> State:
        self._rollback_check = None if check.over else check
        if not check.over:
            return state
        undo, self._news = check.undo, True
        worse, measured = check.outcome(self.models.policy.objective)
        made = replace(undo, moves=moves_between(undo.moves, state.routes))
        verdict: Verdict = "rolled back" if worse else "kept"
        if len(made.moves.share):  # else its pairs have fallen silent and been forgotten
            change = made.describe(fabric, undo.moves)
            self.decisions.add(Decision(now_s, change, undo.cause, verdict, measured))
        if not (worse and len(made.moves.share)):
            return state
        until_s = now_s + hold_down.AFTER_ROLLBACK * self.interval_s
        self._hold_down.freeze(undo.moves, until_s)
        self._hold_down.forbid(hold_down.alike(state.topology, state.routes, made.moves), until_s)
        self._epoch += 1
        return undo.applied_to(state)

    def _conclude(self, pending: _Pending, fabric: Fabric, state: State, now_s: float) -> State:
        if pending.request and pending.request.answer.cancelled():
            self._pending.remove(pending)
            return state
        if pending.epoch != self._epoch:
            return state
        found, request = pending.found.result(), pending.request
        best = found[0][0] if found else None
        force = bool(request and request.force)
        chosen = best if best and (force or best.finding == "accepted") else None
        if chosen and _overtaken(chosen, pending.routes, state, by_operator=bool(request)):
            self._epoch += 1
            return state
        self._pending.remove(pending)
        if chosen and request and request.save and not self.observe_only:
            try:
                request.save(chosen.change)
            except UnavailableError as error:
                log.error("a change of routes was not made", extra={"error": str(error)})
                request.answer.set_exception(error)
                return state

        decisions = []
        for each, decision in reversed(found):
            verdict = "passed over" if decision.verdict == "accepted" else decision.verdict
            if each is chosen:
                verdict = "applied" if each.finding == "accepted" else "forced"
                verdict = "withheld" if self.observe_only else verdict
            elif each.finding == "vetoed" and each.change.cause != "operator":
                until_s = now_s + hold_down.AFTER_VETO * self.interval_s
                self._hold_down.forbid(each.change.moves, until_s)
                self._news = True
            decisions.append(self.decisions.add(replace(decision, clock_s=now_s, verdict=verdict)))
        if request:
            request.answer.set_result(decisions)
        if not chosen or self.observe_only:
            return state
        return self._apply(chosen, force, fabric, state, now_s)

    def _apply(
        self, chosen: Assessment, force: bool, fabric: Fabric, state: State, now_s: float
    ) -> State:
        change, before, after = chosen.change, chosen.before, chosen.after
        self._epoch, self._rollback_check, self._news = self._epoch + 1, None, True
        self._link_back |= bool(change.undrain)
        if change.drain:  # with the moves that restore the minimums, as they were judged
            moves = moves_between(state.routes, after.state.routes) if after else change.moves
            return replace(change, moves=moves).applied_to(state)
        hold = hold_down.AFTER_OPERATOR if change.cause == "operator" else hold_down.AFTER_MOVE
        self._hold_down.freeze(change.moves, now_s + hold * self.interval_s)
        if before and after and not force:
            settling = settling_intervals(fabric, self.interval_s)
            self._rollback_check = RollbackCheck.of(change, before, after, state, settling)
        return change.applied_to(state)


def _overtaken(chosen: Assessment, judged: Routes, state: State, by_operator: bool) -> bool:
    """Whether the routes to move have changed since the review, or their traffic has ebbed."""
    moves = chosen.change.moves
    present = shares_in(state.routes, moves)
    if (present.any(axis=1) & (present != shares_in(judged, moves)).any(axis=1)).any():
        return True
    if by_operator or not chosen.before:
        return False
    return _carried_mbps(state, moves) < 0.5 * _carried_mbps(chosen.before.state, moves)


def _carried_mbps(state: State, routes: Routes) -> float:
    pairs = state.estimates.demands()
    sent = state.estimates.sent_mbps
    return float(per_route(state.topology, routes, pairs.src, pairs.dst, sent).sum())
