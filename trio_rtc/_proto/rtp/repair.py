"""Repair by retransmission: what to send again (RFC 4588)."""

import math
from typing import Generic, TypeVar

from .missing import MAX_REPAIR_TIME

# Sent packets kept per stream: two seconds at 5 Mbit/s.
HISTORY_SIZE = 1024
MAX_RESENDS = 10

_MIN_RETRY_TIME = 0.02

_T = TypeVar("_T")


class History(Generic[_T]):
    """The latest packets sent on one stream, kept for retransmission.

    The sending code writes to ``ring`` directly, which saves a call for each packet.
    """

    __slots__ = ("_resent", "ring")

    def __init__(self) -> None:
        # Slot ``sequence % HISTORY_SIZE`` holds the sequence number, the time and the packet.
        self.ring: dict[int, tuple[int, float, _T]] = {}
        self._resent: dict[int, tuple[float, int, float]] = {}

    def take(self, sequence: int, now: float, round_trip_time: float | None) -> _T | None:
        """The packet to retransmit for a NACK, or None.

        It is None if the packet is too old, has been resent too often, or was resent so recently
        that the copy may still be on its way.
        """
        slot = sequence % HISTORY_SIZE
        entry = self.ring.get(slot)
        if entry is None or entry[0] != sequence or now - entry[1] > MAX_REPAIR_TIME:
            return None
        sent_at, count, resent_at = self._resent.get(slot, (math.inf, 0, -math.inf))
        if sent_at != entry[1]:
            count, resent_at = 0, -math.inf
        if count >= MAX_RESENDS or now - resent_at < max(round_trip_time or 0, _MIN_RETRY_TIME) / 2:
            return None
        self._resent[slot] = (entry[1], count + 1, now)
        return entry[2]

    def clear(self) -> None:
        self.ring.clear()
        self._resent.clear()
