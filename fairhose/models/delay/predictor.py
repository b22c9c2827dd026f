"""The default delay model, ready to answer."""

from pathlib import Path

import numpy as np
import torch

from fairhose.errors import InputError
from fairhose.models.delay.domain import outside_training, starved
from fairhose.models.delay.queuenet import ModelInput, QueueNet
from fairhose.models.delay.storage import load_parameters
from fairhose.queueing.network import Flows, Network, check_fit
from fairhose.queueing.prediction import Prediction

WEIGHTS_FORMAT = "fairhose-delay-1"
SHIPPED_WEIGHTS = Path(__file__).with_name("default.safetensors")
# These bound one prediction to a few gigabytes.
MAX_HOPS = 2_000_000
MAX_QUEUES = 500_000


class DelayModel:
    """Predicts each flow's mean delay and loss. One instance may be shared by threads."""

    def __init__(self, weights: Path | None = None) -> None:
        # The matrices are small: a second thread gains nothing, and stalls on a busy machine.
        torch.set_num_threads(1)
        self._net = QueueNet().eval()
        load_parameters(self._net, weights or SHIPPED_WEIGHTS, WEIGHTS_FORMAT)

    def predict(self, network: Network, flows: Flows, delay_cap_s: float = np.inf) -> Prediction:
        """`delay_cap_s` asks for the mean of delays that are each cut to it, as in DataNet."""
        check_size(network, flows)
        check_fit(network, flows)
        if not len(flows.path_links):
            return Prediction(np.zeros(len(flows)), np.zeros(len(flows)))
        problem = ModelInput.of(network, flows)
        with torch.inference_mode():
            output = self._net(problem, delay_cap_s)
        hop_loss = output.turn_loss[-1].double().numpy()[problem.graph.hop_turn]
        log_kept = flows.sum_over_path(np.log1p(-np.minimum(hop_loss, 1 - 1e-9)))
        outside = outside_training(network, flows, problem)
        return Prediction(
            delay_s=output.delay.double().numpy() * problem.unit_s,
            loss=np.abs(np.expm1(log_kept)),
            outside=outside + starved(problem) if delay_cap_s == np.inf else outside,
        )

    def warm_up(self) -> None:
        """Compiles the kernels, which takes seconds on a machine's first use."""
        self.predict(Network.of([1e6, 1e6]), Flows.of(5e5, [[0, 1]]))


def check_size(network: Network, flows: Flows) -> None:
    if (hops := max(len(flows.path_links), len(flows))) > MAX_HOPS:
        raise InputError(f"the flows have {hops:,} hops in all; the limit is {MAX_HOPS:,}")
    if (queues := network.share.size) > MAX_QUEUES:
        raise InputError(f"the network has {queues:,} queues; the limit is {MAX_QUEUES:,}")
