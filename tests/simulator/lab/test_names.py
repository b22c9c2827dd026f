"""The hosts file of a VM in the lab."""

import json

from fairhose.fabric.files import parse_fabric
from fairhose.simulator.lab.names import hosts_text


def resolved(*names):
    """The last byte of the address of each name that is listed."""
    vms = {name: {"host": "h", "address": f"10.0.0.{n}"} for n, name in enumerate(names, 1)}
    network = "{spines: [s], spine_link: 1Gbps, host_link: 1Gbps, leaves: {l: [h]}}"
    fabric = parse_fabric(f"fabric: {network}\ntenants: {{t: {{vms: {json.dumps(vms)}}}}}")
    lines = (line.split() for line in hosts_text(fabric, 0).splitlines())
    return {name: int(ip[7:]) for ip, *names in lines if ip.startswith("10.") for name in names}


def test_a_name_with_accents_is_listed_as_programs_look_it_up():
    assert resolved("straße") == {"straße": 1, "xn--strae-oqa": 1, "strasse": 1}


def test_a_name_that_would_lead_to_the_wrong_vm_is_left_out():
    assert resolved("web", "Web", "db#2", "db 3", "localhost", "db") == {"db": 6}
