"""Trains the price GNN through its unrolled rounds. It needs no labels from a solver."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed
from torch_geometric.data import Batch, HeteroData
from torch_geometric.utils import scatter

from fairhose.allocation.contest import find_contest
from fairhose.allocation.lp import incidence
from fairhose.allocation.markets import MARKETS
from fairhose.allocation.problem import OBJECTIVES, Objective, Problem, build_problem
from fairhose.allocation.rules import opening_signals
from fairhose.allocation.solve import allocate
from fairhose.fabric.generate import FIRST_TRAINING_SEED, drift, mixed_sample, paper_sample
from fairhose.fabric.topology import Floats
from fairhose.models.prices.network import CROSSES, PriceNetwork, Round
from fairhose.models.prices.rule import FORMAT
from fairhose.models.weights import save_weights


@dataclass(frozen=True)
class Plan:
    steps: int = 3000
    seed: int = 0
    device: str = "cpu"
    batch: int = 4
    learning_rate: float = 4e-3
    most_pairs: int = 8000


ROUNDS: dict[Objective, int] = {"fair": 10, "throughput": 18}


def price_graph(problem: Problem, objective: Objective, prices: Floats | None) -> HeteroData | None:
    """The contested part of a problem, scaled so that rates and weights are near 1."""
    contest = find_contest(problem)
    if not contest.paths.links:
        return None
    market = MARKETS[objective](contest)
    mbps = float(np.mean(contest.capacity / contest.link_pairs))
    heft = float(contest.weight.mean())
    per_price = heft / mbps if objective == "fair" else 1.0
    opening = market.opening_prices if prices is None else prices[contest.contested]

    def tensor(values: np.ndarray, unit: float = 1.0) -> Tensor:
        return torch.tensor(values / unit, dtype=torch.float32)

    uses = incidence(contest.paths).tocoo()
    graph = HeteroData()
    graph["pair"].update(
        {
            "num_nodes": len(contest.room),
            "floor": tensor(contest.floor, mbps),
            "room": tensor(contest.room, mbps),
            "weight": tensor(contest.weight, heft),
            "reach": tensor(market.extra, mbps),
        }
    )
    graph["link"].update(
        {
            "num_nodes": contest.paths.links,
            "spare": tensor(contest.spare, mbps),
            "capacity": tensor(contest.capacity, mbps),
            "pairs": tensor(contest.link_pairs),
            "scale": tensor(market.scale, per_price),
            "prices": tensor(opening, per_price),
            "signals": tensor(opening_signals(market, prices is not None).T),
        }
    )
    graph[CROSSES].edge_index = torch.tensor(np.stack([uses.col, uses.row]), dtype=torch.int64)
    graph[CROSSES].fraction = tensor(uses.data)
    return graph


def training_graph(rng: np.random.Generator, objective: Objective, most_pairs: int) -> HeteroData:
    """A new problem. One in four starts from the prices of a similar one."""
    while True:
        seed = int(rng.integers(FIRST_TRAINING_SEED, 2**62))
        if rng.random() < 0.3:
            hosts = int(rng.integers(16, 64))
            name = f"{hosts}_16_{max(1, int(hosts**2 * 70 / most_pairs))}"
            sample = paper_sample(name, seed, rng.uniform(1, 3.5))
        else:
            sample = mixed_sample(seed, most_pairs)
        demands, prices = sample.demands, None
        problem = build_problem(sample.topology, demands, sample.routes)
        if rng.random() < 0.25:
            prices = allocate(problem, objective).prices
            demands = drift(demands, rng.choice([0.1, 0.1, 0.5]), rng)
            problem = build_problem(sample.topology, demands, sample.routes)
        if (graph := price_graph(problem, objective, prices)) is not None:
            return graph


def unrolled_loss(network: PriceNetwork, batch: HeteroData, objective: Objective) -> Tensor:
    """The log of the error that decides when solving stops, averaged over rounds and graphs."""
    error = _fair_error if objective == "fair" else _throughput_error
    enough = 0.25 * MARKETS[objective].target_gap
    errors = [error(batch, now) for now in network(batch, objective, ROUNDS[objective])]
    return (torch.stack(errors[2:]) + enough).log().mean()


def _per_graph(batch: HeteroData, kind: str, values: Tensor) -> Tensor:
    return scatter(values, batch[kind].batch, dim_size=batch.num_graphs)


def _fair_error(batch: HeteroData, now: Round) -> Tensor:
    pairs, links = batch["pair"], batch["link"]
    excess = now.load - links.spare
    wrong = excess.relu() + (-excess).relu() * now.share
    relative = wrong / (now.elastic + excess.abs() + 0.05 * links.capacity).detach()
    by_pair = _per_graph(batch, "link", links.pairs * relative) / pairs.ptr.diff()
    total = _per_graph(batch, "pair", pairs.floor + now.extra.detach())
    return (by_pair + _per_graph(batch, "link", wrong) / total) / 8


def _throughput_error(batch: HeteroData, now: Round) -> Tensor:
    pairs, links = batch["pair"], batch["link"]
    bound = _per_graph(batch, "pair", pairs.floor + pairs.room * (1 - now.cost).relu())
    bound = bound + _per_graph(batch, "link", now.prices * links.spare)
    excess = (now.load - links.spare).relu() * links.scale
    carried = _per_graph(batch, "pair", pairs.floor + now.extra) - _per_graph(batch, "link", excess)
    return ((bound - carried) / bound.detach()).relu()


def train(plan: Plan, out: Path, report: Callable[[str], None]) -> None:
    """Writes `out` every hundred steps. Under torchrun, each process draws its own problems."""
    together = "RANK" in os.environ
    if together:
        distributed.init_process_group()
    rank = distributed.get_rank() if together else 0
    device = torch.device(plan.device)
    if together and device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.manual_seed(plan.seed)
    rng = np.random.default_rng([plan.seed, rank])
    network = PriceNetwork().to(device)
    optimiser = torch.optim.Adam(network.parameters(), betas=(0.9, 0.99))
    losses: list[list[float]] = []
    for step in range(1, plan.steps + 1):
        for group in optimiser.param_groups:
            group["lr"] = plan.learning_rate * min(step / 50, 1.02 - step / plan.steps)
        optimiser.zero_grad()
        losses.append([_backward(network, goal, plan, rng, device) for goal in OBJECTIVES])
        if together:
            for parameter in network.parameters():
                distributed.all_reduce(parameter.grad)
        optimiser.step()
        if rank == 0 and (step % 100 == 0 or step == plan.steps):
            save_weights(out, network.tensors(), FORMAT, plan=plan, step=step)
            fair, throughput = np.exp(np.nanmean(losses[-100:], axis=0))
            report(f"step {step}: mean error {fair:.5f} fair, {throughput:.5f} throughput")
    if together:
        distributed.destroy_process_group()


def _backward(
    network: PriceNetwork,
    objective: Objective,
    plan: Plan,
    rng: np.random.Generator,
    device: torch.device,
) -> float:
    graphs = [training_graph(rng, objective, plan.most_pairs) for _ in range(plan.batch)]
    loss = unrolled_loss(network, Batch.from_data_list(graphs).to(device), objective)
    loss.backward()
    parameters = list(network.get_submodule(objective).parameters())
    # An unrolled loop now and then gives a gradient that is huge, or not finite.
    for parameter in parameters:
        if parameter.grad is not None:
            parameter.grad.nan_to_num_(0, 0, 0)
    torch.nn.utils.clip_grad_norm_(parameters, 0.5)
    return loss.item()
