"""docs/operating.md, block by block, on switches that fairhose did not create."""

import json
import re
import shlex

import pytest

from tests.installs.light import LIGHT
from tests.lab.operator.machines import ROOT

SWITCHES = ["host1", "host2", "leaf1", "leaf2", "spine1"]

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
    site.run("host1", "ovs-ofctl -OOpenFlow13 add-flow br-int table=1,tcp,tp_dst=1,actions=drop")
    before = [site.entries(name) for name in SWITCHES]
    site.follow("3")
    withheld = site.status()["withheld"]
    assert {"spine1 forwarding", "host1 limits", "host2 shapers"} <= withheld.keys()
    assert "Would change spine1 forwarding" in site.run("control", "fairhose status")
    assert [site.entries(name) for name in SWITCHES] == before
    assert "htb" not in site.run("host1", "tc qdisc")

    site.run("host1", "ovs-ofctl -OOpenFlow13 add-meter br-int meter=7,kbps,band=type=drop,rate=9")
    site.run("leaf1", "ovs-ofctl -OOpenFlow13 add-group br0 group_id=7,type=all")
    before = [site.entries(name) for name in SWITCHES]
    site.follow("4")
    site.wait_converged()
    # These links are not shaped, so only fairhose holds the tenants to their parts of 19 Mbit/s.
    assert site.tcp_mbps("shop", "batch") == pytest.approx([14.25, 4.75], rel=0.12)
    assert "htb" in site.run("host1", "tc qdisc")
    assert "from_vm" in site.run("host1", "tc filter show dev shape11")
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
    assert [site.entries(name) for name in SWITCHES] == before
    assert "htb" not in site.run("host1", "tc qdisc")
