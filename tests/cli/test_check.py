"""`fairhose check` tells fabrics from scenarios by their content."""

import pytest

from tests.simulator.scenes import EXAMPLES

NOISY = EXAMPLES / "noisy-neighbour.yaml"


def test_a_fabric_and_its_demands_are_summed_up(fairhose):
    fabric, demands = EXAMPLES.parent / "fabric.yaml", EXAMPLES.parent / "demands.csv"
    lines = fairhose("check", fabric, demands).out.splitlines()
    assert lines[0] == f"{fabric}: ok. tenants: 2, VMs: 5, hosts: 4, leaves: 2, spines: 2"
    assert lines[-1] == f"{demands}: ok. pairs: 3"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_scenario_gets_a_summary_and_its_most_booked_links(fairhose, path):
    summary, *bookings = fairhose("check", path).out.splitlines()
    assert summary.startswith(f"{path}: ok. tenants: ")
    assert ", workloads: " in summary
    assert len(bookings) >= 2
    assert all(line.startswith("Most booked is ") for line in bookings)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("duration:", "duratoin:"),
        ("workloads:", "work:"),
        ("tenant: shop", "tenant: shp"),
        ("min: 12Mbps", "min: 39Mbps"),
    ],
)
def test_a_bad_scenario_gets_the_error_that_simulate_gives(fairhose, tmp_path, old, new):
    (path := tmp_path / "any-name").write_text(NOISY.read_text().replace(old, new))
    error = fairhose("check", path, status=2).err
    assert error.startswith(f"fairhose: {path}:")
    assert error == fairhose("simulate", path, "--out", tmp_path, status=2).err
