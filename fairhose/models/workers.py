"""Runs independent jobs on local processes or on a Dask cluster, with the same results."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import islice
from typing import TypeVar

from fairhose.errors import InputError, UnavailableError

Job = TypeVar("Job")
Result = TypeVar("Result")

_CONNECT_TIMEOUT_S = 10


def map_jobs(
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    *,
    processes: int | None = None,
    scheduler: str | None = None,
) -> Iterator[Result]:
    """Yields `function(job)` for each job, in order.

    `function` must be importable, and take all its randomness from the job. It runs on the Dask
    cluster whose `scheduler` address is given, or else on `processes` local ones (by default,
    one for each core). Only a few jobs run ahead of the consumer, so results do not pile up.
    """
    if not jobs:
        return
    if scheduler is not None:
        yield from _on_cluster(function, jobs, scheduler)
        return
    processes = min((os.cpu_count() or 1) if processes is None else processes, len(jobs))
    if processes < 1:
        raise InputError("the number of processes must be at least 1")
    if processes == 1:
        yield from map(function, jobs)
        return
    # A forked child would inherit the locks of torch's and gRPC's threads.
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        yield from _in_order(lambda job: pool.submit(function, job), jobs, ahead=2 * processes)


def _on_cluster(
    function: Callable[[Job], Result], jobs: Sequence[Job], scheduler: str
) -> Iterator[Result]:
    try:
        from distributed import Client
        from distributed.comm import get_address_host
    except ImportError:
        raise UnavailableError(
            "a Dask cluster needs fairhose installed with its `dask` extra"
        ) from None
    try:
        get_address_host(scheduler)  # a Client that fails on its address hangs when collected
        client = Client(scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except ValueError as error:
        raise InputError(f"{scheduler}: not a Dask scheduler's address: {error}") from None
    except OSError as error:
        raise UnavailableError(f"no Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        threads = sum(client.nthreads().values())
        if not threads:
            raise UnavailableError(f"the Dask scheduler at {scheduler} has no workers")
        yield from _in_order(
            lambda job: client.submit(function, job, pure=False), jobs, ahead=2 * threads
        )


def _in_order(
    submit: Callable[[Job], "Future[Result]"], jobs: Sequence[Job], ahead: int
) -> Iterator[Result]:
    waiting = iter(jobs)
    running = [submit(job) for job in islice(waiting, ahead)]
    try:
        while running:
            result = running.pop(0).result()
            running.extend(submit(job) for job in islice(waiting, 1))
            yield result
    finally:
        for future in running:
            future.cancel()
