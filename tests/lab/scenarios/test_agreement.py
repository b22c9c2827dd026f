"""The fluid simulator against real switches, on the examples that fit both."""

import csv
import subprocess
import sys

import pytest

from fairhose.simulator.comparison.runs import simulated
from fairhose.simulator.comparison.summary import agreement
from fairhose.simulator.lab.emulation import emulate, start_lab
from fairhose.simulator.record import Record
from fairhose.simulator.scenario.files import load_scenario
from tests.simulator.scenes import BRONZE, EXAMPLES, GOLD, THREE_TIER


@pytest.mark.parametrize("name", ["noisy-neighbour", "incast", "failure"])
def test_each_tenants_throughput_agrees(lab_server, name):
    scenario = load_scenario(EXAMPLES / f"{name}.yaml")
    with start_lab(scenario, "gnn", lab_server) as lab:
        emulated = emulate(scenario, lab, Record.blank(scenario, "gnn", "emulated"))
    tenants = agreement(scenario, [simulated(scenario, "gnn"), emulated])
    assert [tenant.difference for tenant in tenants] == pytest.approx([0, 0], abs=0.1)
    assert (emulated.tenants["delay_ms"][-1] > 0).all()


def test_the_command_emulates_three_tiers_beside_their_simulation(tmp_path):
    workloads = f"workloads: {{w0: {{{GOLD}}}, w1: {{{BRONZE}, protocol: udp, rate: 1Mbps}}}}"
    (tmp_path / "s.yaml").write_text(f"duration: 5s\n{THREE_TIER}\n{workloads}")
    command = ["simulate", tmp_path / "s.yaml", "--emulate", "--compare=none", "--out", tmp_path]
    subprocess.run([sys.executable, "-m", "fairhose", *command], check=True)
    with (tmp_path / "summary.csv").open() as file:
        mbps = {
            r["mode"]: float(r["throughput_mbps"])
            for r in csv.DictReader(file)
            if r["regime"] == "none"
        }
    assert mbps["emulated"] == pytest.approx(mbps["simulated"], rel=0.1)
    assert "The simulation against the lab" in (tmp_path / "report.html").read_text()
