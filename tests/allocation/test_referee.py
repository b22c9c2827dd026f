"""From files to rates, judged by a program that shares no code with the product."""

import math
import sys
from argparse import Namespace
from importlib import util
from pathlib import Path

import pytest

from fairhose.allocation.problem import build_problem
from fairhose.fabric.demands import load_demands
from fairhose.fabric.files import load_fabric
from fairhose.models.solvers import load_solver
from tests.allocation.shapes import odd_files

REFEREE = Path(__file__).resolve().parents[3] / "shared" / "referee" / "referee.py"
pytestmark = pytest.mark.skipif(
    not REFEREE.exists(), reason="the referee is not public; test_optimum.py needs none"
)


@pytest.fixture(scope="module")
def referee():
    spec = util.spec_from_file_location("referee", REFEREE)
    module = sys.modules["referee"] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def assert_good(referee, folder):
    files = folder / "fabric.yaml", folder / "demands.csv"
    fabric, theirs = load_fabric(files[0]), referee.load(*files)
    ours = build_problem(fabric.topology, load_demands(files[1], fabric))
    targets = {"fair": {"overlap": 0.99, "fairness": 0.99}, "throughput": {"throughput": 0.995}}
    for objective, least in targets.items():
        rate = load_solver("gnn")(ours, objective, None, math.inf).rate
        figures = referee.judge(theirs, rate, objective)
        assert not any(count for name, count in figures.items() if "broken" in name), figures
        assert all(figures[name] >= least[name] for name in least), figures


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hosts", "vms", "tenants", "oversubscription"),
    [(32, 4, 6, 1), (32, 4, 6, 3), (24, 16, 1, 2), (288, 16, 50, 2)],
)
def test_its_own_problems(referee, tmp_path, hosts, vms, tenants, oversubscription):
    shape = {"hosts": hosts, "vms_per_host": vms, "tenants": tenants}
    referee.make(Namespace(dir=tmp_path, seed=7, oversubscription=oversubscription, **shape))
    assert_good(referee, tmp_path)


@pytest.mark.parametrize("seed", range(30))
def test_problems_of_other_shapes(referee, tmp_path, seed):
    referee.write(tmp_path, *odd_files(seed))
    assert_good(referee, tmp_path)
