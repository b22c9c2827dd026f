"""A training process's device, and its rank among the processes that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

from fairhose.errors import InputError, UnavailableError


@dataclass(frozen=True)
class TrainingProcess:
    """Without torchrun there is one process, whose rank is 0."""

    rank: int
    world_size: int  # the number of processes
    device: torch.device

    @property
    def is_first(self) -> bool:
        return self.rank == 0


@contextmanager
def process_group(device_name: str) -> Iterator[TrainingProcess]:
    """Joins torchrun's group if there is one. Plain `cuda` is this process's own GPU."""
    kind, _, index = device_name.partition(":")
    if kind not in ("cpu", "cuda") or not (index == "" or (kind == "cuda" and index.isdecimal())):
        raise InputError(f"unknown device {device_name!r}: expected cpu, cuda or cuda:N")
    device = torch.device("cpu")
    if kind == "cuda":
        device = torch.device(kind, int(index or os.environ.get("LOCAL_RANK", "0")))
        if device.index >= torch.cuda.device_count():
            raise UnavailableError(f"torch sees no {device}; check the driver and torch's build")
        torch.cuda.set_device(device)
    torch.set_num_threads(1)
    if not dist.is_torchelastic_launched():
        yield TrainingProcess(0, 1, device)
        return
    # The others wait while the first process simulates the data.
    dist.init_process_group("nccl" if kind == "cuda" else "gloo", timeout=timedelta(days=1))
    try:
        yield TrainingProcess(dist.get_rank(), dist.get_world_size(), device)
    finally:
        dist.destroy_process_group()
