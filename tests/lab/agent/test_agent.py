"""The agent, its gRPC contract and real tc, on a host with nothing but its VMs' devices."""

import random
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from fairhose.benchmarks.host.machines import Machines
from fairhose.proto.agent import HostLimits, Update, pair_id
from tests.lab.waiting import until

FABRIC = """
fabric: {spines: [s], spine_link: 1Tbps, host_link: 1Tbps, leaves: {l: [a, b]}}
tenants:
  t:
    min: 10Gbps
    max: 400Gbps
    vms: {one: {host: a, port: 1, device: tap1}, two: {host: b, port: 2, device: tap2}}
"""
SHAPER = "fairhose1s"


@pytest.fixture
def host():
    with Machines(FABRIC) as machines:
        for number in (1, 2, 3):  # taps, as a hypervisor makes them
            machines.namespaces["a"].run("ip", f"tuntap add tap{number} mode tap")
        start(machines)
        yield machines


def start(host):
    """With no more capabilities than the example's unit has."""
    unit = (Path(__file__).parents[3] / "examples/operator/fairhose-agent.service").read_text()
    kept = re.findall(r"CAP_(\w+)", re.search("CapabilityBoundingSet=.*", unit)[0])
    bounded = ["setpriv", "--bounding-set=-all" + "".join(f",+{name.lower()}" for name in kept)]
    host.start_agent("a", bounded)


def apply(host, limits, removed=(), lease_s=60, coloured=False):
    """`limits` gives the grant and the limit of each port and MAC."""
    rates = {pair_id(*pair): each for pair, each in limits.items()}
    return host.set_limits("a", rates, [pair_id(*pair) for pair in removed], lease_s, coloured)


def reading(host):
    return host.agents["a"].read(20).result()


def held(host, column="mbps"):
    limits = reading(host).limits
    return dict(zip((limits.ids & 2**48 - 1).tolist(), getattr(limits, column), strict=True))


def tc(host, line):
    return host.namespaces["a"].run("tc", line)


def classes(host, device=SHAPER):
    return sorted(tc(host, f"class show dev {device}").splitlines())


def ceilings(host, device=SHAPER):
    return set(re.findall(r"ceil (\w+)bit", "".join(classes(host, device))))


def devices(host):
    return set(re.findall(r"^\d+: (\w+)", host.namespaces["a"].run("ip", "link show"), re.M))


def reload(host, text):
    host.path.write_text(text)
    host.processes["a"].send_signal(signal.SIGHUP)


def test_rates_from_kilobits_to_400_gbit_are_read_back_and_capped_at_the_maximum(host):
    assert classes(host) == []
    rates = [0.008, 0.5, 34_400, 40_000, 100_000, 400_000, 900_000]
    limits = {(1, 256 * n + 1): (min(mbps, 5), mbps) for n, mbps in enumerate(rates)}
    assert apply(host, limits).refused == []
    assert list(held(host).values()) == pytest.approx([0.008, *rates[:-1], 400_000])
    assert ceilings(host) >= {"8K", "500K", "34400M", "100G", "400G"}
    assert apply(host, {}, removed=[(1, 257), (1, 999)]).refused == []
    assert list(held(host)) == [0, 1, 513, 769, 1025, 1281, 1537]


def test_a_port_of_another_host_is_refused_and_its_device_left_alone(host):
    assert apply(host, {(2, 1): (1, 1)}).refused == ["no VM of this host is on port 2"]
    assert "from_vm" in tc(host, "filter show dev tap1 ingress")
    assert "clsact" not in tc(host, "qdisc show dev tap2")
    assert "llvmlite" not in Path(f"/proc/{host.processes['a'].pid}/maps").read_text()


@pytest.mark.parametrize(
    ("coloured", "after"), [(True, {0: 10_000, 5: 10_000}), (False, {0: 20, 5: 30})]
)
def test_when_the_lease_ends_the_vm_has_its_minimum_and_the_grants_stay(host, coloured, after):
    apply(host, {(1, 0): (0, 20), (1, 5): (30, 900)}, lease_s=0.5, coloured=coloured)
    until(lambda: held(host) == after, "the lease to end")
    assert held(host, "grant_mbps") == {0: 0, 5: 30}
    assert "ceil 10Gbit" in tc(host, f"class show dev {SHAPER} classid 1:1")
    apply(host, {(1, 5): (30, 900)})
    assert held(host)[5] == 900
    assert "ceil 400Gbit" in tc(host, f"class show dev {SHAPER} classid 1:1")


def test_grants_beyond_the_minimum_are_scaled_down_and_a_late_request_is_refused(host):
    apply(host, {(1, 5): (30_000, 40_000), (1, 6): (10_000, 40_000)})
    earlier = reading(host).token
    assert held(host, "grant_mbps") == {0: 0, 5: 7_500, 6: 2_500}
    changed = HostLimits(np.array([pair_id(1, 5)], np.uint64), np.ones(1), np.ones(1))
    late = Update(changed, changed.ids[:0], 60, earlier, False)
    assert "outdated" in host.agents["a"].apply(late, 20).result().refused[0]
    assert held(host)[5] == 40_000


def test_a_restarted_agent_goes_on_with_the_same_limits_and_grants(host):
    apply(host, {(1, 0): (0, 20), (1, 5): (30, 900)})
    before = classes(host), host.namespaces["a"].run("ip", "link show")
    host.processes["a"].kill()
    host.processes["a"].wait()
    start(host)
    assert held(host, "grant_mbps") == {0: 0, 5: 30}
    assert apply(host, {(1, 5): (30, 900)}).refused == []
    assert (classes(host), host.namespaces["a"].run("ip", "link show")) == before


def test_whatever_is_changed_behind_its_back_is_put_right(host):
    apply(host, {(1, 0): (0, 20), (1, 5): (30, 900)})
    in_use = {line for line in classes(host) if "htb 1:10 " not in line}

    def is_whole():
        whole = SHAPER in devices(host) and "from_vm" in tc(host, "filter show dev tap1 ingress")
        return whole and in_use <= set(classes(host))

    for program, line in [
        ("tc", f"class change dev {SHAPER} classid 1:1 htb rate 1mbit"),
        ("tc", f"qdisc del dev {SHAPER} root"),
        ("tc", "qdisc del dev tap1 clsact"),
        ("ip", f"link del {SHAPER}"),
    ]:
        host.namespaces["a"].run(program, line)
        until(is_whole, f"the repair after `{line}`")
    assert apply(host, {}).refused == []


def test_a_vm_keeps_its_limits_while_its_device_comes_and_goes(host):
    reload(host, FABRIC.replace("two:", "four: {host: a, port: 4, device: tap4}, two:"))
    until(lambda: apply(host, {(1, 5): (1, 10), (4, 6): (1, 30)}).refused == [], "the reload")
    before = devices(host)
    for _ in range(2):
        host.namespaces["a"].run("ip", "tuntap add tap4 mode tap")
        until(lambda: "from_vm" in tc(host, "filter show dev tap4 ingress"), "the classifier")
        assert "30M" in ceilings(host, "fairhose4s")
        host.namespaces["a"].run("ip", "link del tap4")
        until(lambda: devices(host) == before, "the agent's devices to go")
        assert held(host) == {0: 0.008, 5: 10, 6: 30}


def test_devices_that_come_and_go_at_any_moment_leave_it_whole(host):
    ports, rng = range(4, 9), random.Random(0)
    more = "".join(f"vm{p}: {{host: a, port: {p}, device: tap{p}}}, " for p in ports)
    reload(host, FABRIC.replace("two:", f"{more}two:"))
    until(lambda: apply(host, {(p, 5): (1, 30) for p in ports}).refused == [], "the reload")
    there = set()
    for port in rng.choices(ports, k=60):
        line = f"link del tap{port}" if port in there else f"tuntap add tap{port} mode tap"
        host.namespaces["a"].run("ip", line)
        there ^= {port}
        time.sleep(rng.uniform(0, 0.05))

    def is_settled():
        shapers = {name for name in devices(host) if re.fullmatch(r"fairhose\d+s", name)}
        hooked = ("from_vm" in tc(host, f"filter show dev tap{p} ingress") for p in there)
        return shapers == {f"fairhose{p}s" for p in there | {1}} and all(hooked)

    until(lambda: is_settled() and not apply(host, {}).refused, "the devices that are left")
    assert all("30M" in ceilings(host, f"fairhose{port}s") for port in there)
    assert there


def test_a_reload_frees_a_removed_vms_device_and_a_bad_file_changes_nothing(host):
    apply(host, {(1, 5): (30, 900)})
    reload(host, "nonsense")
    until(lambda: "reload refused" in host.log("a"), "the refusal")
    assert held(host)[5] == 900
    reload(host, FABRIC.replace("host: a", "host: b"))
    until(lambda: "fabric reloaded" in host.log("a"), "the reload")
    assert SHAPER not in devices(host)
    assert not re.search("htb|clsact", tc(host, "qdisc"))
    assert held(host) == {}


def test_clearing_leaves_the_filters_of_others(host):
    tc(host, "filter add dev tap1 egress prio 9 protocol all u32 match u32 0 0 flowid 1:9")
    host.processes["a"].terminate()
    host.processes["a"].wait()
    with host.namespaces["a"].entered():
        subprocess.run([*host.agent_command("a"), "--clear"], check=True)
    assert devices(host) == {"lo", "br0", "tap1", "tap2", "tap3"}
    left = tc(host, "filter show dev tap1 egress") + tc(host, "filter show dev tap1 ingress")
    assert ("flowid 1:9" in left, "_vm" in left) == (True, False)


def test_thousands_of_pairs_get_classes_in_the_end_and_new_ones_take_those_of_the_old(host):
    def wanted(first):
        return {(1, mac): (1, 10) for mac in range(first, first + 3000)}

    def holds(pairs):
        return list(held(host))[1:] == [mac for _, mac in pairs]

    apply(host, {(1, 0): (0, 10)})
    until(lambda: not apply(host, wanted(1)).refused and holds(wanted(1)), "all classes", 60)
    count = len(classes(host))
    assert apply(host, wanted(5001), removed=wanted(1)).refused == []
    assert holds(wanted(5001))
    assert len(classes(host)) == count
