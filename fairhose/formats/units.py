"""Rates and times as people write them, and the size of frames on the wire."""

import re

from fairhose.errors import InputError

TUNNEL_BYTES = 50  # outer Ethernet, IPv4, UDP and VXLAN headers
ETHERNET_BYTES = 14
DEFAULT_MTU = 1500
FRAME_BYTES = DEFAULT_MTU + ETHERNET_BYTES  # a full underlay frame, unless the fabric has an `mtu`
FRAMING_BYTES = 24  # what a wire adds to each frame: preamble, checksum and gap
MIN_MBPS = 0.001
MAX_MBPS = 1e9

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*(\S*)")
_RATE_UNIT = re.compile(r"([kmgt]?)(?:bps|b/s|bits?(?:/s|/sec|ps)?)|([kmgt])b?")
_MBPS = {"": 1e-6, "k": 1e-3, "m": 1.0, "g": 1e3, "t": 1e6}
_SECONDS = {"us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0}


def parse_mbps(text: str, zero_allowed: bool = False) -> float:
    """Reads `10Gbps`, `10gbit`, `2.5 Gbit/s` or `10G`. Prefixes are decimal."""
    if zero_allowed and text.strip() == "0":
        return 0.0
    number, unit = _split(text, "a rate", "200Mbps")
    if re.fullmatch(r"[kKmMgGtT]?B(ps|/s)?", unit):
        raise InputError(f"{text!r} reads as bytes; give bits per second, as in 200Mbps")
    known = _RATE_UNIT.fullmatch(unit.lower())
    if not known:
        raise InputError(f"{text!r} has an unknown unit; use kbps, Mbps, Gbps or Tbps")
    mbps = number * _MBPS[known[1] or known[2] or ""]
    if not (MIN_MBPS <= mbps <= MAX_MBPS or (zero_allowed and mbps == 0)):
        raise InputError(f"{text!r} is not between 1kbps and 1000Tbps")
    return mbps


def parse_seconds(text: str) -> float:
    number, unit = _split(text, "a time", "10ms")
    if unit.lower() not in _SECONDS:
        raise InputError(f"{text!r} has an unknown unit; use us, ms, s or min")
    if not 0 <= number < 1e12:
        raise InputError(f"{text!r} is negative or too large")
    return number * _SECONDS[unit.lower()]


def format_rate(mbps: float) -> str:
    if mbps >= 1000:
        return f"{mbps / 1000:.6g}Gbps"
    return f"{mbps:.6g}Mbps"


def _split(text: str, what: str, example: str) -> tuple[float, str]:
    found = _QUANTITY.fullmatch(text.strip()) if len(text) < 64 else None
    if found and not found[2]:
        raise InputError(f"{text!r} needs a unit, as in {example}")
    if not found or found[2][0] in ",.":
        raise InputError(f"{text[:64]!r} is not {what} such as {example}")
    return float(found[1]), found[2]
