"""`fairhose simulate` and `sweep`, as a user runs them."""

import csv
import re

import pytest

from fairhose.simulator.comparison import runs
from tests.models.loopback import on_loopback_alone
from tests.simulator.scenes import EXAMPLES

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


def rows(path, without=None):
    with path.open(newline="") as file:
        return [row | ({without: None} if without else {}) for row in csv.DictReader(file)]


def test_the_report_and_its_tables_tell_one_story(fairhose, tmp_path):
    printed = fairhose("simulate", EXAMPLES / "failure.yaml", "--out", tmp_path)
    assert "(simulated)" in printed.out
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


@pytest.mark.slow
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
    assert name in printed.out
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
    assert message in fairhose(*arguments, "--out", tmp_path, status=2).err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("command", "option", "typed", "said"),
    [
        ("simulate", "--set", "seed=x", "seed=x: 'x' is not a whole number"),
        ("simulate", "--set", "seed=", "seed=: the value is missing"),
        ("simulate", "--set", "sed=1", "sed=1: unknown key 'sed'; did you mean 'seed'?"),
        ("simulate", "--set", "workload.flood.rate=1", "workload.flood.rate=1: unknown key"),
        ("simulate", "--set", "duration.s=1", "duration.s=1: 'duration' has no keys of its own"),
        ("simulate", "--set", "workloads=none", "workloads=none: expected keys with values"),
        ("simulate", "--set", "tenants.shop.min=5", "tenants.shop.min=5: '5' needs a unit"),
        ("sweep", "--vary", "duration=20s,3", "duration=3: '3' needs a unit"),
    ],
)
def test_a_bad_change_names_its_option_and_not_the_file(fairhose, command, option, typed, said):
    error = fairhose(command, NOISY, option, typed, status=2).err
    assert error.startswith(f"fairhose: {option} {said}")
    assert NOISY.name not in error


def test_a_change_that_clashes_with_the_file_is_named_beside_the_line(fairhose):
    error = fairhose("simulate", EXAMPLES / "failure.yaml", "--set=duration=2s", status=2).err
    assert re.search(r"failure\.yaml:\d+: .* \(with --set duration=2s\)$", error)


def test_a_sweep_of_several_files_says_which_lacks_a_key(fairhose):
    error = fairhose(*SWEEP[:3], "--vary=workloads.flood.nothing.x=1", status=2).err
    assert f"{NOISY}: --vary workloads.flood.nothing.x=1: unknown key 'nothing'" in error


@pytest.mark.slow
def test_a_sweep_is_the_same_here_and_on_two_dask_workers(fairhose, tmp_path):
    fairhose(*SWEEP, "--processes=2", "--out", tmp_path / "here")
    here = rows(tmp_path / "here/sweep.csv", without="solve_ms")
    assert [row["interval"] for row in here if row["regime"] == "gnn"] == ["1s", "2s"] * 2
    assert len({row["throughput_mbps"] for row in here if row["regime"] == "gnn"}) == 4
    pytest.importorskip("distributed")
    (tmp_path / "cluster.py").write_text(ON_A_CLUSTER)
    on_loopback_alone(tmp_path / "cluster.py", *SWEEP, "--out", tmp_path / "there")
    assert rows(tmp_path / "there/sweep.csv", without="solve_ms") == here
