"""What users stored at format version 1 opens whole. The files come from that release's commit."""

import subprocess
from pathlib import Path

import pytest

from fairhose.controller.overrides import Overrides
from fairhose.fabric.files import load_fabric, parse_fabric
from fairhose.models.delay.predictor import DelayModel
from fairhose.models.gperfisol.network import load_network
from fairhose.models.prices.rule import load_rule
from fairhose.models.steredeg.predictor import SteredegModel
from fairhose.simulator.scenario.files import load_scenario

VERSION_1 = "8c49464"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    paths = "examples", "fairhose/models"
    command = ["git", "-C", Path(__file__).parents[1], "archive", VERSION_1, *paths]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def test_a_fabric_file_keeps_its_rates_and_assumes_nothing_of_its_switches(released):
    fabric = load_fabric(released / "examples/operator/fabric.yaml")
    assert fabric.topology.vm_min.tolist() == [12, 12, 4, 4]
    assert fabric.topology.vm_max.tolist() == [40] * 4
    assert fabric.wiring.dpid["host2"] == 0x302
    assert not fabric.queues.drop_precedence


def test_a_fabric_file_that_names_a_shaper_device_leaves_the_agent_to_find_the_vm(released):
    text = (released / "examples/operator/fabric.yaml").read_text()
    fabric = parse_fabric(text.replace("port: 11,", "port: 11, shaper: veth7,"))
    assert [(vm.port, vm.device) for vm in fabric.wiring.vms[:2]] == [(11, None)] * 2


def test_every_scenario_opens(released):
    paths = sorted(released.glob("examples/scenarios/*.yaml"))
    assert len(paths) == 7
    for scenario in map(load_scenario, paths):
        assert scenario.workloads
        assert scenario.fabric.topology.vm_min.all()


def test_the_allocators_weights_open(released):
    assert load_rule(released / "fairhose/models/prices/weights.safetensors")


@pytest.mark.parametrize(
    ("load", "path"),
    [
        (DelayModel, "delay/default.safetensors"),
        (SteredegModel, "delay/steredeg.safetensors"),
        (load_network, "gperfisol/weights.safetensors"),
    ],
)
def test_the_other_models_weights_open(released, load, path):
    assert load(released / "fairhose/models" / path)


def test_the_controllers_saved_state_moves_from_the_run_folder_to_the_state_folder(tmp_path):
    text = '{"link_mbps": [["leaf1", "spine2", 7.5]], "drained": ["spine1"]}'
    (tmp_path / "overrides.json").write_text(text)
    for run_dir in (tmp_path, tmp_path / "emptied by a reboot"):
        saved = Overrides.load(tmp_path / "state", run_dir)
        assert (saved.link_mbps, saved.drained) == ({("leaf1", "spine2"): 7.5}, {"spine1"})
