"""A process and its descendants, as Linux shows them in /proc."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    name: str
    cpu_ticks: int
    resident_bytes: int


def live_processes() -> dict[int, Process]:
    """By pid, without those that have ended and wait to be collected."""
    found = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(FileNotFoundError, ProcessLookupError):
            head, _, tail = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")
            state, *rest = tail.split()
            if state not in "ZX":
                ticks, pages = int(rest[10]) + int(rest[11]), int(rest[20])
                resident = pages * os.sysconf("SC_PAGE_SIZE")
                found[pid] = Process(pid, int(rest[0]), head.partition("(")[2], ticks, resident)
    return found


def family(pid: int) -> list[Process]:
    """The process first, then all that descend from it. Empty if it has ended."""
    everyone = live_processes()
    found = [everyone[pid]] if pid in everyone else []
    for member in found:
        found += [process for process in everyone.values() if process.parent == member.pid]
    return found
