"""When each RTP packet crossed this namespace's loopback interface, and how late that was."""

import math
import socket
import struct
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

CLOCK_RATE, PACKET_TICKS, PACKET_TIME = 48_000, 960, 0.02
MAX_LATENESS = 0.02

# linux/if_ether.h, linux/if_packet.h and asm-generic/socket.h
_ETH_P_IP, _SOL_PACKET, _PACKET_STATISTICS, _SO_TIMESTAMPNS = 0x800, 263, 6, 35
_TIMESPEC = struct.Struct("ll")
# IPv4's protocol, UDP's ports, and RTP's first two bytes and timestamp. SRTP leaves those clear.
_HEADERS = struct.Struct("!9xB10x HH4x BB2xI")
_RTCP_TYPES = range(192, 224)  # RFC 5761 section 4
_BUFFER_SIZE = 16 << 20
_POLL_TIME = 0.01  # a blocking read would have the server pay for waking us

# The time and the RTP timestamp of each packet.
Stream: TypeAlias = list[tuple[float, int]]


class Capture:
    """Notes RTP packets by the port that they came from, and by the one that they went to."""

    def __init__(self) -> None:
        self.sent_by = defaultdict[int, Stream](list)
        self.sent_to = defaultdict[int, Stream](list)
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_SIZE)
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self._socket.setblocking(False)
        self._socket.bind(("lo", _ETH_P_IP))

    def run_for(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            try:
                self._read()
            except BlockingIOError:
                time.sleep(_POLL_TIME)

    def missed(self) -> int:
        """How many packets did not fit the socket's buffer."""
        return struct.unpack("II", self._socket.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8))[1]

    def close(self) -> None:
        self._socket.close()

    def _read(self) -> None:
        data, [(_, _, stamp)], _, _ = self._socket.recvmsg(
            _HEADERS.size, socket.CMSG_SPACE(_TIMESPEC.size)
        )
        if len(data) < _HEADERS.size:
            return
        protocol, source, destination, first, second, timestamp = _HEADERS.unpack(data)
        if protocol == socket.IPPROTO_UDP and first >> 6 == 2 and second not in _RTCP_TYPES:
            seconds, nanoseconds = _TIMESPEC.unpack(stamp)
            packet = seconds + nanoseconds / 1e9, timestamp
            self.sent_by[source].append(packet)
            self.sent_to[destination].append(packet)


def lateness(stream: Stream, start: float, seconds: float) -> list[float]:
    """How late the packet was for each place on the stream's schedule that is in the window."""
    places = round(seconds / PACKET_TIME)
    if not stream:
        return [math.inf] * places
    zero = stream[0][1]
    ticks = [(timestamp - zero + 2**31) % 2**32 - 2**31 for _, timestamp in stream]
    offsets = [at - tick / CLOCK_RATE for (at, _), tick in zip(stream, ticks, strict=True)]
    origin = min(offsets)
    late: dict[int, float] = {}
    for tick, offset in zip(ticks, offsets, strict=True):
        late.setdefault((tick + PACKET_TICKS // 2) // PACKET_TICKS, offset - origin)
    first = math.ceil((start - origin) / PACKET_TIME)
    return [late.get(place, math.inf) for place in range(first, first + places)]


def share_on_time(latenesses: Sequence[float]) -> float:
    return sum(late <= MAX_LATENESS for late in latenesses) / len(latenesses)


def share_returned(stream: Stream, end: float) -> float:
    """The share of places from the stream's first packet to `end` that got one, however late."""
    start = stream[0][0] if stream else end
    late = lateness(stream, start, end - start)
    return sum(map(math.isfinite, late)) / max(1, len(late))
