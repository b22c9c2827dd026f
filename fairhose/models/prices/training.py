"""Trains the price GNN, with no labels from a solver.

First by backpropagation through its unrolled rounds, then by the gradients of `evolution.py`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed
from torch_geometric.data import HeteroData

from fairhose.allocation.answer import OBJECTIVES, Objective
from fairhose.allocation.lp import incidence
from fairhose.allocation.objectives import UTILITIES, FairUtility
from fairhose.allocation.problem import Problem
from fairhose.allocation.residual import find_residual
from fairhose.allocation.rules import opening_signals
from fairhose.allocation.solve import allocate
from fairhose.allocation.training_problems import training_problem
from fairhose.fabric.topology import Floats
from fairhose.models.prices.evolution import ENOUGH, ROUNDS, batches, draw_rounds, estimate_gradient
from fairhose.models.prices.network import CROSSES, PriceNetwork, Round
from fairhose.models.prices.rule import FORMAT
from fairhose.models.soap import Soap
from fairhose.models.torchrun import TrainingProcess, process_group
from fairhose.models.weights import encode_weights, trained_weights

# For each step: the optimiser, with its gradients in place, and each objective's log error.
Stage = Iterator[tuple[torch.optim.Optimizer, list[float]]]


@dataclass(frozen=True)
class TrainingSettings:
    steps: int = 2000
    seed: int = 0
    device: str = "cpu"
    learning_rate: float = 3e-3
    evolution_rate: float = 0.008
    most_pairs: int = 8000


_BACKPROPAGATED = 0.2  # of the steps
_REPORT_EVERY = 200


def price_graph(problem: Problem, prices: Floats | None, objective: Objective) -> HeteroData:
    """The congested part of a problem, scaled so that rates and weights are near 1."""
    residual = find_residual(problem)
    utility = UTILITIES[objective](residual)
    mbps = float(np.mean(residual.capacity / residual.link_pairs))
    mean_weight = float(residual.weight.mean())
    per_price = mean_weight / mbps if objective == "fair" else 1.0
    opening = utility.opening_prices if prices is None else prices[residual.congested]

    def tensor(values: np.ndarray, unit: float = 1.0) -> Tensor:
        return torch.tensor(values / unit, dtype=torch.float32)

    uses = incidence(residual.paths).tocoo()
    graph = HeteroData()
    pairs, links = graph["pair"], graph["link"]
    pairs.num_nodes = len(residual.room)
    pairs.floor = tensor(residual.floor, mbps)
    pairs.room = tensor(residual.room, mbps)
    pairs.weight = tensor(residual.weight, mean_weight)
    pairs.reach = tensor(utility.extra, mbps)
    links.num_nodes = residual.paths.links
    links.spare = tensor(residual.spare, mbps)
    links.capacity = tensor(residual.capacity, mbps)
    links.pairs = tensor(residual.link_pairs)
    links.scale = tensor(utility.scale, per_price)
    links.prices = tensor(opening, per_price)
    links.signals = tensor(opening_signals(utility, prices is not None).T)
    if isinstance(utility, FairUtility):
        links.widest_unit = tensor(utility.widest_unit, per_price)
    else:
        # What the fixed rule carries. It only sets the scale of the errors, which need no label.
        graph.reached = tensor(allocate(problem, objective, most_rounds=40).rate.sum(), mbps)
    graph[CROSSES].edge_index = torch.tensor(np.stack([uses.col, uses.row]), dtype=torch.int64)
    graph[CROSSES].fraction = tensor(uses.data)
    return graph


def unrolled_loss(
    network: PriceNetwork, graph: HeteroData, objective: Objective, rounds: int
) -> Tensor:
    """The log of the error that decides when solving stops, averaged over the later rounds."""
    error = _fair_error if objective == "fair" else _throughput_error
    later = islice(network(graph, objective, rounds), ROUNDS[objective] // 3, None)
    return (torch.stack([error(graph, now) for now in later]) + ENOUGH[objective]).log().mean()


def _fair_error(graph: HeteroData, now: Round) -> Tensor:
    pairs, links = graph["pair"], graph["link"]
    excess = now.load - links.spare
    wrong = excess.relu() + (-excess).relu() * now.share
    relative = wrong / (now.elastic + excess.abs() + 0.05 * links.capacity).detach()
    by_pair = links.pairs @ relative / pairs.num_nodes
    return (by_pair + wrong.sum() / (pairs.floor + now.extra.detach()).sum()) / 8


def _throughput_error(graph: HeteroData, now: Round) -> Tensor:
    pairs, links = graph["pair"], graph["link"]
    floors = pairs.floor.sum()
    bound = floors + pairs.room @ (1 - now.cost).relu() + now.prices @ links.spare
    carried = floors + now.extra.sum() - (now.load - links.spare).relu() @ links.scale
    # Repair wins back most of what the overloads seem to cost.
    return (bound / graph.reached - 1).relu() + 0.25 * (1 - carried / graph.reached).relu()


def train(plan: TrainingSettings, out: Path, report: Callable[[str], None]) -> None:
    """Writes `out` at the end. Under torchrun, each process draws its own problems."""
    results = trained_weights("train allocator", out, FORMAT)
    with process_group(plan.device) as process, results.growing(report) as files:
        torch.manual_seed(plan.seed)
        network = PriceNetwork().to(process.device)
        switch = round(plan.steps * _BACKPROPAGATED)
        stages = chain(
            _backpropagate(network, plan, process, switch),
            _evolve(network, plan, process, plan.steps - switch),
        )
        losses = []
        for step, (optimiser, loss) in enumerate(stages, 1):
            if process.world_size > 1:
                for gradient in (p.grad for p in network.parameters() if p.grad is not None):
                    distributed.all_reduce(gradient.div_(process.world_size))
            optimiser.step()
            losses.append(loss)
            if process.is_first and (step % _REPORT_EVERY == 0 or step == plan.steps):
                files[out.name] = encode_weights(network.tensors(), FORMAT, plan=plan, step=step)
                fair, throughput = np.exp(np.nanmean(losses[-_REPORT_EVERY:], axis=0))
                report(f"step {step}: mean error {fair:.5f} fair, {throughput:.5f} throughput")


def _backpropagate(
    network: PriceNetwork, plan: TrainingSettings, process: TrainingProcess, steps: int
) -> Stage:
    rng = np.random.default_rng([plan.seed, process.rank])
    optimiser = Soap(network.parameters(), 0.0)
    for step in range(1, steps + 1):
        rate = plan.learning_rate * min(step / 50, 1.1 - step / steps)
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        losses = []
        for objective in OBJECTIVES:
            graph = price_graph(*training_problem(rng, objective, plan.most_pairs), objective)
            rounds = draw_rounds(objective, rng)
            loss = unrolled_loss(network, graph.to(process.device), objective, rounds)
            loss.backward()
            parameters = list(network.get_submodule(objective).parameters())
            # An unrolled loop now and then gives a gradient that is huge, or not finite. Clipped
            # one problem at a time, it cannot drown the others.
            for gradient in (p.grad for p in parameters if p.grad is not None):
                gradient.nan_to_num_(0, 0, 0)
            torch.nn.utils.clip_grad_norm_(parameters, 0.5)
            losses.append(loss.item())
        yield optimiser, losses


def _evolve(
    network: PriceNetwork, plan: TrainingSettings, process: TrainingProcess, steps: int
) -> Stage:
    """The runs use the compiled solver, so they stay on the CPU."""
    rng = np.random.default_rng([plan.seed, process.rank, 1])
    optimiser = torch.optim.SGD(network.parameters(), momentum=0.9, dampening=0.9)
    sources = {objective: batches(objective, plan.most_pairs, rng) for objective in OBJECTIVES}
    for step in range(steps):
        rate = plan.evolution_rate * min((step + 1) / 20, 1 - step / steps)
        optimiser.param_groups[0]["lr"] = rate
        losses = []
        for objective, source in sources.items():
            gradients, loss = estimate_gradient(network.tensors(), objective, next(source), rng)
            for name, gradient in gradients.items():
                network.get_parameter(name).grad = torch.tensor(gradient, device=process.device)
            losses.append(loss)
        yield optimiser, losses
