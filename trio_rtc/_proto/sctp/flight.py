"""What is unacknowledged, and which of it is lost (RFC 9260 6.2.1, with RACK from RFC 8985 6).

A segment is lost once something sent after it has arrived, and a round trip and a reordering window
have passed. Unlike counting three reports, this works with one SACK for a whole batch, finds lost
retransmissions, and learns to wait on a path that reorders.
"""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from operator import attrgetter
from typing import Final

from ..serial import UINT32, unwrap
from .chunks import Sack
from .packet import parse_chunk
from .scheduler import CHUNK_CHARGE
from .streams import ABANDONED, ACKNOWLEDGED, IN_FLIGHT, LOST, Segment
from .timing import RoundTrip

# The reordering window, in round trips. It doubles at each needless retransmission, and shrinks
# a little at each loss.
_MIN_REORDERING: Final = 1 / 8
_MAX_REORDERING: Final = 1.0
_REORDERING_DECAY: Final = 0.99
_MIN_REORDERING_TIME: Final = 0.001
# A SACK after a retransmission by less than this share of ``min_rtt`` is for an earlier copy.
_TOO_SOON: Final = 0.75

_first: Final = attrgetter("first")
_last: Final = attrgetter("last")


class Flight:
    """The segments that have been sent and not yet acknowledged.

    ``flight_size`` is the bytes thought to be in the network, which count against ``cwnd``.
    ``charge`` is what all unacknowledged segments, lost ones too, take of the peer's ``a_rwnd``.
    ``suspects`` are the first TSNs of segments declared lost, less those that turned out not to be.
    """

    def __init__(self, initial_tsn: int, round_trip: RoundTrip) -> None:
        self.cumulative_tsn = self.highest_tsn = initial_tsn - 1  # acknowledged
        self.unacknowledged: list[Segment] = []  # by TSN
        self.lost: dict[int, deque[Segment]] = {}  # by weight: to send, if still in that state
        self.suspects: set[int] = set()
        self.flight_size = self.charge = 0
        self.losses = 0  # chunks declared lost, less those that turned out to have arrived
        self.loss_deadline = math.inf
        self.timed = -math.inf  # when the segment that gave the last round-trip sample was sent
        self._round_trip = round_trip
        self._blocks: set[tuple[int, int]] = set()  # of the last SACK
        self._revocable: list[Segment] = []  # acknowledged only by a gap block
        self._resent: list[tuple[float, Segment]] = []  # by time
        self._reserved: list[Segment] = []
        self._examined_tsn = self.cumulative_tsn  # no first transmission up to here is in flight
        self._newest = (-math.inf, 0)  # time and TSN of the latest transmission known to arrive
        self._newest_round_trip = 0.0
        self._reordering = _MIN_REORDERING

    @property
    def count(self) -> int:
        """How many segments it holds."""
        return len(self.unacknowledged) + len(self._revocable)

    def acknowledge(self, cumulative_tsn: int, sack: Sack | None, now: float) -> int:
        """Apply a SACK whose cumulative TSN is in range. Returns the bytes newly acknowledged."""
        segments = self.unacknowledged
        if segments and segments[-1].last <= cumulative_tsn:
            arrived, self.unacknowledged = segments, []
        else:
            count = bisect_right(segments, cumulative_tsn, key=_last)
            arrived = segments[:count]
            del segments[:count]
            if segments and segments[0].first <= cumulative_tsn:
                self._trim(segments[0], cumulative_tsn)
        self.cumulative_tsn = cumulative_tsn
        if self._revocable:
            self._forget_revocable()
        if sack is not None:
            arrived += self._take_blocks(sack.gap_blocks)
            for tsn in sack.duplicates:
                self.losses = max(0, self.losses - 1)  # The handshake's copies were never counted.
                self._acquit(unwrap(tsn, cumulative_tsn, UINT32))
        return self._settle(arrived, now) if arrived else 0

    def _trim(self, segment: Segment, cumulative_tsn: int) -> None:
        """The peer took only the first chunks of a segment, so keep only the rest to send again."""
        charge, size = _charge(segment), 0
        for _ in range(segment.first, cumulative_tsn + 1):
            _, _, size = parse_chunk(segment.data, size)
        segment.first, segment.data = cumulative_tsn + 1, segment.data[size:]
        self.charge -= charge - _charge(segment)
        if segment.state == IN_FLIGHT:
            self.flight_size -= size

    def _take_blocks(self, offsets: tuple[tuple[int, int], ...]) -> list[Segment]:
        base, segments = self.cumulative_tsn, self.unacknowledged
        blocks = {(base + first, base + last) for first, last in offsets}
        arrived: list[Segment] = []
        for first, last in sorted(blocks - self._blocks):
            start = bisect_left(segments, first, key=_first)
            stop = bisect_right(segments, last, start, key=_last)
            arrived += segments[start:stop]
            del segments[start:stop]
        self._blocks = blocks
        self._revocable += arrived
        return arrived

    def _settle(self, arrived: list[Segment], now: float) -> int:
        size = chunks = 0
        newest, newest_at = None, -math.inf
        for segment in arrived:
            size += len(segment.data)
            chunks += segment.last - segment.first + 1
            usual = segment.sends == 1 and segment.state == IN_FLIGHT and not segment.message
            if (usual or self._settle_unusual(segment, now)) and segment.sent_at >= newest_at:
                newest, newest_at = segment, segment.sent_at
            segment.state = ACKNOWLEDGED
        self.flight_size -= size
        self.charge -= size + CHUNK_CHARGE * chunks
        if arrived[-1].last > self.highest_tsn:
            self.highest_tsn = arrived[-1].last
        if newest is not None and (order := (newest_at, newest.last)) > self._newest:
            self._newest, self._newest_round_trip = order, now - newest_at
            if newest.sends == 1:  # Karn's rule
                self._round_trip.add(now - newest_at)
                self.timed = newest_at
        return size

    def _settle_unusual(self, segment: Segment, now: float) -> bool:
        """False if what arrived can't have been the segment's latest transmission."""
        if segment.message is not None and segment.last <= self.cumulative_tsn:
            segment.message.segments.remove(segment)
        if segment.state != IN_FLIGHT:
            self.flight_size += len(segment.data)  # it was taken off when declared lost
            if segment.state == LOST:
                self.losses -= segment.last - segment.first + 1
            self._acquit(segment.first)
        if segment.sends > 1 and now - segment.sent_at < _TOO_SOON * self._round_trip.min_rtt:
            self._acquit(segment.first)
            return False
        return True

    def _acquit(self, tsn: int) -> None:
        if tsn in self.suspects:
            self.suspects.remove(tsn)
            self._reordering = min(2 * self._reordering, _MAX_REORDERING)

    def rest(self) -> None:
        """Drop the state of loss detection, now that everything has been acknowledged."""
        self.loss_deadline = math.inf
        if self._resent or self.lost:
            self._resent.clear()
            self.lost.clear()
            self._reserved.clear()

    def find_losses(self, now: float) -> list[Segment]:
        """The segments that are overdue, for `mark_lost`. Sets ``loss_deadline`` for the next."""
        self.loss_deadline = math.inf
        segments = self.unacknowledged
        if not segments:
            self._resent.clear()
            return []
        if not self._resent and segments[0].first > self.highest_tsn:
            return []
        srtt = self._round_trip.srtt
        wait = max(self._newest_round_trip, srtt)
        wait += max(self._reordering * srtt, _MIN_REORDERING_TIME)
        losses = self._overdue_originals(wait, now) + self._overdue_copies(wait, now)
        if losses:
            self._reordering = max(self._reordering * _REORDERING_DECAY, _MIN_REORDERING)
        return losses

    def _overdue_originals(self, wait: float, now: float) -> list[Segment]:
        segments, losses = self.unacknowledged, []
        for index in range(bisect_right(segments, self._examined_tsn, key=_last), len(segments)):
            segment = segments[index]
            if segment.sends == 1 and segment.state == IN_FLIGHT and segment.in_order:
                if not self._is_overdue(segment, wait, now):
                    break
                losses.append(segment)
            self._examined_tsn = segment.last
        return losses

    def _forget_revocable(self) -> None:
        count = 0
        for segment in self._revocable:
            if segment.last > self.cumulative_tsn:
                break
            count += 1
        del self._revocable[:count]

    def _overdue_copies(self, wait: float, now: float) -> list[Segment]:
        losses, count = [], 0
        for sent_at, segment in self._resent:
            if segment.state == IN_FLIGHT and segment.sent_at == sent_at:
                if not self._is_overdue(segment, wait, now):
                    break
                losses.append(segment)
            count += 1
        del self._resent[:count]
        return losses

    def _is_overdue(self, segment: Segment, wait: float, now: float) -> bool:
        if (segment.sent_at, segment.last) > self._newest:
            return False
        if now < segment.sent_at + wait:
            self.loss_deadline = min(self.loss_deadline, segment.sent_at + wait)
            return False
        return True

    def mark_lost(self, segment: Segment) -> None:
        if segment.state == IN_FLIGHT:
            segment.state = LOST
            self.flight_size -= len(segment.data)
            self._queue(segment)

    def _queue(self, segment: Segment) -> None:
        self.lost.setdefault(segment.weight, deque()).append(segment)

    def next_lost(self) -> Segment | None:
        """The segment to send again first: the oldest of the highest priority."""
        while self.lost:
            weight = max(self.lost)
            queue = self.lost[weight]
            while queue:
                if queue[0].state == LOST:
                    return queue[0]
                queue.popleft()
            del self.lost[weight]
        return None

    def reserve(self, segments: list[Segment]) -> int:
        """Take an interrupted message's fragments. Returns their charge on the peer's window."""
        self.unacknowledged += segments
        charge = sum(map(_charge, segments))
        self.charge += charge
        self._reserved = [each for each in self._reserved if not each.sends and each.state == LOST]
        self._reserved += segments
        return charge

    @property
    def has_reserved(self) -> bool:
        """Whether the last of those fragments has yet to be sent."""
        return any(not last.sends and last.state == LOST for last in self._reserved[-1:])

    def release_reserved(self) -> None:
        """Have those fragments go like retransmissions, which don't wait for the peer's window."""
        for segment in self._reserved:
            if not segment.sends:
                self._queue(segment)
        self._reserved.clear()

    def mark_refused(self, segment: Segment) -> None:
        """Resend a segment that met a zero window, without using up its retransmissions."""
        if segment.state == IN_FLIGHT and segment.message is not None:
            refusals = segment.message.refusals
            refusals[segment.first] = refusals.get(segment.first, 0) + 1
        self.mark_lost(segment)

    def mark_all_lost(self) -> None:
        """Resend everything after a timeout, and also any gap block that the peer reneged on."""
        if any(
            segment.first <= self.cumulative_tsn + 1 <= segment.last for segment in self._revocable
        ):
            for segment in self._revocable:
                if segment.state == ACKNOWLEDGED and segment.last > self.cumulative_tsn:
                    segment.state = LOST
                    self.charge += _charge(segment)
                    self.unacknowledged.append(segment)
            self.unacknowledged.sort(key=_first)
            self._revocable.clear()
            self._blocks.clear()
        self.lost.clear()
        for segment in self.unacknowledged:
            segment.state = LOST
            self._queue(segment)
        self._resent.clear()
        self.flight_size = 0
        self.loss_deadline = math.inf

    def mark_resent(self, segment: Segment, now: float) -> None:
        segment.state = IN_FLIGHT
        segment.sends += 1
        segment.sent_at = now
        self.flight_size += len(segment.data)
        self._resent.append((now, segment))

    def mark_abandoned(self, segment: Segment) -> None:
        if segment.state in (IN_FLIGHT, LOST):
            del self.unacknowledged[bisect_left(self.unacknowledged, segment.first, key=_first)]
            self.charge -= _charge(segment)
            if segment.state == IN_FLIGHT:
                self.flight_size -= len(segment.data)
        segment.state = ABANDONED
        segment.data = b""


def _charge(segment: Segment) -> int:
    return len(segment.data) + CHUNK_CHARGE * (segment.last - segment.first + 1)
