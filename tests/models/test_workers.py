"""The mapper gives the same results in one process, in several, and on a Dask cluster."""

import math
import os
import signal
import subprocess
import sys
import time

import pytest

from fairhose.errors import InputError, UnavailableError
from fairhose.models.delay.shards import encode_shard
from fairhose.models.workers import run_jobs
from tests.models.loopback import on_loopback_alone
from tests.models.processes import wait_until_ended

ON_A_CLUSTER = """
import os, sys, time
from pathlib import Path

import pytest
from distributed import LocalCluster

from fairhose.errors import InputError, UnavailableError
from fairhose.models import workers
from fairhose.models.delay.shards import ensure_shards

def where(job):
    time.sleep(0.05 * (job % 3))
    return job, os.getpid()

if __name__ == "__main__":
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        address = cluster.scheduler_address
        assert all(name.startswith("tcp://127.0.0.1:") for name in cluster.scheduler.workers)
        results = dict(workers.run_jobs(where, range(9), scheduler=address))
        jobs, places = zip(*(results[position] for position in range(9)))
        assert jobs == tuple(range(9))
        assert len(set(places) - {os.getpid()}) == 2
        ensure_shards(Path(sys.argv[1]), "train", 1, scheduler=address)
        assert cluster.scheduler.n_tasks == 10
    workers._CONNECT_TIMEOUT_S = 0.3
    with pytest.raises(UnavailableError, match="no Dask scheduler answers"):
        list(workers.run_jobs(where, [0], scheduler=address))
    with pytest.raises(InputError, match="not a Dask scheduler's address"):
        list(workers.run_jobs(where, [0], scheduler="ftp://127.0.0.1:1"))
"""
WITH_BUSY_WORKERS = """
import os, signal, subprocess, tempfile
from fairhose.models.workers import run_jobs

def solve(_):
    tempfile.mkstemp()
    solver = subprocess.Popen(["sleep", "600"])
    os.write(1, f"{os.getpid()} {solver.pid}\\n".encode())
    solver.wait()

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    list(run_jobs(solve, range(4), processes=2))
"""


@pytest.mark.parametrize("processes", [1, 2])
def test_each_result_has_its_position_and_a_failure_is_raised(processes):
    jobs = [20_000, *range(9)]
    results = sorted(run_jobs(math.factorial, jobs, processes=processes))
    assert results == list(enumerate(map(math.factorial, jobs)))
    with pytest.raises(ValueError, match="negative"):
        list(run_jobs(math.factorial, [1, -1], processes=processes))


def test_a_slow_job_holds_up_no_other_result():
    results = run_jobs(time.sleep, [600, 0, 0], processes=2)
    assert [next(results)[0], next(results)[0]] == [1, 2]
    results.close()


def test_a_killed_worker_is_reported():
    with pytest.raises(UnavailableError, match="a worker process was killed"):
        list(run_jobs(signal.raise_signal, [signal.SIGKILL] * 2, processes=2))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_busy_workers_their_solvers_and_files_end_with_the_parent(tmp_path, monkeypatch, number):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = tmp_path / "busy.py"
    script.write_text(WITH_BUSY_WORKERS)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as parent:
        started = [int(pid) for _ in range(2) for pid in parent.stdout.readline().split()]
        os.kill(parent.pid, number)
        assert len(started) == 4
        wait_until_ended(started)
    assert [*tmp_path.iterdir()] == [script]


def test_no_jobs_and_no_processes():
    assert list(run_jobs(abs, [])) == []
    with pytest.raises(InputError, match="at least 1"):
        list(run_jobs(abs, [1], processes=0))


@pytest.mark.slow
def test_two_dask_workers_make_the_same_training_data(tmp_path):
    pytest.importorskip("distributed")
    (tmp_path / "cluster.py").write_text(ON_A_CLUSTER)
    on_loopback_alone(tmp_path / "cluster.py", tmp_path)
    assert (tmp_path / "train-000000.safetensors").read_bytes() == encode_shard(("train", 0))
