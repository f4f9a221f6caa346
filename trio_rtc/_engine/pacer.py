"""Spreads video over time, fills probes, and meters SCTP by what the media leaves.

How it works
============

Audio and RTCP never wait, but they are charged for. What waits here leaves in this order: repairs,
then video, and then the filler of a probe. Each video stream has its own queue, and the queues are
served by weight, so that one stream's keyframe does not hold up another's frames.

There is no count of credit. The `SentLog` totals the bytes that have left, and the pacer moves a
limit on that total forward with time.

The pacer drops nothing, since a source such as a camera can't slow down, and the estimate may be
wrong. Instead it speeds up, to whatever pace empties its queues within a set time, and slows down
again gradually. A packet leaves at once if it has still waited for `MAX_WAIT`, or if over
`MAX_QUEUED` bytes are waiting.
"""

import math
from collections import deque
from collections.abc import Iterator

from .._proto.bandwidth import START_BITRATE, Probe, SentLog
from .outgoing import OutgoingRtp, RtpOrigin

MAX_QUEUED = 4_000_000  # bytes: two 4K keyframes
MAX_WAIT = 1.5
HEADERS = 68  # the usual bytes around a payload: IP, UDP, RTP with its extensions, and SRTP's tag

# For a path whose limit has been met, and for any other: the pace over the estimate, the seconds'
# worth that may leave at once after a pause, and the seconds in which the queues must empty.
_BOUNDED = (1.05, 0.003, 1.0)
_UNBOUNDED = (2.5, 0.01, 0.3)
_FIRST_BURST = 12_000  # Any path whose limit is unknown takes this at once (RFC 6928).
# Bytes that pass the pacer by add to its next burst, which only a fast path can afford.
_LEAST_FREE = 3000
_HASTE_TIME = 2.0  # in which a pace that a long queue has forced falls by two thirds
# A wake-up costs as much as several packets, so they are this far apart. Time that a late one has
# lost is made up for within the second figure.
_STEP, _MAX_LATENESS = 0.004, 0.015
_PROBE_STEP = 0.001
_MAX_DEBT = 0.05  # seconds that video pauses for a probe or for a burst of other traffic
_LARGE_FILLER_RATE = 6_000_000  # Above this, padding would take too many packets.

_DATA_BURST_TIME, _DATA_BURST = 0.01, 2500


class _Lane:
    """One stream's waiting packets. The lane that has been ``served`` least goes next."""

    __slots__ = ("packets", "served", "size")

    def __init__(self, served: float) -> None:
        self.packets: deque[tuple[OutgoingRtp, float]] = deque()  # and when each came
        self.size = 0
        self.served = served


class Pacer:
    """Video may pass it by while the log's total is under ``free_until``.

    Otherwise it must go through `hold`. `release` is due after that, and again at ``deadline``.
    """

    def __init__(self, log: SentLog) -> None:
        self.free_until = 0.0
        self.deadline = math.inf
        self.queued = 0  # bytes
        self._log = log
        self._lanes: dict[RtpOrigin, _Lane] = {}
        self._repairs: dict[tuple[RtpOrigin, int], tuple[int, float]] = {}  # size and time
        self._repairs_size = 0
        self._probe: tuple[Probe, RtpOrigin] | None = None
        self._limit = 0.0
        self._limit_at = -math.inf
        self._haste = 0.0  # the pace that the queue has forced, while there is one
        self.set_bitrate(START_BITRATE, bounded=False)

    def set_bitrate(self, bitrate: float, *, bounded: bool, spare: bool = False) -> None:
        """With half of the bitrate to ``spare``, a longer burst does no harm and saves wake-ups."""
        gain, self._burst_time, self._drain_time = _BOUNDED if bounded else _UNBOUNDED
        self._rate, self._bounded = gain * bitrate / 8, bounded
        if spare and bounded:
            self._burst_time = _MAX_LATENESS

    def start_probe(self, probe: Probe, filler: RtpOrigin) -> None:
        self._probe, self.deadline, self.free_until = (probe, filler), -math.inf, 0.0

    def pause(self) -> None:
        self._limit, self.free_until = -math.inf, 0.0

    def exempt(self, size: int) -> None:
        """Don't make video wait for these bytes, which have a budget of their own."""
        self._limit += size
        if self._probe is not None:
            self._probe[0].exempt(size)

    def has_room(self, size: int, now: float) -> bool:
        """Whether a packet would leave at once, after so many bytes more.

        A refusal changes nothing, so the packets are then paced as if nobody had asked.
        """
        total = self._log.total + size
        if total < self.free_until:
            return True
        if self.deadline != math.inf:
            return False
        before = self._limit, self._limit_at, self._haste
        self._advance(now)
        if total > self._limit:
            self._limit, self._limit_at, self._haste = before
            return False
        self._set_free()
        return True

    def _set_free(self) -> None:
        self.free_until = self._limit if self._limit - self._log.total > _LEAST_FREE else 0.0

    def hold(self, packet: OutgoingRtp, origin: RtpOrigin, now: float) -> None:
        lane, size = self._lanes.get(origin), len(packet[5]) + HEADERS
        if lane is None:
            served = min([other.served for other in self._lanes.values()], default=0.0)
            lane = self._lanes[origin] = _Lane(served)
        lane.packets.append((packet, now))
        lane.size += size
        self.queued += size
        self.deadline, self.free_until = -math.inf, 0.0

    def hold_repair(self, origin: RtpOrigin, sequence: int, size: int, now: float) -> bool:
        """Returns False if that repair is already waiting."""
        if (origin, sequence) in self._repairs:
            return False
        self._repairs[origin, sequence] = size, now
        self._repairs_size += size
        self.queued += size
        self.deadline, self.free_until = -math.inf, 0.0
        return True

    def holds_video_from(self, time: float) -> bool:
        """Whether any that was queued by then is still waiting."""
        return any(lane.packets[0][1] <= time for lane in self._lanes.values())

    def waiting(self, origin: RtpOrigin) -> int:
        """The bytes of this stream's video."""
        return lane.size if (lane := self._lanes.get(origin)) else 0

    def delay(self, origin: RtpOrigin, now: float) -> float:
        """For how long this stream's oldest packet has been waiting."""
        return now - lane.packets[0][1] if (lane := self._lanes.get(origin)) else 0.0

    def count(self, origin: RtpOrigin) -> int:
        """The packets of this stream's video."""
        return len(lane.packets) if (lane := self._lanes.get(origin)) else 0

    def backlog_time(self, origin: RtpOrigin) -> float:
        """For how long a further packet of this stream would wait at the usual pace."""
        ahead = self._repairs_size + self.waiting(origin) * len(self._lanes)
        return min(ahead, self.queued) / self._rate

    def release(self, now: float) -> Iterator[OutgoingRtp | bytes]:
        """What may leave now. The caller logs each packet before it takes the next."""
        log, rate = self._log, self._advance(now)
        if self._probe is not None:
            yield from self._release_probe(*self._probe, now)
        while self.queued and (
            self.queued > MAX_QUEUED or (self._probe is None and log.total <= self._limit)
        ):
            yield from self._take(now)
        if self.queued:
            yield from self._release_overdue(now)
        if not self.queued:
            self._haste = 0.0
        if self._probe is None and self.queued:
            self.deadline = now + min(max((log.total - self._limit) / rate, _STEP), _MAX_DEBT)
        elif self._probe is None:
            self.deadline = math.inf
            self._set_free()
        if self.queued:
            self.deadline = min(self.deadline, self._oldest() + MAX_WAIT)

    def _oldest(self) -> float:
        """When the packet that has waited longest came."""
        oldest = next(iter(self._repairs.values()))[1] if self._repairs else math.inf
        for lane in self._lanes.values():
            oldest = min(oldest, lane.packets[0][1])
        return oldest

    def drain(self, origin: RtpOrigin) -> list[OutgoingRtp]:
        """Take out all that one stream has waiting, and forget its repairs and its probe."""
        for key in [key for key in self._repairs if key[0] is origin]:
            self._remove_repair(key)
        if self._probe is not None and self._probe[1] is origin:
            self._probe[0].end(self._limit_at)
            self._probe = None
        lane = self._lanes.pop(origin, None) or _Lane(0.0)
        self.queued -= lane.size
        return [packet for packet, _ in lane.packets]

    def _advance(self, now: float) -> float:
        """Move the limit on. Returns the pace in bytes per second."""
        burst_time = _MAX_LATENESS if self._haste else self._burst_time
        haste = self._haste * math.exp((self._limit_at - now) / _HASTE_TIME)
        self._haste = max(haste, self.queued / self._drain_time)
        rate = max(self._rate, self._haste)
        total = self._log.total
        limit = max(self._limit, total - rate * _MAX_DEBT - _DATA_BURST)
        burst = rate * burst_time if self._bounded else max(rate * burst_time, _FIRST_BURST)
        self._limit = min(limit + rate * (now - self._limit_at), total + burst)
        self._limit_at = now
        return rate

    def _release_probe(
        self, probe: Probe, filler: RtpOrigin, now: float
    ) -> Iterator[OutgoingRtp | bytes]:
        while (due := probe.next_at(now)) <= now:
            if self.queued:
                yield from self._take(now)
            elif packet := filler.take_filler(probe.bitrate > _LARGE_FILLER_RATE):
                yield packet
            else:
                probe.end(now)
        self.deadline = max(due, now + _PROBE_STEP)
        if due == math.inf:
            self._probe = None

    def _release_overdue(self, now: float) -> Iterator[OutgoingRtp | bytes]:
        """Haste is not enough if audio, or a stream of more weight, takes all of the pace."""
        while self._repairs and next(iter(self._repairs.values()))[1] + MAX_WAIT <= now:
            yield from self._take(now)
        for origin, lane in list(self._lanes.items()):
            while lane.packets and lane.packets[0][1] + MAX_WAIT <= now:
                yield self._take_from(origin)

    def _take(self, now: float) -> list[OutgoingRtp | bytes]:
        if self._repairs:
            origin, sequence = key = next(iter(self._repairs))
            self._remove_repair(key)
            return origin.take_repair(sequence, now)
        lanes = self._lanes
        origin = next(iter(lanes)) if len(lanes) == 1 else min(lanes, key=lambda o: lanes[o].served)
        return [self._take_from(origin)]

    def _take_from(self, origin: RtpOrigin) -> OutgoingRtp:
        lane = self._lanes[origin]
        packet, since = lane.packets.popleft()
        origin.waited += self._limit_at - since
        size = len(packet[5]) + HEADERS
        lane.size -= size
        lane.served += size / origin.weight
        self.queued -= size
        if not lane.packets:
            del self._lanes[origin]
        return packet

    def _remove_repair(self, key: tuple[RtpOrigin, int]) -> None:
        size, _ = self._repairs.pop(key)
        self._repairs_size -= size
        self.queued -= size


class DataBudget:
    """What SCTP may send: all that the media leaves of a bitrate, and at least its own share."""

    def __init__(self, log: SentLog, now: float) -> None:
        self._log = log
        self._rate = self._own_rate = 1.0
        self._limit = float(log.total + _DATA_BURST)
        self._own = float(_DATA_BURST)
        self._at = now

    def set_bitrates(self, whole: float, own: float) -> None:
        self._rate, self._own_rate = whole / 8, max(own / 8, 1.0)

    def available(self, urgent: bool, now: float) -> float:
        """Bytes. An ``urgent`` message may borrow a few packets."""
        total, elapsed, self._at = self._log.total, now - self._at, now
        burst = max(_DATA_BURST, self._rate * _DATA_BURST_TIME)
        limit = max(self._limit, total - self._rate * _MAX_DEBT - _DATA_BURST)
        self._limit = min(limit + self._rate * elapsed, total + burst)
        self._own = min(self._own + self._own_rate * elapsed, burst)
        available = max(self._limit - total, self._own)
        return max(available, 1) if urgent and available > -_DATA_BURST else available

    def spend(self, size: int) -> None:
        """Call this once the bytes are in the log's total."""
        self._own = max(self._own - size, -2 * _DATA_BURST)

    def wait_time(self) -> float:
        """How long until there may be some budget again."""
        shared = (self._log.total - self._limit) / self._rate
        return max(min(shared, -self._own / self._own_rate), _STEP)
