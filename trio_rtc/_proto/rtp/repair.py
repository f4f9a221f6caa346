"""Repair by retransmission: what to ask for (RFC 4585) and what to send again (RFC 4588)."""

import math
from typing import Generic, TypeVar

# The most packets that one stream waits for. If more are missing, a keyframe is the cheaper repair.
MAX_MISSING = 1000
MAX_REQUESTS = 10
MAX_REPAIR_TIME = 2.0
# Sent packets kept per stream: two seconds at 5 Mbit/s.
HISTORY_SIZE = 1024
MAX_RESENDS = 10

DEFAULT_ROUND_TRIP_TIME = 0.1
_MIN_RETRY_TIME = 0.02
_RETRY_FACTOR = 1.25
_SMOOTHING = 1 / 8

_T = TypeVar("_T")


class _Hole:
    __slots__ = ("asked_at", "found_at", "requests")

    def __init__(self, now: float) -> None:
        self.found_at = now
        self.asked_at = -math.inf
        self.requests = 0


class MissingPackets:
    """The packets that one incoming stream lacks, and when to ask for each with a NACK.

    A packet is requested as soon as it is missed, and again after each round trip, until it arrives
    or `MAX_REQUESTS` or `MAX_REPAIR_TIME` is reached. Call `take_requests` at ``deadline``.
    """

    __slots__ = ("_holes", "_repair_time", "deadline")

    def __init__(self) -> None:
        self.deadline = math.inf
        self._holes: dict[int, _Hole] = {}
        self._repair_time: float | None = None

    def add(self, sequences: range, now: float) -> bool:
        """Note a gap. If too much is then missing, give up on all of it and return False."""
        if len(self._holes) + len(sequences) > MAX_MISSING:
            self._holes.clear()
            return False
        for sequence in sequences:
            self._holes[sequence & 0xFFFF] = _Hole(now)
        # `take_requests` scans every missing packet. When there are many, it is put off briefly so
        # that one scan serves several new gaps.
        crowded = len(self._holes) > MAX_MISSING // 10
        self.deadline = min(self.deadline, now + _MIN_RETRY_TIME if crowded else now)
        return True

    def arrived(self, sequence: int, repair: bool, now: float) -> None:
        hole = self._holes.pop(sequence, None)
        if hole is None or not repair or not hole.requests:
            return
        # The time that a repair takes stands in for the round-trip time, which a receiver that
        # sends no media can't measure otherwise. After several requests we can't tell which was
        # answered, so such a packet is used only for the first estimate.
        if self._repair_time is None:
            self._repair_time = now - hole.found_at
        elif hole.requests == 1:
            self._repair_time += (now - hole.asked_at - self._repair_time) * _SMOOTHING

    def take_requests(self, now: float, round_trip_time: float | None) -> list[int]:
        """The sequence numbers to ask for now, oldest first."""
        if round_trip_time is None:
            round_trip_time = self._repair_time
        if round_trip_time is None:
            round_trip_time = DEFAULT_ROUND_TRIP_TIME
        retry_time = max(_MIN_RETRY_TIME, round_trip_time * _RETRY_FACTOR)
        requests, earliest = [], math.inf
        for sequence, hole in list(self._holes.items()):
            if now >= hole.asked_at + retry_time:
                if hole.requests >= MAX_REQUESTS or now - hole.found_at > MAX_REPAIR_TIME:
                    del self._holes[sequence]
                    continue
                hole.requests += 1
                hole.asked_at = now
                requests.append(sequence)
            earliest = min(earliest, hole.asked_at)
        self.deadline = earliest + retry_time
        return requests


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
