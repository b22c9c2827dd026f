"""Real traffic in a lab: iperf3 measured at the receiver, and ping.

Times are `time.monotonic()`, and rates count underlay frames.
"""

import itertools
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Self

from fairhose.errors import UnavailableError
from fairhose.formats.text import canonical
from fairhose.formats.units import TUNNEL_BYTES
from fairhose.simulator.lab.handle import Lab

SAMPLE_S = 0.25
UDP_HEADER_BYTES = TUNNEL_BYTES + 14 + 20 + 8
TCP_HEADER_BYTES = TUNNEL_BYTES + 14 + 20 + 32  # with timestamps

_LONGEST_S = 3600
_REPORT = re.compile(r"\[ *(SUM|\d+)\] +([\d.]+)-([\d.]+) +sec .*? ([\d.]+) Kbits/sec")
_REPLY = re.compile(r"\[([\d.]+)\].* icmp_seq=(\d+) .*time=([\d.]+) ms")


class _Program:
    """A program in a VM, whose lines go to `take` as they come."""

    def __init__(
        self, lab: Lab, vm: str, words: Sequence[str], take: Callable[[str], None]
    ) -> None:
        self.process = subprocess.Popen(
            lab.command(vm, words),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.last_line = ""
        self._reader = threading.Thread(target=self._read, args=(take,), daemon=True)
        self._reader.start()

    def _read(self, take: Callable[[str], None]) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for self.last_line in lines:
                take(self.last_line)

    def stop(self) -> None:
        self.process.send_signal(signal.SIGTERM)
        self.process.wait()


class Transfer:
    """Cubic TCP, greedy unless `mbps` is given; or with `udp`, datagrams at `mbps`."""

    def __init__(
        self,
        lab: Lab,
        src: str,
        dst: str,
        port: int,
        mbps: float | None,
        udp: bool,
        streams: int,
        frame_bytes: int,
    ) -> None:
        self.samples: list[tuple[float, float, float]] = []  # from, to, Mbit/s
        self._row = "SUM" if streams > 1 else None
        payload = frame_bytes - (UDP_HEADER_BYTES if udp else TCP_HEADER_BYTES)
        self._gross = frame_bytes / payload
        self._zero_s = float("inf")
        self._listening = threading.Event()
        common = ["iperf3", "--forceflush", "-f", "k", "-p", str(port)]
        receive = [*common, "-s", "-1", "-i", str(SAMPLE_S)]
        self._receiver = _Program(lab, dst, receive, self._take)
        if not self._listening.wait(20):
            raise UnavailableError(f"iperf3 did not start in {dst}: {self._receiver.last_line}")
        send = [*common, "-c", address_of(lab, dst), "-i", "0", "-t", str(_LONGEST_S)]
        send += ["-P", str(streams), *(["-u", "-l", str(payload)] if udp else ["-C", "cubic"])]
        if mbps is not None:
            send += ["-b", str(round(1e6 * mbps / self._gross / streams))]
            send += [] if udp else ["-l", str(payload)]  # small writes, for an even pace
        self.started_s = time.monotonic()
        self._sender = _Program(lab, src, send, lambda _: None)

    def first_report_s(self, timeout_s: float = 60) -> float:
        """When the receiver first reported. Waits for that."""
        while not self.samples:
            if time.monotonic() > self.started_s + timeout_s:
                raise UnavailableError(f"iperf3 reports nothing: {self._sender.last_line}")
            time.sleep(0.02)
        return self.samples[0][1]

    def mbps(self, since_s: float, until_s: float) -> float:
        """The mean rate at the receiver. Waits until that span has been reported."""
        while (
            not (self.samples and self.samples[-1][1] >= until_s) and time.monotonic() < until_s + 1
        ):
            time.sleep(0.02)
        overlaps = ((min(b, until_s) - max(a, since_s), rate) for a, b, rate in list(self.samples))
        return sum(seconds * rate for seconds, rate in overlaps if seconds > 0) / (
            until_s - since_s
        )

    def stop(self) -> None:
        self._sender.stop()
        self._receiver.stop()

    def _take(self, line: str) -> None:
        self._listening.set()
        report = _REPORT.match(line)
        if report and self._row in (None, report[1]) and not re.search("receiver|sender", line):
            since, until, kbps = map(float, report.groups()[1:])
            # iperf3 counts from its own start. A line can be read late, but never early.
            self._zero_s = min(self._zero_s, time.monotonic() - until)
            self.samples.append(
                (self._zero_s + since, self._zero_s + until, kbps / 1e3 * self._gross)
            )


class Ping:
    def __init__(self, lab: Lab, src: str, dst: str, every_s: float, frame_bytes: int) -> None:
        self.replies: list[tuple[float, int, float]] = []  # when sent, number, RTT in ms
        self._wall_ahead_s = time.time() - time.monotonic()
        size = str(frame_bytes - UDP_HEADER_BYTES)
        words = ["ping", "-nD", "-i", str(every_s), "-s", size, "-w", str(_LONGEST_S)]
        self._program = _Program(lab, src, [*words, address_of(lab, dst)], self._take)

    def rtts_ms(self, since_s: float, until_s: float) -> list[float]:
        sleep_until(until_s)
        return [rtt for sent_s, _, rtt in list(self.replies) if since_s <= sent_s < until_s]

    def lost(self, since_s: float, until_s: float) -> int:
        """Requests without a reply, from the last reply before the span to the first after it."""
        while not any(sent_s >= until_s for sent_s, _, _ in self.replies[-50:]):
            if time.monotonic() > until_s + 5:
                raise UnavailableError(f"ping has no replies: {self._program.last_line}")
            time.sleep(0.02)
        time.sleep(0.3)  # for any that a change of route has overtaken
        replies = list(self.replies)
        first = max((n for sent_s, n, _ in replies if sent_s < since_s), default=0)
        last = min(n for sent_s, n, _ in replies if sent_s >= until_s)
        return len(set(range(first + 1, last)) - {n for _, n, _ in replies})

    def stop(self) -> None:
        self._program.stop()

    def _take(self, line: str) -> None:
        if reply := _REPLY.match(line):
            rtt_ms = float(reply[3])
            sent_s = float(reply[1]) - self._wall_ahead_s - rtt_ms / 1e3
            self.replies.append((sent_s, int(reply[2]), rtt_ms))


class Traffic:
    """Starts transfers and pings, and stops those that still run when it is left."""

    _ports = itertools.count(5201)

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self._running = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def tcp(self, src: str, dst: str, mbps: float | None = None, streams: int = 1) -> Transfer:
        """Starts TCP between two VMs. It takes all that it can get, unless `mbps` is given."""
        port, frame_bytes = next(self._ports), self.lab.fabric.frame_bytes
        transfer = Transfer(self.lab, src, dst, port, mbps, False, streams, frame_bytes)
        self._running.callback(transfer.stop)
        return transfer

    def udp(
        self, src: str, dst: str, mbps: float, streams: int = 1, frame_bytes: int | None = None
    ) -> Transfer:
        """Starts UDP between two VMs, at `mbps` whatever is lost. Frames are full by default."""
        frame_bytes = frame_bytes or self.lab.fabric.frame_bytes
        transfer = Transfer(self.lab, src, dst, next(self._ports), mbps, True, streams, frame_bytes)
        self._running.callback(transfer.stop)
        return transfer

    def ping(self, src: str, dst: str, every_s: float = 0.1, frame_bytes: int = 148) -> Ping:
        """Starts to ping one VM from another."""
        ping = Ping(self.lab, src, dst, every_s, frame_bytes)
        self._running.callback(ping.stop)
        return ping


def address_of(lab: Lab, vm: str) -> str:
    fabric = lab.fabric
    return str(fabric.wiring.vms[fabric.vm_index[canonical(vm)]].address.ip)


def sleep_until(clock_s: float) -> None:
    """By `time.monotonic`."""
    time.sleep(max(clock_s - time.monotonic(), 0))
