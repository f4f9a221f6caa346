"""Bounds the window by delay, so that bulk data leaves the path's queue short for other traffic.

The queue is the least of several round trips, which filters out jitter, less the path's own round
trip. When it is too long, a *ceiling* on the window drains it. That always works on a queue of our
own making. A delay that survives the cuts has another cause, so the ceiling is lifted:

- A steady delay is a longer route, or a slow link. For a while it counts as the path's own.
- One that differs each time is a loss-based flow's queue. Yielding would only feed that flow, so
  for a while nothing but loss limits the window.

When that while is over the window is cut again, to see whether the cause is still there. A route
that gets shorter would go unnoticed, since our queue takes up the slack. So now and then the window
is halved for one measurement, which shows the path's own round trip afresh.
"""

import math
from typing import Final

# A queue above the limit is cut back to the aim. Both are seconds, and are widened by the jitter.
_LIMIT: Final = 0.018
_AIM: Final = 0.012
_SAMPLES: Final = 4  # A measurement takes this many, and spans at least a round trip.
_JITTER_GAIN: Final = 1 / 16
_DEEP_CUT: Final = 0.5  # A first cut is in proportion to the delay, and later ones at least this.
_RESPONSE: Final = 0.7  # Cutting goes on while a deep cut brings the round trip down to this share.
# How long another's delay is tolerated. A steady one doubles this each time that it is found again.
_PATIENCE: Final = 5.0
_PATIENCE_ROUND_TRIPS: Final = 40
_MAX_PATIENCE: Final = 60.0
_MEMORY: Final = 15.0  # after that time, in which finding a different delay means a competitor
_SURVEY_INTERVAL: Final = 10.0


class ShortQueue:
    """``ceiling`` limits the bytes in flight, and is finite only while a queue is being drained.

    While ``holding``, the window should not grow.
    """

    def __init__(self, least_window: int) -> None:
        self._least_window = least_window
        # The measurement. Only what was sent after it began shows the last change's effect.
        self._since = -math.inf
        self._samples = self._peak = 0
        self._least = math.inf
        self._jitter = self._previous_sample = 0.0
        # The cuts: the window and the round trip before the first, and the latter before the last.
        self._used = self._first_round_trip = self._last_round_trip = 0.0
        self._found = 0.0  # the last round trip that cuts could not shorten
        self._tolerated = 0.0  # stands for the path's own round trip, if it is the greater
        self._tolerated_until = -math.inf
        self._patience = _PATIENCE
        self._survey_at = math.inf
        self.lift()

    def lift(self) -> None:
        self.ceiling, self.holding, self._cuts = math.inf, False, 0
        self._surveyed: float | None = None  # the path's round trip when a survey began

    def measure(self, sent_at: float, min_rtt: float, in_flight: int, now: float) -> float | None:
        """Take a round-trip sample. Returns a window to fall or start slowly to, if any."""
        sample = now - sent_at
        if self._previous_sample:
            step = min(abs(sample - self._previous_sample), _LIMIT)
            self._jitter += _JITTER_GAIN * (step - self._jitter)
        else:
            self._survey_at = now + _SURVEY_INTERVAL
        self._previous_sample = sample
        self.holding = self.ceiling != math.inf or sample > self._base(min_rtt) + _LIMIT
        if sent_at <= self._since:
            return None
        self._samples += 1
        self._least, self._peak = min(self._least, sample), max(self._peak, in_flight)
        if self._samples < _SAMPLES or sent_at < self._since + self._least:
            return None
        least, used, ceiling = self._least, min(self._peak, self.ceiling), self.ceiling
        window = self._judge(least, min_rtt, max(used, self._least_window), now)
        self._samples, self._peak, self._least = 0, 0, math.inf
        self._since = sent_at if self.ceiling == ceiling == math.inf else now
        return window

    def _base(self, min_rtt: float) -> float:
        # Unlike the least round trip of all, a tolerated one was measured under some load.
        return max(min_rtt, self._tolerated - _AIM / 2) + self._jitter

    def _judge(self, round_trip: float, min_rtt: float, used: float, now: float) -> float | None:
        if now >= self._tolerated_until:
            self._tolerated = 0.0
        elif round_trip < self._tolerated < math.inf:
            self._tolerated = round_trip
        base = self._base(min_rtt)
        if self._surveyed is not None:
            shorter = min_rtt < self._surveyed - _AIM / 2
            self._survey_at = now if shorter else now + _SURVEY_INTERVAL
            self.lift()
            return used if shorter else None
        if round_trip > base + _LIMIT:
            return self._cut(round_trip, base, used, now)
        if self._cuts:
            window = min(self.ceiling * max((base + _AIM) / max(round_trip, _AIM), 1), self._used)
            self.lift()
            return window
        if now >= self._survey_at and not self._tolerated:
            self._surveyed, self.ceiling = min_rtt, max(used * _DEEP_CUT, self._least_window)
        return None

    def _cut(self, round_trip: float, base: float, used: float, now: float) -> float | None:
        if not self._cuts:
            self._used, self._first_round_trip = used, round_trip
        elif self._cuts > 1 and round_trip > _RESPONSE * self._last_round_trip:
            self.lift()
            # Go back to the rate from before the cuts, or if the delay is news, from before it.
            news = self._tolerate(round_trip, base, now)
            before = max(base, _AIM) if news else self._first_round_trip
            return max(self._used * round_trip / before, self._least_window)
        share = min((base + _AIM) / round_trip, _DEEP_CUT if self._cuts else 1)
        self.ceiling = max(used * share, self._least_window)
        self._cuts, self._last_round_trip = self._cuts + 1, round_trip
        return None

    def _tolerate(self, round_trip: float, base: float, now: float) -> bool:
        """Returns whether the delay differs from the last that was found."""
        recent = now < self._tolerated_until + _MEMORY
        steady = recent and abs(round_trip - self._found) < _AIM + self._jitter
        self._patience = min(2 * self._patience, _MAX_PATIENCE) if steady else _PATIENCE
        self._tolerated = math.inf if recent and not steady else round_trip
        self._tolerated_until = now + max(self._patience, _PATIENCE_ROUND_TRIPS * base)
        self._found = round_trip
        return not steady
