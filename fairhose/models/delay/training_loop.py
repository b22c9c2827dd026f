"""The resumable training loop of the default delay model, alone or under torchrun."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fairhose.errors import InputError
from fairhose.models.delay.shards import ensure_shards
from fairhose.models.delay.storage import resume, save_checkpoint, steps_taken
from fairhose.models.torchrun import TrainingProcess

_NAME = "default"
_REPORT_EVERY_S = 30.0


@dataclass(frozen=True)
class TrainingRun:
    """Where and how a training command works. The folder holds its data and checkpoints."""

    folder: Path
    shards: int
    held_out_shards: int
    steps: int
    seed: int = 0
    device: str = "cpu"
    processes: int | None = None  # these two say where data is simulated
    scheduler: str | None = None
    report: Callable[[str], None] = lambda line: None


def check_checkpoint(run: TrainingRun, process: TrainingProcess) -> None:
    """Refuses, before any work, a file that `fit` could not resume from."""
    steps_taken(*_checkpoint(run, process))


def _checkpoint(run: TrainingRun, process: TrainingProcess) -> tuple[Path, str]:
    processes = process.world_size
    settings = f"shards={run.shards} steps={run.steps} seed={run.seed} processes={processes}"
    return run.folder / f"{_NAME}.checkpoint", settings


def gather_data(run: TrainingRun, process: TrainingProcess) -> tuple[list[Path], list[Path]]:
    """The training and the held-out shards. All processes must see the same folder."""
    folder = run.folder / "data"
    ensure = partial(
        ensure_shards, folder, processes=run.processes, scheduler=run.scheduler, report=run.report
    )
    if process.is_first:
        ensure("train", run.shards)
        ensure("held-out", run.held_out_shards)
    if process.world_size > 1:
        dist.barrier()
    return ensure("train", run.shards), ensure("held-out", run.held_out_shards)


def fit(
    model: nn.Module,
    optimiser: torch.optim.Optimizer,
    run: TrainingRun,
    process: TrainingProcess,
    *,
    items: int,
    error_of: Callable[[nn.Module, int], Tensor],
    rate_at: Callable[[int], float],
    score: Callable[[], str],
    max_gradient: float,
) -> None:
    """Takes `run.steps` steps, each on one of the items in every process.

    The order of items depends only on the seed and the step, so a resumed run repeats exactly
    what an unbroken one would have done.
    """
    checkpoint, settings = _checkpoint(run, process)
    first = resume(checkpoint, model, optimiser, settings)
    if first and process.is_first:
        run.report(f"{_NAME}: resuming after step {first:,}")
    shared = DistributedDataParallel(model) if process.world_size > 1 else model
    epoch, order = -1, np.arange(items)
    began = reported = time.monotonic()
    errors = []
    for step in range(first, run.steps):
        position = step * process.world_size + process.rank
        if position // items != epoch:
            epoch = position // items
            order = np.random.default_rng([run.seed, epoch]).permutation(items)
        for group in optimiser.param_groups:
            group["lr"] = rate_at(step)
        error = error_of(shared, int(order[position % items]))
        optimiser.zero_grad()
        error.backward()
        nn.utils.clip_grad_norm_(model.parameters(), max_gradient, error_if_nonfinite=True)
        optimiser.step()
        errors.append(error.item())

        done, now = step + 1, time.monotonic()
        if process.is_first and (done == run.steps or now - reported >= _REPORT_EVERY_S):
            try:
                save_checkpoint(checkpoint, model, optimiser, done, settings)
            except InputError as clash:
                run.report(f"{_NAME}: going on without a checkpoint: {clash}")
            left_min = (now - began) / (done - first) * (run.steps - done) / 60
            run.report(
                f"{_NAME}: step {done:,} of {run.steps:,}, {left_min:.0f} min left; "
                f"training error {np.mean(errors):.4f}; held out: {score()}"
            )
            reported, errors = time.monotonic(), []
