"""Which lost packets a receiver asks for with a NACK (RFC 4585 6.2.1), when, and for how long.

Two times are learnt from how gaps get filled:

- The *repair time*, from a request to its answer, spaces the requests. It is measured here because
  it includes the queues at both ends, and because a receiver that sends no media gets no reports.
- The *reordering time* delays the first request. It is zero until packets that seemed lost turn up
  by themselves, and it shrinks again with each real loss. Where many packets do so, the gaps say
  nothing of the loss, which is then measured by the repairs.
"""

import heapq
import math
import sys
from collections.abc import Iterable

import attrs

from .protection import copies_for

# The most packets that one stream waits for. If more are missing, a keyframe is the cheaper repair.
MAX_MISSING = 3000
MAX_REPAIR_TIME = 2.0  # about how long senders keep a packet
MAX_REORDERING_TIME = 0.25
MISSING_WEIGHT = 150  # the most bytes of memory that one more missing packet takes

_GAP_WEIGHT, _NUMBER_WEIGHT = 300, 42
_DEFAULT_ROUND_TRIP_TIME = 0.1
_MIN_RETRY_TIME = 0.02
_RETRY_FACTOR = 1.25
_BACK_OFF = 1.25
_LONG_RETRY_TIME = 0.15
_SMOOTHING = 1 / 4
# This many repairs in a row that each needed a second request mean that we ask again too soon.
_MAX_DOUBTS = 4
_REORDERING_HEADROOM = 1.5
_REORDERING_DECAY = 0.9
# Janus keeps a packet for only 0.1 s more than a round trip, and a gap can take a frame to show. A
# longer wait than this is worth its risk only where gaps are so common that asking would be costly.
_SAFE_REORDERING_TIME = 0.05
_MANY_GAPS = 0.15  # for each packet
_PARITY_WAIT, _MAX_PARITY_WAIT = 1 / 4, 0.1  # in round trips, and in seconds
_LOSS_PACKETS = 300  # The loss is measured over about this many.
_REQUEST_RISK = 0.005  # the accepted chance that all copies of a request are lost


@attrs.define(eq=False)
class _Gap:
    sequences: list[int]  # may still list some that have come
    found_at: float
    expires_at: float
    due_at: float  # of the next request or, once it has expired, of giving up
    asked_at: float = math.inf  # first
    requests: int = 0
    timed: bool = False

    def __lt__(self, other: "_Gap") -> bool:
        return self.due_at < other.due_at


class MissingPackets:
    """The packets that one incoming stream lacks. Call `take_requests` at ``deadline``.

    The owner keeps ``round_trip_time`` up to date, as far as it knows it.
    """

    __slots__ = (
        "_doubts",
        "_gaps",
        "_listed",
        "_loss",
        "_loss_until",
        "_overtaken",
        "_repair_time",
        "_repaired",
        "_schedule",
        "_uses_rtx",
        "reordering_time",
        "round_trip_time",
    )

    def __init__(self) -> None:
        self.round_trip_time: float | None = None
        self.reordering_time = 0.0
        self._gaps: dict[int, _Gap] = {}  # by sequence number
        self._schedule: list[_Gap] = []  # a heap
        self._listed = 0  # the sequence numbers in its gaps
        self._repair_time: float | None = None
        self._doubts: list[tuple[float, float]] = []  # when first asked for, and how long it took
        self._uses_rtx = False
        self._loss = 0.0
        # For each packet: those that turned up by themselves, and the gaps that were repaired.
        self._overtaken = self._repaired = 0.0
        self._loss_until = 0  # the end of the latest gap

    @property
    def deadline(self) -> float:
        return self._schedule[0].due_at if self._schedule else math.inf

    @property
    def held(self) -> int:
        """Bytes of memory, at most."""
        gaps = len(self._schedule) * _GAP_WEIGHT + self._listed * _NUMBER_WEIGHT
        return gaps + sys.getsizeof(self._gaps)

    @property
    def copies(self) -> int:
        """How many times to send each request, if the way back loses as much as the way here."""
        return copies_for(self._repaired if self._is_shuffled else self._loss, _REQUEST_RISK)

    @property
    def _is_shuffled(self) -> bool:
        return self._overtaken > _MANY_GAPS

    @property
    def _retry_time(self) -> float:
        known = self._repair_time if self._repair_time is not None else self.round_trip_time
        usual = _DEFAULT_ROUND_TRIP_TIME if known is None else known
        return min(max(_MIN_RETRY_TIME, usual * _RETRY_FACTOR), MAX_REPAIR_TIME / 2)

    def add(self, sequences: range, since: float, now: float, *, parity: bool = False) -> bool:
        """Note a gap. If too much is then missing, give up on all of it and return False.

        ``since`` is when the packet before the gap came. After an outage the sender no longer has
        what follows that one, so the gap gets only a short try. With ``parity``, which is
        likely to fill the gap, the first request waits a little.
        """
        if max(len(self._gaps) + len(sequences), len(self._schedule)) > MAX_MISSING:
            self._gaps.clear()
            self._schedule.clear()
            self._listed = 0
            return False
        # A gap counts once, as copies that are sent together would not outlast a burst.
        passed, self._loss_until = max(0, sequences.stop - self._loss_until), sequences.stop
        fading = math.exp(-passed / _LOSS_PACKETS)
        self._loss = self._loss * fading + 1 / _LOSS_PACKETS
        self._overtaken, self._repaired = self._overtaken * fading, self._repaired * fading
        wait = (
            min((self.round_trip_time or 0.0) * _PARITY_WAIT, _MAX_PARITY_WAIT) if parity else 0.0
        )
        common = self._loss > _MANY_GAPS or self._is_shuffled
        limit = MAX_REORDERING_TIME if common else _SAFE_REORDERING_TIME
        due_at = now + max(min(self.reordering_time, limit), wait)
        short_try = max(_LONG_RETRY_TIME, 1.5 * self._retry_time)
        expires_at = max(since + MAX_REPAIR_TIME, due_at + short_try)
        gap = _Gap([sequence & 0xFFFF for sequence in sequences], now, expires_at, due_at)
        self._gaps.update(dict.fromkeys(gap.sequences, gap))
        heapq.heappush(self._schedule, gap)
        self._listed += len(sequences)
        return True

    def note_rtx(self) -> None:
        """The sender has an RTX stream, so a packet that comes on the media's own is no repair."""
        self._uses_rtx = True

    def abandon(self, sequences: Iterable[int]) -> None:
        for sequence in sequences:
            self._gaps.pop(sequence & 0xFFFF, None)

    def awaited_until(self, sequence: int) -> float:
        """How long a repair may yet come, at least. Ask again then."""
        gap = self._gaps.get(sequence & 0xFFFF)
        return -math.inf if gap is None else max(gap.expires_at, gap.due_at)

    def arrived(self, sequence: int, by_rtx: bool, now: float) -> None:
        gap = self._gaps.pop(sequence, None)
        self._uses_rtx |= by_rtx
        if gap is None:
            return
        # Without RTX, only its timing tells a retransmission from a packet that was overtaken.
        round_trip_time = self.round_trip_time or 0.0
        too_soon = now - gap.asked_at < round_trip_time / _RETRY_FACTOR
        if not by_rtx and self._uses_rtx and gap.requests > 1 and not self._is_shuffled:
            # Our request went unanswered, so the sender lacked it too, as an SFU does until its own
            # repair comes. To wait for such packets would save no retransmission.
            return
        if not by_rtx and (self._uses_rtx or too_soon):
            self._overtaken += 1 / _LOSS_PACKETS
            needed = min((now - gap.found_at) * _REORDERING_HEADROOM, MAX_REORDERING_TIME)
            if gap.requests and not self._uses_rtx:
                # It may be a quick repair, and then each longer wait would call for a longer one.
                needed = min(needed, round_trip_time)
            self.reordering_time += max(0.0, needed - self.reordering_time) / 2
        elif gap.requests and not gap.timed:
            gap.timed = True
            self._repaired += 1 / _LOSS_PACKETS
            self.reordering_time *= _REORDERING_DECAY
            self._time_repair(gap, now - gap.asked_at)

    def _time_repair(self, gap: _Gap, took: float) -> None:
        doubts = self._doubts
        if gap.requests == 1:
            usual = self._repair_time or self.round_trip_time or took
            self._repair_time = usual + (took - usual) * _SMOOTHING
            doubts.clear()
        elif not doubts or doubts[-1][0] != gap.asked_at:
            # We can't tell which request was answered, so this only bounds the repair time.
            doubts.append((gap.asked_at, took))
            if len(doubts) == _MAX_DOUBTS:
                self._repair_time = min(bound for _, bound in doubts)
                doubts.clear()

    def take_requests(self, now: float) -> list[int]:
        """The sequence numbers to ask for now."""
        requests, gaps, schedule = [], self._gaps, self._schedule
        while schedule and schedule[0].due_at <= now:
            gap = heapq.heappop(schedule)
            self._listed -= len(gap.sequences)
            gap.sequences = [sequence for sequence in gap.sequences if gaps.get(sequence) is gap]
            if now >= gap.expires_at:
                self.abandon(gap.sequences)
            elif gap.sequences:
                requests += gap.sequences
                self._listed += len(gap.sequences)
                gap.requests += 1
                gap.asked_at = min(gap.asked_at, now)
                gap.due_at = now + self._wait_after(gap, now)
                heapq.heappush(schedule, gap)
        return requests

    def _wait_after(self, gap: _Gap, now: float) -> float:
        """After two failures a short path backs off, in case the repairs are stuck in a queue.

        A long path hurries instead, as it has time for few tries. The last gets its full time.
        """
        retry_time = self._retry_time
        if gap.requests < 3:
            return retry_time
        backed_off = retry_time * _BACK_OFF ** (gap.requests - 2)
        wait = min(backed_off, max(_LONG_RETRY_TIME, retry_time / 2))
        return wait if now + wait < gap.expires_at else max(wait, retry_time)
