"""The two project files, and the wheels that pip builds from them."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from fairhose import __version__

ROOT = Path(__file__).parents[2]
FULL, LIGHT = (tomllib.loads((ROOT / at / "pyproject.toml").read_text()) for at in (".", "light"))


def test_the_light_project_asks_for_part_of_the_same():
    assert set(LIGHT["project"]["dependencies"]) < set(FULL["project"]["dependencies"])
    assert LIGHT["build-system"] == FULL["build-system"]
    for key in ("requires-python", "scripts"):
        assert LIGHT["project"][key] == FULL["project"][key]


def test_the_lowest_versions_are_the_floors_but_for_torch_which_has_no_ceiling():
    printed = subprocess.check_output([sys.executable, ROOT / "scripts/lowest-versions"], text=True)
    pins = dict(line.split("==") for line in printed.splitlines())
    listed = FULL["project"]["dependencies"] + FULL["project"]["optional-dependencies"]["dask"]
    allowed = {each.name: each.specifier for each in map(Requirement, listed)}
    assert pins.keys() == allowed.keys()
    assert [bound.operator for bound in allowed["torch"]] == [">="]
    assert pins["torch"] in allowed.pop("torch")
    for name, bounds in allowed.items():
        assert [bound.version for bound in bounds if bound.operator != "<"] == [pins[name]]


@pytest.fixture
def checkout(tmp_path):
    """A copy of what a build reads, with nothing compiled."""
    copy = tmp_path / "checkout"
    built = shutil.ignore_patterns("__pycache__", "*.o", "*_pb2*", "build")
    for folder in ("fairhose", "light"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=built)
    for file in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / file, copy)
    return copy


def wheel_of(project, folder):
    """The wheel's file name, and the files of the package in it."""
    pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--no-cache-dir", "--wheel-dir", folder, project], check=True)
    [wheel] = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        return wheel.name, {name for name in archive.namelist() if ".dist-info/" not in name}


def assert_whole(files, checkout):
    def named(pattern, ending):
        found = checkout.glob(f"fairhose/**/{pattern}")
        return {f"{path.relative_to(checkout).with_suffix('')}{ending}" for path in found}

    modules = named("*.py", ".py") | named("*.proto", "_pb2.py") | named("*.proto", "_pb2_grpc.py")
    assert {name for name in files if name.endswith(".py")} == modules
    assert {name for name in files if name.endswith(".o")} == named("*.c", ".o")
    assert {name.partition("/")[0] for name in files} == {"fairhose"}


@pytest.mark.slow
@pytest.mark.parametrize(("at", "name"), [(".", "fairhose"), ("light", "fairhose_light")])
def test_a_wheel_has_what_is_compiled_and_nothing_left_from_before(checkout, tmp_path, at, name):
    for left in (checkout / at / "build/lib/fairhose/old.py", checkout / "fairhose-demo/a.html"):
        left.parent.mkdir(parents=True)
        left.touch()
    wheel, files = wheel_of(checkout / at, tmp_path / "wheels")
    assert wheel == f"{name}-{__version__}-py3-none-any.whl"
    assert_whole(files, checkout)
    assert any(file.endswith(".safetensors") for file in files) == (name == "fairhose")


@pytest.mark.slow
def test_the_light_project_builds_from_a_git_url(checkout, tmp_path):
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in ("init", "add .", "commit --no-gpg-sign --message all"):
        subprocess.run([*git, *words.split()], check=True)
    _, files = wheel_of(f"git+{checkout.as_uri()}#subdirectory=light", tmp_path / "wheels")
    assert_whole(files, checkout)
