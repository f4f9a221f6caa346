"""Notices when the event loop is blocked or overloaded, from how late our timers run."""

import math

from trio.lowlevel import RunVar

# A busy but healthy loop runs its timers up to a few tens of milliseconds late.
NOTICEABLE = 0.05


class Lag:
    """One for each run of Trio. ``total`` is the seconds for which some timer was overdue."""

    __slots__ = ("_counted_until", "total")

    def __init__(self) -> None:
        self.total = 0.0
        self._counted_until = -math.inf

    def note(self, due: float, now: float) -> None:
        """Something that was ``due`` at one time is being done at another."""
        if now - due > NOTICEABLE and now > self._counted_until:
            self.total += now - max(due, self._counted_until)
            self._counted_until = now


_current: RunVar[Lag] = RunVar("lag")


def current_lag() -> Lag:
    try:
        return _current.get()
    except LookupError:
        _current.set(lag := Lag())
        return lag
