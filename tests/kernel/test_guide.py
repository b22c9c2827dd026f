"""docs/operating.md, block by block, on the kernel datapath and under systemd.

The tests share one site, and stand in the guide's order. shop-1 is behind a real tap.
"""

import json
import re
import subprocess
import time
from contextlib import ExitStack, closing

import pytest

from tests.kernel.containers import INTERVAL_S, SLOWER, Containers
from tests.kernel.vms import TapVm, Tcp, Udp, rates_mbps
from tests.lab.operator.guide import SWITCHES
from tests.lab.waiting import until

# No link here is slow, so only fairhose holds the tenants to their parts of the spine's link.
LINK_MBPS = 19 / SLOWER
SHARES_MBPS = [0.75 * LINK_MBPS, 0.25 * LINK_MBPS]


class Libvirt:
    """Starts and stops shop-1 with the commands that libvirt gives Open vSwitch."""

    def __init__(self, site):
        self.site, self.vm = site, None

    def start(self):
        self.vm = TapVm("shop-1")
        plug = "ovs-vsctl --if-exists del-port tap-shop -- add-port br-int tap-shop"
        self.site.run("host1", f"ip link set tap-shop mtu 1450 up; {plug}")

    def stop(self):
        self.vm.close()
        self.site.run("host1", "ovs-vsctl --if-exists del-port tap-shop")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with closing(Containers(tmp_path_factory.mktemp("site"))) as site:
        site.build()
        site.run("host1", "ip link delete tap-shop")
        site.libvirt = Libvirt(site)
        site.libvirt.start()
        site.add_entries_of_the_operators_own()
        site.before = site.switch_states()
        yield site
        site.libvirt.vm.close()


@pytest.fixture
def site(built):
    yield built
    for machine in ("control", "host1", "host2"):
        print(built.journal(machine))  # pytest shows it after a failure
    print(built.status())


@pytest.fixture(scope="module")
def _observing(built):
    for step in "123":
        built.follow(step)


@pytest.fixture(scope="module")
def _enforcing(built, _observing):
    built.follow("4")
    built.wait_converged()


def wait_for_rates(flows, wanted_mbps):
    """A busy machine delivers too little for a while. Without the limits, it never settles here."""
    seen = []

    def reached():
        seen.append(rates_mbps(flows, INTERVAL_S))
        print("Mbit/s:", seen[-1])
        return seen[-2:] == [pytest.approx(wanted_mbps, rel=0.1)] * 2

    until(reached, f"{wanted_mbps} Mbit/s", 180)


def shaped_bytes(site, port):
    """What has passed the shapers of a VM on host1."""
    [root] = json.loads(site.run("host1", f"tc -s -j qdisc show dev fairhose{port}s root"))
    assert root["kind"] == "htb"
    return root["bytes"]


def assert_shop_is_shaped(site):
    before = shaped_bytes(site, 11)
    with Tcp("shop") as flow:
        wait_for_rates([flow], [LINK_MBPS])
    assert shaped_bytes(site, 11) - before >= flow.received_bytes


@pytest.mark.usefixtures("_observing")
def test_the_units_run_from_a_private_home_folder_and_observing_changes_nothing(site):
    assert {"spine1 forwarding", "host1 limits", "host2 shapers"} <= site.status()[
        "withheld"
    ].keys()
    assert [site.entries(name) for name in SWITCHES] == [site.before[name][0] for name in SWITCHES]
    assert not site.shaper_classes()
    for machine, unit in [("host1", "agent"), ("control", "controller"), ("control", "serve")]:
        process = f"/proc/$(systemctl show --value -p MainPID fairhose-{unit})"
        assert site.run(machine, f"cat {process}/cmdline").startswith(f"/home/{machine}-operator/")
        assert site.run(machine, f"ls {process}/root/home") == f"{machine}-operator\n"


@pytest.mark.usefixtures("_observing")
def test_meters_alone_hold_tcp_to_its_limit(site):
    options = site.root_of("control") / "etc/fairhose/controller.env"
    observing = options.read_text()
    options.write_text(observing.replace("--observe-only", "--enforce meters"))
    site.run("control", "systemctl restart fairhose-controller")
    options.write_text(observing)
    assert site.wait_converged()["enforce"] == "meters"
    with Tcp("shop") as flow:
        wait_for_rates([flow], [LINK_MBPS])
    assert not site.shaper_classes()


@pytest.mark.usefixtures("_enforcing")
def test_tenants_get_their_shares_with_their_offloads_on(site):
    site.libvirt.vm.longest_sent_bytes = 0
    with Tcp("shop") as shop, Tcp("batch") as batch:
        wait_for_rates([shop, batch], SHARES_MBPS)
    assert shaped_bytes(site, 11) >= shop.received_bytes
    assert shaped_bytes(site, 12) >= batch.received_bytes
    assert site.libvirt.vm.longest_sent_bytes > 1464
    offloads = subprocess.check_output(
        ["ip", "netns", "exec", "batch-1", "ethtool", "-k", "eth0"], text=True
    )
    assert "tcp-segmentation-offload: on" in offloads
    assert site.run("host1", "ovs-appctl dpctl/dump-dps") == "system@ovs-system\n"


@pytest.mark.usefixtures("_enforcing")
def test_a_vm_that_stops_is_no_fault_and_is_shaped_again_when_it_starts(site):
    site.libvirt.stop()
    stopped_at = site.status()["intervals"]
    until(lambda: site.wait_converged()["intervals"] > stopped_at + 1, "two intervals", 120)
    site.libvirt.start()
    port = "ovs-vsctl wait-until Interface tap-shop ofport=11"
    site.run("host1", f"{port}; until tc class show dev fairhose11s | grep htb; do sleep 1; done")
    assert_shop_is_shaped(site)


@pytest.mark.usefixtures("_enforcing")
def test_nothing_bypasses_the_shapers_while_open_vswitch_restarts(site):
    before = shaped_bytes(site, 11)
    agent = "kill -{} $(systemctl show --value -p MainPID fairhose-agent)"
    with Udp("shop", burst=1, every_s=0.02) as flow, ExitStack() as stack:
        until(lambda: flow.arrived, "the first datagram", 120)
        site.run("host1", agent.format("STOP"))  # so that it can mend nothing
        stack.callback(site.run, "host1", agent.format("CONT"))
        site.run("host1", "systemctl restart openvswitch-switch")
        later = flow.sent
        until(lambda: max(set(flow.arrived)) > later + 100, "the flows to be back", 120)
    assert shaped_bytes(site, 11) - before >= flow.received_bytes
    site.wait_converged()
    assert_shop_is_shaped(site)


@pytest.mark.usefixtures("_enforcing")
def test_a_reload_lowers_the_maximum(site):
    site.follow("5")
    with Tcp("batch") as flow:
        wait_for_rates([flow], [15 / SLOWER])
    assert "fabric reloaded" in site.journal("host1")
    assert site.restarts() == {"control": ["0", "0"], "host1": ["0"], "host2": ["0"]}


def gred_counts(site):
    """The packets and the drops of each colour, on the link from leaf1 to the spine."""
    time.sleep(site.pause_s)
    shown = site.run("leaf1", "tc -s qdisc show dev eth1 parent 1:2")
    found = re.findall(r"Dropped packets: (.*)\n(?:.*\n)*?\s+Total packets: (\d+)", shown)
    counts = [(int(total), sum(map(int, re.findall(r"\d+", drops)))) for drops, total in found]
    print("Packets and drops:", counts)
    return dict(zip(("unmarked", "green", "yellow", "red"), counts, strict=True))


@pytest.mark.usefixtures("_enforcing")
def test_gred_drops_a_flood_and_spares_a_minimum_and_bfd(site):
    for heading in ("Links that fail silently", "On Linux", "In the fabric file"):
        site.follow(heading)
    site.run("host1", "systemctl reload fairhose-agent")
    site.run("host2", "systemctl reload fairhose-agent")
    site.run("control", "systemctl reload fairhose-controller")
    site.run("leaf1", "ovs-vsctl wait-until Interface eth1 bfd_status:forwarding=true")
    assert site.wait_converged()["drop_precedence"]
    # Now the link is slower than the fabric file says, and the flood's limit overfills it.
    site.run("leaf1", "./drop-precedence eth1 200 gred.o 1")

    def granted():
        time.sleep(site.pause_s)
        pairs = site.status()["pairs"]
        return {pair["src"] for pair in pairs if pair["grant_mbps"]} == {"shop-1", "batch-1"}

    with Udp("batch", burst=10, every_s=0.05), Udp("shop", burst=1, every_s=0.1) as victim:
        until(lambda: granted() and gred_counts(site)["red"][1], "grants, and a full queue", 120)
        first, before = victim.sent, gred_counts(site)
        until(lambda: victim.sent > first + 50, "the victim's datagrams", 120)
        until(lambda: gred_counts(site)["red"][1] > before["red"][1] + 100, "red drops", 120)
        wanted = set(range(first, victim.sent))
        until(lambda: wanted <= victim.arrived, "every one of the victim's datagrams", 30)
    green_packets, green_drops = gred_counts(site)["green"]
    assert green_packets - before["green"][0] >= len(wanted)
    assert green_drops == 0
    first_band = site.run("leaf1", "tc -s class show dev eth1 classid 1:1")
    assert re.search(r"Sent [1-9]\d* bytes \d+ pkt \(dropped 0,", first_band), first_band

    for heading in ("Turning BFD off", "Taking `gred` away"):
        site.follow(heading)
    assert not any("gred" in site.run(name, "tc qdisc") for name in SWITCHES)


@pytest.mark.usefixtures("_enforcing")
def test_after_removal_the_bridges_work_as_before_also_when_they_restart(site):
    site.follow("6")
    assert site.switch_states() == site.before
    for machine in ("control", "host1", "host2"):
        left = "find /etc/systemd -name 'fairhose*'; systemctl list-units --no-legend 'fairhose*'"
        assert site.run(machine, left) == ""
    for host in ("host1", "host2"):
        assert not re.search("fairhose|htb|clsact", site.run(host, "ip link; tc qdisc"))
        assert site.run(host, "ovs-vsctl list-ports br-int").split() == [
            "tap-batch",
            "tap-shop",
            "vxlan",
        ]

    for name in ("host1", "leaf1"):
        site.run(name, "systemctl restart openvswitch-switch")
        assert (site.entries(name), site.settings(name)) == site.before[name]
    for host, remote in (("host1", "172.16.0.2"), ("host2", "172.16.0.1")):
        site.run(host, f"ovs-vsctl set Interface vxlan options:remote_ip={remote}")
    with Udp("shop", burst=1, every_s=0.1) as flow:
        until(lambda: flow.arrived, "the bridges to forward by themselves", 120)
