"""`fairhose lab` as a user types it, and what it leaves behind."""

import json
import os
import signal
import stat
import subprocess
import sys
import uuid
from pathlib import Path

from fairhose.benchmarks.isolation import BOTTLENECK
from fairhose.simulator.lab.discovery import find_pid
from fairhose.simulator.lab.handle import Lab
from tests.lab.waiting import until


def processes_in(namespace):
    found = []
    for link in Path("/proc").glob("[0-9]*/ns/pid"):
        try:
            if os.readlink(link) == namespace and (link.parents[1] / "cmdline").read_bytes():
                found.append(link)
        except OSError:
            continue
    return found


def machine_state():
    run = Path("/run")
    paths = [*run.glob("fairhose"), *run.glob("netns/*"), *run.glob("openvswitch/*")]
    return sorted(paths), sorted(os.listdir("/sys/class/net")), Path("/etc/hosts").read_text()


def test_up_exec_status_down(tmp_path):
    (tmp_path / "f.yaml").write_text(BOTTLENECK)
    name, before = uuid.uuid4().hex, machine_state()

    def fairhose(*words):
        command = [sys.executable, "-m", "fairhose", *words]
        environment = os.environ | {"FAIRHOSE_LAB": name}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    try:
        up = fairhose("lab", "up", "f.yaml")
        assert up.returncode == 0, up.stderr
        lab = Lab(name)
        namespace = os.readlink(f"/proc/{lab.pid}/ns/pid")
        assert "already up" in fairhose("lab", "up", "f.yaml").stderr
        assert fairhose("lab", "exec", "gold-1", "--", "ping", "-c1", "gold-2").returncode == 0
        shell = fairhose("lab", "exec", "gold-1", "--", "sh", "-c", "ls; exit 7")
        assert (shell.returncode, shell.stdout) == (7, "f.yaml\n")
        typo = fairhose("lab", "exec", "gold-9", "--", "true")
        assert (typo.returncode, "did you mean" in typo.stderr) == (2, True)
        assert json.loads(fairhose("status", "--json").stdout)["solver"] == "gnn"
        assert "bronze" in fairhose("status").stdout

        sockets = list(lab.run_dir.glob("*.sock"))
        assert len(sockets) == 7
        assert {stat.S_IMODE(each.stat().st_mode) for each in sockets} == {0o600}
        for place in ("spine", "a"):
            assert lab.run(place, "ss", "-Hlnt").stdout == ""
    finally:
        down = fairhose("lab", "down")
    assert down.returncode == 0
    assert not processes_in(namespace)
    assert machine_state() == before
    assert fairhose("lab", "down").returncode == 1


def test_sigkill_of_the_lab_leaves_nothing():
    before = machine_state()
    with Lab.start(BOTTLENECK, enforce="none") as lab:
        namespace = os.readlink(f"/proc/{lab.pid}/ns/pid")
        lab.run("gold-2", "iperf3", "-s", "-D")
        assert len(processes_in(namespace)) > 10
        os.kill(lab.pid, signal.SIGKILL)
        until(lambda: not processes_in(namespace), "the lab's processes to end")
    assert machine_state() == before


def test_sigkill_of_the_program_that_started_a_lab_ends_the_lab():
    program = (
        "import sys; from fairhose.simulator.lab.handle import Lab;"
        "lab = Lab.start(sys.argv[1], enforce='none'); print(lab.name, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program, BOTTLENECK], **pipes) as owner:
        namespace = os.readlink(f"/proc/{find_pid(owner.stdout.readline().strip())}/ns/pid")
        owner.kill()
    until(lambda: not processes_in(namespace), "the lab's processes to end")
