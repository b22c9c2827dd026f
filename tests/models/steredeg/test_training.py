"""Training Steredeg's ensemble: learning, resuming, torchrun and a GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from fairhose.errors import InputError, UnavailableError
from fairhose.models.steredeg import batches, learner, training
from fairhose.models.steredeg.graph import SteredegGraph
from fairhose.models.steredeg.network import ENSEMBLES, Steredeg
from fairhose.models.steredeg.predictor import SteredegModel
from fairhose.models.steredeg.training import SteredegRun, train_steredeg
from tests.models.loopback import on_loopback_alone

GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "HELD_OUT_PACKETS_PER_FLOW", 300)
    return SteredegRun(tmp_path / "new", "small", "soap", 1, 1, 1, device="cpu", processes=1)


def trained(run, **changes):
    said = []
    train_steredeg(replace(run, report=said.append, **changes), run.folder / "weights")
    return said


def test_training_writes_weights_that_load(run):
    said = trained(run)
    assert len(SteredegModel(run.folder / "weights").members) == 4
    assert "11,465,185" in said[0]
    assert "1 samples" in said[-2]


@pytest.mark.parametrize(("loss", "expected"), [("mape", 0.25), ("mse", 0.5)])
def test_the_loss_is_on_the_logarithm_and_skips_unlabelled_rows(loss, expected):
    delay_s = torch.tensor([2.0, torch.nan, 1.0]).expm1()
    error = learner.training_error(loss, torch.tensor([1.0, 9.0, 1.0]), delay_s)
    assert error.item() == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=GPU)])
def test_training_learns(run, device):
    trained(run, steps=40, device=device)
    batch = batches.held_out_batch(2, 1, None)
    graph, delay_s = SteredegGraph.of(batch.graph), torch.tensor(batch.delay_s).float()
    for number, after in enumerate(SteredegModel(run.folder / "weights").members):
        torch.manual_seed(number)
        untrained, learned = (
            learner.training_error(model.shape.loss, model(graph)[graph.row_of_flow], delay_s)
            for model in (Steredeg(after.shape), after)
        )
        assert learned < 0.9 * untrained


@pytest.mark.slow
@pytest.mark.parametrize("optimiser", ["soap", "adam"])
def test_a_run_stopped_between_two_checkpoints_resumes_exactly(run, monkeypatch, optimiser):
    run = replace(run, optimiser=optimiser, steps=12)
    unbroken = replace(run, folder=run.folder / "unbroken")
    trained(unbroken)
    save = training.save_checkpoint

    def save_until_stopped(path, model, optimiser, step, settings):
        if step == 6 and path.name == "steredeg-small-2.checkpoint":
            raise KeyboardInterrupt
        save(path, model, optimiser, step, settings)

    with monkeypatch.context() as patch:
        patch.setattr(training, "save_checkpoint", save_until_stopped)
        with pytest.raises(KeyboardInterrupt):
            trained(run)
    with pytest.raises(InputError, match=r"belongs to a run with .*batch=1"):
        trained(run, batch=2)
    assert "resuming after step 5" in trained(run)
    resumed = load_file(run.folder / "weights")
    for name, values in load_file(unbroken.folder / "weights").items():
        np.testing.assert_array_equal(resumed[name], values)


@pytest.mark.slow
def test_two_processes_share_their_gradients(run):
    """They take one batch each, so the step's momentum points along the sum over both."""
    on_loopback_alone(
        *("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"),
        *("-m", "fairhose", "train", "steredeg", "--out", run.folder, "--size=small"),
        *("--steps=1", "--batch=1", "--held-out=1", "--processes=1", "--device=cpu"),
    )
    torch.manual_seed(0)
    model = Steredeg(ENSEMBLES["small"][0])
    for batch in batches.training_batches(0, range(2), 1, 1, None):
        graph, delay_s = SteredegGraph.of(batch.graph), torch.tensor(batch.delay_s).float()
        learner.training_error("mape", model(graph)[graph.row_of_flow], delay_s).backward()
    index = [name for name, _ in model.named_parameters()].index("last.weight")
    momentum = load_file(run.folder / "steredeg-small-0.checkpoint")[f"{index}/mean"]
    summed = model.last.weight.grad.numpy()
    assert momentum / np.linalg.norm(momentum) == pytest.approx(
        summed / np.linalg.norm(summed), abs=1e-5
    )


def test_a_run_that_diverges_saves_nothing(run, monkeypatch):
    monkeypatch.setitem(learner.RATES, "soap", lambda progress, width: np.inf)
    with pytest.raises(UnavailableError, match="diverged"):
        trained(run)
    assert not list(run.folder.iterdir())


@pytest.mark.parametrize("option", ["size", "optimiser", "device"])
def test_unknown_names_are_refused(run, option):
    with pytest.raises(InputError, match=f"unknown {option} 'best'"):
        trained(run, **{option: "best"})
