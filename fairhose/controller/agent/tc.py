"""One VM's HTB tree: the tc commands that build it, and reading it back.

    1:1  the VM's maximum
    ├─ 1:2  its pairs that have no class of their own
    └─ 1:N  one pair, chosen by the receiver's MAC. Its `ceil` is the limit, its `rate` the floor.

The kernel thus holds all that an agent needs to know, and the agent can restart at any moment.
"""

import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field

from fairhose.errors import UnavailableError
from fairhose.fabric.units import FRAME_BYTES, TUNNEL_BYTES
from fairhose.fabric.wiring import format_mac

PARENT, COMMON = 1, 2
PAIR_CLASSES = range(0x10, 0x1000)  # a class's number is also its filter's, which has 12 bits
QUEUE_S = 0.005
LEAST_QUEUE_PACKETS = 4
LEAST_MBPS = 0.008

_BURST_S = 0.002
_FILTER = "parent 1: prio 1 protocol all"
_PREFIX_MBPS = {"": 1e-6, "K": 1e-3, "M": 1.0, "G": 1e3, "T": 1e6}
_LISTING = re.compile(
    r"^filter (?:parent 1: )?protocol all pref 1 u32 (?:chain 0 )?$", re.MULTILINE
)
_CLASS = re.compile(
    r"^class htb 1:(\w+) .*? rate (\d+)([KMGT]?)bit .*?ceil (\d+)([KMGT]?)bit .*\n"
    r" Sent (\d+) bytes (\d+) pkt \(dropped (\d+)",
    re.MULTILINE,
)
_MATCH = re.compile(
    r"flowid 1:(\w+) .*\n +match 0000(\w{4})/0000ffff at -16.*\n +match (\w{8})/ffffffff at -12"
)


@dataclass(frozen=True)
class Class:
    rate_mbps: float
    ceil_mbps: float
    counts: tuple[int, ...]  # sent bytes, sent packets, dropped packets


@dataclass
class Tree:
    device: str
    classes: dict[int, Class] = field(default_factory=dict)
    pairs: dict[int, int] = field(default_factory=dict)  # the class of each receiver's MAC
    whole: bool = False

    def plant(self, most_mbps: float, common_mbps: float) -> list[str]:
        """The hashing filter comes last, so its presence shows that the tree is whole."""
        dev = f"dev {self.device}"
        return [
            f"qdisc replace {dev} root handle fffe: pfifo",
            f"qdisc replace {dev} root handle 1: htb default {COMMON}",
            *self.set(PARENT, most_mbps, most_mbps),
            *self.set(COMMON, LEAST_MBPS, common_mbps),
            f"filter add {dev} {_FILTER} handle 2: u32 divisor 256",
            f"filter add {dev} {_FILTER} u32 match u32 0 0 hashkey mask 0xff at -12 link 2:",
        ]

    def set(self, number: int, rate_mbps: float, ceil_mbps: float) -> list[str]:
        dev, parent = f"dev {self.device}", "1:" if number == PARENT else f"1:{PARENT}"
        rate, ceil = (round(max(mbps, LEAST_MBPS) * 125_000) for mbps in (rate_mbps, ceil_mbps))
        rate = min(rate, ceil)
        burst, cburst = (max(round(each * _BURST_S), 2 * FRAME_BYTES) for each in (rate, ceil))
        commands = [
            f"class replace {dev} parent {parent} classid 1:{number:x} htb rate {8 * rate}bit"
            f" ceil {8 * ceil}bit burst {burst} cburst {cburst} overhead {TUNNEL_BYTES}"
            f" quantum {FRAME_BYTES}"
        ]
        if number != PARENT:
            queue = min(max(round(ceil * QUEUE_S), LEAST_QUEUE_PACKETS * FRAME_BYTES), 2**31)
            handle = f"parent 1:{number:x} handle {number:x}:"
            commands.append(f"qdisc replace {dev} {handle} bfifo limit {queue}")
        return commands

    def steer(self, mac: int, number: int) -> str:
        bucket = f"2:{mac & 0xFF:x}:"
        return (
            f"filter add dev {self.device} {_FILTER} handle {bucket}{number:x} u32 ht {bucket}"
            f" match ether dst {format_mac(mac)} flowid 1:{number:x}"
        )

    def unsteer(self, mac: int, number: int) -> str:
        return f"filter del dev {self.device} {_FILTER} handle 2:{mac & 0xFF:x}:{number:x} u32"

    def delete(self, number: int) -> str:
        return f"class del dev {self.device} classid 1:{number:x}"


def run(commands: Iterable[str]) -> tuple[str, str]:
    """The output and the errors of one tc process, which goes on after a command fails."""
    try:
        done = subprocess.run(
            ["tc", "-s", "-force", "-batch", "-"],
            input="".join(command + "\n" for command in commands),
            capture_output=True,
            text=True,
            timeout=30,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"cannot run tc: {error}") from None
    return done.stdout, " ".join(done.stderr.split())[:300] if done.returncode else ""


def read_trees(devices: Iterable[str]) -> dict[str, Tree]:
    """A tree for each of these devices that exists."""
    wanted = list(devices)
    shows = ("filter show dev {} parent 1:", "class show dev {}")
    output, errors = run(show.format(device) for device in wanted for show in shows)
    # tc does not name the device in these listings, but that of every tree begins alike.
    listings = _LISTING.split(output)[1:]
    if len(listings) == len(wanted):
        return {d: parse_tree(d, listing) for d, listing in zip(wanted, listings, strict=True)}
    if len(wanted) == 1:
        return {} if errors else {wanted[0]: Tree(wanted[0])}
    return {name: tree for device in wanted for name, tree in read_trees([device]).items()}


def parse_tree(device: str, listing: str) -> Tree:
    if " link 2:" not in listing:
        return Tree(device)
    classes = {
        int(number, 16): Class(
            int(rate) * _PREFIX_MBPS[rate_prefix],
            int(ceil) * _PREFIX_MBPS[ceil_prefix],
            tuple(map(int, counts)),
        )
        for number, rate, rate_prefix, ceil, ceil_prefix, *counts in _CLASS.findall(listing)
    }
    pairs = {int(high + low, 16): int(number, 16) for number, high, low in _MATCH.findall(listing)}
    whole = {PARENT, COMMON, *pairs.values()} <= classes.keys()
    return Tree(device, classes, pairs, whole=True) if whole else Tree(device)
