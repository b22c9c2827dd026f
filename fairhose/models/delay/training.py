"""Trains the default model on the product's own simulations."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fairhose.models.delay import objective
from fairhose.models.delay.predictor import WEIGHTS_FORMAT
from fairhose.models.delay.queuenet import ModelInput, QueueNet
from fairhose.models.delay.random_networks import FAMILIES
from fairhose.models.delay.shards import Shard, load_shard
from fairhose.models.delay.storage import encode_parameters
from fairhose.models.delay.training_loop import TrainingRun, check_checkpoint, fit, gather_data
from fairhose.models.soap import Soap
from fairhose.models.torchrun import process_group
from fairhose.models.weights import trained_weights
from fairhose.queueing.network import Floats

_PEAK_RATE = 2.5e-3
_WEIGHT_DECAY = 0.02
_WARM_UP_STEPS = 100
_LEAST_DELIVERED = 100  # fewer packets make a label too noisy to score against


def train_default(run: TrainingRun, out: Path) -> None:
    results = trained_weights("train delay", out, WEIGHTS_FORMAT)
    with process_group(run.device) as process:
        check_checkpoint(run, process)
        paths, held_out_paths = gather_data(run, process)
        held_out = [load_shard(path) for path in held_out_paths]
        torch.manual_seed(run.seed)
        model = QueueNet().to(process.device)

        @cache
        def prepared(index: int) -> objective.PreparedShard:
            return objective.prepare(load_shard(paths[index]))

        def error_of(shared: nn.Module, index: int) -> Tensor:
            return objective.training_error(shared, prepared(index))

        def score() -> str:
            return ", ".join(
                f"{family} {np.mean(errors):.2%} (median {np.median(errors):.2%})"
                for family, errors in held_out_errors(model, held_out).items()
            )

        fit(
            model,
            Soap(model.parameters(), _PEAK_RATE, _WEIGHT_DECAY),
            run,
            process,
            items=len(paths),
            error_of=error_of,
            rate_at=lambda step: (
                _PEAK_RATE * min((step + 1) / _WARM_UP_STEPS, 1 - step / run.steps)
            ),
            score=score,
            max_gradient=0.3,
        )
        if process.is_first:
            notes = {"shards": run.shards, "steps": run.steps, "seed": run.seed}
            weights = encode_parameters(model, WEIGHTS_FORMAT, **notes, held_out=score())
            results.save({out.name: weights})
            run.report(f"wrote {out}")


def held_out_errors(model: QueueNet, shards: list[Shard]) -> dict[str, Floats]:
    """Relative errors of the flows with a steady label, by family, from the nominal rates."""
    errors, families = [], []
    for shard in shards:
        labels, problem = shard.labels, ModelInput.of(shard.network, shard.flows)
        with torch.no_grad():
            predicted = model(problem, labels.delay_cap_s).delay.cpu().numpy()
        simulated = labels.delay_s / problem.unit_s
        scored = objective.steady(problem, labels)[1] & (labels.delivered >= _LEAST_DELIVERED)
        scale = simulated + objective.allowance(problem)
        errors.append((abs(predicted - simulated) / scale)[scored])
        families.append(labels.family[scored])
    error, family = np.concatenate(errors), np.concatenate(families)
    return {name: error[family == i] for i, name in enumerate(FAMILIES) if i in family}
