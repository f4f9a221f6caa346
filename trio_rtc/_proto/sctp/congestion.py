"""Congestion control: how much may be in flight (``cwnd``), and how fast it may leave.

Below ``ssthresh`` the window is in slow start, and above it in congestion avoidance. Both are those
of RFC 9260 7.2, with two changes taken from H-TCP:

- A loss cuts the window by what it takes to drain the path's queue. With a long queue that is
  Reno's half. With none the loss is more likely noise, and the cut is 15%. At a given loss rate
  that is at most twice Reno's speed, so a Reno flow still gets a third of a link with no buffer.
- After a second without loss the window grows ever faster, which fills long fat paths. The pace
  depends on the time alone, not on the window, so flows that share a link even out within seconds.
"""

import math
from typing import Final

from .timing import RoundTrip

MAX_WINDOW: Final = 8 * 1024 * 1024

_INITIAL_PACKETS: Final = 10  # RFC 6928
_MIN_PACKETS: Final = 2
# The share of the window that is left after a loss. Slow start is cut harder, because the window
# has doubled in the round trip that it took to notice the loss.
_MIN_BETA: Final = 0.5
_MAX_BETA: Final = 0.85
_MAX_SLOW_START_BETA: Final = 0.7
# Growth is one packet a round trip for this long, then this many more for each further second.
_RENO_TIME: Final = 1.0
_ACCELERATION: Final = 4.0
# A round trip adds at most this to the time without loss. Otherwise, on a slow link, a longer queue
# would speed up the very growth that lengthens it.
_MAX_PROBING_STEP: Final = 0.1
_MAX_GROWTH: Final = 0.5  # of the window, in a round trip
_CAUTIOUS_GROWTH: Final = 1 / 2  # Slow start grows at this share once the round trip shows a queue.

# Pacing runs ahead of the window, so that it never limits the rate (RFC 9002 7.7).
_SLOW_START_GAIN: Final = 2.5
_PACING_GAIN: Final = 1.25
# Timers are no finer than this, so a burst may hold this time's worth, or the initial window.
_BURST_TIME: Final = 0.004
_IDLE_TIME: Final = 1.0  # each such pause halves the window (RFC 9260 7.2.1)


class Congestion:
    """The congestion window and the pacing rate of one association. All sizes are bytes."""

    def __init__(self, packet_size: int, round_trip: RoundTrip) -> None:
        self._packet = packet_size
        self._round_trip = round_trip
        self._initial = _INITIAL_PACKETS * packet_size
        self._credit: float = self._initial
        self._credit_at = -math.inf
        self._rate = math.inf
        self.restart()

    def restart(self) -> None:
        """Return to the initial window and slow start, as for a new path."""
        self.cwnd: float = self._initial
        self.ssthresh = math.inf
        self._before_loss: tuple[float, float] = (self.cwnd, self.ssthresh)
        self._probing_time = 0.0  # spent with a full window since the last loss

    def grow(self, acknowledged: int) -> None:
        """Take acknowledged bytes that were sent since the last loss, with ``cwnd`` the limit."""
        if self.cwnd < self.ssthresh:
            growth = acknowledged * (_CAUTIOUS_GROWTH if self._round_trip.queueing else 1)
            self.cwnd = min(self.cwnd + growth, self.ssthresh, MAX_WINDOW)
            return
        share = min(acknowledged / self.cwnd, 1.0)
        self._probing_time += share * min(self._round_trip.min_rtt, _MAX_PROBING_STEP)
        packets = 1 + _ACCELERATION * max(self._probing_time - _RENO_TIME, 0.0)
        growth = min(packets * self._packet, max(_MAX_GROWTH * self.cwnd, self._packet))
        self.cwnd = min(self.cwnd + growth * share, MAX_WINDOW)

    def on_loss(self) -> None:
        """Cut the window. Call this once for each window of data that had a loss in it."""
        self._before_loss = (self.cwnd, self.ssthresh)
        most = _MAX_SLOW_START_BETA if self.cwnd < self.ssthresh else _MAX_BETA
        beta = min(max(self._round_trip.unqueued_share, _MIN_BETA), most)
        self.cwnd = self.ssthresh = max(self.cwnd * beta, _MIN_PACKETS * self._packet)
        self._probing_time = 0.0

    def on_timeout(self) -> None:
        self.cwnd = self._packet
        self._probing_time = 0.0

    def undo(self) -> None:
        """Restore the window, because every suspected loss turned out to have arrived."""
        window, threshold = self._before_loss
        self.cwnd = max(self.cwnd, window)
        self.ssthresh = max(self.ssthresh, threshold)

    def allowance(self, in_flight: int, now: float) -> tuple[float, float]:
        """The bytes that ``cwnd`` allows now, and those that pacing does. `spend` takes them."""
        elapsed, self._credit_at = now - self._credit_at, now
        if elapsed > _IDLE_TIME and not in_flight and self.cwnd > self._initial:
            self.ssthresh = max(self.ssthresh, self.cwnd * _MAX_SLOW_START_BETA)
            self.cwnd = max(self.cwnd * 0.5 ** (elapsed / _IDLE_TIME), self._initial)
            self._probing_time = 0.0
        srtt = self._round_trip.srtt
        if srtt <= _BURST_TIME:
            self._credit = math.inf
        else:
            gain = _SLOW_START_GAIN if self.cwnd < self.ssthresh else _PACING_GAIN
            self._rate = gain * self.cwnd / srtt
            burst = max(self._initial, self._rate * _BURST_TIME)
            self._credit = min(self._credit + elapsed * self._rate, burst)
        return self.cwnd - in_flight, self._credit

    def spend(self, size: int) -> None:
        self._credit -= size

    def pacing_delay(self) -> float:
        """How long until a worthwhile burst may go."""
        worthwhile = max(2 * self._packet, self._rate * _BURST_TIME / 4)
        return (worthwhile - self._credit) / self._rate
