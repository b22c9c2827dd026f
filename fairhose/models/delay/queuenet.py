"""The default delay model: a GNN over queues and turns that corrects queueing theory.

Each round, theory solves every queue under the current losses; turns read the two queues that
they join; queues read their turns and the other queues of their link; and each turn revises its
loss, which thins the traffic downstream for the next round. At the end each hop's wait is

    theory's wait for its queue * exp(correction(queue, turn, neighbouring turns, flow))

and a path's delay is the sum of its waits, transmission times and propagation delays.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import silu

from fairhose.models.delay import features, theory
from fairhose.models.delay.graph import QueueGraph, build_graph
from fairhose.queueing.network import Floats, Flows, Ints, Network

_QUEUE_WIDTH, _TURN_WIDTH, _HOP_WIDTH = 96, 36, 32
_ROUNDS = 3
_LEAST_LOSS = 1e-6
_LONGEST_WAIT = 1e30  # in packet times: far outside the training, but finite in single precision
_HOPS_AT_ONCE = 8192  # so that a large network's activations stay in the cache


@dataclass(frozen=True, eq=False)
class ModelInput:
    """What the model needs of a network and its flows, computed once."""

    graph: QueueGraph
    start: theory.Estimate
    unit_s: Floats  # [F] the time to send the flow's mean packet over each link of its path
    fixed: Floats  # [F] transmission and propagation, in that unit

    @classmethod
    def of(cls, network: Network, flows: Flows) -> "ModelInput":
        graph = build_graph(network, flows)
        send_s = graph.flows["mean_bits"][graph.hop_flow] / network.rate_bps[flows.path_links]
        fixed_s = send_s * (network.burst_bits == 0)[flows.path_links]
        fixed_s += network.propagation_s[flows.path_links]
        unit_s = np.where(flows.hops > 0, flows.sum_over_path(send_s), 1.0)
        return cls(graph, theory.settle(graph), unit_s, flows.sum_over_path(fixed_s) / unit_s)


@dataclass(frozen=True, eq=False)
class Output:
    """Times are in each flow's `unit_s`."""

    turn_loss: list[Tensor]  # [T] after each round
    hop_wait: Tensor  # [H]
    delay: Tensor  # [F]


class MessageRound(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        turn_hidden, queue_hidden, message = 4 * _TURN_WIDTH // 3, 4 * _QUEUE_WIDTH // 3, 24
        self.split = [turn_hidden, turn_hidden, message]
        self.send = nn.Linear(_QUEUE_WIDTH, sum(self.split))
        self.turn_in = nn.Linear(features.TURN_FEATURES + _TURN_WIDTH, turn_hidden)
        self.turn_out = nn.Linear(turn_hidden, _TURN_WIDTH)
        heard = features.QUEUE_FEATURES + _QUEUE_WIDTH + _TURN_WIDTH + 2 * message
        self.queue_in = nn.Linear(heard, queue_hidden)
        self.queue_out = nn.Linear(queue_hidden, _QUEUE_WIDTH)
        self.queue_loss = _starting_at_zero(nn.Linear(_QUEUE_WIDTH, 1))
        self.turn_loss = _starting_at_zero(nn.Linear(_TURN_WIDTH, 1))

    def forward(
        self, queues: Tensor, turns: Tensor, queue_x: Tensor, turn_x: Tensor, edges: "_Edges"
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The new states [Q, W] and [T, V], and each turn's correction to its loss logit."""
        to_own, to_next, to_siblings = self.send(queues).split(self.split, dim=1)
        hidden = self.turn_in(torch.cat([turn_x, turns], dim=1))
        hidden = hidden + to_own.index_select(0, edges.turn_queue)
        hidden = hidden.addcmul(to_next.index_select(0, edges.turn_upstream), edges.has_upstream)
        turns = turns + self.turn_out(silu(hidden))

        arriving = _sum_into(len(queues), edges.turn_queue, turns * turn_x[:, :1])
        siblings = _sum_into(
            2 * len(queues), edges.sibling_slot, to_siblings.index_select(0, edges.sibling)
        )
        heard = torch.cat([queue_x, queues, arriving, siblings.view(len(queues), -1)], dim=1)
        queues = queues + self.queue_out(silu(self.queue_in(heard)))
        shift = self.queue_loss(queues).index_select(0, edges.turn_queue) + self.turn_loss(turns)
        return queues, turns, shift[:, 0]


class QueueNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            nn.Linear(features.QUEUE_FEATURES, _QUEUE_WIDTH),
            nn.SiLU(),
            nn.Linear(_QUEUE_WIDTH, _QUEUE_WIDTH),
        )
        self.rounds = nn.ModuleList(MessageRound() for _ in range(_ROUNDS))
        self.queue_to_turn = nn.Linear(_QUEUE_WIDTH, _TURN_WIDTH)
        self.turn_to_hop = nn.Linear(_TURN_WIDTH, _HOP_WIDTH + 4)
        self.hop_in = nn.Linear(features.HOP_FEATURES + 4, _HOP_WIDTH)
        self.hop_out = _starting_at_zero(nn.Linear(_HOP_WIDTH, 2))
        self.queue_wait = _starting_at_zero(nn.Linear(_QUEUE_WIDTH, 2))

    def forward(self, problem: ModelInput, delay_cap_s: Floats | float = np.inf) -> Output:
        graph, state = problem.graph, problem.start
        edges = _Edges(graph, self.hop_out.weight.device)
        queue_x = edges.real(features.queue_features(graph, state))
        queues = self.embed(queue_x)
        turns = queues.new_zeros(len(graph.turn_queue), _TURN_WIDTH)
        losses: list[Tensor] = []
        for step in self.rounds:
            if losses:
                # Every round's loss has labels of its own, so no gradient needs to cross this.
                state = theory.estimate(graph, losses[-1].detach().cpu().double().numpy())
                queue_x = edges.real(features.queue_features(graph, state))
            turn_x = edges.real(features.turn_features(graph, state))
            queues, turns, shift = step(queues, turns, queue_x, turn_x, edges)
            expected = state.queues["loss"].clip(_LEAST_LOSS, 1 - _LEAST_LOSS)
            logit = edges.real(np.log(expected / (1 - expected))[graph.turn_queue])
            # Well into overload the loss follows from the rates alone, so it is corrected less.
            leeway = edges.real((1 + 3 * (1 - expected) ** 30)[graph.turn_queue])
            losses.append(torch.sigmoid(logit + leeway * shift))

        correction = self._correct_hops(queues, turns, features.hop_features(graph, state), edges)
        wait_s = state.queues["wait_bits"] / graph.links["rate_bps"][graph.queues["link"]]
        hop_wait = wait_s[graph.hop_queue] / problem.unit_s[graph.hop_flow]
        expected_wait = edges.real(np.minimum(hop_wait, _LONGEST_WAIT))
        wait = expected_wait * correction[:, 0].clamp(max=10).exp()
        flows = len(problem.fixed)
        delay = edges.real(problem.fixed) + _sum_into(flows, edges.hop_flow, wait)
        if np.isfinite(delay_cap_s).any():
            spread = wait * correction[:, 1].clamp(-6, 3).exp()
            variance = _sum_into(flows, edges.hop_flow, spread.square())
            delay = capped_mean(delay, variance, edges.real(delay_cap_s / problem.unit_s))
        return Output(losses, wait, delay)

    def _correct_hops(
        self, queues: Tensor, turns: Tensor, hop_x: features.Features, edges: "_Edges"
    ) -> Tensor:
        """[H, 2]: logarithms of the factor on the wait, and of its coefficient of variation."""
        turns = silu(turns + self.queue_to_turn(queues).index_select(0, edges.turn_queue))
        own, onward, back = self.turn_to_hop(turns).split([_HOP_WIDTH, 2, 2], dim=1)
        neighbours = [
            onward.index_select(0, edges.hop_turn).roll(1, 0) * edges.continues,
            (back.index_select(0, edges.hop_turn) * edges.continues).roll(-1, 0),
        ]
        hops = torch.cat([edges.real(hop_x), *neighbours], dim=1)
        chunks = zip(hops.split(_HOPS_AT_ONCE), edges.hop_turn.split(_HOPS_AT_ONCE), strict=True)
        corrections = [
            self.hop_out(silu(self.hop_in(x) + own.index_select(0, turn))) for x, turn in chunks
        ]
        return torch.cat(corrections) + self.queue_wait(queues).index_select(0, edges.hop_queue)


def capped_mean(mean: Tensor, variance: Tensor, cap: Tensor) -> Tensor:
    """E[min(delay, cap)] for a log-normal delay. The cap may be infinite."""
    positive, finite = mean.clamp(min=1e-12), cap.clamp(max=1e20)
    sigma = torch.log1p(variance / positive.square() + 1e-4).sqrt()
    score = (finite.log() - positive.log()) / sigma
    below, above = torch.special.ndtr(score - sigma / 2), torch.special.ndtr(-score - sigma / 2)
    return torch.where(cap.isfinite(), mean * below + finite * above, mean)


class _Edges:
    """The graph's index arrays as tensors on the model's device."""

    def __init__(self, graph: QueueGraph, device: torch.device) -> None:
        self.device = device
        self.turn_queue = self._index(graph.turn_queue)
        self.turn_upstream = self._index(graph.turn_upstream.clip(min=0))
        self.has_upstream = self.real(graph.turn_upstream[:, None] >= 0)
        self.hop_turn = self._index(graph.hop_turn)
        self.hop_queue = self._index(graph.hop_queue)
        self.hop_flow = self._index(graph.hop_flow)
        self.continues = self.real(graph.turn_upstream[graph.hop_turn, None] >= 0)
        # Queue q hears the queues ahead of it in slot 2q, and those behind it in slot 2q + 1.
        link = graph.queues["link"]
        first, count = graph.links["first_queue"][link], np.bincount(link)[link]
        listener = np.repeat(np.arange(len(link)), count)
        speaker = np.arange(len(listener)) + (first - (count.cumsum() - count))[listener]
        others = speaker != listener
        self.sibling = self._index(speaker[others])
        self.sibling_slot = self._index((2 * listener + (speaker > listener))[others])

    def real(self, values: NDArray[Any]) -> Tensor:
        return torch.from_numpy(values.astype(np.float32, copy=False)).to(self.device)

    def _index(self, values: Ints) -> Tensor:
        return torch.from_numpy(values).to(self.device)


def _sum_into(rows: int, index: Tensor, values: Tensor) -> Tensor:
    return values.new_zeros(rows, *values.shape[1:]).index_add_(0, index, values)


def _starting_at_zero(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
