"""Predictions against labels: errors by scheduler, class and load."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fairhose.errors import InputError, errors_at
from fairhose.models.delay.methods import Method
from fairhose.queueing.datanet.reading import read_datanet
from fairhose.queueing.network import Floats, Ints, Scheduler, offered_load
from fairhose.queueing.sample import Sample

_LOAD_EDGES = (0.5, 0.8, 1.0)
_LOAD_NAMES = ("under 50%", "50-80%", "80-100%", "over 100%")
_SCHEDULER_NAMES = ("FIFO", "strict priority", "WFQ", "DRR", 'Virtual Clock (the files\' "WFQ")')


@dataclass(frozen=True, eq=False)
class Scores:
    """One row for each labelled path. Scheduler and load are those of its busiest link."""

    real: Floats
    predicted: Floats
    loss_error: Floats
    scheduler: Ints
    traffic_class: Ints
    load: Floats
    samples: int
    outside: int  # samples that the model says are unlike its training data
    cpu_s: float  # for each sample, without reading it

    @property
    def errors(self) -> Floats:
        """Absolute relative errors. A path without a prediction counts as 100% wrong."""
        return np.nan_to_num(abs(self.predicted / self.real - 1), nan=1.0)

    @property
    def mape(self) -> float:
        return float(self.errors.mean())

    @property
    def median(self) -> float:
        return float(np.median(self.errors))


def labelled_samples(folder: Path, skipped: list[str]) -> Iterator[Sample]:
    """Adds the samples without labels to `skipped`. Refuses a folder that has no others."""
    found = False
    for sample in read_datanet(folder, labels=True):
        if sample.observed is None:
            skipped.append(sample.place)
        else:
            found = True
            yield sample
    if not found:
        raise InputError(
            f"{folder}: the data set is unlabelled (its delays are all -1 or absent), so it cannot "
            "be scored; `fairhose delay predict` works without labels"
        )


def score(method: Method, samples: Iterable[Sample]) -> Scores:
    rows: list[list[NDArray[np.generic]]] = []
    outside, cpu_s = 0, 0.0
    for sample in samples:
        assert sample.observed is not None
        began = time.process_time()
        with errors_at(sample.place):
            prediction = method(sample)
        cpu_s += time.process_time() - began
        outside += bool(prediction.outside)
        flows, load = sample.flows, offered_load(sample.network, sample.flows)
        by_load = np.lexsort((load[flows.path_links], flows.flow_of_hop))
        busiest = flows.path_links[by_load[flows.path_start[1:] - 1]]
        columns = (
            sample.observed.delay_s,
            prediction.delay_s,
            abs(prediction.loss - sample.observed.loss),
            sample.network.scheduler[busiest],
            flows.traffic_class,
            load[busiest],
        )
        rows.append([column[np.isfinite(sample.observed.delay_s)] for column in columns])
    real, predicted, loss, scheduler, kind, loads = map(np.concatenate, zip(*rows, strict=True))
    count = len(rows)
    return Scores(real, predicted, loss, scheduler, kind, loads, count, outside, cpu_s / count)


def breakdown(scores: Scores) -> str:
    band = np.digitize(scores.load, _LOAD_EDGES)
    groups = {"all": np.ones(len(band), dtype=bool)}
    groups |= {f"scheduler {_SCHEDULER_NAMES[s]}": scores.scheduler == s for s in Scheduler}
    groups |= {f"class {c}": scores.traffic_class == c for c in np.unique(scores.traffic_class)}
    groups |= {f"load {name}": band == i for i, name in enumerate(_LOAD_NAMES)}
    lines = [
        f"MAPE {scores.mape:.2%}, median {scores.median:.2%}, "
        f"over {len(band):,} paths of {scores.samples:,} samples",
        "",
        f"{'by the busiest link of each path':<44}{'paths':>8}{'MAPE':>9}{'median':>9}",
    ]
    for name, chosen in groups.items():
        if len(errors := scores.errors[chosen]):
            mape, median = errors.mean(), np.median(errors)
            lines.append(f"{name:<44}{len(errors):>8,}{mape:>9.2%}{median:>9.2%}")
    if np.isfinite(scores.loss_error).any():
        points = 100 * np.nanmean(scores.loss_error)
        lines += ["", f"loss: mean absolute error {points:.3f} percentage points"]
    return "\n".join(lines)
