"""How much a sender spends on a path's random loss, so that the viewer sees no freeze.

A viewer notices a packet that is more than `LATENESS` late. There is time for few rounds of repair
within that, so each repair goes in as many copies as make it unlikely that all are lost and that
the next round then comes too late.
"""

import math

LATENESS = 0.15  # Browsers count a freeze at a gap this much longer than the usual one.
MAX_COPIES = 4

_LOSSY = 0.005  # Below this, nothing is spent until the peer asks.
_RISK = 1e-4  # the accepted chance that a packet is late
_MAX_COPY_COST = 0.5  # of the media's bytes
_SMOOTHING = 1 / 8
_MAX_INTERVAL = 0.25


def copies_for(loss: float, risk: float) -> int:
    """How many copies of a packet it takes for ``risk`` to bound the chance of losing them all."""
    if loss < _LOSSY:
        return 1
    return min(max(1, math.ceil(math.log(risk) / math.log(min(loss, 0.5)))), MAX_COPIES)


class Protection:
    """One stream's plan. ``cost`` is the bytes that it adds for each byte of media."""

    def __init__(self) -> None:
        self.lossy = False
        self.cost = self._loss = self._round_trip_time = 0.0
        self._interval = 0.05  # between the reports that would show a lost repair
        self._reported_at = -math.inf

    def update(self, loss: float, round_trip_time: float, now: float) -> None:
        """Call this at each transport-wide report."""
        interval, self._reported_at = min(now - self._reported_at, _MAX_INTERVAL), now
        self._interval += (interval - self._interval) * _SMOOTHING
        self._loss, self._round_trip_time, self.lossy = loss, round_trip_time, loss >= _LOSSY
        copies = self.copies(round_trip_time)
        self.cost = loss * copies / (1 - loss**copies)

    def copies(self, age: float) -> int:
        """For the repair of a packet that first left ``age`` ago."""
        if not self.lossy:
            return 1
        loss = self._loss
        in_time = (LATENESS - age - self._round_trip_time) / max(self._interval, 0.001)
        next_fails = 1 - min(max(in_time, 0.0), 1.0) * (1 - loss)  # The report may be lost too.
        return min(copies_for(loss, _RISK / loss / next_fails), max(1, int(_MAX_COPY_COST / loss)))
