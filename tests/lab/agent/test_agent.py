"""The agent, its gRPC contract and real tc, in a namespace with nothing but its devices."""

import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

from fairhose.controller.devices.remote_agent import RemoteAgent
from fairhose.proto.agent import HostLimits, Update, pair_id
from fairhose.proto.transport import connect
from fairhose.proto.v1 import agent_pb2, agent_pb2_grpc
from tests.lab.waiting import until

FABRIC = """
fabric: {spines: [s], spine_link: 1Tbps, host_link: 1Tbps, leaves: {l: [a, b]}}
tenants:
  t:
    min: 10Gbps
    max: 400Gbps
    vms: {one: {host: a, port: 1}, two: {host: b, port: 2}}
"""
DEVICES = "for n in 1 2 3; do ip link add shape$n up type veth peer name port$n; done"


@pytest.fixture
def host(tmp_path):
    (tmp_path / "f.yaml").write_text(FABRIC)
    alone = ["unshare", "--net", "sh", "-c", f"{DEVICES}; echo; read -r _"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(alone, **pipes) as namespace:
        namespace.stdout.readline()
        host = SimpleNamespace(target=f"unix:{folder}/agent.sock", fabric=tmp_path / "f.yaml")
        host.enter = ["nsenter", f"--target={namespace.pid}", "--net"]
        host.remote = RemoteAgent(host.target)
        try:
            start(host)
            yield host
        finally:
            host.remote.close()
            host.process.terminate()
            host.process.wait()


def start(host):
    """With no more capabilities than the example's unit has."""
    unit = (Path(__file__).parents[3] / "examples/operator/fairhose-agent.service").read_text()
    kept = re.findall(r"CAP_(\w+)", re.search("CapabilityBoundingSet=.*", unit)[0])
    bounded = ["setpriv", "--bounding-set=-all" + "".join(f",+{name.lower()}" for name in kept)]
    agent = ["-m", "fairhose", "agent", host.fabric, "--host=a", "--listen", host.target]
    host.process = subprocess.Popen([*host.enter, *bounded, sys.executable, *agent])
    until(lambda: not host.remote.read(5).exception(), "the agent", 60)


def apply(host, limits, removed=(), lease_s=60, coloured=False, token=None):
    """`limits` gives the grant and the limit of each port and MAC."""
    ids = np.array([pair_id(*pair) for pair in limits], np.uint64)
    grants, mbps = np.array(list(limits.values()), float).reshape(-1, 2).T
    gone = np.array([pair_id(*pair) for pair in removed], np.uint64)
    token = token or host.remote.read(20).result().token
    update = Update(HostLimits(ids, mbps, grants), gone, lease_s, token, coloured)
    return host.remote.apply(update, 20).result()


def held(host, column="mbps"):
    limits = host.remote.read(20).result().limits
    return dict(zip((limits.ids & 2**48 - 1).tolist(), getattr(limits, column), strict=True))


def tc(host, *words):
    command = [*host.enter, "tc", *words]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_rates_from_kilobits_to_400_gbit_are_read_back_and_capped_at_the_maximum(host):
    rates = [0.008, 0.5, 34_400, 40_000, 100_000, 400_000, 900_000]
    limits = {(1, 256 * n + 1): (min(mbps, 5), mbps) for n, mbps in enumerate(rates)}
    assert apply(host, limits).refused == []
    assert list(held(host).values()) == pytest.approx([0.008, *rates[:-1], 400_000])
    listed = tc(host, "class", "show", "dev", "fairhose1")
    assert all(f"ceil {rate}bit" in listed for rate in ("8K", "500K", "34400M", "100G", "400G"))
    assert apply(host, {}, removed=[(1, 257), (1, 999)]).refused == []
    assert list(held(host)) == [0, 1, 513, 769, 1025, 1281, 1537]


def test_a_port_of_another_host_is_refused_and_its_device_left_alone(host):
    assert apply(host, {(2, 1): (1, 1)}).refused == ["no VM of this host is on port 2"]
    assert "htb" in tc(host, "qdisc", "show", "dev", "shape1")
    assert "htb" not in tc(host, "qdisc", "show", "dev", "shape2")


@pytest.mark.parametrize(
    ("coloured", "after"), [(True, {0: 10_000, 5: 10_000}), (False, {0: 20, 5: 30})]
)
def test_when_the_lease_ends_the_vm_has_its_minimum_and_the_grants_stay(host, coloured, after):
    apply(host, {(1, 0): (0, 20), (1, 5): (30, 900)}, lease_s=0.5, coloured=coloured)
    until(lambda: held(host) == after, "the lease to end")
    assert held(host, "grant_mbps") == {0: 0, 5: 30}
    assert "ceil 10Gbit" in tc(host, "class", "show", "dev", "fairhose1", "classid", "1:1")
    apply(host, {(1, 5): (30, 900)})
    assert held(host)[5] == 900
    assert "ceil 400Gbit" in tc(host, "class", "show", "dev", "fairhose1", "classid", "1:1")


def test_grants_beyond_the_minimum_are_scaled_down_and_a_late_request_is_refused(host):
    apply(host, {(1, 5): (30_000, 40_000), (1, 6): (10_000, 40_000)})
    earlier = host.remote.read(20).result().token
    assert held(host, "grant_mbps") == {0: 0, 5: 7_500, 6: 2_500}
    assert "outdated" in apply(host, {(1, 5): (1, 1)}, token=earlier).refused[0]
    assert held(host)[5] == 40_000


@pytest.mark.parametrize("common_mbps", [0.01, 10], ids=["dropped", "taken over"])
def test_a_new_pair_leaves_its_vm_a_fresh_common_class_and_no_stray_one(host, common_mbps):
    apply(host, {(1, 0): (0, common_mbps)})
    assert apply(host, {(1, 5): (1, 7), (1, 6): (1, 8)}).refused == []
    listed = tc(host, "class", "show", "dev", "fairhose1")
    assert listed.count("class htb") == 5
    taken_over = re.search(r"htb 1:10 .* ceil 7Mbit", listed)
    assert (bool(taken_over), "htb 1:10 " in listed) == (common_mbps == 10,) * 2


def test_a_restarted_agent_goes_on_with_the_same_limits_and_grants(host):
    apply(host, {(1, 0): (0, 20), (1, 5): (30, 900)})
    before = tc(host, "class", "show", "dev", "fairhose1")
    host.process.kill()
    host.process.wait()
    start(host)
    assert held(host, "grant_mbps") == {0: 0, 5: 30}
    assert apply(host, {(1, 5): (30, 900)}).refused == []
    assert tc(host, "class", "show", "dev", "fairhose1") == before


def test_a_class_that_was_changed_behind_its_back_is_put_right(host):
    apply(host, {(1, 5): (30, 900)})
    before = tc(host, "class", "show", "dev", "fairhose1")
    tc(host, "class", "change", "dev", "fairhose1", "classid", "1:1", "htb", "rate", "1mbit")
    until(lambda: tc(host, "class", "show", "dev", "fairhose1") == before, "the old classes")


def test_trees_are_told_apart_when_a_device_is_missing_or_has_lost_its_own(host, tmp_path):
    more = "three: {host: a, port: 3}, four: {host: a, port: 4}, two:"
    (tmp_path / "f.yaml").write_text(FABRIC.replace("two:", more))
    host.process.send_signal(signal.SIGHUP)
    limits = {(1, 5): (1, 10), (3, 6): (1, 30)}
    until(lambda: apply(host, limits).refused == ["the shaper device shape4 is missing"], "reload")
    assert held(host) == {0: 0.008, 5: 10, 6: 30}
    tc(host, "qdisc", "del", "dev", "shape1", "root")
    assert host.remote.read(20).result().limits.ids.tolist() == [pair_id(3, 0), pair_id(3, 6)]


def test_a_reload_frees_a_removed_vms_device_and_a_bad_file_changes_nothing(host, tmp_path):
    apply(host, {(1, 5): (30, 900)})
    (tmp_path / "f.yaml").write_text("nonsense")
    host.process.send_signal(signal.SIGHUP)
    assert held(host)[5] == 900
    (tmp_path / "f.yaml").write_text(FABRIC.replace("host: a", "host: b"))
    host.process.send_signal(signal.SIGHUP)
    until(lambda: "htb" not in tc(host, "qdisc"), "the shapers to go")


def test_it_loads_no_compiled_kernels(host):
    assert "llvmlite" not in Path(f"/proc/{host.process.pid}/maps").read_text()


def test_nonsense_is_refused_whole(host):
    ids = np.array([pair_id(1, 1), pair_id(1, 2)], np.uint64).tobytes()
    for mbps in (np.nan, -1, 0, np.inf):
        rates = np.array([5, mbps], float).tobytes()
        changed = agent_pb2.ShaperLimits(ids=ids, mbps=rates, grant_mbps=rates)
        request = agent_pb2.SetShapersRequest(changed=changed, lease_s=1)
        with connect(host.target) as channel, pytest.raises(grpc.RpcError, match="above zero"):
            agent_pb2_grpc.AgentStub(channel).SetShapers(request)
    assert held(host) == {}
