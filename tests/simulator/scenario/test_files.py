import re

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.errors import InputError
from fairhose.fabric.files import parse_fabric
from fairhose.formats.document import parse_document
from fairhose.simulator.lab.fit import check_fit
from fairhose.simulator.scenario.files import load_scenario, scenario_from
from tests.simulator.scenes import BOTTLENECK, EXAMPLES, demands_at, scene

RING = "tenant: gold, pattern: all-reduce"
GENERATED = """
generate:
  {spines: 2, leaves: 2, hosts_per_leaf: 2, host_link: 50Mbps, spine_link: 50Mbps,
   tenants: {gold: {copies: 3, vms: 4, min: 1Mbps, max: 9Mbps}}}
"""


@pytest.mark.parametrize(
    ("workload", "expected"),
    [
        ("pattern: one-to-one, rate: 3Mbps", {"13": 3, "24": 3}),
        ("pattern: flood, rate: 3Mbps, from: g2, to: g1", {"21": 3}),
        ("pattern: incast, rate: 3Mbps", {"14": 3, "24": 3, "34": 3}),
        ("pattern: incast, rate: 3Mbps, to: g1", {"21": 3, "31": 3, "41": 3}),
        ("pattern: all-reduce, rate: 3Mbps", {"12": 3, "23": 3, "34": 3, "41": 3}),
        ("pattern: many-to-many, rate: 3Mbps, from: [g1]", {"12": 1, "13": 1, "14": 1}),
        ("pattern: random, rate: 3Mbps, peers: 9, from: g4", {"41": 1, "42": 1, "43": 1}),
        ("pattern: one-to-one, from: g1, to: g2", {"12": 50}),
    ],
)
def test_patterns(workload, expected):
    demands = demands_at(scene(f"tenant: gold, {workload}"), 0.5)
    assert {src[1] + dst[1]: mbps for (src, dst), mbps in demands.items()} == expected


def test_a_workload_keeps_its_times_and_cycle():
    scenario = scene(f"{RING}, rate: 1Mbps, start: 2s, stop: 9s, on: 2s, off: 1s")
    senders = [len(demands_at(scenario, second + 0.5)) for second in range(10)]
    assert senders == [0, 0, 4, 4, 0, 4, 4, 0, 4, 0]


def test_variation_keeps_the_mean_and_has_the_stated_size():
    scenario = scene(f"{RING}, rate: 2Mbps, variation: 30%", duration="500s")
    rates = np.array([[*demands_at(scenario, second).values()] for second in range(500)])
    assert (rates.mean(), rates.std()) == pytest.approx((2, 0.6), rel=0.06)


def test_the_seed_alone_decides_the_draws():
    def drawn(seed, *others):
        workload = "tenant: gold, pattern: random, peers: 1, rate: 1Mbps, variation: 20%"
        demands = demands_at(scene(workload, *others, more=f"seed: {seed}"), 3)
        return {pair: mbps for pair, mbps in demands.items() if pair[0].startswith("g")}

    assert drawn(1) == drawn(1, "tenant: bronze, pattern: random") != drawn(2)


def test_a_generated_fabric_fills_hosts_evenly_and_can_be_written_out():
    scenario = scene(RING, fabric=GENERATED)
    assert scenario.kinds == ("gold",) * 3
    assert len(demands_at(scenario, 0)) == 12
    assert np.bincount(scenario.fabric.topology.vm_host).tolist() == [3] * 4
    again = parse_fabric(scenario.fabric_text(scenario.fabric))
    assert again.topology.digest == scenario.fabric.topology.digest


def test_files_are_found_beside_the_scenario_and_values_can_be_set(tmp_path):
    (tmp_path / "f.yaml").write_text(BOTTLENECK)
    path = tmp_path / "s.yaml"
    text = f"fabric_file: f.yaml\r\nduration: 5s\r\nworkloads: {{ring: {{{RING}}}}}\r\n"
    path.write_text(text, "utf-8-sig", newline="")
    scenario = load_scenario(path, {"workloads.ring.rate": "2Mbps", "duration": "1min"})
    assert (scenario.steps, demands_at(scenario, 0)["g1", "g2"]) == (60, 2)
    with pytest.raises(InputError, match="did you mean 'ring'"):
        load_scenario(path, {"workloads.rings.rate": "2Mbps"})
    with pytest.raises(InputError, match=r"^the change workloads\.ring\.rate=2: '2' needs a unit"):
        load_scenario(path, {"workloads.ring.rate": "2"})


@pytest.mark.parametrize(
    ("workload", "more", "message"),
    [
        (RING, "version: 2", "version: this release reads up to version 1"),
        (RING, "sed: 2", "unknown key 'sed'; did you mean 'seed'"),
        (RING, "step: 300ms", "step: must divide the interval"),
        (RING, "interval: 1ms", "interval: must be from"),
        (RING, "compare: [gmm]", "unknown regime 'gmm'"),
        (RING, "reroute: maybe", "neither true nor false"),
        (RING, "fabric_file: f.yaml", "needs just one of"),
        (RING, "events: [{at: 11s, move: g1, to: b}]", "at: is after the scenario's last step"),
        (RING, "events: [{at: 1s, move: g9, to: b}]", "unknown VM 'g9'"),
        (RING, "events: [{at: 1s, link: [a, spine], to: down}]", "no link joins 'a' and 'spine'"),
        (RING, "events: [{at: 1s, link: [a, left], to: off}]", "unknown state 'off'"),
        ("tenant: gold", "", "w0: the key 'pattern' is missing"),
        ("tenant: tin, pattern: incast", "", "w0.tenant: unknown tenant 'tin'"),
        ("tenant: gold, pattern: flood", "", "w0: the key 'rate' is missing"),
        ("tenant: gold, pattern: flood, rate: 5", "", "w0.rate: '5' needs a unit"),
        ("tenant: gold, pattern: incast, to: b1", "", "unknown VM of this tenant 'b1'"),
        ("tenant: gold, pattern: incast, from: g1, to: g1", "", "no pair of two different VMs"),
        ("pattern: replay", "", "needs the key 'series' or 'matrices'"),
        ("pattern: replay, series: absent.csv", "", "absent.csv"),
        (f"{RING}, on: 2s", "", "'on' and 'off' go together"),
        (f"{RING}, start: 5s, stop: 4s", "", "stop: must be at least a step"),
        (f"{RING}, start: 10s", "", "start: the scenario ends at 10 s"),
        (f"{RING}, rate: 1Mbps, variation: 30", "", "not between 0% and 300%"),
    ],
)
def test_a_fault_is_named_with_its_place(workload, more, message):
    with pytest.raises(InputError, match=re.escape(message)):
        scene(workload, more=more)


def test_a_move_that_oversells_a_link_is_refused():
    fabric = BOTTLENECK.replace("host_link: 50Mbps", "host_link: 9Mbps")
    with pytest.raises(InputError, match="once g1 moves to b: oversold at the link of b"):
        scene(RING, fabric=fabric, more="events: [{at: 1s, move: g1, to: b}]")


def test_a_pair_cannot_send_tcp_and_udp_at_once():
    with pytest.raises(InputError, match="shares a pair with 'w0'"):
        scene(RING, f"{RING}, protocol: udp, rate: 1Mbps")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("leaves: 2", "leaves: 20000", "hosts are past the limit"),
        ("copies: 3", "copies: 100000", "VMs are past the limit"),
        ("copies: 3, vms: 4, min: 1Mbps", "vms: 2000, min: 1kbps", "limit of 2,000,000 pairs"),
    ],
)
def test_sizes_past_the_limits_are_refused(old, new, message):
    with pytest.raises(InputError, match=message):
        scene("tenant: gold, pattern: many-to-many", fabric=GENERATED.replace(old, new))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.sampled_from(["failure", "replay", "three-tier"]), st.data())
def test_any_one_odd_value_gives_a_playable_scenario_or_an_input_error(name, data):
    document = parent = yaml.load((EXAMPLES / f"{name}.yaml").read_text(), yaml.BaseLoader)
    while True:
        key = data.draw(st.sampled_from(range(len(parent)) if type(parent) is list else [*parent]))
        if isinstance(parent[key], str) or not data.draw(st.integers(0, 5)):
            break
        parent = parent[key]
    odd = ["", "0", "1", "-1", "0s", "1us", "1e11s", "nan", "1kbps", "1000Tbps", "x", [], {}, ["x"]]
    parent[key] = data.draw(st.sampled_from(odd))
    refusal = None
    try:
        scenario = scenario_from(parse_document(yaml.dump(document), "odd.yaml"), EXAMPLES)
    except InputError as error:
        refusal = str(error)
    if refusal:
        assert refusal.startswith("odd.yaml:")
    else:
        assert np.isfinite([*demands_at(scenario, 5.5).values()]).all()


@pytest.mark.parametrize("name", ["noisy-neighbour", "incast", "failure", "replay"])
def test_the_small_examples_fit_the_lab(name):
    assert check_fit(load_scenario(EXAMPLES / f"{name}.yaml")) is None


@pytest.mark.parametrize(
    ("workload", "fabric", "message"),
    [
        (RING, BOTTLENECK.replace("50Mbps", "1Gbps"), "a link of 1,000 Mbit/s"),
        (RING, GENERATED.replace("copies: 3", "copies: 17"), "68 VMs"),
        ("tenant: gold, pattern: many-to-many", GENERATED, "36 pairs"),
        ("tenant: gold, pattern: flood, rate: 60Mbps", BOTTLENECK, "120 Mbit/s are sent in all"),
        (f"{RING}, rate: 1Mbps, variation: 9%", BOTTLENECK, "has held for less than 2 s"),
    ],
)
def test_the_lab_refuses_what_it_cannot_carry(workload, fabric, message):
    with pytest.raises(InputError, match=message):
        check_fit(scene(workload, fabric=fabric))
