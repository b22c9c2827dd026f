"""One VM's HTB tree: the tc commands that build it, and reading it back.

    1:1  the VM's maximum
    ├─ 1:2  what is not for a VM of its tenant
    └─ 1:N  one pair. Its `ceil` is the limit, and its `rate` the grant. One of these classes is
            common to the pairs that have none of their own.

The tree stands on an IFB device, so that the marker sees each packet before and after its wait.
The marker picks the class, and keeps the queues short.
"""

import math
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass

from fairhose.bpf.detour import ROOT, detour
from fairhose.errors import UnavailableError
from fairhose.formats.units import FRAME_BYTES, TUNNEL_BYTES

PARENT, OTHER_CLASS = 1, 2
MOST_PAIRS = 4080
PAIR_CLASSES = range(0x10, 0x10 + MOST_PAIRS + 1)
LEAST_MBPS = 0.008

_BURST_S = 0.002
_NO_QUEUE_LIMIT = 2**31
_PREFIX_MBPS = {"": 1e-6, "K": 1e-3, "M": 1.0, "G": 1e3, "T": 1e6}
_CLASS = re.compile(
    r"^class htb 1:(\w+) .*? rate (\d+)([KMGT]?)bit .*?ceil (\d+)([KMGT]?)bit", re.MULTILINE
)


@dataclass(frozen=True)
class Class:
    number: int
    rate_mbps: float
    ceil_mbps: float

    @property
    def bytes_per_s(self) -> tuple[int, int]:
        """The rate and the ceiling, as HTB can hold them."""
        ceil = round(max(self.ceil_mbps, LEAST_MBPS) * 125_000)
        return min(round(max(self.rate_mbps, LEAST_MBPS) * 125_000), ceil), ceil

    def is_like(self, other: "Class") -> bool:
        """tc reports a rate to as few as four digits."""
        both = zip(self.bytes_per_s, other.bytes_per_s, strict=True)
        return all(math.isclose(mine, theirs, rel_tol=1.5e-3) for mine, theirs in both)


@dataclass(frozen=True)
class Tree:
    device: str  # the VM's shaper device
    ifb: str
    saved_s: float  # a pair can save up this much of its grant, to make up for a stall

    def create(self) -> list[str]:
        """The commands for a tree without classes, on an IFB device that exists."""
        return [
            f"qdisc replace dev {self.ifb} root handle fffe: pfifo",
            f"qdisc replace dev {self.ifb} root handle 1: htb",
            *detour(self.device, self.ifb),
        ]

    def set(self, new: Class, created: bool) -> list[str]:
        dev, parent = f"dev {self.ifb}", "1:" if new.number == PARENT else f"1:{PARENT}"
        rate, ceil = new.bytes_per_s
        least = max(round(rate * self.saved_s) * (new.number != PARENT), 2 * FRAME_BYTES)
        burst, cburst = (max(round(each * _BURST_S), least) for each in (rate, ceil))
        commands = [
            f"class replace {dev} parent {parent} classid 1:{new.number:x} htb rate {8 * rate}bit"
            f" ceil {8 * ceil}bit burst {burst} cburst {cburst} overhead {TUNNEL_BYTES}"
            f" quantum {FRAME_BYTES}"
        ]
        if created and new.number != PARENT:
            handle = f"parent 1:{new.number:x} handle {new.number:x}:"
            commands.append(f"qdisc replace {dev} {handle} bfifo limit {_NO_QUEUE_LIMIT}")
        return commands

    def delete(self, number: int) -> str:
        return f"class del dev {self.ifb} classid 1:{number:x}"

    def read(self) -> dict[int, Class] | None:
        """The classes by number, or None unless packets reach them."""
        shows = [f"filter show dev {self.device} parent {ROOT >> 16:x}:"]
        listing, _ = run("tc", [*shows, f"class show dev {self.ifb}"])
        classes = [
            Class(int(number, 16), int(rate) * _PREFIX_MBPS[of], int(ceil) * _PREFIX_MBPS[of_ceil])
            for number, rate, of, ceil, of_ceil in _CLASS.findall(listing)
        ]
        if not classes or f"Redirect to device {self.ifb})" not in listing:
            return None
        return {each.number: each for each in classes}


def run(program: str, commands: Iterable[str]) -> tuple[str, str]:
    """The output and the errors of one tc or ip process, which goes on after a command fails."""
    lines = "".join(command + "\n" for command in commands)
    if not lines:
        return "", ""
    try:
        done = subprocess.run(
            [program, "-force", "-batch", "-"],
            input=lines,
            capture_output=True,
            text=True,
            timeout=30,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"cannot run {program}: {error}") from None
    return done.stdout, " ".join(done.stderr.split())[:300] if done.returncode else ""
