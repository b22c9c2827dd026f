"""What the default model is trained to do with one shard."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fairhose.models.delay import theory
from fairhose.models.delay.queuenet import ModelInput
from fairhose.models.delay.random_networks import FAMILIES
from fairhose.models.delay.shards import Labels, Shard
from fairhose.queueing.network import Floats

# Of one network, by family, whatever its number of flows.
_WEIGHT = {"challenge": 1.0, "bursty": 0.7, "wan": 0.6, "lab": 0.3, "fabric": 0.5}
# Behind token buckets a delay can be 0. Errors are relative to it plus this much of `unit_s`.
IDLE_ALLOWANCE = 0.1


@dataclass(frozen=True, eq=False)
class Target:
    """Labels, the size of their noise, and their weights, which are 0 where there is no label."""

    value: Tensor
    noise: Tensor
    weight: Tensor

    @classmethod
    def of(cls, value: Floats, noise: Floats, weight: Floats) -> "Target":
        weight = np.where(np.isfinite(value), weight, 0) / (weight.sum() + 1e-30)
        columns = (np.nan_to_num(value), noise, weight)
        return cls(*(torch.from_numpy(column.astype(np.float32)) for column in columns))

    def error(self, predicted: Tensor, scale: Tensor) -> Tensor:
        """Absolute far from the label, but squared within its noise.

        The scale comes from the prediction: dividing by a noisy label would bias the model low.
        """
        value, noise, weight = (t.to(predicted.device) for t in vars(self).values())
        relative = (predicted - value) / scale.detach()
        return ((torch.hypot(relative, noise) - noise) * weight).sum()

    def shortfall(self, predicted: Tensor) -> Tensor:
        """Lifts a prediction that has sunk so far below its label that `error` has no gradient."""
        value, _, weight = (t.to(predicted.device) for t in vars(self).values())
        gap = torch.log(value.clamp(1e-9, 1) / 3) - torch.log(predicted + 1e-12)
        return (gap.relu() * weight * (value > 0.01)).sum()


@dataclass(frozen=True, eq=False)
class PreparedShard:
    problem: ModelInput
    delay_cap_s: Floats
    allowance: Tensor  # [F]
    hop_part: Tensor  # [H] of its turn's packets, over the turn's time to send one
    delay: Target  # [F]
    turn_wait: Target  # [T] in times to send a packet
    turn_loss: Target  # [T]


def prepare(shard: Shard) -> PreparedShard:
    labels = shard.labels
    # The rates that the run happened to send explain much of its labels' noise.
    problem = ModelInput.of(shard.network, replace(shard.flows, rate_bps=labels.sent_bps))
    graph = problem.graph
    steady_hop, steady_flow = steady(problem, labels)
    weight = np.array([_WEIGHT[name] for name in FAMILIES])[labels.family]
    weight /= np.bincount(labels.scenario)[labels.scenario]

    def per_turn(values: Floats | NDArray[np.bool_]) -> Floats:
        return np.bincount(graph.hop_turn, values, len(graph.turn_queue)).astype(np.float64)

    served = np.where(np.isfinite(labels.hop_wait_s), labels.hop_arrived - labels.hop_dropped, 0)
    arrived, turn_served = per_turn(labels.hop_arrived) + 1e-9, per_turn(served) + 1e-9
    rate = graph.links["rate_bps"][graph.queues["link"][graph.hop_queue]]
    send_s = per_turn(served * graph.flows["mean_bits"][graph.hop_flow] / rate) + 1e-30
    turn_weight = per_turn(weight[graph.hop_flow] * steady_hop)
    hop_part = served * problem.unit_s[graph.hop_flow] / send_s[graph.hop_turn]
    return PreparedShard(
        problem=problem,
        delay_cap_s=labels.delay_cap_s,
        allowance=torch.from_numpy(allowance(problem).astype(np.float32)),
        hop_part=torch.from_numpy(hop_part.astype(np.float32)),
        delay=Target.of(
            labels.delay_s / problem.unit_s,
            0.015 + (labels.delivered + 1) ** -0.5,
            weight * steady_flow,
        ),
        turn_wait=Target.of(
            per_turn(served * np.nan_to_num(labels.hop_wait_s)) / send_s,
            0.02 + (turn_served + 1) ** -0.5,
            turn_weight * (turn_served > 20) * (per_turn(~_settled_wait(problem, labels)) == 0),
        ),
        turn_loss=Target.of(
            per_turn(labels.hop_dropped) / arrived,
            0.02 + 2 * (arrived + 1) ** -0.5,
            turn_weight * (arrived > 1),
        ),
    )


def training_error(model: nn.Module, prepared: PreparedShard) -> Tensor:
    output = model(prepared.problem, prepared.delay_cap_s)
    device = output.delay.device
    error = prepared.delay.error(output.delay, output.delay + prepared.allowance.to(device))
    wait = torch.zeros_like(output.turn_loss[0]).index_add(
        0,
        torch.from_numpy(prepared.problem.graph.hop_turn).to(device),
        output.hop_wait * prepared.hop_part.to(device),
    )
    error = error + 0.5 * prepared.turn_wait.error(wait, wait + 1)
    error = error + 0.03 * prepared.turn_wait.shortfall(wait)
    for loss in output.turn_loss:
        error = error + 0.2 * prepared.turn_loss.error(loss, (loss * (1 - loss) + 2e-3).sqrt())
    return error


def allowance(problem: ModelInput) -> Floats:
    return np.maximum(IDLE_ALLOWANCE - problem.fixed, 0)


def steady(problem: ModelInput, labels: Labels) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The hops and flows whose run was long enough to reach a steady state.

    This is judged from the inputs alone, so it does not select on the labels. A deep buffer near
    full load can take longer to settle than any run here, and its label would be too low.
    """
    graph, queues = problem.graph, problem.start.queues
    drift = problem.start.queue_sums[:, theory.LOAD] - queues["room"]
    depth = queues["buffer_bits"] + graph.links["burst_bits"][graph.queues["link"]]
    by_drift = np.where(drift > 0, depth, 0) + queues["variance"] / (abs(drift) + 1e-12)
    settling_bits = np.minimum(by_drift / (abs(drift) + 1e-12), depth**2 / queues["variance"] / 4)
    settling_s = settling_bits / graph.links["rate_bps"][graph.queues["link"]]
    settled = settling_s[graph.hop_queue] < labels.warm_up_s[graph.hop_flow]
    # A cap hides how long a starved queue really takes.
    capped = np.isfinite(labels.delay_cap_s)[graph.hop_flow]
    hops = capped | (settled & _settled_wait(problem, labels))
    return hops, np.bincount(graph.hop_flow, ~hops, len(problem.unit_s)) == 0


def _settled_wait(problem: ModelInput, labels: Labels) -> NDArray[np.bool_]:
    graph = problem.graph
    wait_s = problem.start.queues["wait_bits"] / graph.links["rate_bps"][graph.queues["link"]]
    return wait_s[graph.hop_queue] < labels.warm_up_s[graph.hop_flow]
