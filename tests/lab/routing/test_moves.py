import json
import subprocess
import sys
import time

from fairhose.benchmarks.routing import trials
from fairhose.benchmarks.routing.trials import decisions, fabric_text, spines_of, vms_of
from tests.controller.routing.setting import HEAVY
from tests.lab.waiting import until, until_rate


def test_two_heavy_pairs_are_separated_without_loss_and_then_left_alone(lab_server):
    found = trials.separation(lab_server, interval_s=0.4)
    assert found["began_on_one_spine"]
    assert found["intervals_to_move"] <= 5
    assert found["after_mbps"] >= 1.6 * found["before_mbps"]
    assert found["pings_lost"] == 0 < found["pings_answered"]
    assert found["later_changes"] == 0


def test_a_move_that_measures_worse_is_rolled_back(start_lab):
    lab, traffic = start_lab(fabric_text(HEAVY), options=["--interval=0.5"])
    lab.link("leaf1", "spine2", mbps=0.5)
    with lab.controller() as controller:  # a fault that the controller does not know of
        controller.set_link_rate("leaf1", "spine2", 10)
    transfers = [traffic.tcp(*vms_of(name)) for name in HEAVY]
    until(lambda: decisions(lab, "rolled back"), "the rollback")
    assert spines_of(lab, "a") == spines_of(lab, "b") == {"spine1": 1}
    for transfer in transfers:
        until_rate(transfer, 0.95 * 2)  # its minimum, which the faulty link cannot carry


def test_an_operator_drains_a_spine_and_unplugs_it_without_loss(start_lab):
    lab, traffic = start_lab(fabric_text(HEAVY), options=["--interval=0.5"])

    def fairhose(*words, status=0):
        command = [sys.executable, "-m", "fairhose", *words, "--lab", lab.name]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    ping = traffic.ping(*vms_of("a"), every_s=0.01)
    until(lambda: spines_of(lab, "a") == {"spine1": 1}, "the default route")
    refusal = fairhose("route", "propose", "a-1", "a-2", "spine2", "--json", status=3)
    assert json.loads(refusal)[-1]["verdict"] == "rejected"

    began = time.monotonic()
    assert "applied" in fairhose("route", "drain", "spine1")
    for leaf in ("leaf1", "leaf2"):
        lab.link(leaf, "spine1", up=False)
    assert ping.lost(began, time.monotonic() + 0.3) == 0
    assert "drain spine1" in fairhose("status")
    assert "without a path" in fairhose("route", "drain", "spine2", "--force", status=2)
    fairhose("route", "undrain", "spine1")
    assert lab.status()["drained"] == []
