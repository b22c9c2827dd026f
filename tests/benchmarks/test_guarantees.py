import numpy as np
import pytest

from fairhose.benchmarks import guarantees
from fairhose.simulator.comparison import runs
from fairhose.simulator.comparison.summary import figures_of
from tests import public_data
from tests.simulator.scenes import TRACE


@pytest.mark.parametrize(
    "workload",
    ["noisy neighbours", pytest.param("facebook", marks=public_data.needs("facebook-pods"))],
)
def test_guarantees_hold_at_a_sixth_of_a_data_centre(workload):
    scenario = (
        guarantees.replay(TRACE, 60, 4)
        if workload == "facebook"
        else guarantees.noisy_neighbours(60, 4)
    )
    none, default, _ = figures_of([*runs.compared(scenario, ("none", "gnn", "oracle"))])
    assert none.shortfall_share > 0.1
    assert default.shortfall_share <= 0.01
    assert default.of_oracle >= 0.9


@pytest.mark.parametrize(("nodes", "leaves"), [(2, 2), (5, 2), (23, 2), (8, 4), (288, 2)])
def test_a_trace_of_any_size_is_replayed(tmp_path, nodes, leaves):
    ring = np.roll(np.eye(nodes), 1, axis=1).ravel()
    np.savetxt(tmp_path / "trace", [ring, ring], fmt="%d")
    scenario = guarantees.replay(tmp_path / "trace", 8, leaves)
    senders = sum(len(each.keys) for each in scenario.workloads if each.trace is not None)
    assert senders % nodes == 0
    assert 144 * leaves - max(nodes, 4 * leaves) < senders <= 144 * leaves


def test_it_runs_on_a_trace_of_five_nodes(fairhose, tmp_path):
    np.savetxt(trace := tmp_path / "trace", np.random.default_rng(0).gamma(6, 1, (400, 25)))
    printed = fairhose("bench", "guarantees", "--trace", trace, "--seconds=8", "--leaves=2").out
    assert "oracle" in printed.partition("replay, ")[2]


@pytest.mark.parametrize(
    ("options", "lines", "message"),
    [
        ((), np.eye(400, 4), " has no traffic in its second half"),
        (("--leaves=2",), np.ones((1, 289**2)), ": its 289 nodes need a VM each"),
    ],
)
def test_a_trace_is_refused_in_its_own_terms(fairhose, tmp_path, options, lines, message):
    np.savetxt(trace := tmp_path / "trace", lines, fmt="%d")
    command = "guarantees", *options, "--trace"
    assert f"{trace}{message}" in fairhose("bench", *command, trace, status=2).err
