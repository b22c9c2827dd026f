"""docs/operating.md, block by block, on switches that fairhose did not create."""

import json
import re
import shlex

import pytest

from tests.installs.light import LIGHT
from tests.lab.operator.guide import ROOT, SWITCHES

ASK_AGENT = """
import sys
from pathlib import Path
from fairhose.controller.devices.remote_agent import RemoteAgent
from fairhose.proto.transport import Tls
keys = Path("certs", sys.argv[1])
tls = Tls(Path("certs/host1/ca.pem"), keys / "cert.pem", keys / "key.pem")
print(RemoteAgent("host1:50052", tls if sys.argv[1] else None).read(5).exception())
"""


def test_the_guide(site):
    site.add_entries_of_the_operators_own()
    before = site.switch_states()
    site.follow("3")
    withheld = site.status()["withheld"]
    assert {"spine1 forwarding", "host1 limits", "host2 shapers"} <= withheld.keys()
    assert "Would change spine1 forwarding" in site.run("control", "fairhose status")
    assert [site.entries(name) for name in SWITCHES] == [before[name][0] for name in SWITCHES]
    assert not site.shaper_classes()

    site.follow("4")
    site.wait_converged()
    # These links are not shaped, so only fairhose holds the tenants to their parts of 19 Mbit/s.
    assert site.tcp_mbps("shop", "batch") == pytest.approx([14.25, 4.75], rel=0.12)
    assert "htb" in site.shaper_classes()
    if LIGHT:
        assert str(LIGHT) in site.run("host1", "cat /proc/$(cat host1.fairhose-agent.pid)/cmdline")
    served = set(re.findall(r"^fairhose_\w+", site.metrics(), re.MULTILINE))
    shown = set(re.findall(r"fairhose_\w+", (ROOT / "examples/operator/grafana.json").read_text()))
    listed = set(re.findall(r"fairhose_\w+", (ROOT / "docs/monitoring.md").read_text()))
    assert set() < shown <= served == listed

    def obeys(keys):
        return site.run("control", f"python -c {shlex.quote(ASK_AGENT)} '{keys}'") == "None\n"

    assert [obeys(keys) for keys in ("control", "", "leaf1/switch", "host2")] == [
        True,
        *[False] * 3,
    ]

    site.follow("5")
    assert site.tcp_mbps("batch") == pytest.approx([15], rel=0.1)
    events = [json.loads(line) for line in site.log("control", "fairhose-controller").splitlines()]
    assert "fabric reloaded" in [each["event"] for each in events]

    site.follow("6")
    assert site.switch_states() == before
    assert not re.search("fairhose|clsact", site.run("host1", "ip link; tc qdisc"))
