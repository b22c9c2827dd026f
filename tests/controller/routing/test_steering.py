"""The gate beside a running loop."""

import json
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.benchmarks.routing.trials import CHANGES, tenant
from fairhose.controller.routing import hold_down
from fairhose.controller.routing.changes import draining, proposal, undraining
from fairhose.controller.routing.steering import RouteRequest
from fairhose.errors import InputError, UnavailableError
from tests.controller.routing.setting import GREEDY, HEAVY, THREE_TIER, Setting, by_formula

BOTH_GREEDY = {"a": GREEDY, "b": GREEDY}
MOVE_A = ("host1", "host3", "spine2")


class Slow:
    """A `submit` whose sittings end when the test says so."""

    def __init__(self):
        self.waiting = []

    def __call__(self, sitting):
        self.waiting.append((sitting, Future()))
        return self.waiting[-1][1]

    def finish(self):
        while self.waiting:
            sitting, future = self.waiting.pop(0)
            future.set_result(sitting())


@pytest.mark.parametrize("objective", ["fair", "throughput"])
@pytest.mark.parametrize("network", [None, THREE_TIER], ids=["two tiers", "three tiers"])
def test_heavy_pairs_are_separated_once_and_then_left_alone(network, objective):
    setting = Setting(HEAVY, BOTH_GREEDY, network, objective).run(4)
    assert setting.sent == pytest.approx({"a": 9.5, "b": 9.5}, rel=0.03)
    setting.run(2 * hold_down.AFTER_MOVE)
    assert [(d.verdict, d.cause) for d in setting.decided(*CHANGES, "kept")] == [
        ("applied", "held back"),
        ("kept", "held back"),
    ]
    assert json.loads(json.dumps(setting.steering.recent(), allow_nan=False))


def test_the_present_routes_and_all_candidates_go_to_the_model_in_one_call():
    setting = Setting(HEAVY, BOTH_GREEDY).run(3)
    assert setting.calls == [1 + len(setting.decided("applied", "passed over", "rejected"))]
    assert setting.calls[0] > 2
    for decision in setting.decided("applied", "passed over"):
        before, after = decision.tenants["a"]["delay_ms"]
        assert min(before, after) > 0


@settings(max_examples=8, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([0.5, 2, 4, 7, GREEDY]), min_size=4, max_size=4),
    st.sampled_from([None, THREE_TIER]),
)
def test_steady_traffic_ends_in_steady_routes(rates, network):
    places = [(src, dst) for src in ("host1", "host2") for dst in ("host3", "host4")]
    tenants = {f"t{n}": tenant(*hosts, 1) for n, hosts in enumerate(places)}
    setting = Setting(tenants, dict(zip(tenants, rates, strict=True)), network)
    setting.run(3 * hold_down.AFTER_MOVE)
    assert all(d.clock_s < 1.5 * hold_down.AFTER_MOVE for d in setting.decided(*CHANGES))
    assert not setting.decided("rolled back")


def test_a_tenant_past_its_objective_is_moved_though_no_rate_gains():
    tenants = HEAVY | {"a": tenant("host1", "host3", 2, delay_objective="5ms")}
    setting = Setting(tenants, {"a": 1, "b": 6}).run(15)
    (decision,) = setting.decided("applied")
    assert decision.cause == "delay objective"
    assert decision.tenants["a"]["delay_ms"][0] > 5 > decision.tenants["a"]["delay_ms"][1]


def test_a_pair_that_has_just_moved_is_held_down():
    setting = Setting({"a": HEAVY["a"]}, {"a": GREEDY}).run(2)
    setting.set_links({("leaf1", "spine1"): 4})
    assert setting.run(6).spines("a") == {"spine2": 1}
    setting.set_links({("leaf1", "spine2"): 4})
    assert setting.run(hold_down.AFTER_MOVE - 10).spines("a") == {"spine2": 1}
    assert setting.run(15).spines("a") == {"spine1": 1}


@pytest.mark.parametrize("mbps", [0, 1], ids=["down", "too slow for the minimum"])
@pytest.mark.parametrize("spine", ["spine1", "spine2"])
@pytest.mark.parametrize("flaps", [1, 3])
def test_hold_down_ends_when_a_failure_has_undone_the_move(spine, flaps, mbps):
    setting = Setting(HEAVY, BOTH_GREEDY).run(8)
    for _ in range(flaps):
        setting.set_links({("leaf1", spine): mbps})
        assert setting.run(2).spines("a") == setting.spines("b")
        setting.set_links({})
        setting.run(1)
    assert setting.run(3).sent == pytest.approx({"a": 9.5, "b": 9.5}, rel=0.03)


def test_a_move_that_measures_worse_is_rolled_back_and_not_tried_again():
    setting = Setting(HEAVY, BOTH_GREEDY)
    setting.lossy["spine2"] = 0.5
    setting.run(6)
    assert [d.verdict for d in setting.decided(*CHANGES)] == ["applied", "rolled back"]
    assert setting.spines("a") == setting.spines("b") == {"spine1": 1}
    setting.run(hold_down.AFTER_MOVE)
    assert [d.verdict for d in setting.decided(*CHANGES)] == ["applied", "rolled back"]


@pytest.mark.parametrize(("link_delay", "verdict"), [("5us", "rolled back"), ("25ms", "kept")])
def test_tcp_has_longer_to_recover_from_a_move_where_round_trips_are_long(link_delay, verdict):
    setting = Setting(HEAVY, BOTH_GREEDY, {"link_delay": link_delay}, reroute=False).run(12)
    setting.lossy["spine2"] = 1
    assert setting.propose(MOVE_A).verdict == "applied"
    setting.run(3).lossy.clear()
    setting.run(6)
    assert [d.verdict for d in setting.decided("kept", "rolled back")] == [verdict]


def unreachable(network, candidates):
    raise UnavailableError("no server")


def broken(network, candidates):
    raise ZeroDivisionError


def untrained(network, candidates):
    return [replace(p, outside=("too odd",)) for p in by_formula(network, candidates)]


def nonsense(network, candidates):
    return [replace(p, delay_s=p.delay_s * np.nan) for p in by_formula(network, candidates)]


@pytest.mark.parametrize(
    ("predictor", "reason"),
    [(unreachable, "no server"), (broken, "failed"), (untrained, "too odd"), (nonsense, "not a")],
)
def test_optional_changes_wait_for_a_model_that_can_be_trusted(predictor, reason):
    setting = Setting(HEAVY, BOTH_GREEDY)
    setting.predictor = predictor
    assert not setting.run(12).decided(*CHANGES)
    assert reason in setting.decided("postponed")[-1].reason
    assert setting.decided("postponed")[-1].times > 1
    setting.predictor = by_formula
    assert setting.run(7).decided("applied")


def test_repairs_and_minimums_do_not_wait_for_the_model():
    setting = Setting({name: tenant(*HEAVY[name]["vms"], 6) for name in HEAVY}, BOTH_GREEDY)
    setting.predictor = unreachable
    assert setting.run(1).spines("a") != setting.spines("b")
    setting.set_links({("leaf2", "spine1"): 0})
    assert setting.spines("a") == setting.spines("b") == {"spine2": 1}
    assert [d.cause for d in setting.decided("required")] == ["minimum", "failure"]


def test_a_link_that_comes_back_is_used_again():
    setting = Setting(HEAVY, BOTH_GREEDY)
    setting.set_links({("leaf2", "spine1"): 0})
    assert not setting.run(8).decided("applied")
    setting.set_links({})
    assert [d.cause for d in setting.run(3).decided("applied")] == ["link back"]


def test_limits_follow_the_traffic_while_the_gate_works():
    gate = Slow()
    setting = Setting(HEAVY, BOTH_GREEDY, submit=gate).run(5)
    setting.wants = {"a": GREEDY, "b": 1}
    assert setting.run(10).sent["a"] > 8
    assert len(gate.waiting) == 1


def test_a_finding_is_dropped_if_a_link_changed_meanwhile():
    gate = Slow()
    setting = Setting(HEAVY, BOTH_GREEDY, submit=gate).run(3)
    setting.set_links({("leaf1", "spine2"): 1})
    for _ in range(3):
        gate.finish()
        setting.run(1)
    assert not setting.decided(*CHANGES)


def test_a_finding_is_dropped_if_its_traffic_has_ebbed():
    gate = Slow()
    setting = Setting(HEAVY, BOTH_GREEDY, submit=gate).run(1)
    setting.wants = {"a": 0.1, "b": 0.1}
    setting.run(3)
    gate.finish()
    assert not setting.run(1).decided(*CHANGES)


def test_nothing_is_applied_for_an_operator_who_stopped_waiting():
    setting = Setting(HEAVY, BOTH_GREEDY, reroute=False).run(3)
    request = RouteRequest(partial(proposal, moves=[MOVE_A]))
    setting.steering.ask(request, setting.fabric, setting.state, setting.now_s)
    request.answer.cancel()
    assert setting.run(3).spines("a") == {"spine1": 1}
    assert setting.propose(MOVE_A).verdict == "applied"


def test_a_controller_that_only_observes_withholds_its_changes():
    setting = Setting(HEAVY, BOTH_GREEDY, observe_only=True).run(8)
    assert setting.decided("withheld")
    assert setting.spines("a") == setting.spines("b")


def test_a_forced_move_is_neither_rolled_back_nor_undone():
    setting = Setting(HEAVY, BOTH_GREEDY)
    setting.set_links({("leaf1", "spine2"): 2.5})
    assert setting.run(3).propose(MOVE_A).verdict == "rejected"
    assert setting.propose(MOVE_A, force=True).verdict == "forced"
    assert setting.run(2 * hold_down.AFTER_MOVE).spines("a") == {"spine2": 1}


@pytest.mark.parametrize(("network", "spine"), [(None, "spine1"), (THREE_TIER, "spine3")])
def test_a_drained_spine_stays_empty_until_it_is_undrained(network, spine):
    setting = Setting(HEAVY, BOTH_GREEDY, network, reroute=False).run(3)
    assert setting.ask(partial(draining, name=spine)).verdict == "applied"
    setting.steering.reroute = True
    assert setting.run(10).spines("a") == setting.spines("b") == {"spine2": 1}
    with pytest.raises(InputError, match="without a path"):
        setting.ask(partial(draining, name="spine2"), force=True)
    setting.ask(partial(undraining, name=spine))
    assert setting.run(3).spines("a") != setting.spines("b")


def test_a_drained_spine_is_used_when_the_last_other_one_fails():
    setting = Setting(HEAVY, BOTH_GREEDY, reroute=False).run(3)
    setting.ask(partial(draining, name="spine1"))
    setting.set_links({("leaf1", "spine2"): 0})
    assert setting.spines("a") == {"spine1": 1}


def test_after_a_large_failure_the_displaced_routes_go_home_at_once():
    hosts = {side: [f"{side}{n}" for n in range(40)] for side in "lr"}
    tenants = {a + b: tenant(a, b, 0.001) for a in hosts["l"] for b in hosts["r"]}
    setting = Setting(tenants, dict.fromkeys(tenants, GREEDY), {"leaves": hosts}, reroute=False)
    first = setting.run(1).state.routes.share
    setting.set_links({("l", "spine1"): 0})
    setting.steering.reroute = True
    setting.set_links({})
    assert (setting.run(1).state.routes.share != first).sum() == 0
    assert "797 more" in setting.decided("applied")[0].change


def test_a_move_off_a_slowed_link_is_not_judged_by_the_rate_before_it_slowed():
    setting = Setting({"a": HEAVY["a"]}, {"a": GREEDY}).run(3)
    setting.now_s += 0.9
    setting.set_links({("leaf1", "spine1"): 3, ("leaf1", "spine2"): 6})
    setting.plan()  # applies the move, while the last measurement is still of the fast link
    setting.run(5)
    assert [d.verdict for d in setting.decided(*CHANGES, "kept")] == ["applied", "kept"]
