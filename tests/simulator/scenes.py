"""Small scenarios for tests."""

from pathlib import Path

from fairhose.formats.document import parse_document
from fairhose.simulator.scenario.files import scenario_from
from tests import public_data

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples" / "scenarios"
TRACE = public_data.FOLDER / "facebook-pods" / "pod_b_1.hist"

# gold and bronze cross one link of 20 Mbit/s.
BOTTLENECK = """
fabric:
  spines: [spine]
  spine_link: 20Mbps
  host_link: 50Mbps
  leaves: {left: [a, b], right: [c, d]}
tenants:
  gold: {min: 6Mbps, max: 40Mbps, vms: {g1: a, g2: b, g3: c, g4: d}}
  bronze: {min: 2Mbps, max: 40Mbps, vms: {b1: a, b2: b, b3: c, b4: d}}
"""

GOLD = "tenant: gold, pattern: one-to-one"
BRONZE = "tenant: bronze, pattern: one-to-one"
FLOOD = "tenant: bronze, pattern: flood, rate: 20Mbps"
TWO_SPINES = BOTTLENECK.replace("[spine]", "[s1, s2]")
THREE_TIER = """
fabric:
  pods:
    east: {spines: [e1, e2], leaves: {left: [a, b]}}
    west: {spines: [w1, w2], leaves: {right: [c, d]}}
  super_spines: [top1, top2]
  super_spine_link: 10Mbps
  spine_link: 50Mbps
  host_link: 50Mbps
""" + BOTTLENECK[BOTTLENECK.index("tenants:") :]


def scene(*workloads, fabric=BOTTLENECK, duration="10s", more="", folder=Path()):
    """Each workload is the inside of its mapping. They are named w0, w1 and so on."""
    listed = "".join(f"  w{n}: {{{text}}}\n" for n, text in enumerate(workloads))
    text = f"duration: {duration}\ncharge_solver: false\n{fabric}\nworkloads:\n{listed}{more}"
    return scenario_from(parse_document(text, "test.yaml"), folder)


def demands_at(scenario, time_s):
    """Mbit/s by pair of names, of the pairs that send."""
    offers, vms = scenario.offers(), scenario.fabric.vms
    rates = zip(offers.src, offers.dst, offers.at(time_s, int(time_s)).mbps, strict=True)
    return {(vms[src], vms[dst]): float(mbps) for src, dst, mbps in rates if mbps}
