"""How much may be in flight, and how fast it may leave: CUBIC (RFC 9438), with pacing.

One thing differs from CUBIC. A loss with no queue on the path is more likely noise than
congestion, so the window is cut less and regrows at Reno's pace, as in TCP Veno. That is at most
twice Reno's rate for the same loss, so a Reno flow still gets a third of a link with no buffer.
"""

import math
from typing import Final

from .timing import RoundTrip

MAX_WINDOW: Final = 8 * 1024 * 1024

_INITIAL_PACKETS: Final = 10  # RFC 6928
_MIN_PACKETS: Final = 2
_CUBIC_C: Final = 0.4  # RFC 9438 5.1
_BETA: Final = 0.7  # RFC 9438 4.6
_ALPHA: Final = 3 * (1 - _BETA) / (1 + _BETA)  # RFC 9438 4.3
_NOISE_BETA: Final = 0.85
_SLOW_START_BETA: Final = 0.5  # the window has doubled since the loss
_CAUTIOUS_GROWTH: Final = 1 / 4  # of slow start, once a queue shows (RFC 9406 4.3)
_MAX_GROWTH: Final = 1.5  # in a round trip (RFC 9438 4.2)

# Pacing runs ahead of the window, so that it never limits the rate (RFC 9002 7.7).
_SLOW_START_GAIN: Final = 2.5
_PACING_GAIN: Final = 1.25
# A burst is the initial window, or what would leave in this time: timers are no finer.
_BURST_TIME: Final = 0.004
_IDLE_TIME: Final = 1.0  # each such pause halves the window (RFC 9260 7.2.1)


class Congestion:
    """All sizes are bytes."""

    def __init__(self, packet_size: int, round_trip: RoundTrip) -> None:
        self._packet = packet_size
        self._round_trip = round_trip
        self._initial = _INITIAL_PACKETS * packet_size
        self.window: float = self._initial
        self._threshold = math.inf
        self._before_loss: tuple[float, float] = (self.window, self._threshold)
        self._plateau = 0.0  # W_max
        self._plateau_at: float | None = None  # when the curve gets there
        self._reno_window = 0.0  # W_est
        self._credit: float = self._initial
        self._credit_at = -math.inf
        self._rate = math.inf

    def grow(self, acknowledged: int, now: float) -> None:
        """For bytes that were sent while the window was the limit, and since the last loss."""
        queueing = self._round_trip.queueing
        if self.window < self._threshold:
            growth = acknowledged * _CAUTIOUS_GROWTH if queueing else acknowledged
            self.window = min(self.window + growth, self._threshold, MAX_WINDOW)
            return
        if self._plateau_at is None:
            self._plateau = max(self._plateau, self.window)
            shortfall = (self._plateau - self.window) / self._packet
            self._plateau_at = now + math.cbrt(shortfall / _CUBIC_C)
            self._reno_window = self.window
        share = min(acknowledged / self.window, 1.0)
        alpha = _ALPHA if queueing and self._reno_window < self._plateau else 1.0
        self._reno_window += alpha * self._packet * share
        elapsed = now + self._round_trip.smoothed - self._plateau_at
        target = self._plateau + _CUBIC_C * elapsed**3 * self._packet
        target = min(max(target, self.window), _MAX_GROWTH * self.window)
        cubic_window = self.window + (target - self.window) * share
        self.window = min(max(cubic_window, self._reno_window), MAX_WINDOW)

    def on_loss(self) -> None:
        """Once for each window of data with a loss in it."""
        self._before_loss = (self.window, self._threshold)
        if not self._round_trip.queueing:
            beta = _NOISE_BETA
        else:
            beta = _SLOW_START_BETA if self.window < self._threshold else _BETA
        # Fast convergence: a flow that is losing ground makes room (RFC 9438 4.7).
        yields = self.window < self._plateau or self.window < self._threshold
        self._plateau = self.window * (1 + beta) / 2 if yields else self.window
        self._plateau_at = None
        self.window = self._threshold = max(self.window * beta, _MIN_PACKETS * self._packet)

    def on_timeout(self) -> None:
        self.window = self._packet
        self._plateau_at = None

    def undo(self) -> None:
        """Nothing was lost after all."""
        window, threshold = self._before_loss
        self.window = max(self.window, window)
        self._threshold = max(self._threshold, threshold)
        self._plateau_at = None

    def restart(self) -> None:
        """Forget the old path."""
        self.window, self._threshold = self._initial, math.inf
        self._before_loss = (self.window, self._threshold)
        self._plateau, self._plateau_at = 0.0, None

    def allowance(self, in_flight: int, now: float) -> tuple[float, float]:
        """What the window allows, and what pacing does. Report what goes with `spend`."""
        elapsed, self._credit_at = now - self._credit_at, now
        if elapsed > _IDLE_TIME and not in_flight and self.window > self._initial:
            self._threshold = max(self._threshold, self.window * _BETA)
            self.window = max(self.window * 0.5 ** (elapsed / _IDLE_TIME), self._initial)
            self._plateau_at = None
        smoothed = self._round_trip.smoothed
        if smoothed <= _BURST_TIME:
            self._credit = math.inf
        else:
            gain = _SLOW_START_GAIN if self.window < self._threshold else _PACING_GAIN
            self._rate = gain * self.window / smoothed
            burst = max(self._initial, self._rate * _BURST_TIME)
            self._credit = min(self._credit + elapsed * self._rate, burst)
        return self.window - in_flight, self._credit

    def spend(self, size: int) -> None:
        self._credit -= size

    def pacing_delay(self) -> float:
        """How long until a worthwhile burst may go."""
        worthwhile = max(2 * self._packet, self._rate * _BURST_TIME / 4)
        return (worthwhile - self._credit) / self._rate
