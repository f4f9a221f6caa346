"""Lets a busy task send or receive several times for one pass of the scheduler.

A pass costs more than a small message does. So a call that need not wait may skip its yield, though
never its look at cancellation, during a *streak*. A task earns one in two ways:

- It has just made many calls in a short time. With many such tasks the passes grow longer, and so
  they stop earning streaks before they can hold up the rest.
- It reads, and the last pass was slow. A loop like that makes so few passes that no reader could
  keep up at one item for each.

A streak goes on only while the clock moves, so in virtual time every call yields. `trio_rtc.aio`
has no streaks, as asyncio delivers a cancellation only where a task yields.
"""

import math
from collections.abc import Callable
from typing import Final

# `small`: so many calls within this time earn a streak of that length.
_BUSY_CALLS: Final = 12
_BUSY_TIME: Final = 0.0015
_BUSY_STREAK: Final = 0.0003
# A pass of this many seconds earns a reader that streak.
_SLOW_PASS: Final = 0.003
_SLOW_STREAK: Final = 0.001


class Streak:
    __slots__ = ("_asked_at", "_began", "_calls", "_clock", "_reads", "_until")

    def __init__(self, clock: Callable[[], float], *, reads: bool) -> None:
        self._clock = clock
        self._reads = reads
        self._began = self._until = self._asked_at = -math.inf
        self._calls = 0

    def goes_on(self) -> bool:
        """Note a call. If this is false the caller must yield, and then call `resume`."""
        self._calls += 1
        last, now = self._asked_at, self._clock()
        self._asked_at = now
        return last < now and self._began < now < self._until

    def resume(self) -> None:
        if self._reads and (now := self._clock()) > self._asked_at + _SLOW_PASS:
            self._began, self._until, self._calls = now, now + _SLOW_STREAK, 0
        elif self._calls >= _BUSY_CALLS:
            now = self._clock()
            is_busy = self._began < now < self._began + _BUSY_TIME
            self._began, self._until, self._calls = now, now + _BUSY_STREAK * is_busy, 0
