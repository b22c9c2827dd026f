"""Sorts calls by their cost into queues that share nothing, so none waits behind a slower kind.

read and cost the request -> quick          threads of the server
                          -> medium         threads of the server
                          -> small solves   one worker process
                          -> slow           worker processes at a lower priority
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import grpc

from fairhose.errors import InputError, UnavailableError
from fairhose.proto.transport import OVER_BUDGET, REQUEST_BYTES_KEY
from fairhose.server.calls import CallError, Job
from fairhose.server.queues import CallQueue
from fairhose.server.workers import WorkerPool

MEMORY_BYTES = 8192 * 2**20
WORKERS = 2
# More than all the queues hold, so that every call has a thread and health checks find one too.
MOST_CALLS = 1024

_MOST_WAITING, _MOST_UNREAD = 64, 128  # in each queue
_MOST_DETAILS = 500  # a status message travels in a header, which has little room
# By the size that the caller announces: up to how many bytes, and how many are read at once. gRPC
# copies every request in the one thread that all calls need, so the largest must not come in a row.
_READS = {"small": (16 * 2**20, 16), "large": (32 * 2**20, 2), "huge": (math.inf, 1)}
_QUICK_S, _MEDIUM_S = 0.2, 5.0
_MEDIUM_BYTES = 384 * 2**20  # a thread cannot stop within a step, and this one takes about a second
_SLOW_NICENESS = 10  # a tenth of a busy core. With less, even ending a worker would take seconds


class Dispatcher:
    """`weights` holds the contents of the files that replace the shipped ones, by model."""

    def __init__(self, memory_bytes: int, workers: int, weights: Mapping[str, bytes]) -> None:
        self._reads = {
            most_bytes: CallQueue(f"{size} requests", at_once, _MOST_UNREAD)
            for size, (most_bytes, at_once) in _READS.items()
        }
        self._other_reads = CallQueue("requests of unknown size", 4, _MOST_UNREAD)
        share = memory_bytes // 32
        self._quick = CallQueue("quick calls", 8, _MOST_WAITING, 2 * share)
        self._medium = CallQueue("medium calls", 2, _MOST_WAITING, 4 * share)
        self._small_solves = CallQueue("small solves", 1, _MOST_WAITING, share)
        self._slow = CallQueue("slow calls", workers, _MOST_WAITING, 25 * share)
        self._pools = {
            self._small_solves: WorkerPool(0, weights),
            self._slow: WorkerPool(_SLOW_NICENESS, weights),
        }

    def add_method(
        self, server: grpc.Server, service: str, method: str, plan: Callable[[bytes], Job]
    ) -> None:
        """Serialised messages go in and out, so that arrays never become Python objects."""
        # On the wire this is a unary call. As a stream, its request is read only when asked for.
        handler: grpc.RpcMethodHandler[bytes, bytes]
        handler = grpc.stream_unary_rpc_method_handler(partial(self._handle, plan))
        methods = grpc.method_handlers_generic_handler(service, {method: handler})
        server.add_generic_rpc_handlers([methods])

    def close(self) -> None:
        """Ends every worker process."""
        for pool in self._pools.values():
            pool.close()

    def _handle(
        self, plan: Callable[[bytes], Job], requests: Iterator[bytes], context: grpc.ServicerContext
    ) -> bytes:
        try:
            return self._answer(plan, requests, context)
        except CallError as error:
            context.abort(error.code, str(error)[:_MOST_DETAILS])
        except InputError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:_MOST_DETAILS])
        except UnavailableError as error:
            context.abort(grpc.StatusCode.ABORTED, str(error)[:_MOST_DETAILS])

    def _answer(
        self, plan: Callable[[bytes], Job], requests: Iterator[bytes], context: grpc.ServicerContext
    ) -> bytes:
        with self._reads_for(context).turn(context):
            job = plan(next(requests, b""))
            queue = self._queue_for(job)
            if queue in self._pools:
                job = replace(job, run=None, decoded_bytes=0)
        with queue.turn(context, len(job.message) + job.decoded_bytes, _work_bytes(job)):
            return job.run(context) if job.run else self._pools[queue].run(job, context)

    def _reads_for(self, context: grpc.ServicerContext) -> CallQueue:
        announced = str(dict(context.invocation_metadata()).get(REQUEST_BYTES_KEY, ""))
        if not announced.isdecimal():
            return self._other_reads
        return next(reads for most, reads in self._reads.items() if float(announced) <= most)

    def _queue_for(self, job: Job) -> CallQueue:
        seconds, memory = job.cost.seconds, job.cost.memory_bytes
        needed = len(job.message) + job.decoded_bytes + _work_bytes(job)
        if job.run is None:
            choices = [(self._small_solves, seconds <= _QUICK_S)]
        else:
            medium = seconds <= _MEDIUM_S and memory <= _MEDIUM_BYTES
            choices = [(self._quick, seconds <= _QUICK_S), (self._medium, medium)]
        for queue, suits in choices:
            if suits and needed <= queue.memory_bytes:
                return queue
        needed = len(job.message) + _work_bytes(replace(job, run=None))
        if needed > self._slow.memory_bytes:
            raise CallError(
                grpc.StatusCode.RESOURCE_EXHAUSTED,
                f"{OVER_BUDGET}: it needs about {needed >> 20:,} MiB, and one call may have "
                f"{self._slow.memory_bytes >> 20:,}. Raise the server's --memory-mb",
            )
        return self._slow


def _work_bytes(job: Job) -> int:
    """On its way to a worker, the message is copied twice."""
    return job.cost.memory_bytes + (0 if job.run else 2 * len(job.message))
