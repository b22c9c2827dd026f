import json
from pathlib import Path

import pytest

from fairhose.demo import reroute, reroute_networks
from fairhose.fabric.files import load_fabric
from fairhose.reports import pages
from fairhose.simulator.private_server import server_inside


def test_the_simulated_run_rejects_the_harmful_move_and_says_that_it_is_simulated():
    said = []
    with server_inside() as server:
        result = json.loads(json.dumps(reroute.run(server, True, said.append)))
    assert [d["verdict"] for d in result["decisions"]] == ["rejected", "applied", "forced"]
    hot, good, _ = (routing["found"]["mbps"] for routing in result["routings"])
    assert good["backup"] + good["batch"] > 1.6 * (hot["backup"] + hot["batch"])
    veto = reroute.veto(result)
    assert veto["found_without_ms"] < veto["objective_ms"] < veto["found_with_ms"]
    assert veto["predicted_with_ms"] == pytest.approx(veto["found_with_ms"], rel=0.5)

    page = pages.render("reroute.html", reroute=reroute.view(result))
    assert f">{veto['found_with_ms']:.2f}<" in page
    for text in page, "\n".join(said):
        assert "simulated" in text
        assert "measured" not in text


def test_the_example_is_the_demos_fabric():
    example = load_fabric(Path(__file__).resolve().parents[2] / "examples" / "routing.yaml")
    own = load_fabric(reroute_networks.FABRIC)
    assert example.topology.digest == own.topology.digest
    assert (example.tenants, example.queues) == (own.tenants, own.queues)
    assert min(own.links.values()) == reroute.SPINE_MBPS
    assert own.tenants[-1].delay_objective_ms == reroute.OBJECTIVE_MS
