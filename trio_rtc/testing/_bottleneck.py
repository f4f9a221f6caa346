"""A link's bottleneck: a first-in, first-out queue that is served at a rate, and drops at its tail.

A packet's time of departure is worked out when it joins, so serving the queue takes no timer. When
the rate changes, the times of those that still wait are worked out again.
"""

import math
from collections import deque

# By default the queue holds this many seconds of traffic, but at least this many bytes.
_DEFAULT_TIME = 0.1
_DEFAULT_SIZE = 48_000
_MIN_SIZE = 2 * 1500


class Queued:
    """Something that takes its turn on the link."""

    __slots__ = ("joined", "leaves", "size")

    def __init__(self, size: int, joined: float) -> None:
        self.size = size
        self.joined = self.leaves = joined


class Bottleneck:
    __slots__ = ("_busy_until", "_depth", "_rate", "_waiting")

    def __init__(self) -> None:
        self._rate = self._depth = math.inf
        self._busy_until = -math.inf
        self._waiting: deque[Queued] = deque()

    def change(self, rate: float | None, queue_time: float | None, now: float) -> list[Queued]:
        """Serve at another rate from now on. Returns what still waits, with its new times."""
        old_rate, self._rate = self._rate, rate or math.inf
        if queue_time is None:
            self._depth = max(_DEFAULT_TIME, 8 * _DEFAULT_SIZE / self._rate)
        else:
            self._depth = max(queue_time, 8 * _MIN_SIZE / self._rate)
        self._forget(now)
        if self._rate != old_rate:
            self._busy_until = now
            for item in self._waiting:
                unsent = min(8 * item.size, (item.leaves - now) * old_rate)
                item.leaves = max(self._busy_until, item.joined) + unsent / self._rate
                self._busy_until = item.leaves
        return list(self._waiting)

    def backlog(self, now: float) -> float:
        """How long a packet that joined now would wait."""
        return max(0.0, self._busy_until - now)

    def is_full(self, now: float) -> bool:
        return self._busy_until - now > self._depth

    def add(self, item: Queued, now: float) -> None:
        if self._rate != math.inf:
            self._forget(now)
            item.leaves = max(self._busy_until, item.joined) + 8 * item.size / self._rate
            self._busy_until = item.leaves
            self._waiting.append(item)

    def postpone(self, seconds: float) -> None:
        """Stand still for a time. The caller moves the times of what it has queued."""
        self._busy_until += seconds

    def _forget(self, now: float) -> None:
        waiting = self._waiting
        while waiting and waiting[0].leaves <= now:
            waiting.popleft()
