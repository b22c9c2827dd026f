"""The fabric file changes under traffic."""

import signal
import time

import pytest

from fairhose.errors import InputError
from tests.lab.waiting import pair_status, until, until_rate

NETWORK = """
fabric: {spines: [s1, s2], spine_link: 20Mbps, host_link: 20Mbps, leaves: {l1: [a, b], l2: [c]}}
tenants:
"""
OLD = "  old: {min: 1Mbps, max: 5Mbps, vms: {old-1: a, old-2: c}}\n"
STEADY = "  steady: {min: 2Mbps, max: 5Mbps, vms: {steady-1: a, steady-2: c}}\n"
MOVER = "  mover: {min: 2Mbps, max: 4Mbps, vms: {mover-1: a, mover-2: c}}\n"
NEW = "  new: {min: 1Mbps, max: 5Mbps, vms: {new-1: b, new-2: c}}\n"


def test_tenants_come_go_and_move_and_the_others_lose_no_packet(start_lab):
    lab, traffic = start_lab(NETWORK + OLD + STEADY + MOVER)
    gone = lab.fabric.wiring.vms[0].port
    ping = traffic.ping("steady-1", "steady-2", every_s=0.005)
    moving = traffic.tcp("mover-1", "mover-2")
    until_rate(moving, 3.6)
    began_s = time.monotonic()

    lab.reload(NETWORK + NEW + STEADY + MOVER.replace("1: a", "1: b").replace("4Mbps", "9Mbps"))
    assert lab.run("new-1", "ping", "-c1", "-W2", "new-2").returncode == 0
    until_rate(moving, 8.1, timeout_s=8)
    assert ping.lost(began_s, time.monotonic()) == 0
    assert set(lab.status()["tenants"]) == {"new", "steady", "mover"}
    flows = lab.run("a", "ovs-ofctl", "-OOpenFlow13", "dump-flows", "br-int").stdout
    meters = lab.run("a", "ovs-ofctl", "-OOpenFlow13", "dump-meters", "br-int").stdout
    assert f"in_port={gone}" not in flows
    assert meters.count("meter=") == 3  # steady-1's pair, its unlisted pairs, and its broadcasts

    oversold = NETWORK + STEADY.replace("2Mbps", "30Mbps").replace("5Mbps", "30Mbps")
    with pytest.raises(InputError, match="oversold"):
        lab.reload(oversold)
    good = (lab.run_dir / "fabric.yaml").read_text()
    (lab.run_dir / "fabric.yaml").write_text(oversold)
    lab.signal("controller", signal.SIGHUP)
    assert "oversold" in until(lambda: lab.status()["reload_error"], "the refusal")
    assert "reload refused" in lab.log("controller")
    until_rate(moving, 8.1)

    (lab.run_dir / "fabric.yaml").write_text(good.replace("9Mbps", "3Mbps"))
    lab.signal("controller", signal.SIGHUP)
    until(lambda: pair_status(lab, "mover-1", "mover-2")["limit_mbps"] <= 3.01, "the new maximum")
    assert lab.status()["reload_error"] is None
    assert ping.lost(began_s, time.monotonic()) == 0
