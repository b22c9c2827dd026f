"""Entries as OpenFlow 1.3 messages, and back."""

import struct
from collections.abc import Iterable
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from fairhose.controller.devices import entries
from fairhose.controller.devices.entries import (
    Dump,
    EntryChange,
    FlowEntry,
    Group,
    Meter,
    MeterRates,
)
from fairhose.controller.ryu.framework import ofp, parser

_EVERY_BIT = 2**64 - 1
_GROUP_TYPES = {"failover": ofp.OFPGT_FF, "select": ofp.OFPGT_SELECT, "all": ofp.OFPGT_ALL}
_GROUP_KINDS: dict[int, Any] = {number: kind for kind, number in _GROUP_TYPES.items()}
_METER_FLAGS = ofp.OFPMF_KBPS | ofp.OFPMF_BURST | ofp.OFPMF_STATS
_METER_COMMANDS = {"add": ofp.OFPMC_ADD, "modify": ofp.OFPMC_MODIFY, "delete": ofp.OFPMC_DELETE}
_METER_HEAD = struct.Struct("!BBHI HH")  # the header, the command and the flags
_METER_BODY = struct.Struct("!I HHII4x")  # the meter, and its one band
_LEARNED_PRIORITY = 40_000
_ANY_SWITCH = SimpleNamespace(ofproto=ofp, ofproto_parser=parser)  # all that encoding asks of one


def encoded(datapath: Any, request: Any, xid: int) -> bytes:
    """An EntryChange, or one of the framework's messages, as it goes on the wire."""
    if isinstance(request, EntryChange):
        verb, entry = request
        if isinstance(entry, MeterRates):
            return _meter_mods(verb, zip(*entry, strict=True), xid)
        if isinstance(entry, Meter):
            return _meter_mods(verb, [entry], xid)
        request = _message(datapath, verb.upper(), entry)
    return _serialized(request, xid)


@lru_cache(maxsize=2**15)
def _encoded_once(verb: str, entry: FlowEntry) -> bytes:
    """The flow that leads to a VM is the same on all other hosts of its tenant."""
    return _serialized(_message(_ANY_SWITCH, verb.upper(), entry), 0)


def _serialized(message: Any, xid: int) -> bytes:
    message.set_xid(xid)
    message.serialize()
    return bytes(message.buf)


def _meter_mods(verb: str, meters: Iterable[tuple[int, int, int]], xid: int) -> bytes:
    """Thousands an interval, so without the framework's objects. They share one xid."""
    header = ofp.OFP_VERSION, ofp.OFPT_METER_MOD, _METER_HEAD.size + _METER_BODY.size, xid
    head, body = _METER_HEAD.pack(*header, _METER_COMMANDS[verb], _METER_FLAGS), _METER_BODY.pack
    drop, size = ofp.OFPMBT_DROP, ofp.OFP_METER_BAND_DROP_SIZE
    return b"".join([head + body(meter, drop, size, kbps, kbit) for meter, kbps, kbit in meters])


def _message(datapath: Any, verb: str, entry: FlowEntry | Group) -> Any:
    if isinstance(entry, Group):
        weight = int(entry.kind == "select")
        buckets = [
            parser.OFPBucket(weight, port, ofp.OFPG_ANY, [parser.OFPActionOutput(port)])
            for port in entry.ports
        ]
        if entry.action:
            buckets.append(parser.OFPBucket(weight, actions=[_action(entry.action)]))
        command, kind = getattr(ofp, f"OFPGC_{verb}"), _GROUP_TYPES[entry.kind]
        return parser.OFPGroupMod(datapath, command, kind, entry.id, buckets * (verb != "DELETE"))
    if verb == "DELETE":
        anywhere = {"out_port": ofp.OFPP_ANY, "out_group": ofp.OFPG_ANY}
        return parser.OFPFlowMod(
            datapath, entry.cookie, _EVERY_BIT, entry.table, ofp.OFPFC_DELETE, **anywhere
        )
    return parser.OFPFlowMod(
        datapath,
        entry.cookie,
        table_id=entry.table,
        priority=entry.priority,
        match=parser.OFPMatch(**dict(entry.match)),
        instructions=_instructions(entry),
    )


def dump_requests(datapath: Any) -> list[Any]:
    return [
        parser.OFPFlowStatsRequest(datapath, cookie=entries.OWNER, cookie_mask=entries.OWNER_MASK),
        parser.OFPGroupDescStatsRequest(datapath),
        parser.OFPMeterConfigStatsRequest(datapath),
        parser.OFPPortDescStatsRequest(datapath),
    ]


def dump_from(flows: list, groups: list, meters: list, ports: list) -> Dump:
    return Dump(
        [_flow(each) for each in flows],
        [_group(each) for each in groups if each.group_id in entries.GROUP_IDS],
        [_meter(each) for each in meters if each.meter_id in entries.METER_IDS],
        {port.port_no for port in ports if is_up(port)},
    )


def counters_from(meters: list, clock_s: float) -> entries.MeterCounters:
    rows = [
        (
            m.meter_id,
            m.byte_in_count,
            m.packet_in_count,
            band.byte_band_count,
            band.packet_band_count,
        )
        for m in meters
        for band in m.band_stats[:1]
    ]
    return entries.MeterCounters(clock_s, np.array(rows, np.uint64).reshape(-1, 5))


def is_up(port: Any) -> bool:
    return not (port.state & ofp.OFPPS_LINK_DOWN or port.config & ofp.OFPPC_PORT_DOWN)


def error_text(error: Any) -> str:
    if error.type == ofp.OFPET_EXPERIMENTER:  # it has no code
        return f"error {error.exp_type} of experimenter {error.experimenter:#x}"
    kind = ofp.ofp_error_type_to_str(error.type)
    return f"{kind}, {ofp.ofp_error_code_to_str(error.type, error.code)}"


def _instructions(entry: FlowEntry) -> list[Any]:
    steps = [] if entry.meter is None else [parser.OFPInstructionMeter(entry.meter)]
    if actions := [_action(each) for each in entry.apply]:
        steps.append(parser.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, actions))
    if entry.metadata is not None:
        steps.append(parser.OFPInstructionWriteMetadata(entry.metadata, _EVERY_BIT))
    if entry.goto is not None:
        steps.append(parser.OFPInstructionGotoTable(entry.goto))
    return steps


def _action(action: entries.Action) -> Any:
    match action:
        case ("output", port):
            return parser.OFPActionOutput(port)
        case ("group", group):
            return parser.OFPActionGroup(group)
        case ("set", field, value):
            return parser.OFPActionSetField(**{field: value})
        case ("resubmit", table):
            return parser.NXActionResubmitTable(table_id=table)
        case ("push", field):
            return parser.NXActionStackPush(field, 0, 48)
        case ("pop", field):
            return parser.NXActionStackPop(field, 0, 48)
        case ("controller",):
            return parser.OFPActionOutput(ofp.OFPP_CONTROLLER, 14)
        case ("learn", table):
            fields = ("in_port_nxm", 16), ("eth_dst_nxm", 48)
            specs = [parser.NXFlowSpecMatch((name, 0), (name, 0), bits) for name, bits in fields]
            return parser.NXActionLearn(
                table,
                specs,
                hard_timeout=1,
                priority=_LEARNED_PRIORITY,
                cookie=entries.LEARNED_COOKIE,
            )
    raise ValueError(f"unknown action {action}")


def _flow(found: Any) -> FlowEntry:
    meters = [step.meter_id for step in found.instructions if hasattr(step, "meter_id")]
    actions = [action for step in found.instructions for action in getattr(step, "actions", ())]
    groups = [action.group_id for action in actions if hasattr(action, "group_id")]
    return FlowEntry(
        found.table_id,
        found.priority,
        tuple(sorted(found.match.items())),
        apply=tuple(("group", group) for group in groups),
        meter=meters[0] if meters else None,
        cookie=found.cookie,
    )


def _group(found: Any) -> Group:
    ports, other = [], None
    for action in (action for bucket in found.buckets for action in bucket.actions):
        if isinstance(action, parser.OFPActionGroup):
            other = "group", action.group_id
        elif isinstance(action, parser.NXActionResubmitTable):
            other = "resubmit", action.table_id
        else:
            ports.append(getattr(action, "port", 0))
    return Group(found.group_id, _GROUP_KINDS.get(found.type, "select"), tuple(ports), other)


def _meter(found: Any) -> Meter:
    if found.flags != _METER_FLAGS or len(found.bands) != 1:
        return Meter(found.meter_id)
    return Meter(found.meter_id, found.bands[0].rate, found.bands[0].burst_size)
