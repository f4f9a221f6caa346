"""Estimates the bitrate from receiver reports, for a peer that sends no transport-wide feedback.

The thresholds for loss follow draft-ietf-rmcat-gcc-02 6. A report comes only once a second, but its
round-trip time shows a long queue, which is taken for congestion too.
"""

import math

MIN_BITRATE = 30_000
MAX_BITRATE = 100_000_000
START_BITRATE = 1_000_000

_LOW_LOSS, _HIGH_LOSS = 0.02, 0.10
_SHORT_QUEUE, _LONG_QUEUE = 0.04, 0.08
_BACKOFF = 0.85
_GROWTH, _START_GROWTH = 1.08, 1.5  # per second, after and before the first sign of congestion
_HEADROOM = 1.5  # The estimate grows no further than this above what is being sent.
_CUT_INTERVAL = 1.5  # The next report still tells of the time before a cut.
_RECOVERY_TIME = 4.0
_SHORTEST_INTERVAL = 0.3  # A rate is not measured over less.
_MAX_QUEUED_CUTS = 2
_BASE_PERIOD = 15.0  # The path's own round trip is the least of the last two such periods.
# The estimate halves for each such time that reports are overdue. RFC 8083 4.1 likewise waits for
# three intervals, and RFC 3550 6.2 allows intervals of up to 7.5 s.
_LONGEST_INTERVAL, _INTERVALS_MISSED, _HALF_LIFE = 7.5, 3, 1.0


class ReportEstimator:
    """``tested`` is set once the reports have shown congestion. Until then they say little."""

    def __init__(self) -> None:
        self.heard = self.tested = self.overdue = False
        self._rate = float(START_BITRATE)
        self._heard_at = self._cut_at = self._base_expiry = -math.inf
        self._interval = _LONGEST_INTERVAL
        self._bases = (math.inf, math.inf)
        self._total = 0
        self._queue = 0.0
        self._queued_cuts = 0  # since the queue was last short

    def bitrate(self, sending_since: float, now: float) -> float:
        """``sending_since`` is when the media last began after a pause, which earns no reports."""
        overdue = now - max(self._heard_at, sending_since) - _INTERVALS_MISSED * self._interval
        self.overdue = overdue > 0 and self.heard
        if not self.overdue:
            return self._rate
        return max(MIN_BITRATE, self._rate * math.exp2(-overdue / _HALF_LIFE))

    def is_recovering(self, now: float) -> bool:
        """Whether there has just been congestion, which repairs must not be let to prolong."""
        return now - self._cut_at < _RECOVERY_TIME

    def on_report(self, loss: float, round_trip: float | None, total: int, now: float) -> None:
        """``total`` is all the bytes that we have sent so far."""
        elapsed = now - self._heard_at
        if elapsed < _SHORTEST_INTERVAL:
            return
        rate, self._total, self._heard_at = 8 * (total - self._total) / elapsed, total, now
        if self.heard:
            self._interval = min(max(elapsed, 1.0, self._interval / 2), _LONGEST_INTERVAL)
        earlier, self._queue = self._queue, self._measure_queue(round_trip, now)
        self._queued_cuts *= self._queue > _LONG_QUEUE
        queued = self._queue > _LONG_QUEUE and self._queue > earlier - _SHORT_QUEUE / 4
        if queued and rate and self._queued_cuts >= _MAX_QUEUED_CUTS and loss < _LOW_LOSS:
            self._bases = (math.inf, min(self._bases) + self._queue)  # It is not our queue.
        elif queued and rate:
            self._queued_cuts += now - self._cut_at >= _CUT_INTERVAL
            # The path carries less than we send by what it loses and by what joins its queue.
            growth = max(self._queue - earlier, 0.0) / max(elapsed, 1.0)
            self._cut(rate * _BACKOFF * (1 - loss) / (1 + growth), now)
        elif loss > _HIGH_LOSS:
            self._cut((rate or self._rate) * (1 - loss), now)
        elif loss < _LOW_LOSS and self._queue < _SHORT_QUEUE and self.heard:
            grown = self._rate * (_GROWTH if self.tested else _START_GROWTH) ** min(elapsed, 1.0)
            self._rate = max(self._rate, min(max(grown, rate), rate * _HEADROOM, MAX_BITRATE))
        self.heard = True

    def _measure_queue(self, round_trip: float | None, now: float) -> float:
        if round_trip is None:
            return 0.0
        older, newer = self._bases
        if now >= self._base_expiry:
            older, newer, self._base_expiry = newer, math.inf, now + _BASE_PERIOD
        self._bases = (older, min(newer, round_trip))
        return round_trip - min(self._bases)

    def _cut(self, rate: float, now: float) -> None:
        if now - self._cut_at >= _CUT_INTERVAL:
            self._rate = max(MIN_BITRATE, min(self._rate if self.tested else MAX_BITRATE, rate))
            self.tested, self._cut_at = True, now
