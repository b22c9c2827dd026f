"""Trains Steredeg's ensemble: its four networks learn side by side from the same batches."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fairhose.errors import InputError, UnavailableError
from fairhose.models.delay.storage import save_checkpoint, steps_taken
from fairhose.models.steredeg.batches import Batch, held_out_batch, training_batches
from fairhose.models.steredeg.graph import SteredegGraph
from fairhose.models.steredeg.learner import RATES, Learner
from fairhose.models.steredeg.network import ENSEMBLES, describe, harmonic_mean, member_delays
from fairhose.models.steredeg.predictor import WEIGHTS_FORMAT
from fairhose.models.torchrun import TrainingProcess, process_group
from fairhose.models.weights import encode_weights, trained_weights

# A run reports, and saves its checkpoints, at each tenth of its steps and at least this often.
_REPORT_EVERY_S = 120.0


@dataclass(frozen=True)
class SteredegRun:
    """The folder holds the checkpoints. Without a `device`, a GPU is used if torch sees one."""

    folder: Path
    size: str
    optimiser: str
    steps: int
    batch: int  # networks in a step of one process
    held_out: int  # networks
    seed: int = 0
    device: str | None = None
    processes: int | None = None  # these two say where networks are drawn and labelled
    scheduler: str | None = None
    report: Callable[[str], None] = lambda line: None


def train_steredeg(run: SteredegRun, out: Path) -> None:
    for what, name, known in (("size", run.size, ENSEMBLES), ("optimiser", run.optimiser, RATES)):
        if name not in known:
            raise InputError(f"unknown {what} {name!r}: expected one of {', '.join(known)}")
    results = trained_weights("train steredeg", out, WEIGHTS_FORMAT)
    with process_group(run.device or ("cuda" if torch.cuda.is_available() else "cpu")) as process:
        learners = _learners(run, process)
        if process.is_first:
            run.report(describe(run.size))
        _fit(learners, run, process)
        if process.is_first:
            state = nn.ModuleList(learner.model for learner in learners).state_dict()
            halves = {name: value.half().cpu().numpy() for name, value in state.items()}
            notes = {"size": run.size, "settings": _settings(run, process)}
            results.save({out.name: encode_weights(halves, WEIGHTS_FORMAT, **notes)})
            run.report(f"wrote {out}")


def _settings(run: SteredegRun, process: TrainingProcess) -> str:
    return (
        f"optimiser={run.optimiser} steps={run.steps} batch={run.batch} seed={run.seed} "
        f"processes={process.world_size}"
    )


def _learners(run: SteredegRun, process: TrainingProcess) -> list[Learner]:
    shapes, settings = ENSEMBLES[run.size], _settings(run, process)
    paths = [run.folder / f"steredeg-{run.size}-{n}.checkpoint" for n in range(len(shapes))]
    for path in paths:
        steps_taken(path, settings)  # refuses a stranger's file before any work
    learners = []
    for number, (shape, path) in enumerate(zip(shapes, paths, strict=True)):
        torch.manual_seed(run.seed * len(shapes) + number)
        learners.append(Learner(shape, run.optimiser, process, path, settings))
    return learners


def _fit(learners: list[Learner], run: SteredegRun, process: TrainingProcess) -> None:
    """A run that was stopped between two checkpoints resumes with some networks ahead."""
    first, world = min(learner.steps_taken for learner in learners), process.world_size
    if first and process.is_first:
        run.report(f"resuming after step {first:,}")
    if first == run.steps:
        return
    held_out = None
    if process.is_first:
        run.folder.mkdir(parents=True, exist_ok=True)
        run.report(f"simulating {run.held_out} held-out networks; training on {process.device}")
        held_out = held_out_batch(run.held_out, run.processes, run.scheduler)
    numbers = range(first * world + process.rank, run.steps * world, world)
    batches = training_batches(run.seed, numbers, run.batch, run.processes, run.scheduler)
    began = reported = time.monotonic()
    with closing(batches):
        for step, (graph, delay_s) in enumerate(_on_device(batches, process.device), first):
            due = [learner for learner in learners if learner.steps_taken == step]
            for learner in due:
                learner.start_step(graph, delay_s, (step + 0.5) / run.steps)
            for learner in due:
                learner.end_step()

            done, now = step + 1, time.monotonic()
            new_tenth = done * 10 // run.steps > step * 10 // run.steps
            if held_out and (new_tenth or now - reported >= _REPORT_EVERY_S):
                _save(learners, run, process)
                left_min = (now - began) / (done - first) * (run.steps - done) / 60
                run.report(
                    f"step {done:,} of {run.steps:,}, {done * run.batch * world:,} samples, "
                    f"{left_min:.0f} min left; held out: {_scores(learners, held_out, process)}"
                )
                reported = time.monotonic()


def _on_device(
    batches: Iterable[Batch], device: torch.device
) -> Iterable[tuple[SteredegGraph, torch.Tensor]]:
    """Yields the same tensors each time, refilled, as a recorded step reads fixed addresses."""
    graph = None
    for batch in batches:
        if graph is None:
            graph = SteredegGraph.of(batch.graph, device)
            delay_s = torch.empty(len(batch.delay_s), device=device)
        for name, array in batch.graph.items():
            if name != "walkers":
                getattr(graph, name).copy_(torch.from_numpy(array))
        yield graph, delay_s.copy_(torch.from_numpy(batch.delay_s))


def _save(learners: list[Learner], run: SteredegRun, process: TrainingProcess) -> None:
    if not all(p.isfinite().all() for learner in learners for p in learner.model.parameters()):
        raise UnavailableError("the training diverged; try another --seed or a larger --batch")
    settings = _settings(run, process)
    for each in learners:
        try:
            save_checkpoint(each.checkpoint, each.model, each.optimiser, each.steps_taken, settings)
        except InputError as clash:
            run.report(f"going on without a checkpoint: {clash}")


def _scores(learners: list[Learner], held_out: Batch, process: TrainingProcess) -> str:
    graph = SteredegGraph.of(held_out.graph, process.device)
    delays = member_delays((learner.model for learner in learners), graph).cpu()
    together, *alone = (
        np.nanmean(abs(delay.numpy() / held_out.delay_s - 1))
        for delay in (harmonic_mean(delays), *delays)
    )
    return f"MAPE {together:.2%}, and alone {', '.join(f'{error:.2%}' for error in alone)}"
