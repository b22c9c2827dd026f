"""Trains Steredeg's ensemble as the paper does, on the product's own simulations."""

from collections.abc import Iterator
from dataclasses import fields
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, HeteroData

from fairhose.errors import InputError
from fairhose.models.delay.random_networks import CHALLENGE_CAP, FAMILIES
from fairhose.models.delay.shards import Shard, load_shard
from fairhose.models.delay.storage import encode_parameters
from fairhose.models.delay.training_loop import TrainingRun, check_checkpoints, fit, gather_data
from fairhose.models.steredeg.graph import WEIGHTS_FORMAT, bipartite
from fairhose.models.steredeg.network import ENSEMBLES, SERVICE_KINDS, Steredeg, describe
from fairhose.models.torchrun import process_group
from fairhose.models.weights import trained_weights
from fairhose.queueing.network import Flows, Ints, Network, Scheduler
from fairhose.queueing.sample import Sample

# The paper's two schedulers, in its ticks of 128 samples: length, base rate and highest rate.
_PHASES = ((500_000 / 128, 1e-8, 1e-3), (250_000 / 128, 1e-10, 1e-4))
_TICKS_UP, _TICKS_DOWN, _DECAY = 10, 800, 0.999
# Samples in a batch, a factor on the paper's rate, and the longest gradient. A short run of a
# narrow network needs more and larger steps.
_STEP_SETTINGS = {"paper": (8, 1.0, np.inf), "small": (1, 6.0, 1.0)}


def cyclic_rate(progress: float) -> float:
    """The paper's learning rate, with its 750,000 samples stretched over progress 0 to 1."""
    tick = progress * (_PHASES[0][0] + _PHASES[1][0])
    second = tick >= _PHASES[0][0]
    _, base, highest = _PHASES[second]
    tick -= second * _PHASES[0][0]
    place = tick % (_TICKS_UP + _TICKS_DOWN)
    height = min(place / _TICKS_UP, 1 - (place - _TICKS_UP) / _TICKS_DOWN)
    return base + (highest - base) * height * _DECAY**tick


def train_steredeg(run: TrainingRun, out: Path, size: str) -> None:
    if size not in ENSEMBLES:
        raise InputError(f"unknown size {size!r}: expected {' or '.join(ENSEMBLES)}")
    batch, rate_factor, max_gradient = _STEP_SETTINGS[size]
    results = trained_weights("train steredeg", out, WEIGHTS_FORMAT)
    names = [f"steredeg-{size}-{number}" for number in range(len(ENSEMBLES[size]))]
    with process_group(run.device) as process:
        check_checkpoints(run, process, names)
        if process.is_first:
            run.report(describe(size))
        graphs, held_out = (
            [graph for path in paths for graph in _graphs(load_shard(path))]
            for paths in gather_data(run, process)
        )
        check = Batch.from_data_list(held_out).to(process.device)

        def error_of(loss: str, model: nn.Module, chosen: list[int]) -> Tensor:
            joined = Batch.from_data_list([graphs[i] for i in chosen]).to(process.device)
            predicted, label = _labelled(model, joined)
            miss = predicted - label.log1p()
            return (miss.abs() / label.log1p() if loss == "mape" else miss.square()).mean()

        @torch.no_grad()
        def score(model: nn.Module) -> str:
            predicted, label = _labelled(model, check)
            return f"MAPE {(predicted.expm1() / label - 1).abs().mean():.1%}"

        members = nn.ModuleList()
        for number, shape in enumerate(ENSEMBLES[size]):
            torch.manual_seed(run.seed * len(ENSEMBLES[size]) + number)
            model = Steredeg(shape).to(process.device)
            fit(
                names[number],
                model,
                torch.optim.Adam(model.parameters()),
                run,
                process,
                items=len(graphs),
                batch=batch,
                error_of=partial(error_of, shape.loss),
                rate_at=lambda step: rate_factor * cyclic_rate(step / run.steps),
                score=partial(score, model),
                max_gradient=max_gradient,
            )
            members.append(model)
        if process.is_first:
            notes = {"size": size, "shards": run.shards, "steps": run.steps, "seed": run.seed}
            results.save({out.name: encode_parameters(members, WEIGHTS_FORMAT, **notes)})
            run.report(f"wrote {out}")


def _labelled(model: nn.Module, batch: HeteroData) -> tuple[Tensor, Tensor]:
    label = batch["path"].delay
    return model(batch)[label.isfinite()], label[label.isfinite()]


def _graphs(shard: Shard) -> Iterator[HeteroData]:
    """The shard's networks that are like the 2020 challenge's."""
    labels = shard.labels
    for scenario in np.unique(labels.scenario[labels.family == list(FAMILIES).index("challenge")]):
        chosen = np.flatnonzero(labels.scenario == scenario)
        network, flows, links = _alone(shard, chosen)
        if (network.scheduler == Scheduler.FIFO).any():
            continue
        ends = labels.link_ends[links]
        nodes = [str(node) for node in range(ends.max() + 1)]
        graph = bipartite(Sample("", nodes, ends, network, flows, CHALLENGE_CAP))
        graph["path"].delay = torch.tensor(labels.delay_s[chosen], dtype=torch.float32)
        yield graph


def _alone(shard: Shard, chosen: Ints) -> tuple[Network, Flows, Ints]:
    """Consecutive flows on the links that they use, and those links' numbers."""
    flows = shard.flows
    starts = flows.path_start[chosen[0] : chosen[-1] + 2]
    links, hops = np.unique(flows.path_links[starts[0] : starts[-1]], return_inverse=True)
    columns = {field.name: getattr(shard.network, field.name)[links] for field in fields(Network)}
    columns |= {name: c[:, :SERVICE_KINDS] for name, c in columns.items() if c.ndim == 2}
    own = Flows.of(
        flows.rate_bps[chosen],
        [hops[first:end].tolist() for first, end in pairwise(starts - starts[0])],
        traffic_class=flows.traffic_class[chosen],
        packet_bits=flows.size_moment()[chosen],
    )
    return Network(**columns), own, links
