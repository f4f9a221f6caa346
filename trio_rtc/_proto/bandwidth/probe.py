"""One probe: a short, evenly spaced run of packets at a higher rate than the estimate."""

import math

from .delay import Run, measure
from .log import Arrival, SentLog

_MIN_PACKETS = 8
_MAX_ARRIVALS = 4000
# A probe is given up if it can't be sent in this many times its length, and a little more.
_PATIENCE, _SLACK = 3, 0.1


class Probe:
    """The pacer sends a packet whenever `next_at` has come, until that is infinity."""

    def __init__(self, bitrate: float, duration: float, capacity: float, log: SentLog) -> None:
        self.bitrate = bitrate
        self._worst_queue = duration * (bitrate / capacity - 1)
        self.ended_at = math.inf
        self._duration = duration
        self._log = log
        self._began_at = math.inf
        self._first = self._last = self._total_before = 0
        self._arrivals: list[Arrival] = []

    def next_at(self, now: float) -> float:
        log = self._log
        if self.ended_at != math.inf:
            return math.inf
        if self._began_at == math.inf:
            self._began_at, self._first, self._total_before = now, log.next_number, log.total
        elapsed = 8 * (log.total - self._total_before) / self.bitrate
        done = elapsed >= self._duration and log.next_number - self._first >= _MIN_PACKETS
        if done or now - self._began_at > _PATIENCE * max(elapsed, self._duration) + _SLACK:
            self.end(now)
            return math.inf
        return self._began_at + elapsed

    def exempt(self, size: int) -> None:
        """Leave out bytes that the pacer did not send. They may come at any rate."""
        self._total_before += size

    def end(self, now: float) -> None:
        self.ended_at, self._last = now, self._log.next_number - 1

    def add(self, arrivals: list[Arrival]) -> bool:
        """Take new arrivals. Returns whether feedback has now covered the whole probe."""
        sending = self.ended_at == math.inf
        if self._first and len(self._arrivals) < _MAX_ARRIVALS:
            last = math.inf if sending else self._last
            self._arrivals += [each for each in arrivals if self._first <= each[0] <= last]
        return not sending and self._log.reported >= self._last

    def queue_at(self, sent_at: float) -> float:
        """The most that it can have delayed a packet, if the path has the expected capacity."""
        over = sent_at > self.ended_at + _PATIENCE * self._worst_queue + _SLACK
        return 0.0 if over or sent_at < self._began_at else self._worst_queue

    def result(self) -> Run | None:
        return measure(self._arrivals) if len(self._arrivals) >= _MIN_PACKETS // 2 else None
