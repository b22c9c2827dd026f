"""`fairhose simulate`, `sweep`, their benchmarks and the simulated demo, as a user runs them."""

import csv
import json
import os
import re
import sys

import numpy as np
import pytest

from fairhose.benchmarks import simulator
from fairhose.cli.main import main
from fairhose.simulator.comparison import runs
from fairhose.simulator.comparison.summary import figures_of
from tests.models.loopback import on_loopback_alone
from tests.simulator.scenes import EXAMPLES, TRACE

NOISY = EXAMPLES / "noisy-neighbour.yaml"
SWEEP = (
    "sweep",
    NOISY,
    EXAMPLES / "replay.yaml",
    "--vary=charge_solver=false",
    "--vary=interval=1s,2s",
)
ON_A_CLUSTER = """
import os, sys
from distributed import LocalCluster
from fairhose.cli.main import main

if __name__ == "__main__":
    two = {"n_workers": 2, "threads_per_worker": 1}
    with LocalCluster(**two, host="127.0.0.1", dashboard_address=None) as cluster:
        sys.argv.append(f"--scheduler={cluster.scheduler_address}")
        try:
            main()
        finally:
            assert cluster.scheduler.n_tasks == 4
"""


@pytest.fixture
def fairhose(monkeypatch, capsys):
    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["fairhose", *map(str, arguments)])
        with pytest.raises(SystemExit, check=lambda stop: stop.code == status):
            main()
        return "".join(capsys.readouterr())

    return run


def rows(path, without=None):
    with path.open(newline="") as file:
        return [row | ({without: None} if without else {}) for row in csv.DictReader(file)]


def test_the_report_and_its_tables_tell_one_story(fairhose, tmp_path):
    printed = fairhose("simulate", EXAMPLES / "failure.yaml", "--out", tmp_path)
    assert "(simulated)" in printed
    summary = {row["regime"]: row for row in rows(tmp_path / "summary.csv")}
    assert [*summary] == ["none", "static", "gnn", "oracle"]
    assert float(summary["none"]["shortfall_share"]) > 0.1
    assert float(summary["gnn"]["shortfall_share"]) == 0

    tenants = [row for row in rows(tmp_path / "tenants.csv") if row["regime"] == "gnn"]
    mean_mbps = sum(float(row["throughput_mbps"]) for row in tenants) / 24
    assert mean_mbps == pytest.approx(float(summary["gnn"]["throughput_mbps"]))
    links = [row for row in rows(tmp_path / "links.csv") if row["regime"] == "gnn"]
    down = [row for row in links if not row["utilisation"] and row["from"] == "leaf1"]
    assert [(row["time_s"], row["to"]) for row in down] == [
        (str(t), "spine1") for t in range(6, 12)
    ]
    decisions = rows(tmp_path / "decisions.csv")
    assert {"required", "applied"} <= {row["verdict"] for row in decisions}

    page = (tmp_path / "report.html").read_text()
    assert f">{mean_mbps:.1f}<" in page
    assert all(row["verdict"] in page for row in decisions)
    assert page.count("data:image/png") == 4
    assert not re.search(
        r'<script|(src|href)="(?!data:)|\bnan\b', re.sub(r"base64,[^\"]*", "", page)
    )


def test_a_seed_repeats_a_run_and_three_tiers_keep_their_guarantees(fairhose, tmp_path):
    def run(seed, name):
        changes = (f"--set={each}" for each in (f"seed={seed}", "reroute=no", "charge_solver=no"))
        fairhose("simulate", EXAMPLES / "three-tier.yaml", "--out", tmp_path / name, *changes)
        return [(tmp_path / name / file).read_text() for file in ("tenants.csv", "links.csv")]

    assert run(1, "a") == run(1, "b") != run(2, "c")
    short = {r["regime"]: float(r["shortfall_share"]) for r in rows(tmp_path / "a/summary.csv")}
    assert short["gnn"] < short["none"] / 10
    assert "spines to core" in (tmp_path / "a/report.html").read_text()


def test_every_solver_can_be_compared(fairhose, tmp_path):
    fairhose(
        "simulate",
        NOISY,
        "--out",
        tmp_path,
        "--compare=all",
        "--set=objective=throughput",
        "--set=duration=8s",
    )
    solvers = [row for row in rows(tmp_path / "summary.csv") if row["solve_ms"]]
    assert [row["regime"] for row in solvers] == [*runs.SOLVERS]
    assert {row["fallbacks"] for row in solvers} == {"0"}


def test_names_stay_text(fairhose, tmp_path):
    path, name = tmp_path / "odd.yaml", "=<i id=x>[bold]"
    text = NOISY.read_text().replace(" shop:", f" '{name}':").replace(": shop,", f": '{name}',")
    path.write_text(text)
    printed = fairhose("simulate", path, "--out", tmp_path, f"--set=title={name}")
    assert name in printed
    assert "<i id=x>" not in (tmp_path / "report.html").read_text()
    assert rows(tmp_path / "tenants.csv")[0]["tenant"] == f"'{name}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("simulate", "absent.yaml"), "absent.yaml"),
        (("simulate", NOISY, "--compare=gnn,lpp"), "unknown regime 'lpp'; did you mean 'lp'"),
        (("simulate", NOISY, "--set=seed"), "not of the form KEY=VALUE"),
        (("simulate", NOISY, "--set=seed=1", "--set=seed=2"), "given twice"),
        (("simulate", NOISY, "--emulate", "--compare=static"), "--emulate needs"),
        (("simulate", EXAMPLES / "three-tier.yaml", "--emulate"), "too much for the lab: 128 VMs"),
        (("sweep", NOISY, "--vary=workloads.flood.rate=1Mbps,2"), "'2' needs a unit"),
        (("sweep", NOISY, "--vary=seed=" + "1," * 1000), "past the limit of 1,000"),
    ],
)
def test_bad_input_leaves_earlier_results_alone(fairhose, tmp_path, arguments, message):
    (tmp_path / "report.html").write_text("earlier")
    assert message in fairhose(*arguments, "--out", tmp_path, status=2)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_sweep_is_the_same_here_and_on_two_dask_workers(fairhose, tmp_path):
    fairhose(*SWEEP, "--processes=2", "--out", tmp_path / "here")
    here = rows(tmp_path / "here/sweep.csv", without="solve_ms")
    assert [row["interval"] for row in here if row["regime"] == "gnn"] == ["1s", "2s"] * 2
    assert len({row["throughput_mbps"] for row in here if row["regime"] == "gnn"}) == 4
    pytest.importorskip("distributed")
    (tmp_path / "cluster.py").write_text(ON_A_CLUSTER)
    on_loopback_alone(tmp_path / "cluster.py", *SWEEP, "--out", tmp_path / "there")
    assert rows(tmp_path / "there/sweep.csv", without="solve_ms") == here


@pytest.mark.parametrize("workload", ["noisy neighbours", "facebook"])
def test_guarantees_hold_at_a_sixth_of_a_data_centre(workload):
    if workload == "facebook" and not TRACE.exists():
        pytest.skip(f"no trace at {TRACE}")
    scenario = (
        simulator.replay(TRACE, 60, 4)
        if workload == "facebook"
        else simulator.noisy_neighbours(60, 4)
    )
    none, default, _ = figures_of([*runs.compared(scenario, ("none", "gnn", "oracle"))])
    assert none.shortfall_share > 0.1
    assert default.shortfall_share <= 0.01
    assert default.of_oracle >= 0.9


def test_the_forecast_benchmark_scores_every_predictor(fairhose, tmp_path):
    rng = np.random.default_rng(0)
    np.savetxt(tmp_path / "trace", rng.gamma(6, 1, (400, 16)) * rng.uniform(1, 9, 16))
    printed = fairhose("bench", "forecast", tmp_path / "trace")
    error = {
        name: float(n) for name, n in re.findall(r"(last value|fairhose)\D+([\d.]+)%", printed)
    }
    assert 0 < error["fairhose"] < 0.8 * error["last value"]


@pytest.mark.parametrize(("nodes", "leaves"), [(2, 2), (5, 2), (23, 2), (8, 4), (288, 2)])
def test_a_trace_of_any_size_is_replayed(tmp_path, nodes, leaves):
    ring = np.roll(np.eye(nodes), 1, axis=1).ravel()
    np.savetxt(tmp_path / "trace", [ring, ring], fmt="%d")
    scenario = simulator.replay(tmp_path / "trace", 8, leaves)
    senders = sum(len(each.keys) for each in scenario.workloads if each.trace is not None)
    assert senders % nodes == 0
    assert 144 * leaves - max(nodes, 4 * leaves) < senders <= 144 * leaves


def test_both_benchmarks_run_on_a_trace_of_five_nodes(fairhose, tmp_path):
    np.savetxt(tmp_path / "trace", np.random.default_rng(0).gamma(6, 1, (400, 25)))
    assert re.search(r"fairhose +\d+\.\d+%", fairhose("bench", "forecast", tmp_path / "trace"))
    printed = fairhose(
        "bench", "guarantees", "--trace", tmp_path / "trace", "--seconds=8", "--leaves=2"
    )
    assert "oracle" in printed.partition("replay, ")[2]


@pytest.mark.parametrize(
    ("command", "lines", "message"),
    [
        ("forecast", np.ones((9, 4)), " has 9 lines, and the benchmark needs 400"),
        ("forecast", np.eye(400, 4), " has no traffic in its second half"),
        ("guarantees --trace", np.eye(400, 4), " has no traffic in its second half"),
        ("guarantees --leaves=2 --trace", np.ones((1, 289**2)), ": its 289 nodes need a VM each"),
    ],
)
def test_a_trace_is_refused_in_its_own_terms(fairhose, tmp_path, command, lines, message):
    np.savetxt(trace := tmp_path / "trace", lines, fmt="%d")
    assert f"{trace}{message}" in fairhose("bench", *command.split(), trace, status=2)


def test_without_root_the_demo_says_why_and_simulates(fairhose, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    printed = " ".join(fairhose("demo", "--out", tmp_path).split())
    assert "simulated, because the lab needs" in printed
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["mode"], summary["fallbacks"]) == ("simulated", 0)
    assert (
        summary["victim_mbps_without"]
        < 1
        < summary["victim_min_mbps"]
        < summary["victim_mbps_with"]
    )
    assert 0.85 <= summary["bottleneck_utilisation_with"] <= 1
    page = (tmp_path / "report.html").read_text()
    assert "simulated: no packet was sent" in page
    assert "iperf3 counted" not in page
