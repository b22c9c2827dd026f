"""The names that `from fairhose import ...` gives."""

import ast
import csv
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fairhose
from fairhose import InputError, allocate, load_demands, load_fabric, simulate
from fairhose.models.prices.rule import SHIPPED

ROOT = Path(__file__).parents[1]
FABRIC, DEMANDS = ROOT / "examples/fabric.yaml", ROOT / "examples/demands.csv"
NOISY = ROOT / "examples/scenarios/noisy-neighbour.yaml"
GREEDY = {("shop-1", "shop-2"): 40, ("batch-1", "batch-2"): 40}
HEAVY = {"numba", "scipy", "torch", "networkx", "matplotlib", "mininet", "os_ken", "pulp"}

# What the manual of earlier releases has shown.
EARLIER_PATHS = """
import fairhose.bpf, fairhose.controller.ryu.plugin
from fairhose.client import Client, Tls
from fairhose.errors import InputError, UnavailableError
from fairhose.fabric.demands import load_demands
from fairhose.fabric.files import load_fabric
from fairhose.models.delay.predictor import DelayModel
from fairhose.queueing.network import Flows, Network
from fairhose.queueing.simulation import simulate
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.traffic import Traffic
"""


def loaded_by(program):
    command = [sys.executable, "-c", f"{program}\nimport sys; print(*sys.modules)"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


@pytest.mark.parametrize("name", fairhose.__all__)
def test_each_name_has_a_docstring_and_stands_in_the_reference(name):
    defined = ast.parse(inspect.getsource(getattr(fairhose, name))).body[0]
    assert ast.get_docstring(defined)
    assert re.search(rf"`{name}[`(]", (ROOT / "docs/python.md").read_text())


def test_type_checkers_see_the_same_names():
    nodes = ast.walk(ast.parse(inspect.getsource(fairhose)))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    seen = {alias.name: node.module for node in imports for alias in node.names}
    for name in fairhose.__all__:
        assert seen[name] == getattr(fairhose, name).__module__
    with pytest.raises(ImportError, match="load_fabrik"):
        from fairhose import load_fabrik  # noqa: F401


def test_a_name_loads_only_what_it_needs():
    assert "numpy" not in loaded_by("import fairhose")
    light = "from fairhose import Client, Lab, load_demands, load_fabric\n"
    assert not HEAVY & loaded_by(light + "import fairhose.agent.daemon")
    assert HEAVY & loaded_by("from fairhose import allocate, simulate") <= {"numba", "scipy"}


@pytest.mark.slow
def test_the_import_paths_of_earlier_releases_work():
    assert "fairhose.controller.ryu.plugin" in loaded_by(EARLIER_PATHS)


@pytest.mark.parametrize("path", [str, Path])
def test_allocate_takes_files_or_what_was_loaded(path):
    fabric = load_fabric(path(FABRIC))
    demands = load_demands(path(DEMANDS), fabric)
    for answer in (
        allocate(fabric, demands),
        allocate(fabric.topology, demands, solver="prices"),
        allocate(path(FABRIC), path(DEMANDS), weights=path(SHIPPED)),
    ):
        assert answer.rate == pytest.approx([30, 7.5, 2.5], rel=1e-3)


def test_allocate_by_name_with_headroom_and_after_a_failure():
    fabric = load_fabric(FABRIC)
    assert allocate(fabric, GREEDY).rate == pytest.approx([30, 10], rel=1e-3)
    assert allocate(fabric, GREEDY, headroom=0.1).rate == pytest.approx([27, 9], rel=1e-3)
    failed = fabric.topology_with({("leaf1", "spine1"): 0})
    answer = allocate(failed, load_demands(DEMANDS, fabric), objective="throughput")
    assert answer.rate.sum() == pytest.approx(20, rel=1e-3)


@pytest.mark.parametrize(
    ("demands", "options", "message"),
    [
        ({("shop-1", "shop-9"): 1}, {}, "unknown VM 'shop-9'"),
        ({("shop-1", "batch-1"): 1}, {}, "different tenants"),
        ({("shop-1", "shop-2"): -1}, {}, "demand"),
        ("missing.csv", {}, "missing.csv"),
        (GREEDY, {"solver": "gnm"}, "unknown solver 'gnm'"),
        (GREEDY, {"objective": "fast", "solver": "greedy"}, "unknown objective 'fast'"),
        (GREEDY, {"weights": "missing.safetensors"}, "missing.safetensors"),
    ],
)
def test_allocate_names_what_is_wrong(demands, options, message):
    with pytest.raises(InputError, match=message):
        allocate(FABRIC, demands, **options)


def test_a_topology_cannot_be_asked_by_name():
    with pytest.raises(InputError, match="no names"):
        allocate(load_fabric(FABRIC).topology, GREEDY)


def test_simulate_returns_the_tables_that_it_writes(tmp_path):
    out = str(tmp_path / "out")
    result = simulate(str(NOISY), compare=["none", "gnn"], changes={"seed": 3}, out=out)
    assert result.scenario.seed == 3
    short = {row["regime"]: row["shortfall_share"] for row in result.table("summary")}
    assert list(short) == ["none", "gnn", "oracle"]
    assert short["none"] > 0.1 > short["gnn"]
    for name in ("summary", "tenants", "links"):
        written = list(csv.DictReader(Path(out, f"{name}.csv").read_text().splitlines()))
        assert [list(row) for row in written] == [list(row) for row in result.table(name)]
    written = csv.DictReader(Path(out, "tenants.csv").read_text().splitlines())
    returned = [row["throughput_mbps"] for row in result.table("tenants")]
    assert returned == pytest.approx([float(row["throughput_mbps"]) for row in written], abs=1e-6)
    assert "<svg" in Path(out, "report.html").read_text()
    with pytest.raises(InputError, match="did you mean 'tenants'"):
        result.table("tenant")


def test_simulate_writes_nothing_unasked_and_replaces_no_file_of_the_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(simulate(NOISY, compare=["none"]).table()) == 2
    assert not list(tmp_path.iterdir())
    (tmp_path / "links.csv").write_text("mine")
    with pytest.raises(InputError, match=r"will not replace links\.csv"):
        simulate(NOISY, out=".")
    assert (tmp_path / "links.csv").read_text() == "mine"
