"""Writes HTB classes over netlink, thousands to a system call. Nothing is ever read back."""

import os
import socket
import struct

import numpy as np
from numpy.typing import NDArray

from fairhose.agent.classes import LEAST_MBPS, PARENT_NUMBER, Classes, largest_packet_bytes
from fairhose.agent.programs import batch
from fairhose.agent.vms import Vm
from fairhose.errors import UnavailableError
from fairhose.formats.units import TUNNEL_BYTES

_QDISC = 1 << 16  # the handle of HTB, as it stands in the id of a class
_BURST_S = 0.002
_TICK_S = 64e-9
_BATCH = 1024  # messages; a socket's default buffer holds that many

_NEW_CLASS = 40  # RTM_NEWTCLASS
_REQUEST, _CREATE = 0x1, 0x400
_ETHERNET = 1

# struct nlmsghdr and struct tcmsg, then HTB's attributes. A `*_tag` is a length and a type.
_HEAD = [
    *(("bytes", "u4"), ("type", "u2"), ("flags", "u2"), ("unused", "V12")),
    *(("device", "u4"), ("handle", "u4"), ("parent", "u4"), ("info", "u4")),
]
_RATE = [("cell_log", "u1"), ("link_layer", "u1"), ("overhead", "u2"), ("unused", "V4")]
_RATE.append(("bytes_per_s", "u4"))  # the kernel takes the larger of this and the 64-bit one
_SET = np.dtype(
    [
        *_HEAD,
        *(("kind_tag", "u2", 2), ("kind", "S4"), ("options_tag", "u2", 2)),
        *(("parameters_tag", "u2", 2), ("rate", _RATE), ("ceil", _RATE)),
        *(("rate_ticks", "u4"), ("ceil_ticks", "u4"), ("quantum", "u4"), ("level_and_prio", "V8")),
        *(("rate_tag", "u2", 2), ("rate_bytes_per_s", "u8")),
        *(("ceil_tag", "u2", 2), ("ceil_bytes_per_s", "u8")),
    ]
)
_TAGS = {
    "kind": (8, 1),
    "options": (76, 2),
    "parameters": (48, 1),
    "rate": (12, 6),
    "ceil": (12, 7),
}


def renew_qdisc(device: int) -> str:
    """Gives the device with that index an HTB qdisc without classes. Returns any error."""
    try:
        root = f"dev {socket.if_indextoname(device)} root"
        batch("tc", [f"qdisc del {root}"], check=False)  # if it has one
        batch("tc", [f"qdisc add {root} handle 1: htb"])
    except (OSError, UnavailableError) as error:
        return str(error)
    return ""


def set_classes(device: int, classes: Classes, vm: Vm) -> str:
    """Creates or changes these classes of the device with that index. Returns the first error."""
    classes = classes[np.argsort(classes["number"] != PARENT_NUMBER, kind="stable")]
    leaf = classes["number"] != PARENT_NUMBER
    messages = np.zeros(len(classes), _SET)
    messages["bytes"], messages["type"] = _SET.itemsize, _NEW_CLASS
    messages["flags"], messages["device"] = _REQUEST | _CREATE, device
    messages["handle"] = _QDISC | classes["number"]
    messages["parent"] = _QDISC | PARENT_NUMBER * leaf
    messages["kind"], messages["quantum"] = b"htb", largest_packet_bytes(classes, vm)
    for name, tag in _TAGS.items():
        messages[f"{name}_tag"] = tag
    ceil = np.round(125_000 * np.maximum(classes["limit_mbps"], LEAST_MBPS))
    rate = np.minimum(np.round(125_000 * np.maximum(classes["grant_mbps"], LEAST_MBPS)), ceil)
    # A pair can save up a part of its grant, to make up for a stall.
    least_bytes = np.maximum(rate * vm.green_burst_s * leaf, 2 * vm.frame_bytes)
    for name, bytes_per_s in (("rate", rate), ("ceil", ceil)):
        messages[name]["link_layer"], messages[name]["overhead"] = _ETHERNET, TUNNEL_BYTES
        messages[name]["bytes_per_s"], messages[f"{name}_bytes_per_s"] = 1, bytes_per_s
        messages[f"{name}_ticks"] = np.maximum(least_bytes / bytes_per_s, _BURST_S) / _TICK_S
    return _send(messages)


def _send(messages: NDArray) -> str:
    """The kernel carries each out before `send` returns, and answers only those that fail."""
    if not len(messages):
        return ""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        try:
            for first in range(0, len(messages), _BATCH):
                kernel.send(messages[first : first + _BATCH].tobytes())
            (error,) = struct.unpack_from("i", kernel.recv(64, socket.MSG_DONTWAIT), 16)
        except BlockingIOError:
            return ""
        except OSError:  # the answers overflowed the socket
            return "many classes were refused"
    return os.strerror(-error)
