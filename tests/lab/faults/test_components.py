"""Each part is killed, stalled and restarted while a flood fills the bottleneck."""

import re
import time
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest

from fairhose.benchmarks.isolation import BOTTLENECK, BOTTLENECK_MBPS, GOLD_MIN_MBPS
from fairhose.simulator.lab.handle import Lab
from fairhose.simulator.lab.traffic import Traffic
from tests.lab.waiting import until, until_rate

ENOUGH_MBPS = 0.9 * GOLD_MIN_MBPS
NOISY, CALM = "b", "a"  # the senders' hosts


@pytest.fixture(scope="module")
def flooded():
    with Lab.start(BOTTLENECK) as lab, Traffic(lab) as traffic:
        yield lab, traffic.udp("bronze-1", "bronze-2", 2 * BOTTLENECK_MBPS)


def longest_shortfall_s(transfer, since_s, until_s):
    """The longest time for which every whole second, taken each half second, fell short."""
    longest = run = 0
    for step in range(int(2 * (until_s - since_s)) - 1):
        start = since_s + step / 2
        run = run + 0.5 if transfer.mbps(start, start + 1) < ENOUGH_MBPS else 0
        longest = max(longest, run)
    return longest


def recover(lab, part, number):
    if number == SIGSTOP:
        lab.signal(part, SIGCONT)
    else:
        lab.restart(part)
    lab.wait_ready(60)


def ofctl(lab, switch, verb, *words):
    done = lab.run(
        switch, "sh", "-c", f'ovs-ofctl -OOpenFlow13 {verb} "$BRIDGE" "$@"', "sh", *words
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("number", [SIGKILL, SIGSTOP], ids=["killed", "stalled"])
@pytest.mark.parametrize(
    "part", ["server", "controller", f"agent:{NOISY}", f"agent:{CALM}", f"switch:{NOISY}"]
)
def test_a_tenant_that_starts_during_a_fault_gets_its_minimum(flooded, part, number):
    lab, flood = flooded
    until_rate(flood, 0.85 * BOTTLENECK_MBPS)
    before = lab.status()
    lab.signal(part, number)
    with Traffic(lab) as traffic:
        try:
            victim = traffic.tcp("gold-1", "gold-2")
            time.sleep(4.5)
            if part != "controller":
                during = lab.status()
                elapsed_s = during["clock_s"] - before["clock_s"]
                assert during["intervals"] - before["intervals"] >= int(elapsed_s)
                assert during["fallback"] or any(device["fault"] for device in during["devices"])
        finally:
            recover(lab, part, number)
        assert longest_shortfall_s(victim, victim.started_s, time.monotonic() + 0.5) <= 3


@pytest.mark.parametrize(
    ("part", "number"), [(f"switch:{CALM}", SIGKILL), ("fabric", SIGKILL), ("fabric", SIGSTOP)]
)
def test_the_minimum_is_back_soon_after_the_tenants_own_path(flooded, part, number):
    lab, _ = flooded
    with Traffic(lab) as traffic:
        victim = traffic.udp("gold-1", "gold-2", GOLD_MIN_MBPS)  # TCP would wait out its back-off
        until_rate(victim, ENOUGH_MBPS)
        lab.signal(part, number)
        time.sleep(1.5)
        recover(lab, part, number)
        back_s = time.monotonic()
        assert victim.mbps(back_s + 3, back_s + 4) >= ENOUGH_MBPS


def test_a_restarted_controller_loses_no_packet_and_cleans_up_only_its_own(flooded):
    lab, _ = flooded
    with Traffic(lab) as traffic:
        ping = traffic.ping("gold-1", "gold-2", every_s=0.01)
        until(lambda: len(ping.replies) > 200, "two seconds of replies")
        began_s = time.monotonic()
        lab.signal("controller", SIGKILL)
        for meter in (7, 20_000):
            ofctl(lab, CALM, "add-meter", f"meter={meter},kbps,band=type=drop,rate=77")
        ofctl(lab, CALM, "add-flow", "cookie=0xfa1b000000000001,table=1,tcp,tp_dst=1,actions=drop")
        ofctl(lab, CALM, "add-flow", "cookie=0x5,table=1,tcp,tp_dst=2,actions=meter:7")
        recover(lab, "controller", SIGKILL)
        assert ping.lost(began_s, time.monotonic() + 2) == 0
    flows, meters = ofctl(lab, CALM, "dump-flows"), ofctl(lab, CALM, "dump-meters")
    assert ("tp_dst=1" in flows, "meter=20000" in meters) == (False, False)
    assert ("tp_dst=2" in flows, "meter=7 " in meters) == (True, True)


def test_a_meter_that_was_changed_behind_the_controllers_back_is_put_right(flooded):
    lab, _ = flooded
    # The meter of a VM's unlisted pairs: the loop has no reason of its own to change that one.
    meter = re.search(r"priority=30002,.*meter:(\d+)", ofctl(lab, "c", "dump-flows"))[1]
    ofctl(
        lab, "c", "mod-meter", f"meter={meter},kbps,burst,stats,band=type=drop,rate=9,burst_size=1"
    )
    until(lambda: "rate=9 " not in ofctl(lab, "c", "dump-meters"), "the meter to be rewritten")
    assert any(device["drift"] for device in lab.status()["devices"] if device["name"] == "c")
