"""The mapper gives the same results in one process, in several, and on a Dask cluster."""

import math

import pytest

from fairhose.errors import InputError
from fairhose.models.delay.shards import encode_shard
from fairhose.models.workers import map_jobs
from tests.models.loopback import on_loopback_alone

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
        jobs, places = zip(*workers.map_jobs(where, range(9), scheduler=address))
        assert jobs == tuple(range(9))
        assert len(set(places) - {os.getpid()}) == 2
        ensure_shards(Path(sys.argv[1]), "train", 1, scheduler=address)
        assert cluster.scheduler.n_tasks == 10
    workers._CONNECT_TIMEOUT_S = 0.3
    with pytest.raises(UnavailableError, match="no Dask scheduler answers"):
        list(workers.map_jobs(where, [0], scheduler=address))
    with pytest.raises(InputError, match="not a Dask scheduler's address"):
        list(workers.map_jobs(where, [0], scheduler="ftp://127.0.0.1:1"))
"""


@pytest.mark.parametrize("processes", [1, 2])
def test_results_come_in_order_until_a_job_fails(processes):
    results = map_jobs(math.factorial, [20_000, *range(9), -1], processes=processes)
    assert [next(results) for _ in range(10)] == list(map(math.factorial, [20_000, *range(9)]))
    with pytest.raises(ValueError, match="negative"):
        next(results)


def test_no_jobs_and_no_processes():
    assert list(map_jobs(abs, [])) == []
    with pytest.raises(InputError, match="at least 1"):
        list(map_jobs(abs, [1], processes=0))


def test_two_dask_workers_make_the_same_training_data(tmp_path):
    pytest.importorskip("distributed")
    (tmp_path / "cluster.py").write_text(ON_A_CLUSTER)
    on_loopback_alone(tmp_path / "cluster.py", tmp_path)
    assert (tmp_path / "train-000000.safetensors").read_bytes() == encode_shard(("train", 0))
