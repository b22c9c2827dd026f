"""Slow calls beside quick ones, through real gRPC and real worker processes.

A worker that is stopped by SIGSTOP stands for work of any length, so nothing here is timed.
"""

import math
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from fairhose.allocation import solve
from fairhose.allocation.problem import build_problem
from fairhose.benchmarks.processes import family, live_processes
from fairhose.client import Client
from fairhose.errors import InputError
from fairhose.fabric.generate import paper_sample, sparse_sample
from fairhose.models.delay.predictor import DelayModel
from fairhose.models.prices.rule import FORMAT, SHAPES
from fairhose.models.solvers import load_solver
from fairhose.models.weights import save_weights
from fairhose.proto import allocation, delay
from fairhose.proto.transport import connect
from fairhose.queueing.network import Flows, Network
from fairhose.server import dispatch, hosting, workers
from fairhose.server.hosting import serving

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="processes are found in /proc")

TINY, CROWDED = sparse_sample(4, 3, 0), paper_sample("16_16_4", 0, 3.0)
LARGE_LP = sparse_sample(288, 30_000, 0)
LINKS = Network.of(np.full(900, 1e10))
PATIENCE_S = 120


def request(sample, solver):
    asked = allocation.WireRequest(sample.topology, sample.demands, None, "fair", solver, 0, None)
    return allocation.encode_request(asked)


def flows(count):
    """Of four hops each, on as few distinct paths as a fabric has."""
    paths = (np.arange(count)[:, None] + np.arange(4)) % LINKS.links
    unrouted = Flows.of(1e6, [[]] * count)
    return replace(unrouted, path_start=4 * np.arange(count + 1), path_links=paths.ravel())


def start(channel, data, method=f"/{allocation.SERVICE}/Allocate", timeout=PATIENCE_S):
    return channel.unary_unary(method).future(data, timeout=timeout)


def until(condition):
    stop = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < stop
        time.sleep(0.005)
    return found


def guards(server):
    """Each worker's pid and folder, as the shell that guards it was told them."""
    told = {}
    for member in family(server):
        if member.name == "sh" and member.parent == server:
            with suppress(FileNotFoundError, ProcessLookupError):
                words = Path(f"/proc/{member.pid}/cmdline").read_text().split("\0")
                if "fairhose-guard" in words:
                    told[int(words[-3])] = Path(words[-2])
    return told


def stopped_cbc(server):
    """Stops CBC at its work. Returns the pids of its worker and of it, and the worker's folder."""
    return until(lambda: stop_any_cbc(server))


def stop_any_cbc(server):
    # Its size tells it from the CBC of a worker's warm-up.
    found = [p for p in family(server) if p.name == "cbc" and p.resident_bytes > 2**24]
    if not found:
        return None
    [cbc] = found
    os.kill(cbc.pid, signal.SIGSTOP)
    folder = guards(server)[cbc.parent]
    assert list(folder.rglob("*.mps"))
    return (cbc.parent, cbc.pid), folder


def gone(pids, folder):
    return not (set(pids) & live_processes().keys() or folder.exists())


@contextmanager
def private_server(**options):
    with (
        serving("127.0.0.1:0", **options) as target,
        connect(target) as channel,
        Client(target) as client,
    ):
        yield channel, client
    assert not guards(os.getpid())


@pytest.mark.slow
def test_quick_calls_are_answered_while_slow_ones_fill_their_queue():
    with private_server(workers=1) as (channel, client):
        data = request(LARGE_LP, "lp")
        running = start(channel, data)
        pids, folder = stopped_cbc(os.getpid())
        assert {os.getpriority(os.PRIO_PROCESS, pid) for pid in pids} == {min(os.nice(0) + 10, 19)}
        more = [start(channel, data) for _ in range(70)]
        until(lambda: sum(call.done() for call in more) == 6)
        for refused in filter(lambda call: call.done(), more):
            assert refused.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
            assert "64 slow calls are waiting" in refused.details()

        client.wait_ready()
        assert allocation.SERVICE in ProtoReflectionDescriptorDatabase(channel).get_services()
        assert start(channel, request(TINY, "gnn")).code() == grpc.StatusCode.OK
        controller = sparse_sample(288, 100_000, 0)
        assert client.allocate(controller.topology, controller.demands).rate.any()
        assert client.predict_delay(LINKS, flows(2)).delay_s.all()
        assert len(client.predict_delays(LINKS, [flows(100_000)] * 4)) == 4  # as the gate asks
        assert client.allocate(TINY.topology, TINY.demands, solver="lp").solver == "lp"
        assert sum(not call.done() for call in [running, *more]) == 65

        for call in [*more, running]:
            call.cancel()
        until(lambda: gone(pids, folder))


@pytest.mark.slow
def test_a_worker_is_kept_until_a_deadline_passes_during_its_work():
    with private_server() as (channel, _):
        data = request(TINY, "lp")
        # A caller with short deadlines is answered once the worker has started.
        until(lambda: start(channel, data, timeout=0.3).code() == grpc.StatusCode.OK)
        [(pid, folder)] = guards(os.getpid()).items()
        assert start(channel, request(TINY, "lp-highs")).code() == grpc.StatusCode.OK
        assert guards(os.getpid()) == {pid: folder}

        os.kill(pid, signal.SIGSTOP)
        until(lambda: start(channel, data, timeout=0.3).exception() and gone({pid}, folder))


@pytest.mark.slow
def test_the_death_of_cbc_or_a_worker_aborts_only_its_call():
    with private_server() as (channel, _):
        call = start(channel, request(LARGE_LP, "lp"))
        (worker, cbc), folder = stopped_cbc(os.getpid())
        os.kill(cbc, signal.SIGKILL)
        assert call.code() == grpc.StatusCode.ABORTED
        assert "CBC" in call.details()
        assert not list(folder.iterdir())

        call = start(channel, request(LARGE_LP, "lp"))
        pids, _ = stopped_cbc(os.getpid())
        os.kill(worker, signal.SIGKILL)
        assert call.code() == grpc.StatusCode.ABORTED
        assert call.details() == "the worker process for this call was killed by signal 9"
        until(lambda: gone(pids, folder))
        assert start(channel, request(TINY, "gnn")).code() == grpc.StatusCode.OK


@pytest.mark.slow
def test_workers_answer_as_the_server_would_and_end_when_idle(tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "_QUICK_S", -1)
    monkeypatch.setattr(dispatch, "_MEDIUM_S", -1)
    nans = {name: np.full(shape, np.nan, np.float32) for name, shape in SHAPES.items()}
    save_weights(tmp_path / "w", nans, FORMAT)
    problem = build_problem(CROWDED.topology, CROWDED.demands)
    expected = load_solver("gnn", tmp_path / "w")(problem, "fair", None, math.inf)
    with private_server(weights=tmp_path / "w") as (_, client):
        (tmp_path / "w").unlink()
        for _ in ("with the topology", "with its digest"):
            answer = client.allocate(CROWDED.topology, CROWDED.demands)
            assert (answer.solver, answer.rate.tolist()) == ("gnn+prices", expected.rate.tolist())
        with pytest.raises(InputError, match="headroom is 2"):
            client.allocate(CROWDED.topology, CROWDED.demands, headroom=2)
        [(pid, folder)] = guards(os.getpid()).items()

        monkeypatch.setattr(workers, "_IDLE_S", 0)
        delay_s = client.predict_delay(LINKS, flows(9)).delay_s
        assert delay_s == pytest.approx(DelayModel().predict(LINKS, flows(9)).delay_s, rel=1e-5)
        until(lambda: gone({pid}, folder))


@pytest.mark.slow
def test_large_requests_share_the_budget_and_end_with_the_server(monkeypatch):
    monkeypatch.setattr(hosting, "_GRACE_S", 0)
    method, huge = f"/{delay.SERVICE}/PredictDelay", sparse_sample(288, 250_000, 0)
    with serving("127.0.0.1:0", memory_bytes=2**30) as target, Client(target) as client:
        with pytest.raises(InputError, match=r"needs about [\d,]+ MiB, .* may have 800.*memory-mb"):
            client.allocate(huge.topology, huge.demands, solver="lp")
        assert not guards(os.getpid())

        data = delay.encode_request(LINKS, [flows(350_000)])
        calls = [start(channel := connect(target), data, method)]
        [(pid, folder)] = until(lambda: guards(os.getpid())).items()
        os.kill(pid, signal.SIGSTOP)
        calls += [start(channel, data, method) for _ in range(24)]
        refused = until(lambda: next((call for call in calls if call.done()), None))
        assert "slow calls fill their 800 MiB" in refused.details()
        assert list(guards(os.getpid())) == [pid]  # the second worker would not fit
    with channel:
        assert gone([pid], folder)
        assert calls[0].code() == grpc.StatusCode.UNAVAILABLE


def test_price_rounds_in_the_server_end_with_their_call(monkeypatch):
    began, ended = threading.Event(), threading.Event()
    allocate = solve.allocate

    def endless(*arguments, **options):
        began.set()
        try:
            return allocate(*arguments, **options, most_rounds=math.inf, target_gap=-1)
        except Exception:
            ended.set()
            raise

    with private_server() as (channel, _):
        monkeypatch.setattr(solve, "allocate", endless)
        call = start(channel, request(CROWDED, "gnn"))
        assert began.wait(PATIENCE_S)
        call.cancel()
        assert ended.wait(PATIENCE_S)


def test_stalled_uploads_hold_up_no_caller_that_announces_its_size():
    release = threading.Event()

    def stalled():
        release.wait()
        yield b""

    with private_server() as (channel, client):
        upload = channel.stream_unary(f"/{allocation.SERVICE}/Allocate")
        calls = [upload.future(stalled()) for _ in range(20)]
        try:
            assert client.allocate(TINY.topology, TINY.demands).rate.all()
        finally:
            release.set()
        assert {call.code() for call in calls} == {grpc.StatusCode.INVALID_ARGUMENT}


@pytest.mark.slow
def test_no_process_or_file_outlives_a_killed_server():
    command = [sys.executable, "-m", "fairhose", "serve", "--listen", "127.0.0.1:0", "--workers=1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            target = next(line for line in server.stderr if "serving on" in line).split()[-1]
            assert len(family(server.pid)) == 1
            with connect(target) as channel:
                call = start(channel, request(LARGE_LP, "lp"))

                def stopped():
                    nonlocal call
                    if call.done():  # on a busy machine, CBC can come and go between two looks
                        assert call.code() == grpc.StatusCode.OK, call.details()
                        call = start(channel, request(LARGE_LP, "lp"))
                    return stop_any_cbc(server.pid)

                _, folder = until(stopped)
                pids = {member.pid for member in family(server.pid)}
                server.kill()
                assert call.code() == grpc.StatusCode.UNAVAILABLE
        finally:
            server.kill()
    until(lambda: gone(pids, folder))
