"""The gPerfIsol paper's graph, model and experiment."""

import numpy as np
import pytest
import torch

from fairhose.allocation.lp import solve_lp
from fairhose.allocation.problem import build_problem
from fairhose.fabric.generate import paper_sample
from fairhose.models.gperfisol.graph import data_centre_graph
from fairhose.models.gperfisol.network import SHIPPED, load_network
from fairhose.models.gperfisol.training import Example, ExperimentSettings, experiment, score, split
from tests.allocation.oracle import assert_promises

UNSEEN = paper_sample("288_16_50", 3)
PROBLEM = build_problem(UNSEEN.topology, UNSEEN.demands)


def test_the_graph_and_the_split_have_the_papers_sizes():
    assert data_centre_graph(PROBLEM).num_nodes == 4982
    assert [len(part) for part in split(list(range(151)))] == [105, 22, 24]


def test_the_shipped_model_beats_always_admitting():
    served = solve_lp(PROBLEM, "highs-ds")[0] / PROBLEM.demand
    figures = score(SHIPPED, [Example(PROBLEM, served)])
    assert figures["accuracy"] > figures["precision of always admitting"] + 0.03
    assert figures["worst overload, admission head"] > 0


def test_nan_weights_still_keep_the_promises():
    network, sample = load_network(), paper_sample("32_4_6", 0, 3.0)
    with torch.no_grad():
        network.pair.weight.fill_(np.nan)
    answer = network.allocate(build_problem(sample.topology, sample.demands), "fair", None, 1)
    assert_promises(sample, answer.rate)


def test_the_experiment_learns_and_keeps_its_labels(tmp_path):
    lines = []
    plan = ExperimentSettings("16_16_6", graphs=8, engine="highs-ds", epochs=6)
    figures = experiment(plan, tmp_path / "labels", tmp_path / "w", lines.append)
    losses = [float(line.split()[-1]) for line in lines]
    assert min(losses[1:]) < losses[0]
    assert figures["throughput after repair"] > 0.9
    assert len(list((tmp_path / "labels").iterdir())) == 8


def test_an_interrupted_experiment_leaves_the_finished_weights(tmp_path):
    def interrupt(line):
        if line.startswith("epoch 1"):
            raise KeyboardInterrupt

    (tmp_path / "w").write_bytes(SHIPPED.read_bytes())
    plan = ExperimentSettings("16_4_4", graphs=6, engine="highs-ds", epochs=2)
    with pytest.raises(KeyboardInterrupt):
        experiment(plan, tmp_path / "labels", tmp_path / "w", interrupt)
    assert (tmp_path / "w").read_bytes() == SHIPPED.read_bytes()
    assert load_network(tmp_path / "w-unfinished")
