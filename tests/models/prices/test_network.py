"""The PyTorch Geometric network, its compiled twin, its training and its files."""

import numpy as np
import pytest
import torch

from fairhose.allocation.answer import OBJECTIVES
from fairhose.allocation.objectives import UTILITIES
from fairhose.allocation.problem import build_problem
from fairhose.allocation.residual import find_residual
from fairhose.allocation.rules import Pricing
from fairhose.allocation.solve import allocate
from fairhose.errors import InputError, UnavailableError
from fairhose.fabric.generate import mixed_sample, paper_sample
from fairhose.models.prices.evolution import log_error
from fairhose.models.prices.network import PriceNetwork
from fairhose.models.prices.rule import FORMAT, SHIPPED, LearnedRule, load_rule
from fairhose.models.prices.training import TrainingSettings, price_graph, train, unrolled_loss
from fairhose.models.weights import save_weights
from tests.models.loopback import on_loopback_alone

CROWDED = paper_sample("32_16_12", 0, 3.0)
PROBLEM = build_problem(CROWDED.topology, CROWDED.demands)


def shipped_network():
    network = PriceNetwork()
    network.load_state_dict({name: torch.tensor(t) for name, t in load_rule().tensors.items()})
    return network


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("routed", [False, True])
def test_the_compiled_rule_is_the_network(objective, routed):
    samples = (mixed_sample(seed, 2000) for seed in range(99))
    sample = next(s for s in samples if s.routes is not None) if routed else CROWDED
    problem = build_problem(sample.topology, sample.demands, sample.routes)
    utility = UTILITIES[objective](find_residual(problem))
    pricing = Pricing(utility, load_rule(), objective, earlier=None)
    graph = price_graph(problem, None, objective)
    for now in shipped_network()(graph, objective, 5):
        theirs = (now.prices / graph["link"].scale).numpy(force=True)
        assert pricing.prices / utility.scale == pytest.approx(theirs, rel=2e-3, abs=2e-3)
        pricing.advance(utility.respond(pricing.prices))


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_an_untrained_network_is_the_fixed_rule(objective):
    untrained = allocate(PROBLEM, objective, LearnedRule(PriceNetwork().tensors()), most_rounds=6)
    fixed = allocate(PROBLEM, objective, most_rounds=6)
    assert untrained.prices == pytest.approx(fixed.prices, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_shipped_weights_have_learned(objective):
    samples = [mixed_sample(seed, 2000) for seed in range(40)]
    residuals = [find_residual(build_problem(s.topology, s.demands, s.routes)) for s in samples]
    before, after = (
        np.mean([log_error(rule, objective, (c, None), 16) for c in residuals if c.paths.links])
        for rule in (LearnedRule(PriceNetwork().tensors()), load_rule())
    )
    assert after < before - 0.1


def test_training_is_seeded_and_moves_both_networks(tmp_path):
    for name in ("first", "again"):
        train(TrainingSettings(steps=2, most_pairs=500), tmp_path / name, print)
    first, again = (load_rule(tmp_path / name).tensors for name in ("first", "again"))
    assert all(np.array_equal(first[name], again[name]) for name in first)
    assert all(first[f"{objective}.layers.2.bias"][0] != 0 for objective in OBJECTIVES)


def test_finished_weights_are_replaced_only_when_training_ends(tmp_path, monkeypatch):
    def interrupt(line):
        if line.startswith("step 1"):
            raise KeyboardInterrupt

    monkeypatch.setattr("fairhose.models.prices.training._REPORT_EVERY", 1)
    plan, out = TrainingSettings(steps=2, most_pairs=500), tmp_path / "w.safetensors"
    out.write_bytes(SHIPPED.read_bytes())
    with pytest.raises(KeyboardInterrupt):
        train(plan, out, interrupt)
    assert out.read_bytes() == SHIPPED.read_bytes()
    assert load_rule(tmp_path / "w-unfinished.safetensors")
    train(plan, out, print)
    assert out.read_bytes() != SHIPPED.read_bytes()
    assert [*tmp_path.glob("w*")] == [out]


@pytest.mark.slow
def test_torchrun_learns_from_the_problems_of_both_processes(tmp_path):
    on_loopback_alone(
        *("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"),
        *("-m", "fairhose", "train", "allocator", "--steps=2", "--out", tmp_path / "two"),
    )
    train(TrainingSettings(steps=2), tmp_path / "one", print)
    one, two = (load_rule(tmp_path / name).tensors for name in ("one", "two"))
    assert not np.array_equal(one["fair.layers.2.weight"], two["fair.layers.2.weight"])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")
def test_training_on_a_gpu(tmp_path):
    train(TrainingSettings(steps=2, most_pairs=500, device="cuda"), tmp_path / "w", print)
    assert load_rule(tmp_path / "w").tensors["fair.layers.2.bias"][0] != 0


def test_every_tensor_of_a_step_follows_the_device():
    """The meta device computes nothing, but refuses tensors left on the CPU as a GPU does."""
    network = PriceNetwork().to("meta")
    for objective in OBJECTIVES:
        graph = price_graph(PROBLEM, None, objective).to("meta")
        unrolled_loss(network, graph, objective, 7).backward()
    assert {parameter.grad.device.type for parameter in network.parameters()} == {"meta"}


def test_a_missing_gpu_is_named(tmp_path):
    with pytest.raises(UnavailableError, match="torch sees no cuda:99"):
        train(TrainingSettings(device="cuda:99"), tmp_path / "w", print)


def test_other_files_are_not_taken_for_weights(tmp_path):
    tensors, path = load_rule().tensors, tmp_path / "w"
    save_weights(path, tensors, "fairhose-prices/99")
    with pytest.raises(InputError, match="its format is 'fairhose-prices/99'"):
        load_rule(path)
    save_weights(path, tensors | {"fair.layers.0.weight": np.zeros((3, 3), np.float32)}, FORMAT)
    with pytest.raises(InputError, match=r"'fair\.layers\.0\.weight' is missing, extra or missh"):
        load_rule(path)
    path.write_bytes(SHIPPED.read_bytes()[:-100])
    with pytest.raises(InputError, match="not a readable safetensors file"):
        load_rule(path)
