import time

from fairhose.benchmarks.routing.trials import vms_of
from fairhose.simulator.lab.traffic import Traffic


def fails_when_jammed(lab, tenant, spine):
    """Floods leaf1's link to the spine, and slows it until a frame takes longer than BFD waits."""

    def flaps():
        words = "ovs-vsctl", "--bare", "--columns=bfd_status", "list", "Interface"
        counts = [word for word in lab.run("leaf1", *words).stdout.split() if "flap_count" in word]
        assert counts
        return sorted(counts)

    before = flaps()
    with Traffic(lab) as traffic:
        traffic.udp(*vms_of(tenant), 20).first_report_s()
        lab.link("leaf1", spine, mbps=0.002)
        time.sleep(2)
        return flaps() != before
