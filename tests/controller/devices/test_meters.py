"""Which meters have the short bucket, on a simulated switch."""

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
