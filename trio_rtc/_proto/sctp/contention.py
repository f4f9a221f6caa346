"""Notices that another flow is sharing the bottleneck.

When a queue overflows, the link has not been idle for a while. A flow that has it to itself is then
acknowledged at the link's rate, the same at each overflow. A share of that rate sometimes falls.
"""

import math
from typing import Final

from .timing import RoundTrip

# A measurement spans a window and this many packets, or it would be too coarse.
_MIN_PACKETS: Final = 64
_MIN_QUEUE: Final = 0.001
_CLEAR_QUEUE: Final = 0.003
_SAME_RATE: Final = 0.03  # the difference that measuring explains, as a share
_OVERFLOWS_TO_FORGET: Final = 3
# A rival that has not refilled the queue in this time has left. On 50 Mbit/s with a round trip of
# 100 ms, Reno and we together take two thirds of that.
_REFILL_TIME: Final = 30.0


class Contention:
    """Measures the rate and the queue, for each window of data that was sent at full speed."""

    def __init__(self, packet_size: int) -> None:
        self._min_size = _MIN_PACKETS * packet_size
        self._queued_rate = 0.0  # of the last measurement, if a queue stood throughout
        self._queued_at = -math.inf
        self._best_rate = 0.0  # at an overflow, since the last time that it fell
        self._suspicion = 0
        # The path's own round trip is the least of this period and the last, as routes change.
        self._floor = self._last_floor = math.inf
        self._period_ends = -math.inf
        self.interrupt()

    def queued_lately(self, now: float) -> bool:
        return now < self._queued_at + _REFILL_TIME

    def is_shared(self, now: float) -> bool:
        return self._suspicion > 0 and self.queued_lately(now)

    def interrupt(self) -> None:
        """Drop the measurement in progress, because a loss or a pause has spoiled it."""
        self._began, self._size, self._least = math.inf, 0, math.inf
        self._highest = 0.0  # the longest queue since there was none

    def add(self, acknowledged: int, round_trip: RoundTrip, window: float, now: float) -> bool:
        """Returns whether a shared queue has just drained, so that only the rival had a loss."""
        if self._began == math.inf:
            self._began = now
            return False
        self._size += acknowledged
        if round_trip.latest < self._least:
            self._least = round_trip.latest
        if self._size < window or self._size < self._min_size or now == self._began:
            return False
        rate, least = self._size / (now - self._began), self._least
        self._began, self._size, self._least = now, 0, math.inf
        return self._conclude(rate, least, round_trip.srtt, now)

    def _conclude(self, rate: float, least: float, mean: float, now: float) -> bool:
        if now >= self._period_ends:
            self._last_floor, self._floor = self._floor, math.inf
            self._period_ends = now + _REFILL_TIME
        self._floor = min(self._floor, least)
        queue, jitter = least - min(self._floor, self._last_floor), mean - least
        self._queued_rate = 0.0
        if queue > max(_MIN_QUEUE, jitter):
            self._queued_rate, self._queued_at = rate, now
        self._highest = max(self._highest, queue)
        if queue >= _MIN_QUEUE:
            return False
        highest, self._highest = self._highest, 0.0
        return highest > _CLEAR_QUEUE and self.is_shared(now)

    def on_loss(self) -> bool:
        """Returns whether it was the overflow of a shared queue."""
        rate, self._queued_rate = self._queued_rate, 0.0
        self.interrupt()
        if not rate:
            return False
        if rate < (1 - _SAME_RATE) * self._best_rate:
            self._suspicion, self._best_rate = _OVERFLOWS_TO_FORGET, rate
        elif rate < (1 + _SAME_RATE) * self._best_rate:
            self._suspicion = max(self._suspicion - 1, 0)
        self._best_rate = max(self._best_rate, rate)
        return self._suspicion > 0
