"""The agent, its gRPC contract and real tc, in a namespace with nothing but its devices."""

import signal
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

from fairhose.controller.agent.wire import RemoteAgent
from fairhose.controller.devices.pair_ids import HostLimits, pair_id
from fairhose.controller.devices.shapers import Update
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
    with tempfile.TemporaryDirectory() as folder:
        target = f"unix:{folder}/agent.sock"
        agent = ["-m", "fairhose", "agent", tmp_path / "f.yaml", "--host=a", "--listen", target]
        alone = ["unshare", "--net", "sh", "-c", f'{DEVICES}; exec "$@"', "sh", sys.executable]
        with subprocess.Popen([*alone, *agent]) as process:
            remote = RemoteAgent(target)
            try:
                until(lambda: not remote.read(5).exception(), "the agent", 60)
                yield SimpleNamespace(process=process, remote=remote, target=target)
            finally:
                remote.close()
                process.terminate()


def apply(host, limits, removed=(), lease_s=60):
    """`limits` gives the floor and the limit of each port and MAC."""
    ids = np.array([pair_id(*pair) for pair in limits], np.uint64)
    floors, mbps = np.array(list(limits.values()), float).reshape(-1, 2).T
    gone = np.array([pair_id(*pair) for pair in removed], np.uint64)
    return host.remote.apply(Update(HostLimits(ids, mbps, floors), gone, lease_s), 20).result()


def held(host):
    limits = host.remote.read(20).result().limits
    return dict(zip((limits.ids & 2**48 - 1).tolist(), limits.mbps, strict=True))


def tc(host, *words):
    command = ["nsenter", f"--target={host.process.pid}", "--net", "tc", *words]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_rates_from_kilobits_to_400_gbit_are_read_back_and_capped_at_the_maximum(host):
    rates = [0.008, 0.5, 34_400, 40_000, 100_000, 400_000, 900_000]
    limits = {(1, 256 * n + 1): (min(mbps, 5), mbps) for n, mbps in enumerate(rates)}
    assert apply(host, limits).refused == []
    assert list(held(host).values()) == pytest.approx([10_000, *rates[:-1], 400_000], rel=1e-3)
    assert apply(host, {}, removed=[(1, 257), (1, 999)]).refused == []
    assert list(held(host)) == [0, 1, 513, 769, 1025, 1281, 1537]


def test_a_port_of_another_host_is_refused_and_its_device_left_alone(host):
    assert apply(host, {(2, 1): (1, 1)}).refused == ["no VM of this host is on port 2"]
    assert "htb" in tc(host, "qdisc", "show", "dev", "shape1")
    assert "htb" not in tc(host, "qdisc", "show", "dev", "shape2")


def test_when_the_lease_ends_pairs_have_their_floors_and_share_the_minimum(host):
    apply(host, {(1, 0): (10_000, 70), (1, 5): (30, 900)}, lease_s=0.5)
    until(lambda: held(host) == {0: 10_000, 5: 30}, "the floors")
    assert "ceil 10Gbit" in tc(host, "class", "show", "dev", "shape1", "classid", "1:1")
    apply(host, {(1, 5): (30, 900)})
    assert held(host)[5] == 900
    assert "ceil 400Gbit" in tc(host, "class", "show", "dev", "shape1", "classid", "1:1")


def test_trees_are_told_apart_when_a_device_is_missing_or_has_lost_its_own(host, tmp_path):
    more = "three: {host: a, port: 3}, four: {host: a, port: 4}, two:"
    (tmp_path / "f.yaml").write_text(FABRIC.replace("two:", more))
    host.process.send_signal(signal.SIGHUP)
    limits = {(1, 5): (1, 10), (3, 6): (1, 30)}
    until(lambda: apply(host, limits).refused == ["the shaper device shape4 is missing"], "reload")
    assert held(host) == {0: 10_000, 5: 10, 6: 30}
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


def test_nonsense_is_refused_whole(host):
    ids = np.array([pair_id(1, 1), pair_id(1, 2)], np.uint64).tobytes()
    for mbps in (np.nan, -1, 0, np.inf):
        rates = np.array([5, mbps], float).tobytes()
        changed = agent_pb2.ShaperLimits(ids=ids, mbps=rates, floor_mbps=rates)
        request = agent_pb2.SetShapersRequest(changed=changed, lease_s=1)
        with connect(host.target) as channel, pytest.raises(grpc.RpcError, match="above zero"):
            agent_pb2_grpc.AgentStub(channel).SetShapers(request)
    assert held(host) == {}
