"""The gate's rules, one proposal at a time."""

from functools import partial

import pytest

from fairhose.benchmarks.routing.trials import tenant
from fairhose.controller.routing.changes import draining, undraining
from fairhose.errors import InputError
from tests.controller.routing.setting import GREEDY, HEAVY, THREE_TIER, Setting

MOVE_A = ("host1", "host3", "spine2")


def settled(tenants, wants, network=None):
    return Setting(tenants, wants, network, reroute=False).run(12)


@pytest.mark.parametrize(
    ("objective", "verdict", "reason"),
    [
        ({}, "rejected", "more than 2 times as long"),
        ({"delay_objective": "10ms"}, "rejected", "past its objective of 10 ms"),
        ({"delay_objective": "200ms"}, "applied", "gain"),
    ],
)
def test_delay_vetoes_a_gain_in_rates(objective, verdict, reason):
    tenants = HEAVY | {"voice": tenant("host2", "host4", 2, **objective)}
    setting = settled(tenants, {"a": GREEDY, "b": GREEDY, "voice": 1})
    decision = setting.propose(MOVE_A)
    assert decision.gain > 0.5
    assert decision.verdict == verdict
    assert reason in decision.reason
    assert setting.spines("a") == {"spine2" if verdict == "applied" else "spine1": 1}


@pytest.mark.parametrize("link_delay", ["5us", "100ms"])
def test_propagation_changes_no_verdict_about_tenants_without_objectives(link_delay):
    far, tenants = {"link_delay": link_delay}, HEAVY | {"voice": tenant("host2", "host4", 2)}
    harm = settled(tenants, {"a": GREEDY, "b": GREEDY, "voice": 1}, far).propose(MOVE_A)
    assert "more than 2 times as long apart from propagation" in harm.reason
    assert settled(HEAVY, {"a": 4, "b": 4}, far).propose(MOVE_A).verdict == "applied"
    assert settled(HEAVY, {"a": 0.2, "b": 0.2}, far).propose(MOVE_A).verdict == "rejected"


@pytest.mark.parametrize(
    ("link_delay", "verdict"), [("10ms", "applied"), ("48ms", "rejected"), ("1s", "rejected")]
)
def test_propagation_counts_against_an_objective(link_delay, verdict):
    tenants = HEAVY | {"voice": tenant("host2", "host4", 2, delay_objective="200ms")}
    setting = settled(tenants, {"a": GREEDY, "b": GREEDY, "voice": 1}, {"link_delay": link_delay})
    assert setting.propose(MOVE_A).verdict == verdict


def test_a_tenant_that_cannot_meet_its_objective_still_gains_by_a_shorter_wait():
    tenants = HEAVY | {"a": tenant("host1", "host3", 2, delay_objective="5ms")}
    setting = settled(tenants, {"a": 1, "b": 6}, {"link_delay": "100ms"})
    assert setting.propose(MOVE_A).verdict == "applied"
    assert setting.run(12).propose(("host1", "host3", "spine1")).verdict == "rejected"


def test_a_tenant_already_past_its_objective_does_not_block_a_change_that_spares_it():
    tenants = HEAVY | {"far": tenant("host3", "host1", 2, delay_objective="0.1ms")}
    setting = settled(tenants, {"a": GREEDY, "b": GREEDY, "far": 1})
    assert setting.propose(MOVE_A).verdict == "applied"


@pytest.mark.parametrize(
    ("mbps", "verdict", "reason"),
    [(0.2, "rejected", "gains neither"), (4, "applied", "rates tie, and delay falls")],
)
def test_where_rates_tie_delay_must_gain_by_a_margin(mbps, verdict, reason):
    decision = settled(HEAVY, {"a": mbps, "b": mbps}).propose(MOVE_A)
    assert decision.verdict == verdict
    assert reason in decision.reason


@pytest.mark.parametrize(
    ("mbps", "verdict"), [(9, "rejected"), (10.2, "rejected"), (11, "applied")]
)
def test_rates_must_gain_by_a_margin(mbps, verdict):
    network = {"links": {leaf: {"spine2": f"{mbps}Mbps"} for leaf in ("leaf1", "leaf2")}}
    decision = settled({"a": HEAVY["a"]}, {"a": GREEDY}, network).propose(MOVE_A)
    assert decision.gain == pytest.approx(mbps / 10 - 1, abs=0.005)
    assert decision.verdict == verdict


def test_no_proposal_or_drain_may_cost_a_minimum():
    tenants = {"a": tenant("host1", "host3", 6), "b": tenant("host2", "host4", 6)}
    setting = settled(tenants, {"a": GREEDY, "b": GREEDY})
    for decision in setting.propose(MOVE_A), setting.ask(partial(draining, name="spine1")):
        assert decision.verdict == "rejected"
        assert "would be left 5 of its minimum of 6" in decision.reason


def test_a_drain_keeps_displaced_traffic_away_from_a_delay_objective():
    tenants = {
        "a": tenant("host1", "host3", 2),
        "voice": tenant("host1", "host4", 2, delay_objective="5ms"),
        "bulk": tenant("host2", "host3", 2),
    }
    network = {"spines": ["spine1", "spine2", "spine3"]}
    setting = settled(tenants, {"a": 5, "voice": 1, "bulk": 2}, network)
    setting.propose(("host2", "host3", "spine2"), force=True)
    assert [setting.spines(name) for name in tenants] == [{f"spine{n}": 1} for n in (3, 1, 2)]
    assert setting.ask(partial(draining, name="spine3")).verdict == "applied"
    assert setting.spines("a") == {"spine2": 1}


def test_a_pair_named_with_two_spines_is_split_over_them():
    setting = settled({"a": HEAVY["a"]}, {"a": GREEDY})
    decision = setting.propose(("a-1", "a-2", "spine1"), ("host1", "host3", "spine2"))
    assert decision.change == "host1 to host3: spine1 -> spine1 50% + spine2 50%"
    assert setting.run(2).sent["a"] == pytest.approx(19, rel=0.03)


@pytest.mark.parametrize(
    ("move", "said"),
    [
        (("host9", "host3", "spine2"), "host or VM 'host9'"),
        (("host1", "host3", "leaf1"), "spine 'leaf1'"),
        (("host1", "host2", "spine2"), "stays inside 'leaf1'"),
        (("host1", "host4", "spine2"), "carries no traffic"),
        (("host1", "host3", "spine1"), "nothing to change"),
        (("host3", "host4", "spine1"), "in another pod"),
        (("host1", "host3", "spine2"), "a link is down"),
    ],
)
def test_a_move_that_cannot_be_made_is_refused_even_when_forced(move, said):
    setting = Setting(HEAVY, {"a": 1, "b": 1}, THREE_TIER).run(2)
    setting.set_links({("leaf2", "spine4"): 0})
    with pytest.raises(InputError, match=said):
        setting.propose(move, force=True)


def test_only_a_drained_spine_can_be_undrained():
    with pytest.raises(InputError, match="not drained"):
        Setting(HEAVY, {"a": 1, "b": 1}).ask(partial(undraining, name="spine1"))
