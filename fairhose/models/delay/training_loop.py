"""The resumable training loop of both delay models, alone or under torchrun."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fairhose.errors import InputError, UnavailableError
from fairhose.models.delay.shards import ensure_shards
from fairhose.models.delay.storage import resume, save_checkpoint, steps_taken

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


@dataclass(frozen=True)
class Member:
    """This process among those that torchrun started."""

    rank: int
    size: int
    device: torch.device

    @property
    def leads(self) -> bool:
        return self.rank == 0


@contextmanager
def joining(device_name: str) -> Iterator[Member]:
    """Joins torchrun's group if there is one. Plain `cuda` is this process's own GPU."""
    kind, _, index = device_name.partition(":")
    if kind not in ("cpu", "cuda") or not (index == "" or (kind == "cuda" and index.isdecimal())):
        raise InputError(f"unknown device {device_name!r}: expected cpu, cuda or cuda:N")
    device = torch.device("cpu")
    if kind == "cuda":
        device = torch.device(kind, int(index or os.environ.get("LOCAL_RANK", "0")))
        if device.index >= torch.cuda.device_count():
            raise UnavailableError(f"torch sees no {device}; check the driver and torch's build")
        torch.cuda.set_device(device)
    torch.set_num_threads(1)
    if not dist.is_torchelastic_launched():
        yield Member(0, 1, device)
        return
    # The others wait while the first process simulates the data.
    dist.init_process_group("nccl" if kind == "cuda" else "gloo", timeout=timedelta(days=1))
    try:
        yield Member(dist.get_rank(), dist.get_world_size(), device)
    finally:
        dist.destroy_process_group()


def check_checkpoints(run: TrainingRun, member: Member, names: Iterable[str]) -> None:
    """Refuses, before any work, a file that `fit` could not resume from."""
    for name in names:
        steps_taken(*_checkpoint(run, member, name))


def _checkpoint(run: TrainingRun, member: Member, name: str) -> tuple[Path, str]:
    settings = f"shards={run.shards} steps={run.steps} seed={run.seed} processes={member.size}"
    return run.folder / f"{name}.checkpoint", settings


def gather_data(run: TrainingRun, member: Member) -> tuple[list[Path], list[Path]]:
    """The training and the held-out shards. All processes must see the same folder."""

    def ensure(split: str, count: int) -> list[Path]:
        return ensure_shards(
            run.folder / "data",
            split,
            count,
            processes=run.processes,
            scheduler=run.scheduler,
            report=run.report,
        )

    wanted = (("train", run.shards), ("held-out", run.held_out_shards))
    if member.leads:
        for split in wanted:
            ensure(*split)
    if member.size > 1:
        dist.barrier()
    return ensure(*wanted[0]), ensure(*wanted[1])


def fit(
    name: str,
    model: nn.Module,
    optimiser: torch.optim.Optimizer,
    run: TrainingRun,
    member: Member,
    *,
    items: int,
    batch: int,
    error_of: Callable[[nn.Module, list[int]], Tensor],
    rate_at: Callable[[int], float],
    score: Callable[[], str],
    max_gradient: float = np.inf,
) -> None:
    """Takes `run.steps` steps, each on `batch` of the items in every process.

    The order of items depends only on the seed and the step, so a resumed run repeats exactly
    what an unbroken one would have done.
    """
    checkpoint, settings = _checkpoint(run, member, name)
    first = resume(checkpoint, model, optimiser, settings)
    if first and member.leads:
        run.report(f"{name}: resuming after step {first:,}")
    shared = DistributedDataParallel(model) if member.size > 1 else model
    epoch, order = -1, np.arange(items)
    began = reported = time.monotonic()
    errors = []
    for step in range(first, run.steps):
        chosen = []
        start = (step * member.size + member.rank) * batch
        for position in range(start, start + batch):
            if position // items != epoch:
                epoch = position // items
                order = np.random.default_rng([run.seed, epoch]).permutation(items)
            chosen.append(int(order[position % items]))
        for group in optimiser.param_groups:
            group["lr"] = rate_at(step)
        error = error_of(shared, chosen)
        optimiser.zero_grad()
        error.backward()
        nn.utils.clip_grad_norm_(model.parameters(), max_gradient, error_if_nonfinite=True)
        optimiser.step()
        errors.append(error.item())

        done, now = step + 1, time.monotonic()
        if member.leads and (done == run.steps or now - reported >= _REPORT_EVERY_S):
            try:
                save_checkpoint(checkpoint, model, optimiser, done, settings)
            except InputError as clash:
                run.report(f"{name}: going on without a checkpoint: {clash}")
            left_min = (now - began) / (done - first) * (run.steps - done) / 60
            run.report(
                f"{name}: step {done:,} of {run.steps:,}, {left_min:.0f} min left; "
                f"training error {np.mean(errors):.4f}; held out: {score()}"
            )
            reported, errors = time.monotonic(), []
