"""The gate offline, with the shipped models."""

import json
from pathlib import Path

import pytest

from fairhose.benchmarks.routing.trials import fabric_text
from tests.controller.routing.setting import HEAVY, THREE_TIER

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
WHAT_IF = "delay", "what-if", EXAMPLES / "routing.yaml", EXAMPLES / "routing-demands.csv"


@pytest.fixture
def what_if(fairhose):
    return lambda *options: json.loads(fairhose(*WHAT_IF, *options, "--json").out)


def test_left_alone_it_shows_the_controllers_own_choice(what_if):
    found = what_if()
    assert found["verdict"] == "accepted"
    assert found["change"].endswith("spine3 -> spine2")
    assert found["tenants"]["backup"]["mbps"] == pytest.approx([2.375, 4.75], rel=0.01)
    assert what_if("--route", "backup-1,backup-2,spine2")["change"] == "none"


def test_a_move_that_breaks_an_objective_is_rejected(what_if, fairhose):
    voice = what_if("--move", "host1, host3, spine1")["tenants"]["voice"]
    assert voice["delay_ms"][0] < voice["objective_ms"] < voice["delay_ms"][1]
    printed = fairhose(*WHAT_IF, "--move", "host1,host3,spine1").out
    assert "verdict: rejected" in printed
    assert "past its objective of 3 ms" in printed


@pytest.mark.parametrize(("delay_ms", "unreachable"), [(0.25, False), (1, True)])
def test_propagation_adds_to_each_delay_and_is_named_if_it_passes_an_objective(
    what_if, fairhose, tmp_path, delay_ms, unreachable
):
    path = tmp_path / "far.yaml"
    path.write_text(
        WHAT_IF[2].read_text().replace("fabric:", f"fabric:\n  link_delay: {delay_ms}ms")
    )
    printed = fairhose(*WHAT_IF[:2], path, WHAT_IF[3], "--json")
    near, far = what_if()["tenants"], json.loads(printed.out)["tenants"]
    for name in near:
        assert far[name]["delay_ms"][0] == pytest.approx(near[name]["delay_ms"][0] + 4 * delay_ms)
    said = "voice cannot meet its delay_objective of 3 ms on any route: voice-1 and voice-2 are 4"
    assert (said in printed.err) == (said in fairhose("check", path).err) == unreachable


def test_a_drain_goes_to_the_idle_spine(what_if):
    found = what_if("--drain", "spine3")
    assert found["verdict"] == "accepted"
    assert found["tenants"]["voice"]["delay_ms"][1] < 3


def test_a_failure_is_not_vetoed_but_its_harm_is_named(what_if):
    found = what_if("--fail", "spine3", "--fail", "leaf1,spine2")
    assert found["verdict"] == "required"
    assert "voice passes its delay objective" in found["reason"]


def test_a_pair_that_is_cut_off_loses_everything(what_if):
    found = what_if("--fail", "host4,leaf2")
    assert found["tenants"]["voice"]["loss"] == pytest.approx([0, 1], abs=1e-3)
    assert found["tenants"]["voice"]["delay_ms"][1] is None
    assert "minimums fall 1.5 Mbit/s short" in found["reason"]


def test_it_answers_for_three_tiers(fairhose, tmp_path):
    files = tmp_path / "fabric.yaml", tmp_path / "demands.csv"
    files[0].write_text(fabric_text(HEAVY, **THREE_TIER))
    files[1].write_text("src,dst,demand_mbps\na-1,a-2,20\nb-1,b-2,20\n")
    moved, failed = (
        json.loads(fairhose("delay", "what-if", *files, "--json", *options).out)
        for options in ([], ["--fail", "super1"])
    )
    assert moved["verdict"] == "accepted"
    assert moved["tenants"]["a"]["mbps"] == pytest.approx([4.75, 9.5], rel=0.01)
    assert failed["tenants"]["a"]["mbps"] == pytest.approx([4.75, 2.375], rel=0.01)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--move", "host1,host3"], "expected SRC,DST,SPINE"),
        (["--move", "host1,host3,spine9"], "'spine9'"),
        (["--fail", "leaf1,leaf2"], "no link joins"),
        (["--fail", "nothing"], "'nothing'"),
        (["--drain", "spine1", "--fail", "spine2"], "only one of"),
    ],
)
def test_bad_options_are_named(fairhose, options, said):
    assert said in fairhose(*WHAT_IF, *options, status=2).err


def fabric_at(folder, times, queues="{}"):
    """Two bulk tenants share a spine, and a light one without an objective has the other."""
    tenants = {
        name: {"min": f"{times}Mbps", "vms": {f"{name}-1": src, f"{name}-2": dst}}
        for name, src, dst in (("a", "h1", "h3"), ("b", "h2", "h3"), ("voice", "h2", "h4"))
    }
    (folder / "fabric.yaml").write_text(
        f"fabric: {{spines: [s1, s2], spine_link: {20 * times}Mbps, host_link: {50 * times}Mbps, "
        f"leaves: {{l1: [h1, h2], l2: [h3, h4]}}, queues: {queues}}}\n"
        f"tenants: {json.dumps(tenants)}"
    )
    return folder / "fabric.yaml"


@pytest.fixture
def ask(fairhose, tmp_path):
    def ask(times, mbps, *options, queues="{}"):
        rows = (f"{name}-1,{name}-2,{times * rate}\n" for name, rate in mbps.items())
        (tmp_path / "d.csv").write_text("src,dst,demand_mbps\n" + "".join(rows))
        files = fabric_at(tmp_path, times, queues), tmp_path / "d.csv"
        return json.loads(fairhose("delay", "what-if", *files, "--json", *options).out)

    return ask


def test_links_are_real_unless_the_file_gives_them_a_burst(ask):
    def delay_ms(queues):
        return ask(1, {"a": 40}, "--fail", "s2", queues=queues)["tenants"]["a"]["delay_ms"][0]

    frame_on_each_link_ms = 2 * 1514 * 8 / 20e3 + 2 * 1514 * 8 / 50e3
    assert delay_ms("{}") == pytest.approx(frame_on_each_link_ms, rel=0.1)
    assert delay_ms("{burst_bytes: 1600}") < frame_on_each_link_ms / 10


@pytest.mark.parametrize(
    ("mbps", "verdict", "reason"),
    [
        ({"a": 9.4, "b": 30, "voice": 9.4}, "rejected", "more than 2 times as long"),
        ({"a": 9, "b": 9}, "accepted", "delay falls"),
        ({"a": 1, "b": 1}, "rejected", "gains neither"),
        ({"a": 30, "b": 30}, "accepted", "gain"),
    ],
)
def test_the_gate_decides_alike_at_any_speed(ask, mbps, verdict, reason):
    slow, fast = (ask(times, mbps, "--move", "h1,h3,s2") for times in (1, 10_000))
    for found in slow, fast:
        assert found["verdict"] == verdict
        assert reason in found["reason"]
    scaled_ms = [10_000 * ms for ms in fast["tenants"]["a"]["delay_ms"]]
    assert scaled_ms == pytest.approx(slow["tenants"]["a"]["delay_ms"], rel=0.01)
