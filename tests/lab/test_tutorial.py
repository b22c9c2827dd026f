"""Every command of docs/tutorial.md, in one shell, and every line of output that it shows."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fairhose.simulator.lab.discovery import UNSHARE

ROOT = Path(__file__).parents[2]


def test_the_tutorial(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    commands, shown = (re.findall(f"```{kind}\n(.*?)```", page, re.S) for kind in ("sh", "text"))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    done = subprocess.run(
        [*UNSHARE, "bash", "-e", "-c", "ip link set lo up\n" + "".join(commands)],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout
    for line in "".join(shown).splitlines():
        assert line in done.stdout
    rate = re.search(r"^shop-1,shop-2,40[.0]*,(.*)", done.stdout, re.M)[1]
    assert float(rate) == pytest.approx(30, rel=0.03)
    payload = re.search(r"([\d.]+) Mbits/sec +receiver", done.stdout)[1]
    assert float(payload) == pytest.approx(13, rel=0.15)
    assert (tmp_path / "results/report.html").exists()
