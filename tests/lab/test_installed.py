"""The demo, from a wheel that pip builds from the git URL, away from the checkout."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from fairhose.demo import reroute

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_the_installed_demo_gives_the_victim_its_minimum_back_and_vetoes_a_harmful_move(tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    pip, python = (sys.executable, "-m", "pip"), tmp_path / "env/bin/python"
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", f"git+{ROOT.as_uri()}")
    venv.create(tmp_path / "env")
    run(*pip, "--python", python, "install", "--no-deps", *tmp_path.glob("*.whl"))
    # It borrows the dependencies. A plain path does not bring the editable install with it.
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(packages) in run(python, "-c", "import fairhose; print(fairhose.__file__)")

    run(tmp_path / "env/bin/fairhose", "demo", "--out", "out")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["mode"] == "emulated"
    assert summary["victim_mbps_without"] < 0.5 * summary["victim_min_mbps"]
    assert summary["victim_mbps_with"] >= 0.9 * summary["victim_min_mbps"]
    assert summary["message_ms_with"] <= 1.25 * 144 + 10 < summary["message_ms_without"]
    assert summary["bottleneck_utilisation_with"] >= 0.85
    assert summary["victim_rtt_ms_with"] <= summary["victim_rtt_ms_without"] / 2

    act = summary["routing"]
    assert [d["verdict"] for d in act["decisions"]] == ["rejected", "applied", "forced"]
    assert "past its objective" in act["decisions"][0]["reason"]
    found = reroute.veto(act)
    assert found["found_without_ms"] < found["objective_ms"] < found["found_with_ms"]
    backup = act["each_second"]["mbps"]["backup"][round(act["decisions"][-1]["at_s"]) + 2 :]
    assert len(backup) >= 3
    assert min(backup) >= 0.75 * max(backup), "steady traffic gives a steady rate"
    assert "<svg" in (tmp_path / "out/report.html").read_text()
