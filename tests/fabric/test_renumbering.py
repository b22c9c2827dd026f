"""Adding one thing never renumbers another, even where their names hash to the same number."""

import re

import pytest
import yaml

from fairhose.errors import InputError
from fairhose.fabric.files import parse_fabric
from fairhose.fabric.renumbering import refuse_renumbering

NETWORK = {"spines": ["s"], "spine_link": "1Gbps", "host_link": "1Gbps"}


def fabric(tenants, hosts=("h",), **more):
    document = {"fabric": NETWORK | {"leaves": {"l": list(hosts)}}, "tenants": tenants, **more}
    return parse_fabric(yaml.safe_dump(document, sort_keys=False))


def with_vms(*names):
    return fabric({"t": {"vms": dict.fromkeys(names, "h")}})


def vm_wiring(built, name):
    return built.wiring.vms[built.vm_index[name]]


# Two names that collide, a fabric of such names, and the number of one of them.
COLLISIONS = {
    "vni": (
        ("tenant4478", "tenant131"),
        lambda *names: fabric({name: {"vms": {}} for name in names}),
        lambda built, name: next(t.vni for t in built.tenants if t.name == name),
    ),
    "port": (("vm328", "vm262"), with_vms, lambda *vm: vm_wiring(*vm).port),
    "address": (("vm7361", "vm679"), with_vms, lambda *vm: vm_wiring(*vm).address.ip),
    "host's address": (
        ("host90", "host516"),
        lambda *names: fabric({}, names),
        lambda built, name: built.wiring.underlay[name],
    ),
}


@pytest.mark.parametrize(("names", "build", "number"), COLLISIONS.values(), ids=COLLISIONS)
def test_the_older_keeps_its_number_or_the_reload_is_refused(names, build, number):
    older, newer = names
    before, appended, inserted = build(older), build(older, newer), build(newer, older)
    assert number(before, older) == number(build(newer), newer)
    assert number(before, older) == number(appended, older) != number(appended, newer)
    refuse_renumbering(before, appended, "f.yaml")

    was = re.escape(str(number(before, older)))
    with pytest.raises(InputError, match=rf"f\.yaml: .*{older} would be renumbered.*: {was}`"):
        refuse_renumbering(before, inserted, "f.yaml")
    with pytest.raises(InputError, match=f"{newer} would be renumbered"):
        refuse_renumbering(appended, build(newer), "f.yaml")


def test_stating_the_number_as_advised_lets_the_reload_pass():
    before = fabric({"tenant4478": {"vms": {}}})
    stated = {"vms": {}, "vni": before.tenants[0].vni}
    after = fabric({"tenant131": {"vms": {}}, "tenant4478": stated})
    refuse_renumbering(before, after, "f.yaml")
    assert after.tenants[1].vni == before.tenants[0].vni != after.tenants[0].vni


def test_a_number_may_be_changed_on_purpose_but_not_taken_from_another():
    before = with_vms("a")
    refuse_renumbering(before, fabric({"t": {"vms": {"a": {"host": "h", "port": 7}}}}), "f.yaml")
    taking = {"a": "h", "b": {"host": "h", "port": vm_wiring(before, "a").port}}
    with pytest.raises(InputError, match="the VM a would be renumbered"):
        refuse_renumbering(before, fabric({"t": {"vms": taking}}), "f.yaml")


def test_another_tenants_vm_takes_no_address_away():
    both = fabric({"new": {"vms": {"vm679": "h"}}, "t": {"vms": {"vm7361": "h"}}})
    assert vm_wiring(both, "vm7361") == vm_wiring(with_vms("vm7361"), "vm7361")
