"""The media timers of one connection, which share a single deadline."""

import math
from collections.abc import Callable
from typing import TypeAlias

Timer: TypeAlias = Callable[[float], None]


class Timers:
    """A timer can't be cancelled or put off, so each must check whether it still has work."""

    __slots__ = ("_due", "deadline")

    def __init__(self) -> None:
        self.deadline = math.inf
        self._due: dict[Timer, float] = {}

    def schedule(self, timer: Timer, when: float) -> None:
        """Run ``timer`` once, no later than ``when``."""
        if when < self._due.get(timer, math.inf):
            self._due[timer] = when
            if when < self.deadline:
                self.deadline = when

    def run(self, now: float, is_late: Callable[[], bool] = lambda: False) -> None:
        """Once ``is_late`` says so, the rest stay due for the next call."""
        for timer in [timer for timer, when in self._due.items() if when <= now]:
            del self._due[timer]
            timer(now)
            if is_late():
                break
        self.deadline = min(self._due.values(), default=math.inf)

    def clear(self) -> None:
        self._due.clear()
        self.deadline = math.inf
