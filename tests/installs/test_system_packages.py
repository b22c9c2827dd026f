"""scripts/system-packages, on a PATH where the Pythons and apt-get are stand-ins."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/system-packages"

PYTHON = """#!{python}
import collections, sys
sys.version_info = collections.namedtuple("V", "major minor micro releaselevel serial")(*{version})
exec(sys.argv[2].replace("import ensurepip", ""))
"""
OLD, CANDIDATE, FINAL = (3, 10, 12, "final", 0), (3, 11, 0, "candidate", 1), (3, 11, 9, "final", 0)


def run(folder, pythons, *words):
    programs = {
        name: PYTHON.format(python=sys.executable, version=v) for name, v in pythons.items()
    }
    programs |= {"id": "#!/bin/sh\necho 0", "apt-get": '#!/bin/sh\necho apt-get "$@"'}
    for name, text in programs.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    (folder / "env").symlink_to(shutil.which("env"))
    command = [shutil.which("bash"), SCRIPT, *words]
    return subprocess.run(command, env={"PATH": folder}, capture_output=True, text=True)


def test_a_final_release_is_chosen_over_a_release_candidate(tmp_path):
    done = run(tmp_path, {"python3": CANDIDATE, "python3.11": FINAL}, "--python")
    assert (done.returncode, done.stdout) == (0, "python3.11\n")


def test_a_release_candidate_is_refused_with_advice(tmp_path):
    done = run(tmp_path, {"python3": OLD, "python3.11": CANDIDATE}, "--python")
    assert (done.returncode, done.stdout) == (1, "")
    assert "make PYTHON=" in done.stderr


@pytest.mark.parametrize(("pythons", "wanted"), [({"python3": OLD}, []), ({}, ["python3-venv"])])
def test_no_python_is_installed_but_the_systems_own(tmp_path, pythons, wanted):
    [install] = [line for line in run(tmp_path, pythons).stdout.splitlines() if " install " in line]
    assert [word for word in install.split() if "python" in word] == wanted
