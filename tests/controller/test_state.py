"""A running controller outlives a full disk and a reload that fails, and its drains a reboot."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from fairhose.controller.api.remote import Remote
from fairhose.controller.api.status import status
from fairhose.controller.overrides import state_dir_for
from fairhose.errors import InputError, UnavailableError
from fairhose.proto.addresses import control_socket
from fairhose.simulator.devices.world import World
from tests.controller.test_runtime import FABRIC, SHARES, flooded
from tests.lab.waiting import until

TWO_SPINES = FABRIC.replace("[s1]", "[s1, s2]")


def test_state_is_not_kept_where_a_reboot_removes_it(tmp_path):
    assert state_dir_for(Path("/run/fairhose")) == Path("/var/lib/fairhose")
    assert state_dir_for(Path("/run/second")) == Path("/var/lib/second")
    assert state_dir_for(tmp_path) == tmp_path


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as short:  # a socket's path has at most 107 bytes
        (Path(short) / "fabric.yaml").write_text(TWO_SPINES)
        yield Path(short)


def start_controller(stack, folder):
    """Without a server or switches. Returns once it answers."""
    places = "--run-dir", folder / "run", "--state-dir", folder / "state"
    options = "--interval=0.2", "--enforce=meters", f"--server=unix:{folder}/none", *places
    command = [sys.executable, "-m", "fairhose", "controller", folder / "fabric.yaml", *options]
    process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
    stack.callback(process.kill)
    remote = stack.enter_context(Remote(control_socket(folder / "run")))

    def planned():
        try:
            return remote.status()["solver"]
        except UnavailableError:
            return None

    until(planned, "the controller's first plan", timeout_s=180)
    return remote


@pytest.mark.slow
def test_a_drain_is_on_disk_before_it_is_made_and_outlives_a_reboot(folder):
    with ExitStack() as stack:
        remote = start_controller(stack, folder)
        (folder / "state").write_text("in the way of the folder")
        with pytest.raises(UnavailableError, match=r"nothing was changed.*overrides\.json"):
            remote.drain("s1", force=True)
        assert remote.status()["drained"] == []
        (folder / "state").unlink()
        assert remote.drain("s1", force=True)[-1]["verdict"] == "forced"
    shutil.rmtree(folder / "run")
    with ExitStack() as stack:
        remote = start_controller(stack, folder)
        assert remote.status()["drained"] == ["s1"]
        with pytest.raises(InputError, match="already drained"):
            remote.drain("s1")
        assert remote.undrain("s1")[-1]["verdict"] == "applied"
    assert "s1" not in (folder / "state/overrides.json").read_text()


def test_a_full_disk_fails_the_command_and_changes_nothing(tmp_path, monkeypatch):
    world = flooded(tmp_path)
    world.controller.set_link_rate("h1", "l1", 45)
    saved = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    answer = world.controller.call(lambda: world.controller.set_link_rate("s1", "l1", 8))
    world.run(4)
    assert "No space left on device" in str(answer.exception(0))
    assert world.sent == SHARES
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == saved


def test_a_reload_that_cannot_connect_to_a_new_host_changes_nothing(tmp_path):
    world = flooded(tmp_path)
    controller, closed = world.controller, []

    class Agent:
        def __init__(self, target):
            if "h4" in target:
                raise InputError("key.pem: not readable")

        def close(self):
            closed.append(self)

    object.__setattr__(controller.dataplane.environment, "connect_agent", Agent)
    edited = FABRIC.replace("[h1]", "[h3, h4, h1]").replace("{g1: h1", "{g0: h3, g1: h1")
    world.path.write_text(edited)
    with pytest.raises(InputError, match="not readable"):
        controller.reload(world.path)
    world.run(4)
    assert world.sent == SHARES
    assert controller.fabric.hosts == controller.dataplane.fabric.hosts == ("h1", "h2")
    assert (len(closed), status(controller)["reload_error"]) == (1, "key.pem: not readable")


def test_a_reload_that_would_renumber_a_tenant_is_refused(tmp_path):
    text = FABRIC.replace("gold", "tenant4478")
    world = flooded(tmp_path, text)
    with pytest.raises(InputError, match="tenant4478 would be renumbered"):
        world.reload(text.replace("tenants:", "tenants:\n  tenant131: {vms: {}}"))


def test_where_others_forward_traffic_is_taken_to_spread_evenly(tmp_path):
    uneven = TWO_SPINES.replace("spines:", "links: {l1: {s1: 10Mbps}}, spines:")
    assert flooded(tmp_path, uneven, next_table=10).sent == SHARES
    world = World(tmp_path, uneven, next_table=10)
    with pytest.raises(InputError, match=r"--next-table.*need 16Mbps, and there is 4Mbps"):
        world.reload(uneven.replace("10Mbps", "2Mbps"))
