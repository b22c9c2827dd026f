"""Training data and the training loop: learning, resuming, and torchrun."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from fairhose.errors import InputError, UnavailableError
from fairhose.models.delay import shards, training_loop
from fairhose.models.delay.objective import prepare, training_error
from fairhose.models.delay.predictor import DelayModel
from fairhose.models.delay.queuenet import QueueNet
from fairhose.models.delay.storage import load_parameters
from fairhose.models.delay.training import WEIGHTS_FORMAT, held_out_errors, train_default
from fairhose.models.delay.training_loop import TrainingRun
from tests.models.loopback import on_loopback_alone


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    shards.ensure_shards(folder, "train", 2, processes=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(shards.RUN_LENGTH, "held-out", 0.5)
        shards.ensure_shards(folder, "held-out", 1)
    return folder


@pytest.fixture
def run(data, tmp_path):
    shutil.copytree(data, tmp_path / "data")
    return TrainingRun(tmp_path, shards=2, held_out_shards=1, steps=30)


def test_a_shard_depends_on_its_name_alone(data):
    first, second = (path.read_bytes() for path in sorted(data.glob("train-*")))
    assert first != second
    assert second == shards.encode_shard(("train", 1))


@pytest.mark.slow
def test_training_learns_and_resumes_exactly(run, monkeypatch):
    unbroken, resumed = run.folder / "unbroken", run.folder / "resumed"
    train_default(run, unbroken)
    trained, held_out = QueueNet(), [shards.load_shard(next(run.folder.glob("data/held-out-*")))]
    load_parameters(trained, unbroken, WEIGHTS_FORMAT)
    before, after = (
        held_out_errors(m, held_out)["challenge"].mean() for m in (QueueNet(), trained)
    )
    assert after < 0.8 * before

    def interrupt(line):
        if "step 2 of" in line:
            raise KeyboardInterrupt

    (run.folder / "default.checkpoint").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(training_loop, "_REPORT_EVERY_S", 0)
        with pytest.raises(KeyboardInterrupt):
            train_default(replace(run, report=interrupt), resumed)
    with pytest.raises(InputError, match=r"belongs to a run with .*steps=30"):
        train_default(replace(run, steps=31), resumed)
    said = []
    train_default(replace(run, report=said.append), resumed)
    assert "resuming after step 2" in said[0]
    for name, values in load_file(unbroken).items():
        np.testing.assert_array_equal(load_file(resumed)[name], values)


@pytest.mark.slow
def test_two_processes_share_their_gradients(run):
    """They take one shard each, so the step's momentum points along the sum over both."""
    on_loopback_alone(
        *("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"),
        *("-m", "fairhose", "train", "delay", "--out", run.folder),
        *("--shards=2", "--held-out=1", "--steps=1"),
    )
    DelayModel(run.folder / "default.safetensors")
    torch.manual_seed(run.seed)
    model = QueueNet()
    for path in run.folder.glob("data/train-*"):
        training_error(model, prepare(shards.load_shard(path))).backward()
    index = [name for name, _ in model.named_parameters()].index("queue_wait.weight")
    momentum = load_file(run.folder / "default.checkpoint")[f"{index}/mean"]
    summed = model.queue_wait.weight.grad.numpy()
    assert momentum / np.linalg.norm(momentum) == pytest.approx(
        summed / np.linalg.norm(summed), abs=1e-5
    )


def test_a_file_that_takes_the_checkpoints_place_is_kept(run, monkeypatch):
    checkpoint = run.folder / "default.checkpoint"
    monkeypatch.setattr(training_loop, "_REPORT_EVERY_S", 0)

    def take_its_place(line):
        if "step 1 of" in line:
            checkpoint.write_text("mine")

    train_default(replace(run, steps=2, report=take_its_place), run.folder / "weights")
    assert checkpoint.read_bytes() == b"mine"
    assert DelayModel(run.folder / "weights")


def test_bad_devices_and_damaged_shards_are_refused(run):
    with pytest.raises(InputError, match="unknown device"):
        train_default(replace(run, device="gpu"), run.folder / "weights")
    with pytest.raises(UnavailableError, match="sees no cuda:99"):
        train_default(replace(run, device="cuda:99"), run.folder / "weights")
    next(run.folder.glob("data/held-out-*")).write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        train_default(run, run.folder / "weights")
