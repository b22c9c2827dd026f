"""What a switch says, as the controller understands it."""

import struct

import pytest

from fairhose.controller.devices.entries import EntryChange, Meter, flow
from fairhose.controller.ryu.framework import ofp
from tests.controller.ryu.test_connection import FIRST, connected, reply


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (struct.pack("!HHI", 0xFFFF, 2600, 0x4F4E4600), "error 2600 of experimenter 0x4f4e4600"),
        (struct.pack("!HH", 77, 3), "Unknown(77), Unknown(3)"),
        (struct.pack("!HH", 12, 999), "OFPET_METER_MOD_FAILED(12), Unknown(999)"),
        (struct.pack("!HH", 6, 0), "OFPET_GROUP_MOD_FAILED(6), OFPGMFC_GROUP_EXISTS(0)"),
    ],
    ids=["an experimenter's", "of an unknown type", "with an unknown code", "a standard one"],
)
def test_any_error_is_a_refusal_that_gives_its_numbers(body, named):
    connection, _ = connected()
    answer = connection.apply([EntryChange("add", Meter(10_000, 5, 5))])
    reply(connection, ofp.OFPT_ERROR, FIRST, body)
    reply(connection, ofp.OFPT_BARRIER_REPLY, FIRST + 1)
    [refusal] = answer.result(0)
    assert refusal.endswith(named)


def test_a_flow_that_is_sent_again_has_its_own_transaction_id_and_verb():
    connection, sent = connected()
    entry = flow(1, 5, {"metadata": 7}, apply=(("output", 3),))
    connection.apply([EntryChange(verb, entry) for verb in ("add", "delete", "add")])
    wire, seen = b"".join(sent), []
    while wire[1] == ofp.OFPT_FLOW_MOD:
        length, xid, command = struct.unpack_from("!2xHI17xB", wire)
        seen.append((xid - FIRST, command))
        wire = wire[length:]
    assert seen == [(0, ofp.OFPFC_ADD), (1, ofp.OFPFC_DELETE), (2, ofp.OFPFC_ADD)]
