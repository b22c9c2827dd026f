"""The app in Ryu 4.34's own manager, beside a user's app."""

import os
import re
import subprocess

import pytest

from tests.lab.operator.machines import ROOT, guide_blocks
from tests.lab.waiting import until

PYTHON = ROOT / ".venv-ryu/bin/python"


@pytest.fixture(autouse=True)
def _ryu_is_there():
    if not PYTHON.exists() or subprocess.run([PYTHON, "-c", "import ryu"]).returncode:
        reason = "needs the environment with Ryu that `make test` builds, with Python 3.11"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def start_manager(site, conf):
    (site.folder / "ryu.conf").write_text(conf)
    command = re.search(r"^python (manager.py .*)", (ROOT / "docs/ryu.md").read_text(), re.M)[1]
    site.run("control", f"cp '{ROOT}'/examples/ryu/*.py .")
    site.start("control", "ryu", f"exec '{PYTHON}' {command}")
    return site.wait_converged()


def test_it_limits_beside_a_learning_switch_or_forwards_by_itself(site):
    site.run("control", "cp fairhose-serve.service /etc/systemd/system/")
    site.systemctl("control", "enable", "--now", "fairhose-serve")
    machines, connect = next((on, text) for _, on, text in guide_blocks() if "set-ssl" in text)
    for machine in machines:
        site.run(machine, connect)

    def tunnel_to(*remotes):
        for host, remote in zip(("host1", "host2"), remotes, strict=True):
            site.run(host, f"ovs-vsctl set Interface vxlan options:remote_ip={remote}")

    tunnel_to("172.16.0.2", "172.16.0.1")
    conf = (ROOT / "examples/ryu/ryu.conf").read_text()
    status = start_manager(site, conf)
    assert {device["name"] for device in status["devices"]} == {"host1", "host2"}
    assert site.tcp_mbps("shop", "batch") == pytest.approx([14.25, 4.75], rel=0.12)
    assert any("table=10" in line and "dl_dst" in line for line in site.entries("host1"))
    assert not any("0xfa1b" in line for line in site.entries("leaf1"))
    assert 'fairhose_device_up{device="host1",kind="switch"} 1.0' in site.metrics()

    for machine in ("control", "host1", "host2"):
        site.run(machine, r"sed -i 's/^  shop:$/&\n    gateway: shop-2/' /etc/fairhose/fabric.yaml")
    for host in ("host1", "host2"):
        site.systemctl(host, "reload", "fairhose-agent")
    site.run("control", "kill -HUP $(cat control.ryu.pid)")
    until(lambda: site.status()["reloads"], "the reload")
    site.run("shop-2", "ip link set eth0 address 00:00:5e:00:01:01")  # as a router behind its port
    site.run("shop-1", "ip neigh flush all")
    assert site.tcp_mbps("shop") == pytest.approx([19], rel=0.1)  # its minimum is 12

    site.stop("control", "ryu")
    until(lambda: not site.status(), "the loop to end with its manager")
    tunnel_to("flow", "flow")
    start_manager(site, conf.replace("--next-table 10", ""))
    assert site.tcp_mbps("batch") == pytest.approx([19], rel=0.1)
    assert any("0xfa1b" in line for line in site.entries("leaf1"))
