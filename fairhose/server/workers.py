"""Worker processes, which can be killed at any point of their work. `worker.py` is their program.

A worker leads a process group, which holds its CBC, and has a folder for its temporary files.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path

import grpc

from fairhose.errors import UnavailableError
from fairhose.server.calls import CallError, Job, check_active

_IDLE_S = 300.0
_LARGE_BYTES = 2**30  # after more work than this, a process keeps too much of what it has freed
_POLL_S = 0.02
# The server never writes to this shell's input, so `read` returns only when the server is dead.
_GUARD = 'read -r line; kill -s KILL -- "-$1"; rm -rf -- "$2"'


class Worker:
    """Serves one call at a time."""

    def __init__(self, niceness: int, weights: Mapping[str, bytes]) -> None:
        self._models: set[str] = set()
        self._loading = 0  # models that it has not yet confirmed
        self._call: grpc.ServicerContext | None = None  # the one that it works for
        self._killed, self._lock = False, threading.RLock()
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="fairhose-worker-"))
            for model, contents in weights.items():
                Path(folder, model).write_bytes(contents)
            ours, theirs = socket.socketpair()
            self._pipe = Connection(ours.detach())
            program = [sys.executable, "-P", "-m", "fairhose.server.worker", folder]
            paths = {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": folder}
            with theirs:
                self._process = subprocess.Popen(
                    ["nice", "-n", str(niceness), *program],
                    stdin=theirs.fileno(),
                    env=os.environ | paths | {"OMP_NUM_THREADS": "1"},
                    process_group=0,
                )
            stack.callback(self._process.wait)
            stack.callback(self._kill)
            guard = subprocess.Popen(
                ["sh", "-c", _GUARD, "fairhose-guard", str(self._process.pid), folder],
                stdin=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
            stack.enter_context(guard)
            stack.callback(guard.kill)
            self._resources = stack.pop_all()

    @property
    def usable(self) -> bool:
        """Between calls, a worker that has loaded its models is silent unless it has died."""
        return not self._killed and (self._loading > 0 or not self._pipe.poll())

    def run(self, job: Job, context: grpc.ServicerContext) -> bytes:
        try:
            self._load(job.model, context)
            status, reply = self._exchange(job, context)
        except (EOFError, OSError):
            self.stop()
            check_active(context)
            code = self._process.returncode
            cause = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            raise UnavailableError(f"the worker process for this call {cause}") from None
        if status != grpc.StatusCode.OK:
            raise CallError(status, reply.decode())
        return reply

    def stop(self) -> None:
        """Returns once its memory is free and its files are gone."""
        self._kill()
        self._process.wait()
        with self._lock:
            self._resources.close()

    def _load(self, model: str, context: grpc.ServicerContext) -> None:
        """Loading outlasts the call, or a caller with short deadlines would never be answered."""
        if model not in self._models:
            self._pipe.send_bytes(json.dumps({"load": model}).encode())
            self._models.add(model)
            self._loading += 1
        while self._loading:
            check_active(context)
            if self._pipe.poll(_POLL_S):
                self._pipe.recv_bytes()
                self._loading -= 1

    def _exchange(self, job: Job, context: grpc.ServicerContext) -> tuple[grpc.StatusCode, bytes]:
        self._call = context
        try:
            context.add_callback(lambda: self._abandon(context))
            check_active(context)
            order = {"run": job.model, "remaining_s": context.time_remaining()}
            self._pipe.send_bytes(json.dumps(order).encode())
            self._pipe.send_bytes(job.complete(job.message))
            return grpc.StatusCode[self._pipe.recv_bytes().decode()], self._pipe.recv_bytes()
        finally:
            with self._lock:
                self._call = None

    def _abandon(self, context: grpc.ServicerContext) -> None:
        with self._lock:
            if self._call is context:
                self._kill()

    def _kill(self) -> None:
        """Only once: after it has been waited for, its number may be another's."""
        with self._lock, suppress(ProcessLookupError, PermissionError):
            if not self._killed:
                self._killed = True
                os.killpg(self._process.pid, signal.SIGKILL)


class WorkerPool:
    """Starts a worker when no idle one is left, and keeps it for a while. It sets no limit."""

    def __init__(self, niceness: int, weights: Mapping[str, bytes]) -> None:
        self._niceness, self._weights = niceness, weights
        self._all: set[Worker] = set()
        self._idle: dict[Worker, threading.Timer] = {}
        self._closed, self._lock = False, threading.Lock()

    def run(self, job: Job, context: grpc.ServicerContext) -> bytes:
        worker = self._take()
        try:
            return worker.run(job, context)
        finally:
            if worker.usable and job.cost.memory_bytes <= _LARGE_BYTES:
                self._keep(worker)
            else:
                self._stop(worker)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            workers = list(self._all)
            while self._idle:
                self._idle.popitem()[1].cancel()
        for worker in workers:
            self._stop(worker)

    def _take(self) -> Worker:
        with self._lock:
            if self._closed:
                raise CallError(grpc.StatusCode.UNAVAILABLE, "the server is shutting down")
            while self._idle:
                worker, timer = self._idle.popitem()
                timer.cancel()
                if worker.usable:
                    return worker
                worker.stop()
                self._all.remove(worker)
            try:
                worker = Worker(self._niceness, self._weights)
            except OSError as error:
                raise UnavailableError(f"cannot start a worker process: {error}") from None
            self._all.add(worker)
            return worker

    def _keep(self, worker: Worker) -> None:
        with self._lock:
            self._idle[worker] = timer = threading.Timer(_IDLE_S, self._expire, [worker])
            timer.daemon = True
            timer.start()

    def _expire(self, worker: Worker) -> None:
        with self._lock:
            if self._idle.pop(worker, None) is None:
                return
        self._stop(worker)

    def _stop(self, worker: Worker) -> None:
        worker.stop()
        with self._lock:
            self._all.discard(worker)
