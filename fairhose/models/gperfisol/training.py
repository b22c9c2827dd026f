"""The paper's experiment: label scenarios with the LP, train on them, and score the test split."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch_geometric.data import HeteroData

from fairhose.allocation.lp import Engine, solve_lp
from fairhose.allocation.problem import Problem, build_problem
from fairhose.errors import InputError, UnavailableError
from fairhose.fabric.generate import FIRST_TRAINING_SEED, paper_sample
from fairhose.fabric.topology import Flags, Floats
from fairhose.models.gperfisol.graph import data_centre_graph
from fairhose.models.gperfisol.network import FORMAT, GPerfIsol, load_network
from fairhose.models.torchrun import process_group
from fairhose.models.weights import encode_weights, load_weights, save_weights, trained_weights
from fairhose.saving import require_writable

_LABELS = "fairhose-lp-labels/1"
_SPLIT = (105, 22, 24)
_DEMANDS_PER_STEP = 4096  # the layers see the whole graph; the heads see a sample of its demands


@dataclass(frozen=True)
class ExperimentSettings:
    size: str = "288_16_50"
    graphs: int = sum(_SPLIT)
    engine: Engine = "cbc"
    epochs: int = 100
    seed: int = 0
    device: str = "cpu"


@dataclass(frozen=True, eq=False)
class Example:
    problem: Problem
    served: Floats  # [pairs]: the fraction of each demand that the LP serves


def experiment(
    plan: ExperimentSettings, cache: Path, out: Path, report: Callable[[str], None]
) -> dict[str, float]:
    """Labels, trains, writes the weights to `out`, and returns their scores on the test split."""
    results = trained_weights("train gperfisol", out, FORMAT)
    with process_group(plan.device) as process:
        if process.world_size > 1:
            raise InputError("gperfisol trains in one process, not under torchrun")
        examples = label_examples(plan, cache, report)
        with results.growing(report) as files:
            for weights in train(plan, examples, report):
                files[out.name] = weights
        if not files:
            raise UnavailableError("no epoch had a finite validation loss; try another --seed")
        return score(out, split(examples)[2])


def label_examples(
    plan: ExperimentSettings, cache: Path, report: Callable[[str], None]
) -> list[Example]:
    """Labels are kept in `cache`, so an interrupted run resumes."""
    if plan.graphs < 6:
        raise InputError("at least 6 graphs are needed to fill the three splits")
    examples = []
    for number in range(plan.graphs):
        sample = paper_sample(plan.size, FIRST_TRAINING_SEED + number)
        problem = build_problem(sample.topology, sample.demands)
        path = cache / f"{plan.size}-{plan.engine}-{number}.safetensors"
        examples.append(Example(problem, _served(problem, plan.engine, path)))
        if (number + 1) % 10 == 0:
            report(f"labelled {number + 1} of {plan.graphs} graphs")
    return examples


def _served(problem: Problem, engine: Engine, path: Path) -> Floats:
    if not os.path.lexists(path):
        require_writable(path.parent)
        path.parent.mkdir(parents=True, exist_ok=True)
        served = solve_lp(problem, engine)[0] / problem.demand
        save_weights(path, {"served": served.clip(0, 1).astype(np.float32)}, _LABELS)
    return load_weights(path, _LABELS, {"served": problem.demand.shape})["served"].astype(float)


def split(examples: list[Example]) -> tuple[list[Example], list[Example], list[Example]]:
    """Training, validation and test, in the paper's proportions."""
    first, second = np.round(np.cumsum(_SPLIT)[:2] / sum(_SPLIT) * len(examples)).astype(int)
    return examples[:first], examples[first:second], examples[second:]


def train(
    plan: ExperimentSettings, examples: list[Example], report: Callable[[str], None]
) -> Iterator[bytes]:
    """Adam on binary cross-entropy. Yields the weights whenever the validation loss is the best."""
    torch.manual_seed(plan.seed)
    training, validation = (
        [_labelled(e, plan.device) for e in part] for part in split(examples)[:2]
    )
    network = GPerfIsol().to(plan.device)
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, plan.epochs * len(training) + 1)
    best = np.inf
    for epoch in range(1, plan.epochs + 1):
        for index in torch.randperm(len(training)).tolist():
            graph = training[index]
            optimiser.zero_grad()
            _loss(network, graph, torch.randint(len(graph.y), (_DEMANDS_PER_STEP,))).backward()
            optimiser.step()
            schedule.step()
        with torch.no_grad():
            losses = [_loss(network, graph, slice(None, None, 8)).item() for graph in validation]
        loss = float(np.mean(losses))
        if loss < best:
            best = loss
            tensors = {name: t.numpy(force=True) for name, t in network.state_dict().items()}
            yield encode_weights(tensors, FORMAT, plan=plan, epoch=epoch)
        report(f"epoch {epoch}: validation loss {loss:.4f}")


def score(weights: Path, examples: list[Example]) -> dict[str, float]:
    """Admission over all demands together; overload and throughput as means over the graphs."""
    network = load_network(weights)
    said, errors, figures = [], [], []
    for example in examples:
        problem = example.problem
        admitted, partial = network.propose(problem)
        optimum = example.served * problem.demand
        repaired = network.allocate(problem, "throughput", None, np.inf).rate
        rounded = example.served.round() * problem.demand
        said.append(admitted > 0)
        errors.append(np.abs(partial / problem.demand - example.served))
        figures.append(
            {
                "worst overload, admission head": _overload(problem, admitted),
                "worst overload, fraction head": _overload(problem, partial),
                "worst overload, rounded LP": _overload(problem, rounded),
                "throughput after repair": repaired.sum() / optimum.sum(),
            }
        )
    guess: Flags = np.concatenate(said)
    truth = np.concatenate([example.served > 0.5 for example in examples])
    return {
        "precision": (guess & truth).sum() / max(guess.sum(), 1),
        "recall": (guess & truth).sum() / max(truth.sum(), 1),
        "accuracy": np.mean(guess == truth),
        "precision of always admitting": truth.mean(),
        "mean error of the fraction": np.concatenate(errors).mean(),
    } | {name: float(np.mean([row[name] for row in figures])) for name in figures[0]}


def _overload(problem: Problem, rate: Floats) -> float:
    used = problem.capacity > 0
    return max(float((problem.link_load(rate)[used] / problem.capacity[used]).max()) - 1, 0.0)


def _labelled(example: Example, device: str) -> HeteroData:
    graph = data_centre_graph(example.problem)
    served = torch.tensor(example.served, dtype=torch.float32)[graph.pairs]
    graph.y = torch.stack([served.round(), served], dim=1)
    return graph.to(device)


def _loss(network: GPerfIsol, graph: HeteroData, chosen: Tensor | slice) -> Tensor:
    return cross_entropy(network(graph, chosen), graph.y[chosen])
