"""The packets that have left, by transport-wide sequence number, and what the peer says of them.

The feedback is that of draft-holmer-rmcat-transport-wide-cc-extensions-01. SCTP and RTCP carry no
number, but they fill the same queues. So their bytes are added to the next numbered packet, which
travels behind them.
"""

import math
from array import array
from collections.abc import Sequence
from operator import itemgetter
from typing import TypeAlias

from ..serial import UINT16, unwrap

LOG_SIZE = 8192  # packets: most of a second at the highest estimate
PACKET_OVERHEAD = 28  # IPv4 and UDP

_time_of = itemgetter(1)

_MAX_BURST = 8
_MAX_REORDERING, _REORDERING_HEADROOM, _REORDERING_DECAY = 200, 1.5, 0.99  # for each report

# A packet that arrived: its number, when it left, when it came by the peer's clock, its size, and
# the bytes of all kinds that had been sent and that had been delivered up to and including it.
Arrival: TypeAlias = tuple[int, float, float, int, float, float]


class SentLog:
    """``total`` is all the bytes sent. The sender adds those that have no number to it directly.

    ``reported`` is the highest number that feedback has covered. On a path that reorders, the last
    few that it calls lost may yet come, so only what it says up to ``settled`` can be believed.
    ``skipped`` has the latest numbers whose report was lost.
    """

    __slots__ = (
        "_arrived",
        "_covered",
        "_delivered",
        "_missing",
        "_reordering",
        "_sent_at",
        "_sizes",
        "_totals",
        "burst",
        "next_number",
        "reported",
        "settled",
        "skipped",
        "total",
    )

    def __init__(self) -> None:
        self.next_number = 1  # with its roll-overs
        self.reported = self.settled = self.total = self._covered = self._arrived = 0
        self.skipped = range(0)
        self._reordering = 0.0  # in packets
        self.burst = 1.0  # the usual length of a run of lost packets
        self._delivered = 0.0
        self._sent_at = array("d", [0.0])
        self._totals = array("d", [0.0])
        self._sizes = array("H", [0])
        self._missing: set[int] = set()  # reported lost, though they may only be late

    def sent(self, size: int, now: float) -> None:
        """Log the packet that carries `next_number`, and move on to the next."""
        self.total += size
        if self.next_number >= LOG_SIZE:
            slot = self.next_number % LOG_SIZE
            self._sent_at[slot] = now
            self._totals[slot] = self.total
            self._sizes[slot] = size
        else:
            self._sent_at.append(now)
            self._totals.append(self.total)
            self._sizes.append(size)
        self.next_number += 1

    def sent_many(self, datagrams: list[bytes], now: float) -> None:
        """`sent` for each of these, with its IP and UDP headers."""
        for datagram in datagrams:
            self.sent(len(datagram) + PACKET_OVERHEAD, now)

    def unreported_since(self, count: int) -> float:
        """Since when ``count`` packets have been waiting for feedback. It may be infinity."""
        number = max(self.reported + count, self.next_number - LOG_SIZE)
        return self._sent_at[number % LOG_SIZE] if number < self.next_number else math.inf

    def count(self) -> tuple[int, int]:
        """The settled packets that feedback has covered, and those of them that arrived."""
        if self.settled == self.reported:
            return self._covered, self._arrived
        unsettled = range(self.settled + 1, self.reported + 1)
        came = sum([number not in self._missing for number in unsettled])
        return self._covered - len(unsettled), self._arrived - came

    def is_missing(self, number: int) -> bool:
        """Whether recent feedback has said that this packet did not arrive."""
        return number in self._missing

    def skim(self, base: int, count: int, most_delay: float, arrived_at: float) -> bool:
        """Take a report that follows the last, and in which every packet arrived, in brief.

        ``arrived_at`` is its last packet's. If that packet's one-way delay is over ``most_delay``,
        this does nothing and returns False.
        """
        before, last = self.reported, self.reported + count
        if before + 1 - base & 0xFFFF or not last < self.next_number < before + LOG_SIZE:
            return False
        if self.settled != before or arrived_at - self._sent_at[last % LOG_SIZE] > most_delay:
            return False
        self._delivered += self._totals[last % LOG_SIZE] - self._totals[before % LOG_SIZE]
        self._covered += count
        self._arrived += count
        self.reported = self.settled = last
        return True

    def read(
        self, base: int, count: int, arrivals: Sequence[tuple[int, float]], loss: float
    ) -> list[Arrival]:
        """The packets that a report is the first to cover, and that arrived.

        The report is on ``count`` packets from ``base``, and ``arrivals`` are offsets from that
        with their times. If an earlier report was lost, ``loss`` stands in for what it would have
        said.
        """
        newest, reported = self.next_number - 1, self.reported
        first, oldest = unwrap(base, newest, UINT16), max(1, newest - LOG_SIZE + 2)
        last = first + count - 1
        if first < oldest or last > newest:
            return []
        sent_at, totals, sizes, missing = self._sent_at, self._totals, self._sizes, self._missing
        delivered = self._delivered
        if first - 1 > reported:
            skipped = totals[(first - 1) % LOG_SIZE] - totals[max(reported, oldest - 1) % LOG_SIZE]
            delivered += skipped * (1 - loss)
            self.skipped = range(reported + 1, first)
        found: list[Arrival] = []
        start = first % LOG_SIZE
        if first > reported and len(arrivals) == count and 0 < start <= LOG_SIZE - count:
            # All are new and none is lost, as in most reports, so whole slices will do.
            part, shift = slice(start, start + count), delivered - totals[start - 1]
            numbers, times, own = range(first, last + 1), map(_time_of, arrivals), totals[part]
            columns = numbers, sent_at[part], times, sizes[part], own, map(shift.__add__, own)
            found += zip(*columns, strict=True)
            delivered, arrivals = shift + totals[start + count - 1], ()
        for offset, arrived_at in arrivals:
            number = first + offset
            slot = number % LOG_SIZE
            total = totals[slot]
            if number > reported:
                delivered += total - totals[slot - 1]
                found.append((number, sent_at[slot], arrived_at, sizes[slot], total, delivered))
            elif number in missing:
                missing.remove(number)
                depth = min(_REORDERING_HEADROOM * (reported - number + 1), _MAX_REORDERING)
                self._reordering = max(self._reordering, depth)
                delivered += total - totals[slot - 1]
                self._arrived += 1
        fresh = range(max(first, reported + 1), last + 1)
        if len(found) < len(fresh):
            if len(missing) > LOG_SIZE // 8:
                missing.clear()
            lost = set(fresh[-LOG_SIZE // 8 :]) - {arrival[0] for arrival in found}
            missing |= lost
            runs = max(1, sum([number - 1 not in lost for number in lost]))
            self.burst += (min(len(lost) / runs, _MAX_BURST) - self.burst) / _MAX_BURST
        self._covered += len(fresh)
        self._arrived += len(found)
        self.reported, self._delivered = max(reported, last), delivered
        self._reordering *= _REORDERING_DECAY
        self.settled = max(self.settled, self.reported - round(self._reordering))
        return found
