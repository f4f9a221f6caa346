"""Keeps a connection from holding the event loop, however costly its peer's packets are.

The work for one packet is bounded where it is done, but a batch has 128 of them. So a batch is
handled in slices, with a look at the clock after each. Once a *stint* is over, the rest waits for
the record loop, which comes after every other task has had a turn. Ordinary traffic is far too
cheap to get there, and in virtual time none does.
"""

import math
from collections.abc import Callable
from typing import Final

from .._proto.demux import total_size
from .._proto.sctp.packet import DATA, HEADER_SIZE

STINT_TIME: Final = 0.01
_BACKLOG_TIME: Final = 0.25

# What makes one slice of data. `RtpIngress` cuts those of media.
_RECORDS, _RECORD_BYTES = 32, 48_000
_CHUNK_BYTES, _PACKET_BYTES = 4096, 64


class Stint:
    """Adds up work that follows other work closely. ``over`` stays set until `renew`.

    ``on_over`` asks for the record loop's turn.
    """

    __slots__ = ("_on_over", "_spent", "_until", "clock", "over")

    def __init__(self, clock: Callable[[], float], on_over: Callable[[], None]) -> None:
        self.clock = clock
        self.over = False
        self._on_over = on_over
        self._spent, self._until = 0.0, -math.inf

    def renew(self) -> None:
        self._spent, self.over = 0.0, False

    def resume(self) -> None:
        """Work begins. The time since the last makes up for as much of that."""
        now = self.clock()
        spent = self._spent - (now - self._until)
        self._spent, self._until = spent if spent > 0 else 0.0, now

    def check(self) -> bool:
        """A slice is done. Returns ``over``."""
        now = self.clock()
        self._spent, self._until = self._spent + now - self._until, now
        if self._spent > STINT_TIME:
            self.over = True
            self._on_over()
        return self.over

    def timer(self) -> Callable[[], bool]:
        """For work in a task of its own: a function that says when that has had its time."""
        end = self.clock() + STINT_TIME
        return lambda: self.clock() > end


class Backlog:
    """Watches the media that waits from one stint to the next. The owner adds to ``handled``."""

    def __init__(self, now: float, size: int) -> None:
        self._since, self._size, self.handled = now, size, 0

    def is_hopeless(self, now: float, size: int) -> bool:
        """Whether it has not shrunk for a while, and would take as long again to handle."""
        if now < self._since + _BACKLOG_TIME:
            return False
        hopeless = size >= max(self._size, self.handled)
        self._since, self._size, self.handled = now, size, 0
        return hopeless


def record_slice(datagrams: list[bytes]) -> int:
    return _RECORDS if total_size(datagrams[:_RECORDS]) <= _RECORD_BYTES else 1


def sctp_slice(packets: list[bytes]) -> int:
    """A packet may have a chunk for every four bytes, but a first chunk of DATA is only one."""
    count = size = 0
    for packet in packets:
        count += 1
        size += _PACKET_BYTES + len(packet)
        if len(packet) > HEADER_SIZE + 4 and packet[HEADER_SIZE] == DATA:
            size -= min(packet[HEADER_SIZE + 2] << 8, len(packet))
        if size >= _CHUNK_BYTES:
            break
    return count
