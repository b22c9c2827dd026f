"""Taps and traffic for the guide's VMs. They are threads, since a process is slow to start here."""

import ctypes
import fcntl
import os
import select
import socket
import struct
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

from fairhose.simulator.lab.traffic import TCP_HEADER_BYTES, UDP_HEADER_BYTES

FRAME_BYTES = 1514
_TUNSETIFF, _TUNSETOFFLOAD = 0x400454CA, 0x400454D0
_TAP_WITH_VIRTIO_HEADER = 0x0002 | 0x1000 | 0x4000  # IFF_TAP, IFF_NO_PI, IFF_VNET_HDR
_CHECKSUM_AND_TSO = 0x1 | 0x2 | 0x4
_VIRTIO_HEADER_BYTES = 10


@contextmanager
def network_of(machine):
    """The sockets and taps that this thread opens meanwhile belong to that machine."""
    setns = ctypes.CDLL(None).setns
    with open("/proc/thread-self/ns/net") as ours, open(f"/run/netns/{machine}") as theirs:
        assert setns(theirs.fileno(), 0) == 0
        try:
            yield
        finally:
            setns(ours.fileno(), 0)


def numbers_of(vm):
    tenant, _, host = vm.partition("-")
    return ["shop", "batch"].index(tenant) + 1, int(host)


def address_of(vm):
    return "10.{}.0.{}".format(*numbers_of(vm))


class _Threads(ExitStack):
    def repeat(self, step):
        """Calls `step` again and again, until this is closed."""
        stopped = threading.Event()

        def run():
            while not stopped.is_set():
                with suppress(TimeoutError):
                    step()

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(stopped.set)

    def socket_in(self, vm, kind):
        with network_of(vm):
            opened = self.enter_context(socket.socket(type=kind))
        opened.settimeout(0.5)
        return opened


class TapVm(_Threads):
    """Does what QEMU does for a VM: it copies packets, uncut, between a tap and the VM's card.

    Closing it removes the tap, as a VM's end does.
    """

    def __init__(self, vm):
        super().__init__()
        tenant, host = numbers_of(vm)
        self.longest_sent_bytes = 0
        self._tap = self._open(f"host{host}", f"tap-{vm.partition('-')[0]}")
        self._card = self._open(vm, "eth0")
        commands = f"""link set eth0 address 52:54:00:00:0{tenant}:0{host} mtu 1450 up
            address add {address_of(vm)}/24 dev eth0"""
        subprocess.run(["ip", "-n", vm, "-batch", "-"], input=commands, text=True, check=True)
        self.repeat(self._copy)

    def _open(self, machine, name):
        with network_of(machine):
            device = os.open("/dev/net/tun", os.O_RDWR)
        self.callback(os.close, device)
        fcntl.ioctl(
            device, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _TAP_WITH_VIRTIO_HEADER)
        )
        fcntl.ioctl(device, _TUNSETOFFLOAD, _CHECKSUM_AND_TSO)
        return device

    def _copy(self):
        for source in select.select([self._tap, self._card], [], [], 0.5)[0]:
            packet = os.read(source, 2**17)
            if source == self._card:
                sent_bytes = len(packet) - _VIRTIO_HEADER_BYTES
                self.longest_sent_bytes = max(self.longest_sent_bytes, sent_bytes)
            with suppress(OSError):  # the other end is down
                os.write(self._tap if source == self._card else self._card, packet)


class _Flow(_Threads):
    """From a tenant's VM on host1 to its VM on host2."""

    header_bytes: int
    received_bytes = 0  # of payload


class Tcp(_Flow):
    header_bytes = TCP_HEADER_BYTES

    def __init__(self, tenant):
        super().__init__()
        listener = self.socket_in(f"{tenant}-2", socket.SOCK_STREAM)
        listener.bind((address_of(f"{tenant}-2"), 0))
        listener.listen()
        sender = self.socket_in(f"{tenant}-1", socket.SOCK_STREAM)
        sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"cubic")
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        for end in (listener, sender):
            end.settimeout(60)
        sender.connect(listener.getsockname())
        self._receiver = self.enter_context(listener.accept()[0])
        for end in (self._receiver, sender):
            end.settimeout(0.5)
        self.repeat(lambda: sender.send(bytes(2**16)))
        self.repeat(self._receive)

    def _receive(self):
        self.received_bytes += len(self._receiver.recv(2**20))


class Udp(_Flow):
    """Numbered datagrams in full frames, in bursts that are never closer than `every_s`."""

    header_bytes = UDP_HEADER_BYTES

    def __init__(self, tenant, burst, every_s):
        super().__init__()
        self.sent, self.arrived = 0, set()
        self._burst, self._every_s = burst, every_s
        self._receiver = self.socket_in(f"{tenant}-2", socket.SOCK_DGRAM)
        self._receiver.bind((address_of(f"{tenant}-2"), 0))
        self._sender = self.socket_in(f"{tenant}-1", socket.SOCK_DGRAM)
        self._target = self._receiver.getsockname()
        self.repeat(self._send)
        self.repeat(self._receive)

    def _send(self):
        for _ in range(self._burst):
            payload = self.sent.to_bytes(4).ljust(FRAME_BYTES - UDP_HEADER_BYTES)
            self._sender.sendto(payload, self._target)
            self.sent += 1
        time.sleep(self._every_s)

    def _receive(self):
        payload = self._receiver.recv(FRAME_BYTES)
        self.arrived.add(int.from_bytes(payload[:4]))
        self.received_bytes += len(payload)


def rates_mbps(flows, seconds):
    """What each flow delivers over the coming seconds, in full underlay frames."""
    start_s, before = time.monotonic(), [flow.received_bytes for flow in flows]
    time.sleep(seconds)
    span_s, after = time.monotonic() - start_s, [flow.received_bytes for flow in flows]
    return [
        (late - early) * 8e-6 / span_s * FRAME_BYTES / (FRAME_BYTES - flow.header_bytes)
        for flow, early, late in zip(flows, before, after, strict=True)
    ]
