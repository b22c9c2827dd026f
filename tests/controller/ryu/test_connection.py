import struct
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.controller.devices.entries import EntryChange, Meter
from fairhose.controller.ryu.connection import Connection
from fairhose.controller.ryu.framework import ofp, parser
from fairhose.controller.ryu.messages import encoded
from fairhose.errors import UnavailableError

FIRST = 101  # the first transaction id


def connected():
    sent = []
    datapath = SimpleNamespace(ofproto=ofp, ofproto_parser=parser, xid=FIRST - 1, send=sent.append)
    return Connection(datapath), sent


def reply(connection, kind, xid, body=b""):
    wire = struct.pack("!BBHI", ofp.OFP_VERSION, kind, 8 + len(body), xid) + body
    version = ofp.OFP_VERSION
    connection.receive(parser.msg_parser(connection.datapath, version, kind, len(wire), xid, wire))


def meter_part(meter, octets, more):
    stats = struct.pack("!IH6xIQQII QQ", meter, 56, 1, 10, octets, 0, 0, 3, 300)
    return struct.pack("!HH4x", ofp.OFPMP_METER, more) + stats


@settings(derandomize=True)
@given(st.sampled_from(["add", "modify"]), *[st.integers(1, 2**32 - 1)] * 4)
def test_a_packed_meter_is_what_the_framework_would_send(verb, meter, kbps, burst, xid):
    datapath = connected()[0].datapath
    flags = ofp.OFPMF_KBPS | ofp.OFPMF_BURST | ofp.OFPMF_STATS
    command = getattr(ofp, f"OFPMC_{verb.upper()}")
    own = parser.OFPMeterMod(
        datapath, command, flags, meter, [parser.OFPMeterBandDrop(kbps, burst)]
    )
    change = EntryChange(verb, Meter(meter, kbps, burst))
    assert encoded(datapath, change, xid) == encoded(datapath, own, xid)


def test_statistics_in_several_parts_are_joined_and_other_apps_replies_ignored():
    connection, _ = connected()
    answer = connection.meter_counters()
    reply(connection, ofp.OFPT_MULTIPART_REPLY, FIRST, meter_part(10_000, 1000, more=1))
    reply(connection, ofp.OFPT_MULTIPART_REPLY, 7, meter_part(10_009, 9, more=0))
    reply(connection, ofp.OFPT_BARRIER_REPLY, 8)
    assert not answer.done()
    reply(connection, ofp.OFPT_MULTIPART_REPLY, FIRST, meter_part(10_001, 2**40, more=0))
    reply(connection, ofp.OFPT_BARRIER_REPLY, FIRST + 1)
    rows = [[10_000, 1000, 10, 300, 3], [10_001, 2**40, 10, 300, 3]]
    assert answer.result().rows.tolist() == rows


def test_an_error_names_the_change_that_was_refused():
    connection, sent = connected()
    answer = connection.apply([EntryChange("add", Meter(10_000 + n, 5, 5)) for n in range(100)])
    assert len(sent) == 1
    full = struct.pack("!HH", ofp.OFPET_METER_MOD_FAILED, ofp.OFPMMFC_OUT_OF_METERS)
    reply(connection, ofp.OFPT_ERROR, FIRST + 42, full)
    reply(connection, ofp.OFPT_BARRIER_REPLY, FIRST + 100)
    [refusal] = answer.result()
    assert "10042" in refusal
    assert "OUT_OF_METERS" in refusal


def test_a_refused_request_for_statistics_is_an_error_and_not_an_empty_table():
    connection, _ = connected()
    answer = connection.dump()
    reply(connection, ofp.OFPT_ERROR, FIRST, struct.pack("!HH", ofp.OFPET_BAD_REQUEST, 2))
    reply(connection, ofp.OFPT_BARRIER_REPLY, FIRST + 4)
    with pytest.raises(UnavailableError, match="BAD_MULTIPART"):
        answer.result()
