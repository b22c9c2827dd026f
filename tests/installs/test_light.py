"""The light environment, and its client. The hosts in tests/lab/operator/ run its agent."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from fairhose import __version__
from fairhose.server.hosting import serving
from tests.installs.light import LIGHT

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"

CLIENT = """
import json, sys
from fairhose import Client, load_fabric, load_demands
from fairhose.queueing.network import Flows, Network

fabric = load_fabric("fabric.yaml")
with Client(sys.argv[1]) as client:
    rates = client.allocate(fabric, load_demands("demands.csv", fabric)).rate
    routings = [Flows.of(4.5e6, [[0], [0]]), Flows.of(4.5e6, [[0], [1]])]
    delays = [each.delay_s for each in client.predict_delays(Network.of([10e6, 10e6]), routings)]
print(json.dumps([each.tolist() for each in (rates, *delays)]))
"""


@pytest.fixture(scope="module", autouse=True)
def _it_is_there():
    if not LIGHT:
        reason = "needs the light environment that `make test` builds"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="module")
def target():
    with serving("127.0.0.1:0") as address:
        yield address


def run(program, *words, status=0):
    command = [LIGHT / "bin" / program, *words]
    done = subprocess.run(command, cwd=EXAMPLES, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def test_it_takes_less_than_200_mb_of_disk():
    assert sum(512 * path.lstat().st_blocks for path in LIGHT.rglob("*")) < 200e6


@pytest.mark.parametrize("heavy", ["torch", "numba", "scipy", "mininet"])
def test_it_has_no(heavy):
    assert f"No module named '{heavy}'" in run("python", "-c", f"import {heavy}", status=1)


def test_it_runs_its_own_copy_and_knows_the_version():
    assert str(LIGHT) in run("python", "-c", "import fairhose; print(fairhose.__file__)")
    assert run("fairhose", "--version") == f"fairhose {__version__}\n"


def test_the_client_gets_rates_and_delays_from_a_full_server(target):
    rates, shared, apart = json.loads(run("python", "-c", CLIENT, target))
    assert rates == pytest.approx([30, 7.5, 2.5], rel=0.01)
    assert min(shared) > 2 * max(apart) > 0


def test_it_checks_a_fabric_and_asks_a_server_for_rates(target):
    assert "ok" in run("fairhose", "check", "fabric.yaml")
    assert "shop-1" in run("fairhose", "allocate", "fabric.yaml", "demands.csv", "--server", target)


@pytest.mark.parametrize("command", ["status", "route drain spine1"])
def test_it_gets_as_far_as_calling_a_controller(command, tmp_path):
    said = run("fairhose", *command.split(), "--run-dir", tmp_path, status=1)
    assert "no controller" in said


@pytest.mark.parametrize(
    "command",
    [
        "allocate fabric.yaml demands.csv",
        "simulate scenarios/noisy-neighbour.yaml",
        "serve",
        "lab up fabric.yaml",
    ],
)
def test_what_needs_the_full_install_says_so_in_one_line(command):
    [line] = run("fairhose", *command.split(), status=1).splitlines()
    assert "full install" in line
