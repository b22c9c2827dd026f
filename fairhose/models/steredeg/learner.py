"""One network of the ensemble with its optimiser, and the step that trains it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn

from fairhose.models.delay.storage import resume
from fairhose.models.soap import ReplayableSoap
from fairhose.models.steredeg.graph import SteredegGraph
from fairhose.models.steredeg.network import Shape, Steredeg
from fairhose.models.steredeg.rates import cyclic_rate, falling_rate
from fairhose.models.torchrun import TrainingProcess

RATES: dict[str, Callable[[float, int], float]] = {
    "soap": falling_rate,
    "adam": lambda progress, width: cyclic_rate(progress),
}
_MAX_GRADIENT = 1.0
_STEPS_BEFORE_RECORDING = 3
# From each of these steps on, SOAP's bases turn once in so many. A turn costs many steps' time.
_STEPS_PER_BASIS = ((4000, 200), (1000, 100), (200, 40), (0, 10))


def training_error(loss: str, predicted: Tensor, delay_s: Tensor) -> Tensor:
    """The paper's loss on log(delay + 1), over the paths whose label is not nan."""
    labelled, label = delay_s.isfinite(), delay_s.nan_to_num(1.0).log1p()
    miss = (predicted - label) * labelled
    return (miss.abs() / label if loss == "mape" else miss.square()).sum() / labelled.sum()


class Learner:
    """Continues from its checkpoint, if there is one.

    A step is thousands of small operations. A lone GPU therefore records it once and replays it,
    on a stream of its own, so that the ensemble's networks train at the same time.
    """

    def __init__(
        self,
        shape: Shape,
        optimiser: str,
        process: TrainingProcess,
        checkpoint: Path,
        settings: str,
    ) -> None:
        self.checkpoint, self._process, self._rate_at = checkpoint, process, RATES[optimiser]
        on_gpu = process.device.type == "cuda"
        self.model = Steredeg(shape).to(process.device)
        self.optimiser = (
            ReplayableSoap(self.model.parameters(), lr=0.0)
            if optimiser == "soap"
            else torch.optim.Adam(self.model.parameters(), capturable=on_gpu)
        )
        self.steps_taken = resume(checkpoint, self.model, self.optimiser, settings)
        self._rate = self.optimiser.param_groups[0]["lr"] = torch.zeros((), device=process.device)
        self._record_at = self.steps_taken + _STEPS_BEFORE_RECORDING
        self._stream = torch.cuda.Stream() if on_gpu and process.world_size == 1 else None
        self._recording: torch.cuda.CUDAGraph | None = None

    def start_step(self, graph: SteredegGraph, delay_s: Tensor, progress: float) -> None:
        """Every call must pass the same tensors, which may be refilled after `end_step`."""
        self._rate.fill_(self._rate_at(progress, self.model.shape.hidden))
        if self._stream is None:
            self._learn(graph, delay_s)
            return
        self._stream.wait_stream(torch.cuda.current_stream())
        if self.steps_taken == self._record_at:
            self._recording = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._recording, stream=self._stream):
                self._learn(graph, delay_s)
        with torch.cuda.stream(self._stream):
            if self._recording is None:
                self._learn(graph, delay_s)
            else:
                self._recording.replay()

    def end_step(self) -> None:
        if self._stream is not None:
            torch.cuda.current_stream().wait_stream(self._stream)
        self.steps_taken += 1
        period = next(period for first, period in _STEPS_PER_BASIS if self.steps_taken >= first)
        if isinstance(self.optimiser, ReplayableSoap) and self.steps_taken % period == 0:
            self.optimiser.turn_bases()

    def _learn(self, graph: SteredegGraph, delay_s: Tensor) -> None:
        self.optimiser.zero_grad()
        with _tensor_cores():
            predicted = self.model(graph).index_select(0, graph.row_of_flow)
            training_error(self.model.shape.loss, predicted, delay_s).backward()
        if self._process.world_size > 1:
            for parameter in self.model.parameters():
                assert parameter.grad is not None
                dist.all_reduce(parameter.grad.div_(self._process.world_size))
        nn.utils.clip_grad_norm_(self.model.parameters(), _MAX_GRADIENT)
        self.optimiser.step()


@contextmanager
def _tensor_cores() -> Iterator[None]:
    """A GPU multiplies with 10 bits of mantissa, which is what the stored weights keep."""
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before
