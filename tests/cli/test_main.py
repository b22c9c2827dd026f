"""The tree of commands: its help, and what it needs installed."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from fairhose.cli.main import app

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
FILES = EXAMPLES / "fabric.yaml", EXAMPLES / "demands.csv"
WITHOUT_HEAVY_PACKAGES = """
import sys

heavy = "jinja2 matplotlib mininet networkx numba os_ken prometheus_client pulp safetensors scipy"
sys.modules.update(dict.fromkeys([*heavy.split(), "torch", "torch_geometric", "grpc_reflection"]))
from fairhose.cli.main import main

main()
"""


def walk(command, words=()):
    yield words, command
    for name, each in getattr(command, "commands", {}).items():
        yield from walk(each, (*words, name))


TREE = dict(walk(typer.main.get_command(app)))
everywhere = pytest.mark.parametrize("words", TREE, ids=" ".join)


@everywhere
def test_help_is_plain_and_h_gives_it(fairhose, words):
    text = fairhose(*words, "-h").out
    assert text == fairhose(*words, "--help").out
    assert text.startswith(f"Usage: {' '.join(('fairhose', *words))} [OPTIONS]")
    assert not re.search(r"<(str|int|float|path|file|dir)|list\[|[{}]|\b(TEXT|INTEGER)\b", text)
    assert "...\n" not in text.partition("Commands:")[2], "a summary is cut short"


@everywhere
def test_every_argument_and_option_is_explained(words):
    for param in TREE[words].params:
        assert param.hidden or param.help.endswith("."), param.name
        assert param.param_type_name == "option" or param.metavar.isupper(), param.name


def test_every_benchmark_has_a_module_of_its_name():
    folder = Path(sys.modules["fairhose"].__file__).parent / "benchmarks"
    assert len(TREE["bench",].commands) == 14
    assert TREE["bench",].commands.keys() <= {path.stem for path in folder.iterdir()}


def test_the_version_is_printed(fairhose):
    assert re.fullmatch(r"fairhose \d\S+\n", fairhose("--version").out)


def light(folder, *words):
    command = [sys.executable, "-c", WITHOUT_HEAVY_PACKAGES, *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=folder)


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (("-h",), 0, "Commands:"),
        (("check", *FILES), 0, "pairs: 3"),
        (("agent", FILES[0], "--host=host9"), 2, "unknown host 'host9'"),
        (("allocate", *FILES, "--server=unix:absent", "--deadline=1"), 1, "unix:absent"),
        (("status", "--run-dir=."), 1, "no controller answers"),
        (("reload", "--run-dir=."), 1, "no controller answers"),
        (("route", "drain", "spine1", "--run-dir=."), 1, "no controller answers"),
    ],
)
def test_a_hosts_commands_need_no_heavy_package(tmp_path, words, status, said):
    done = light(tmp_path, *words)
    assert done.returncode == status, done.stderr
    assert said in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "words",
    [
        ("allocate", *FILES),
        ("serve", "--listen=unix:s"),
        ("demo",),
        ("lab", "up", FILES[0]),
        ("bench", "packets"),
    ],
)
def test_the_others_name_what_is_missing_in_one_line(tmp_path, words):
    done = light(tmp_path, *words)
    assert done.returncode == 1
    line = r"fairhose: \w+ is not installed; .* needs the full install, `pip install \.`\n"
    assert re.fullmatch(line, done.stderr)
