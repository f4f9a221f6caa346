"""Congestion control: how much may be in flight (``cwnd``), and how fast it may leave.

Below ``ssthresh`` the window is in slow start, and above it in congestion avoidance. Both are those
of RFC 9260 7.2, with changes taken from H-TCP and CUBIC (RFC 9438):

- A loss cuts the window by what it takes to drain the path's queue. With a long queue that is
  Reno's half. With none the loss is more likely noise, and the cut is 15%.
- After a second without loss the window grows ever faster, which fills long fat paths. The pace
  depends on the time alone, not on the window, so flows that share a link even out.
- Together these would leave a Reno flow a tenth of a long path with a shallow queue. So while
  `contention` sees another flow, a full queue cuts at least 30%, and growth is only what matches
  Reno's, and the window also gives way when the other flow has had a loss.

`short_queue` can bound the window by delay as well.
"""

import math
from typing import Final

from .contention import Contention
from .short_queue import ShortQueue
from .timing import RoundTrip

MAX_WINDOW: Final = 8 * 1024 * 1024

_INITIAL_PACKETS: Final = 10  # RFC 6928
_MIN_PACKETS: Final = 2
# The share of the window that is left after a loss. Slow start is cut harder, because the window
# has doubled in the round trip that it took to notice the loss.
_MIN_BETA: Final = 0.5
_MAX_BETA: Final = 0.85
_MAX_SLOW_START_BETA: Final = 0.7
_MAX_SHARED_BETA: Final = 0.7
# Pacing spares us many of the overflows that hit a rival. Each of those leaves this share.
_SYMPATHY: Final = 0.8
# Growth is one packet a round trip for this long, then this many more for each further second.
_RENO_TIME: Final = 1.0
_ACCELERATION: Final = 4.0
# A round trip adds at most this to the time without loss. Otherwise, on a slow link, a longer queue
# would speed up the very growth that lengthens it.
_MAX_PROBING_STEP: Final = 0.1
# Losses that recur at nearly the same large window mark a full link. The window then lingers just
# below that, which gives another flow the time to show itself.
_NEAR: Final = 0.05
_LARGE_PACKETS: Final = 64
_LINGERING_TIME: Final = 3.0
_LINGERING_GROWTH: Final = 0.5  # packets a round trip
_MAX_GROWTH: Final = 0.5  # of the window, in a round trip
_CAUTIOUS_GROWTH: Final = 1 / 2  # Slow start grows at this share once the round trip shows a queue.

# Pacing runs ahead of the window, so that it never limits the rate (RFC 9002 7.7).
_SLOW_START_GAIN: Final = 2.5
_PACING_GAIN: Final = 1.25
# Timers are no finer than this, so a burst may hold this time's worth, or the initial window.
_BURST_TIME: Final = 0.004
# On a long path, where a loss takes long to make up for, bursts are cut into steps of this time.
_PACING_STEP: Final = 0.001
_LONG_PATH: Final = 0.02
_GENTLE_BURST: Final = 3  # packets, for a large window and while the queue is kept short
_IDLE_TIME: Final = 1.0  # each such pause halves the window (RFC 9260 7.2.1)


class Congestion:
    """The congestion window and the pacing rate of one association. All sizes are bytes."""

    def __init__(self, packet_size: int, round_trip: RoundTrip) -> None:
        self._packet = packet_size
        self._round_trip = round_trip
        self._initial = float(_INITIAL_PACKETS * packet_size)
        self._large = _LARGE_PACKETS * packet_size
        self._credit = self._initial
        self._credit_at = -math.inf
        self._rate = math.inf
        self._window_was_full = False
        self.yielding = False  # The path's queue is to be kept short.
        self.restart()

    def restart(self) -> None:
        """Return to the initial window and slow start, as for a new path."""
        self.cwnd = self._initial
        self.ssthresh = math.inf
        self._before_loss: tuple[float, float] = (self.cwnd, self.ssthresh)
        self._probing_time = 0.0  # spent with a full window since the last loss
        self._shared_growth = 1.0  # packets a round trip
        self._lingering = 0.0  # the time that is left
        self._timed_out = False
        self._contention = Contention(self._packet)
        self._short_queue = ShortQueue(_MIN_PACKETS * self._packet)

    def grow(self, acknowledged: int, now: float, *, recovering: bool) -> None:
        """Take acknowledged bytes that were sent with ``cwnd`` the limit.

        While ``recovering``, they were first sent before the last cut.
        """
        round_trip = self._round_trip
        if recovering:
            self._contention.interrupt()
        elif self._contention.add(acknowledged, round_trip, self.cwnd, now):
            self.cwnd = self.ssthresh = max(self.cwnd * _SYMPATHY, _MIN_PACKETS * self._packet)
        if self._short_queue.holding:
            return
        if self.cwnd < self.ssthresh:
            # Retransmissions give no samples, so what is known of the queue is then out of date.
            cautious = not recovering and round_trip.queueing
            window = self.cwnd + acknowledged * (_CAUTIOUS_GROWTH if cautious else 1)
            if self._timed_out:  # The path is back, and deserves what a new one would get.
                window, self._timed_out = max(window, self._initial), False
            self.cwnd = min(window, self.ssthresh, MAX_WINDOW)
        elif not recovering:
            self._avoid_congestion(min(acknowledged / self.cwnd, 1.0), now)

    def _avoid_congestion(self, share: float, now: float) -> None:
        """Grow for this share of a round trip."""
        if self._contention.is_shared(now):
            self._probing_time, packets = 0.0, self._shared_growth
        elif self._lingers(now):
            self._lingering -= share * self._round_trip.min_rtt
            packets = _LINGERING_GROWTH
        else:
            self._probing_time += share * min(self._round_trip.min_rtt, _MAX_PROBING_STEP)
            packets = 1 + _ACCELERATION * max(self._probing_time - _RENO_TIME, 0.0)
        growth = min(packets * self._packet, max(_MAX_GROWTH * self.cwnd, self._packet))
        self.cwnd = min(self.cwnd + growth * share, MAX_WINDOW)

    def _lingers(self, now: float) -> bool:
        near = self._lingering > 0 and self.cwnd > (1 - _NEAR) * self._before_loss[0]
        return near and self._contention.queued_lately(now)

    def note_slack(self) -> None:
        """What is acknowledged next did not fill the window, so it says nothing of the link."""
        self._contention.interrupt()

    def on_loss(self) -> None:
        """Cut the window. Call this once for each window of data that had a loss in it."""
        again = abs(self.cwnd - self._before_loss[0]) < _NEAR * self.cwnd
        self._lingering = _LINGERING_TIME if again and self.cwnd > self._large else 0.0
        self._before_loss = (self.cwnd, self.ssthresh)
        most = _MAX_SLOW_START_BETA if self.cwnd < self.ssthresh else _MAX_BETA
        beta = min(max(self._round_trip.unqueued_share, _MIN_BETA), most)
        if self._contention.on_loss():
            beta = min(beta, _MAX_SHARED_BETA)
            self._shared_growth = 3 * (1 - beta) / (1 + beta)  # RFC 9438 4.3
        self.cwnd = self.ssthresh = max(self.cwnd * beta, _MIN_PACKETS * self._packet)
        self._probing_time = 0.0

    def on_timeout(self) -> None:
        """Start slowly, up to the ``ssthresh`` that `on_loss` has set (RFC 9260 7.2.3)."""
        self.cwnd = float(self._packet)
        self._probing_time = 0.0
        self._timed_out = True
        self._short_queue.lift()  # Retransmissions give no samples, so nothing else would.

    def bound_queue(self, sent_at: float, in_flight: int, now: float) -> None:
        """Take a round-trip sample while the path's queue is to be kept short."""
        suits = self._short_queue.measure(sent_at, self._round_trip.min_rtt, in_flight, now)
        if suits is not None:
            self.cwnd, self.ssthresh = min(self.cwnd, suits), suits
            self._probing_time = 0.0

    def set_yielding(self, yielding: bool) -> None:
        self.yielding = yielding
        if not yielding:
            self._short_queue.lift()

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
        srtt, window = self._round_trip.srtt, min(self.cwnd, self._short_queue.ceiling)
        if srtt <= _BURST_TIME:
            self._credit = math.inf
        else:
            gain = _SLOW_START_GAIN if self.cwnd < self.ssthresh else _PACING_GAIN
            self._rate = gain * window / srtt
            # Credit that piled up while the window was full would leave in one burst. Credit from
            # a timer that came late is owed.
            short = srtt > _LONG_PATH and self._window_was_full
            gentle = self.yielding or (short and window > self._large)
            least = _GENTLE_BURST * self._packet if gentle else self._initial
            burst = max(least, self._rate * (_PACING_STEP if short else _BURST_TIME))
            self._credit = min(self._credit + elapsed * self._rate, burst)
        self._window_was_full = window - in_flight <= self._credit
        return window - in_flight, self._credit

    def spend(self, size: int) -> None:
        self._credit -= size

    def pacing_delay(self) -> float:
        """How long until a worthwhile burst may go."""
        worthwhile = max(2 * self._packet, self._rate * _PACING_STEP)
        return (worthwhile - self._credit) / self._rate
