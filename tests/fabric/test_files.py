from unicodedata import normalize

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.errors import InputError
from fairhose.fabric.demands import pair_of
from fairhose.fabric.files import load_fabric, parse_fabric
from fairhose.formats.units import parse_mbps

CLEAN = """\
fabric:
  spines: [spine1, spine2]
  spine_link: 40Gbps
  host_link: 10Gbps
  leaves:
    leaf1: [host1, host2]
    leaf2: [host3, host4]
tenants:
  shop:
    min: 200Mbps
    max: 2Gbps
    vms: {shop-1: host1, shop-2: host3}
"""

PODS = """\
fabric:
  pods:
    east: {spines: [e1, e2], leaves: {l1: [h1], l2: [h2]}}
    west: {spines: [w1, w2], leaves: {l3: [h3], l4: [h4]}}
  super_spines: [x1, x2, x3, x4]
  super_spine_link: 3Gbps
  spine_link: 10Gbps
  host_link: 10Gbps
tenants:
  t: {min: 6Gbps, max: 10Gbps, vms: {a: h1, b: h2, c: h3, d: h4}}
"""

seeded = settings(derandomize=True, deadline=None, max_examples=200)


def refusal(text):
    with pytest.raises(InputError) as caught:
        parse_fabric(text, "f.yaml")
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "mbps"),
    [
        *((text, 10_000) for text in ("10Gbps", "10gbit", "10 Gb/s", "10G", "10GBPS", "1e4Mbps")),
        ("2.5 Gbit/s", 2500),
        ("2.5\u00a0Gbit/s", 2500),
        ("500 kbit/sec", 0.5),
        ("400Gbps", 400_000),
        ("2000000 bps", 2),
    ],
)
def test_rates_take_the_usual_spellings(text, mbps):
    assert parse_mbps(text) == pytest.approx(mbps)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("200", "needs a unit"),
        ("10GB/s", "reads as bytes"),
        ("10 MBps", "reads as bytes"),
        ("1,5Gbps", "is not a rate"),
        ("-5Mbps", "not between"),
        ("0Mbps", "not between"),
        ("1e999Gbps", "not between"),
        ("nanGbps", "is not a rate"),
        ("10 Gibit", "unknown unit"),
    ],
)
def test_doubtful_rates_are_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_mbps(text)


def test_the_core_keys_give_the_topology():
    t = parse_fabric(CLEAN).topology
    assert t.vm_host.tolist() == [0, 2]
    assert t.host_leaf.tolist() == [0, 0, 1, 1]
    assert (t.vm_min.tolist(), t.vm_max.tolist()) == ([200, 200], [2000, 2000])
    assert t.uplink_mbps.tolist() == [[40_000, 40_000]] * 2


@pytest.mark.parametrize("minimum", ["", "min: 0Mbps", "min: 0"])
def test_a_tenant_without_rates_is_best_effort_up_to_its_hosts_link(minimum):
    text = CLEAN.replace("min: 200Mbps", minimum).replace("max: 2Gbps", "")
    topology = parse_fabric(text).topology
    assert (topology.vm_min.tolist(), topology.vm_max.tolist()) == ([0, 0], [10_000] * 2)


def test_drop_precedence_is_on_by_default_only_where_the_switches_are_emulated():
    def read(word):
        return parse_fabric(CLEAN.replace("  leaves:", f"  queues: {{{word}}}\n  leaves:"))

    fabrics = [read(word) for word in ("", "drop_precedence: True", "drop_precedence: off")]
    assert [bool(each.queues.drop_precedence) for each in fabrics] == [False, True, False]
    assert [each.emulated().queues.drop_precedence for each in fabrics] == [True, True, False]
    with pytest.raises(InputError, match="drop_precedence: 'wred' is neither true nor false"):
        read("drop_precedence: wred")


def test_the_keys_of_a_real_network_are_read():
    keys = "  mtu: 9000\n  link_delay: 5us\n  queues: {framing_bytes: 20}\n  leaves:"
    text = CLEAN.replace("  leaves:", keys).replace("    min:", "    gateway: shop-2\n    min:", 1)
    fabric = parse_fabric(text.replace("1: host1,", "1: {host: host1, device: vnet0},", 1))
    assert (fabric.frame_bytes, fabric.vm_mtu) == (9014, 8950)
    assert fabric.link_delay_ms == pytest.approx(0.005)
    assert (fabric.tenants[0].gateway, fabric.emulated().queues.framing_bytes) == ("shop-2", 20)
    assert [vm.device for vm in fabric.wiring.vms[:2]] == ["vnet0", None]


def test_a_file_from_windows_reads_the_same(tmp_path):
    path = tmp_path / "f.yaml"
    path.write_bytes(b"\xef\xbb\xbf" + f"---\n\n{CLEAN}\n\n".replace("\n", "\r\n").encode())
    assert load_fabric(path).topology.digest == parse_fabric(CLEAN).topology.digest


def test_names_that_look_like_other_things_stay_as_written():
    vms = "{007: 1.10, 7: host3, no: host3, 1e3: 1.10, null: host3}"
    text = CLEAN.replace("{shop-1: host1, shop-2: host3}", vms).replace("host1", "1.10")
    fabric = parse_fabric(text)
    assert fabric.vms == ("007", "7", "no", "1e3", "null")
    assert fabric.hosts[0] == "1.10"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("min:", "minn:", "f.yaml:10: tenants.shop.minn: unknown key 'minn'; did you mean 'min'?"),
        ("max: 2Gbps", "max: 0", "f.yaml:11: tenants.shop.max: '0' needs a unit"),
        ("max: 2Gbps", "min: 2Gbps", ":11: tenants.shop.min: repeated key, first given on line 10"),
        ("200Mbps", "200", "f.yaml:10: tenants.shop.min: '200' needs a unit"),
        ("200Mbps", "3Gbps", ":10: tenants.shop.min: min 3Gbps is above max 2Gbps"),
        ("2: host3}", "2: host9}", ":12: tenants.shop.vms.shop-2: unknown host 'host9'"),
        ("[host3,", "[host1,", ":7: fabric.leaves.leaf2: 'host1' already names a switch or host"),
        ("[spine1, spine2]", "[]", ":2: fabric.spines: needs at least one spine"),
        ("[spine1, spine2]", "2", ":2: fabric.spines: expected a list"),
        ("    min:", "\tmin:", "indent with spaces"),
        ("fabric:", "version: 2\nfabric:", ":1: version: this release reads up to version 1"),
        ("    min:", "    class: 1\n    min:", "fabric.queues has no class above 0"),
        ("1: host1,", "1: {host: host1, shaper: 'a;b'},", "'a;b' is not a device name"),
        ("1: host1,", "1: {host: host1, device: '-x'},", "'-x' is not a device name"),
        ("1: host1,", "1: {host: host1, device: fairhose1s},", "the agent's own devices"),
        (
            "host1, shop-2: host3",
            "{host: host1, device: t}, b: {host: host1, device: t}",
            "same dev",
        ),
        ("  leaves:", "  mtu: 576\n  leaves:", "fabric.mtu: "),
        ("  leaves:", "  link_delay: 5\n  leaves:", "fabric.link_delay: '5' needs a unit"),
        ("  leaves:", "  link_delay: 2s\n  leaves:", "must be at most 1000ms"),
        (
            "    min:",
            "    gateway: shop-9\n    min:",
            "gateway: unknown VM of this tenant 'shop-9'",
        ),
        ("1: host1,", "1: {host: host1, mac: '01:00:00:00:00:01'},", "not a unicast MAC"),
        ("tenants:", "switches: {leaf1: {dpid: 1}, leaf2: {dpid: 0x1}}\ntenants:", "same datapath"),
        ("tenants:", "switches: {leaf1: {ports: {host3: 1}}}\ntenants:", "unknown neighbour"),
        ("tenants:", "---\ntenants:", "a second YAML document"),
    ],
)
def test_a_fault_is_named_with_its_place(old, new, message):
    assert message in refusal(CLEAN.replace(old, new, 1))


def test_a_vm_belongs_to_one_tenant():
    other = "  bank: {min: 1Mbps, max: 1Mbps, vms: {shop-1: host2}}\n"
    assert "'shop-1' already names a VM on line 12" in refusal(CLEAN + other)


def test_addresses_may_repeat_between_tenants_but_not_inside_one():
    first = CLEAN.replace("1: host1,", "1: {host: host1, address: 10.0.0.1},")
    bank = "  bank: {min: 1Mbps, max: 1Mbps, vms: {b: {host: host1, address: 10.0.0.1}}}\n"
    assert len(parse_fabric(first + bank).vms) == 3
    twice = first.replace("2: host3}", "2: {host: host3, address: 10.0.0.1}}")
    assert "the same address" in refusal(twice)


def test_anchors_and_merges_share_settings():
    text = CLEAN.replace("  shop:", "  shop: &usual") + "  bank: {<<: *usual, vms: {b: host2}}\n"
    assert parse_fabric(text).topology.vm_min.tolist() == [200] * 3


def test_removing_a_vm_renumbers_no_other():
    three = parse_fabric(CLEAN.replace("{shop-1", "{shop-0: host1, shop-1"))
    two = parse_fabric(CLEAN)
    assert three.wiring.vms[1:] == two.wiring.vms


def test_names_match_however_their_accents_are_composed():
    composed, decomposed = "caf\u00e9", "cafe\u0301"
    text = CLEAN.replace("shop", composed).replace("host1", "h\u00f4te")
    clean = parse_fabric(text)
    for saved in (normalize("NFD", text), text.replace("h\u00f4te", "ho\u0302te", 1)):
        fabric = parse_fabric(saved)
        assert (fabric.vms, fabric.tenants) == (clean.vms, clean.tenants)
        assert fabric.wiring == clean.wiring
    assert pair_of(clean, f"{decomposed}-1", f"{composed}-2") == (0, 1)
    assert clean.link_between("ho\u0302te", "leaf1") == ("h\u00f4te", "leaf1")


def test_only_the_lab_has_links_with_a_burst_by_default():
    unstated = parse_fabric(CLEAN)
    assert not unstated.emulated().queues.burst_bytes
    assert unstated.in_lab().queues.burst_bytes == 1600
    stated = parse_fabric(CLEAN.replace("  host_link", "  queues: {burst_bytes: 0}\n  host_link"))
    assert stated.in_lab().queues.burst_bytes == 0


def test_oversold_links_are_named_with_both_amounts():
    host = CLEAN.replace("10Gbps", "150Mbps")
    assert "the link of host1: the minimums need 200Mbps, and there is 150Mbps" in refusal(host)
    uplinks = CLEAN.replace("40Gbps", "90Mbps")
    assert "the uplinks of leaf1: the minimums need 200Mbps, and there is 180Mbps" in refusal(
        uplinks
    )


def test_three_tiers_are_admitted_by_the_same_rule():
    assert parse_fabric(PODS).topology.core_mbps.tolist() == [[6000, 6000]] * 2
    assert "e1, e2: the minimums need 12Gbps, and there is 8Gbps" in refusal(
        PODS.replace("3G", "2G")
    )


@seeded
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3), st.integers(1, 9)), min_size=1))
def test_admission_matches_the_hose_rule_worked_by_hand(vms):
    tenants = {}
    for number, (tenant, host, least) in enumerate(vms):
        own = tenants.setdefault(f"t{tenant}", {"min": "1Mbps", "max": "9Mbps", "vms": {}})
        own["vms"][f"v{number}"] = {"host": f"host{host + 1}", "min": f"{least}Mbps"}
    network = yaml.safe_load(CLEAN)["fabric"] | {"spine_link": "6Mbps", "host_link": "10Mbps"}

    def needed(hosts):
        sides = np.zeros((3, 2))
        for tenant, host, least in vms:
            sides[tenant, int(host in hosts)] += least
        return sides.min(axis=1).sum()

    text = yaml.safe_dump({"fabric": network, "tenants": tenants})
    if all(needed({host}) <= 10 for host in range(4)) and needed({0, 1}) <= 12:
        assert len(parse_fabric(text).vms) == len(vms)
    else:
        assert "oversold" in refusal(text)


@seeded
@given(
    st.integers(0, len(CLEAN)),
    st.integers(0, 12),
    st.text("{}[]:,-&*!<|>'\"#\n \t\0a1?%", max_size=6),
)
def test_any_damage_gives_a_fabric_or_a_message(at, cut, inserted):
    try:
        fabric = parse_fabric(CLEAN[:at] + inserted + CLEAN[at + cut :], "f.yaml")
    except InputError as error:
        assert str(error).startswith("f.yaml:")  # noqa: PT017
    else:
        assert len(fabric.wiring.vms) == len(fabric.topology.vm_host)


def test_alias_bombs_and_deep_nests_are_refused():
    levels = ["a0: &a0 [x, x, x, x, x, x, x, x, x]"]
    levels += [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    assert "aliases expand past the limit" in refusal("\n".join(levels))
    assert "nested deeper" in refusal("a: " + "[" * 50 + "]" * 50)


def test_an_oversized_file_is_refused_unread(tmp_path):
    path = tmp_path / "f.yaml"
    with path.open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(InputError, match="larger than the limit of 64 MiB"):
        load_fabric(path)
