"""The size of a meter's bucket, and what the bytes that a meter counts come to on the wire.

On the kernel datapath, a VM with offloads sends packets of up to 64 kB, which are cut into frames
only after the meter. The meter counts such a packet once, with one set of headers, and drops it
whole unless the bucket holds all of it.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from fairhose.fabric.topology import Floats
from fairhose.formats.units import ETHERNET_BYTES, TUNNEL_BYTES

Kbps = NDArray[np.int64]

LARGEST_PACKET_BYTES = 2**16 + ETHERNET_BYTES
SEGMENT_HEADER_BYTES = 66  # what each frame of a packet repeats: Ethernet, IPv4, TCP, timestamps

# A larger burst than this overflows any switch's buffer. But Open vSwitch fills a bucket once in
# a millisecond, so it must hold more than that much.
_MOST_KBIT, _LEAST_MS = 100_000, 2


class Bucket(IntEnum):
    """With a short one, TCP falls far short of a low limit. With the long one, floods overflow the
    fabric's queues whenever their meters change."""

    SHORT = 0
    LONG = 1
    SHORT_OFFLOADED = 2  # these also hold an offloaded packet, which is a burst at a low rate
    LONG_OFFLOADED = 3


# By kind. With room for only one packet, a bucket would overflow while it waits for the next.
_MS = np.array([20, 300, 20, 300])
_LEAST_PACKETS = np.array([0, 0, 2, 2])
_LEAST_FRAMES = np.array([3, 8, 3, 8])


def burst_kbit(kbps: Kbps, bucket: NDArray[np.integer] | Bucket, frame_bytes: int) -> Kbps:
    least_bytes = np.maximum(_LEAST_PACKETS * LARGEST_PACKET_BYTES, _LEAST_FRAMES * frame_bytes)
    least_kbit = -(least_bytes * -8 // 1000)
    usual = np.minimum(kbps * _MS[bucket] // 1000, _MOST_KBIT)
    return np.maximum(np.maximum(usual, least_kbit[bucket]), -(kbps * -_LEAST_MS // 1000))


def bucket_of(kbps: Kbps, kbit: Kbps, frame_bytes: int) -> NDArray[np.int64]:
    """The first kind that has this size, or -1."""
    return np.select(
        [burst_kbit(kbps, kind, frame_bytes) == kbit for kind in Bucket], list(Bucket), -1
    )


def on_the_wire(octets: NDArray, packets: NDArray, frame_bytes: int) -> tuple[Floats, Floats]:
    """The bytes, without the tunnel, and the frames that these packets are cut into."""
    payload_bytes = frame_bytes - TUNNEL_BYTES - SEGMENT_HEADER_BYTES
    frames = np.maximum((octets - SEGMENT_HEADER_BYTES * packets) / payload_bytes, packets)
    return octets + SEGMENT_HEADER_BYTES * (frames - packets), frames
