"""Distances between VMs, and objectives that they rule out."""

import numpy as np

from fairhose.controller.settings import Settings
from fairhose.fabric.files import parse_fabric
from fairhose.fabric.propagation import links_between, unreachable_objectives

FABRIC = """
fabric:
  pods:
    east: {spines: [e], leaves: {l: [a, b], m: [c]}}
    west: {spines: [w], leaves: {n: [d]}}
  super_spines: [top]
  super_spine_link: 10Mbps
  spine_link: 10Mbps
  host_link: 10Mbps
  link_delay: 1ms
tenants:
  wide: {delay_objective: 3ms, vms: {v0: a, v1: a, v2: b, v3: d, v4: c}}
  rack: {delay_objective: 3ms, vms: {r1: a, r2: b}}
  lax: {vms: {x1: a, x2: d}}
"""


def test_each_tier_adds_two_links():
    crossed = links_between(parse_fabric(FABRIC).topology, np.zeros(4, int), np.arange(1, 5))
    assert crossed.tolist() == [0, 2, 6, 4]


def test_only_an_objective_below_the_longest_propagation_is_named():
    assert unreachable_objectives(parse_fabric(FABRIC)) == [
        "wide cannot meet its delay_objective of 3 ms on any route: v0 and v3 are 6 links apart, "
        "and fabric.link_delay alone makes that 6 ms"
    ]
    assert unreachable_objectives(parse_fabric(FABRIC.replace("1ms", "0.4ms"))) == []


def test_many_such_tenants_are_counted():
    more = "".join(
        f"  t{n}: {{delay_objective: 1ms, vms: {{a{n}: a, b{n}: b}}}}\n" for n in range(12)
    )
    lines = unreachable_objectives(parse_fabric(FABRIC + more))
    assert len(lines) == 11
    assert lines[-1].startswith("3 more tenants")


def test_the_controller_logs_them_and_serves_the_fabric(tmp_path, caplog):
    (path := tmp_path / "fabric.yaml").write_text(FABRIC)
    fabric = Settings().load_fabric(path)
    assert [record.cause for record in caplog.records] == unreachable_objectives(fabric) != []
