"""Runs independent jobs on local processes or on a Dask cluster, with the same results."""

import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar, cast

from fairhose.errors import InputError, UnavailableError

Job = TypeVar("Job")
Result = TypeVar("Result")

_CONNECT_TIMEOUT_S = 10


def run_jobs(
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    *,
    processes: int | None = None,
    scheduler: str | None = None,
) -> Generator[tuple[int, Result], None, None]:
    """Yields each job's position and `function(job)` as soon as that job ends.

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
        yield from enumerate(map(function, jobs))
    else:
        yield from _on_processes(function, jobs, processes)


def in_own_process(function: Callable[[], Result]) -> Result:
    """Calls `function` in a fresh process, for one whose peak memory is its own."""
    with worker(_answer_jobs) as connection:
        connection.send((function, ()))
        return _answer_from(connection)


@contextmanager
def worker(target: Callable[..., None], *arguments: object) -> Iterator[Connection]:
    """Runs `target(connection, *arguments)` in a new process, and yields the other end.

    The process, any that it starts, and their temporary files end with the block or with this
    process, even by SIGKILL.
    """
    # A forked child would inherit the locks of torch's and gRPC's threads.
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    scratch = tempfile.mkdtemp(prefix="fairhose-worker-")
    process = spawn.Process(target=_work, args=(theirs, scratch), daemon=True)
    process.start()
    try:
        theirs.close()
        ours.send((target, arguments))  # only now, as its imports take seconds
        yield ours
    finally:
        process.kill()
        assert process.pid
        with suppress(ProcessLookupError, PermissionError):  # the group is not there yet, or empty
            os.killpg(process.pid, signal.SIGKILL)
        process.join()
        ours.close()
        shutil.rmtree(scratch, ignore_errors=True)


def _work(connection: Connection, scratch: str) -> None:
    tempfile.tempdir = scratch
    os.setpgid(0, 0)  # the terminal's Ctrl-C then goes to the parent alone
    multiprocessing.current_process().daemon = False  # so that it may have workers of its own

    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=end_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):  # the parent is gone
        target, arguments = connection.recv()
        target(connection, *arguments)
    shutil.rmtree(scratch, ignore_errors=True)


def _answer_jobs(connection: Connection) -> None:
    while True:
        function, arguments = connection.recv()
        try:
            connection.send((function(*arguments), None))
        except Exception as error:
            error.add_note(f"In a worker process:\n{traceback.format_exc()}")
            connection.send((None, error))


def _answer_from(connection: Connection) -> Any:
    try:
        result, error = connection.recv()
    except (EOFError, OSError):
        raise UnavailableError("a worker process was killed, perhaps for lack of memory") from None
    if error:
        raise error
    return result


def _on_processes(
    function: Callable[[Job], Result], jobs: Sequence[Job], processes: int
) -> Iterator[tuple[int, Result]]:
    """`ProcessPoolExecutor` cannot stop a running job, and its workers outlive a killed parent."""
    waiting = enumerate(jobs)
    running: dict[Connection, int] = {}

    def hand_out(connection: Connection) -> None:
        for position, job in islice(waiting, 1):
            running[connection] = position
            with suppress(ConnectionError):  # reading the answer reports a dead worker
                connection.send((function, (job,)))

    with ExitStack() as stack:
        for connection in [stack.enter_context(worker(_answer_jobs)) for _ in range(processes)]:
            hand_out(connection)
        while running:
            connection = cast(Connection, wait([*running])[0])
            finished = running.pop(connection), _answer_from(connection)
            hand_out(connection)
            yield finished


def _on_cluster(
    function: Callable[[Job], Result], jobs: Sequence[Job], scheduler: str
) -> Iterator[tuple[int, Result]]:
    try:
        from distributed import Client, as_completed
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
    with client:  # closing it cancels the jobs that have not begun
        threads = sum(client.nthreads().values())
        if not threads:
            raise UnavailableError(f"the Dask scheduler at {scheduler} has no workers")
        waiting, running, ended = enumerate(jobs), {}, as_completed(loop=client.loop)

        def submit(count: int) -> None:
            for position, job in islice(waiting, count):
                future = client.submit(function, job, pure=False)
                running[future] = position
                ended.add(future)

        submit(2 * threads)
        for future in ended:
            submit(1)
            yield running.pop(future), future.result()
