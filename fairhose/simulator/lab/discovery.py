"""Whether a lab can run here, what the kernel offers it, and finding one that runs.

A lab writes no file outside its own mounts, so that even SIGKILL leaves nothing. It is found by
its command line, and reached through /proc, which only its owner may follow.
"""

import os
import shutil
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from fairhose.errors import UnavailableError
from fairhose.proto.addresses import RUN_DIR

DEFAULT_NAME = "default"
DAEMON = "fairhose.simulator.lab.daemon"
UNSHARE = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]

_PACKAGES = {
    "mnexec": "mininet",
    "ovs-vswitchd": "openvswitch-switch",
    "iperf3": "iperf3",
    "ethtool": "ethtool",
    "ping": "iputils-ping",
    "ifconfig": "net-tools",
    "tc": "iproute2",
    "setpriv": "util-linux",
}


def why_unavailable() -> str | None:
    if sys.platform != "linux":
        return "the lab needs Linux"
    if not find_spec("mininet"):
        return "mininet is not installed; the lab needs the full install, `pip install .`"
    if os.geteuid() != 0:
        return "the lab needs root"
    if missing := [package for program, package in _PACKAGES.items() if not shutil.which(program)]:
        return f"the lab needs these packages: {' '.join(missing)}"
    if (error := _error_of("true")) is not None:
        return f"the lab needs namespaces ({error})"
    if not (os.access("/dev/net/tun", os.W_OK) or has_kernel_datapath()):
        return "the lab needs /dev/net/tun, or the kernel's openvswitch module"
    return None


@cache
def has_kernel_datapath() -> bool:
    """The kernel loads its module when it is first asked for a datapath."""
    return _error_of("ovs-dpctl", "add-dp", "probe") is None


def why_no_link_delay() -> str | None:
    error = _error_of("tc", "qdisc", "add", "dev", "lo", "root", "netem", "delay", "1ms")
    return None if error is None else f"this kernel has no netem qdisc (tc says: {error})"


def _error_of(*words: str) -> str | None:
    """Tries a command in namespaces that end with it."""
    done = subprocess.run([*UNSHARE, *words], capture_output=True, text=True)
    return " ".join(done.stderr.split()) if done.returncode else None


def find_pid(name: str, required: bool = True) -> int | None:
    """The process of this user's lab of that name."""
    for process in Path("/proc").glob("[0-9]*"):
        try:
            words = (process / "cmdline").read_bytes().split(b"\0")
            ours = process.stat().st_uid == os.geteuid()
        except OSError:
            continue
        if ours and words[1:5] == [b"-P", b"-m", DAEMON.encode(), name.encode()]:
            return int(process.name)
    if required:
        raise UnavailableError(f"this user runs no lab named {name!r}; see `fairhose lab up`")
    return None


def run_dir_of(pid: int) -> Path:
    return Path(f"/proc/{pid}/root{RUN_DIR}")
