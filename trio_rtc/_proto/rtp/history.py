"""A sender's recent packets, kept so that it can answer a NACK (RFC 4585 6.2.1, RFC 4588)."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

# A packet is kept for this long, unless its stream sends this many more: over a second at
# 70 Mbit/s, or four 4K keyframes.
HISTORY_TIME = 3.0
HISTORY_SIZE = 8192
MAX_RESENDS = 10

_MIN_RESEND_GAP = 0.01

_T = TypeVar("_T")
# The first number, the time, the count of packets, and what makes them with which arguments.
_Run: TypeAlias = tuple[int, float, int, Callable[..., Sequence[_T]], Any]


class History(Generic[_T]):
    """The sending code writes to ``ring`` directly, which saves a call for each packet."""

    __slots__ = ("_folded", "_folded_count", "_resent", "ring")

    def __init__(self) -> None:
        # Slot ``sequence % HISTORY_SIZE`` holds the sequence number, the time and the packet.
        self.ring: dict[int, tuple[int, float, _T]] = {}
        # By slot: when the packet was first sent, how often it has been resent, and when last.
        self._resent: dict[int, tuple[float, int, float]] = {}
        # Runs of packets that nobody has asked about, as most never are. See `add_many`.
        self._folded: deque[_Run[_T]] | None = None
        self._folded_count = 0  # packets

    @property
    def count(self) -> int:
        """How many packets it holds."""
        return len(self.ring) + self._folded_count

    def add_many(
        self,
        first: int,
        count: int,
        now: float,
        unfold: Callable[..., Sequence[_T]],
        *arguments: object,
    ) -> None:
        """Keep packets from number ``first`` on, which ``unfold(*arguments)`` makes if need be."""
        if self._folded is None:
            self._folded = deque()
        self._folded.append((first, now, count, unfold, arguments))
        self._folded_count += count
        if self._folded_count > 2 * HISTORY_SIZE:
            self._trim_folded(HISTORY_SIZE)

    def _trim_folded(self, count: int) -> None:
        """Drop the oldest runs, as far as that leaves at least ``count`` packets."""
        while self._folded and self._folded_count - self._folded[0][2] >= count:
            self._folded_count -= self._folded.popleft()[2]

    def _entry(self, sequence: int) -> tuple[int, float, _T] | None:
        ring = self.ring
        while self._folded:
            first, time, count, unfold, arguments = self._folded.popleft()
            self._folded_count -= count
            for number, packet in enumerate(unfold(*arguments), first):
                held = ring.get(slot := number % HISTORY_SIZE)
                if held is None or held[1] <= time:
                    ring[slot] = (number & 0xFFFF, time, packet)
        entry = ring.get(sequence % HISTORY_SIZE)
        return entry if entry is not None and entry[0] == sequence else None

    def sent_at(self, sequence: int) -> float:
        """Of a packet that was found."""
        return self.ring[sequence % HISTORY_SIZE][1]

    def find(self, sequence: int, now: float, round_trip_time: float | None) -> _T | None:
        """The packet to retransmit for a NACK, or None.

        It is None if the packet is too old, has been resent too often, or was resent so recently
        that the copy may still be on its way.
        """
        entry = self._entry(sequence)
        if entry is None or now - entry[1] > HISTORY_TIME:
            return None
        count, resent_at = self.resends(sequence)
        too_soon = now - resent_at < max((round_trip_time or 0) / 2, _MIN_RESEND_GAP)
        return None if count >= MAX_RESENDS or too_soon else entry[2]

    def get(self, sequence: int) -> _T | None:
        entry = self._entry(sequence)
        return None if entry is None else entry[2]

    def note_resend(self, sequence: int, now: float) -> int:
        """Count a retransmission of a packet that was found. Returns how many it has now had."""
        slot, count = sequence % HISTORY_SIZE, self.resends(sequence)[0] + 1
        self._resent[slot] = (self.ring[slot][1], count, now)
        return count

    def retire(self, sequence: int) -> None:
        """Resend this packet no more."""
        if self.get(sequence) is not None:
            slot = sequence % HISTORY_SIZE
            self._resent[slot] = (self.ring[slot][1], MAX_RESENDS, -math.inf)

    def expire(self, now: float) -> None:
        self._drop_before(now - HISTORY_TIME)

    def shed(self, keep: float) -> None:
        """Keep only the newest fraction. Packets that were sent together go together."""
        runs = [(run[1], run[2]) for run in self._folded or ()]
        runs += [(entry[1], 1) for entry in self.ring.values()]
        room = keep * self.count
        for time, count in sorted(runs, reverse=True):
            if (room := room - count) < 0:
                return self._drop_before(math.nextafter(time, math.inf))

    def _drop_before(self, since: float) -> None:
        while self._folded and self._folded[0][1] < since:
            self._folded_count -= self._folded.popleft()[2]
        self.ring = {slot: entry for slot, entry in self.ring.items() if entry[1] >= since}
        self._resent = {slot: entry for slot, entry in self._resent.items() if entry[0] >= since}

    def resends(self, sequence: int) -> tuple[int, float]:
        """How often a packet has been resent, and when last."""
        slot = sequence % HISTORY_SIZE
        sent_at, count, resent_at = self._resent.get(slot, (math.inf, 0, -math.inf))
        current = slot in self.ring and sent_at == self.ring[slot][1]
        return (count, resent_at) if current else (0, -math.inf)
