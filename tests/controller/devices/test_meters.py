"""The meters' buckets, rates and ids, on a simulated switch."""

import numpy as np
import pytest

from fairhose.controller.api.status import status
from fairhose.controller.devices import meters
from fairhose.controller.devices.buckets import Bucket, burst_kbit
from fairhose.controller.devices.entries import METER_IDS, EntryChange, Meter, MeterRates
from fairhose.controller.devices.pipeline import Layout
from fairhose.controller.ryu.messages import encoded
from fairhose.proto.agent import pair_id
from fairhose.simulator.devices.world import World

FABRIC = """
fabric: {spines: [s], spine_link: 1Gbps, host_link: 1Gbps, leaves: {l: [h, i]}}
tenants: {t: {min: 20Mbps, max: 20Mbps, vms: {a: h, b: i}}}
"""


def buckets_ms(world):
    """Of the VM's common meter, of that for its broadcasts, and of its pair's."""
    meters = sorted(world.switches["h"].meters.items())
    return [round(1e3 * each.burst_kbit / each.kbps) for _, each in meters]


def test_without_shapers_only_a_pair_that_does_not_flood_has_the_long_bucket(tmp_path):
    world = World(tmp_path, FABRIC, enforce="meters")
    for mbps, own_ms in [(90, 20), (21, 300), (90, 20)]:
        world.wants = {("a", "b"): mbps}
        world.run(6)
        assert buckets_ms(world)[2] == own_ms
    world.start_controller()
    world.run(3)
    assert buckets_ms(world)[2] == 20


def test_behind_shapers_every_meter_has_it(tmp_path):
    world = World(tmp_path, FABRIC)
    world.wants = {("a", "b"): 90}
    world.run(6)
    assert buckets_ms(world) == [300, 300, 300]


@pytest.mark.parametrize("mtu", [1500, 9000])
@pytest.mark.parametrize("limit_mbps", [1, 20, 900])
@pytest.mark.parametrize("offered", [1.2, 5], ids=["greedy", "flood"])
@pytest.mark.parametrize("offloads", [False, True])
def test_meters_alone_hold_and_measure_packets_of_any_size(
    tmp_path, mtu, limit_mbps, offered, offloads
):
    text = FABRIC.replace("20Mbps", f"{limit_mbps}Mbps").replace("spines", f"mtu: {mtu}, spines")
    world = World(tmp_path, text, enforce="meters")
    world.segments = 65_000 // mtu if offloads else 1
    world.run(2)
    world.wants = {("a", "b"): offered * limit_mbps}
    world.run(offloads)  # for the counters to show them
    for _ in range(8):
        world.run()
        assert world.sent["a", "b"] > 0
    (pair,) = status(world.controller)["pairs"]
    assert world.sent["a", "b"] == pytest.approx(limit_mbps, rel=0.011)
    assert pair["throughput_mbps"] == pytest.approx(world.sent["a", "b"], rel=0.002)


def test_only_the_meters_of_a_vm_that_has_offloaded_hold_such_packets(tmp_path):
    def holds_one():
        """The meters of `a`: its common one, that for its broadcasts, and those of its pairs."""
        meters = sorted(world.switches["h"].meters.items())
        return [125 * each.burst_kbit > 2**16 for _, each in meters]

    text = FABRIC.replace("20Mbps", "1Mbps").replace("b: i", "b: i, c: i")
    world = World(tmp_path, text, enforce="meters")
    world.wants = {("a", "b"): 0.5}
    world.run(5)
    assert holds_one() == [False] * 3
    world.segments = 40
    world.run(2)
    assert holds_one() == [True, False, True]
    world.wants = {("a", "c"): 0.5}
    world.run()
    assert world.sent["a", "c"] > 0
    assert all(125 * each.burst_kbit < 2**16 for each in world.switches["i"].meters.values())


@pytest.mark.parametrize("bucket", Bucket)
def test_a_bucket_is_bounded_and_holds_the_two_milliseconds_between_refills(bucket):
    kbps = np.array([10, 40, 100, 400, 2000]) * 10**6
    megabytes = burst_kbit(kbps, bucket, 1514) / 8000
    assert megabytes.tolist() == [12.5, 12.5, 25, 100, 500]


def test_no_meter_gets_an_id_beyond_the_owned_range_and_a_new_vm_still_gets_its_own():
    table = meters.LimitTable(Layout(), metered=True)
    crowd = [pair_id(1, mac) for mac in range(len(METER_IDS) + 1)]
    for ids in (crowd, [*crowd, pair_id(2, 0)]):
        rates = np.full(len(ids), 100)
        table.with_pairs(np.array(ids, np.uint64), rates, rates)
        assert sorted(table.entries.meter_ids) == list(METER_IDS)
    assert table.entries.ids[-1] == pair_id(2, 0)


def test_running_out_of_ids_is_a_fault_until_pairs_leave(tmp_path, monkeypatch):
    def fault():
        return next(d["fault"] for d in status(world.controller)["devices"] if d["name"] == "h")

    monkeypatch.setattr(meters, "METER_IDS", METER_IDS[:3])
    world = World(tmp_path, FABRIC.replace("b: i", "b: i, c: i"), enforce="meters")
    world.wants = {("a", "b"): 5, ("a", "c"): 5}
    world.run(4)
    for _ in range(8):
        world.run()
        assert fault().startswith("out of meter ids")
    assert sorted(world.switches["h"].meters) == list(METER_IDS[:3])
    assert min(world.sent.values()) > 0
    world.reload(FABRIC)
    world.run()
    assert fault() is None


def test_meters_in_bulk_are_the_same_messages_as_one_by_one():
    rates = MeterRates([10_000, 65_535], [1, 2**32 - 1], [7, 100_000])
    singly = [encoded(None, EntryChange("modify", meter), 9) for meter in map(Meter, *rates)]
    assert encoded(None, EntryChange("modify", rates), 9) == b"".join(singly)


def test_the_meters_take_over_from_an_agent_that_misses_two_readings_and_not_one(tmp_path):
    world = World(tmp_path, FABRIC)
    world.wants = {("a", "b"): 90}
    world.run(6)
    backstop = dict(world.switches["h"].meters)
    for fault in ("late", None, "stalled"):
        world.agents["h"].fault = fault
        world.run()
        assert world.switches["h"].meters == backstop
    world.run()
    assert max(world.switches["h"].meters.items())[1].kbps == pytest.approx(19_340, rel=0.01)
