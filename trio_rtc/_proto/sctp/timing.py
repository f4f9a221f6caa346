"""The round-trip estimate (RFC 9260 6.3.1), and the timer that each retransmission uses."""

import math
from typing import Final

# How long we hold the SACK for a lone packet, so that a reply can carry it. RFC 9260 6.2 allows
# 200 ms; we ask peers not to use that, with the I flag.
SACK_DELAY: Final = 0.005
# RTO.Max. RFC 9260 16 suggests 60 s, but ICE gives up on a silent path in half of that.
MAX_TIMEOUT: Final = 10.0

_UNKNOWN_ROUND_TRIP: Final = 0.333  # makes the first timeout RTO.Initial, a second
_TIMEOUT_MARGIN: Final = 2 * SACK_DELAY
_MAX_DOUBLINGS: Final = 16
_STALLED_TIMEOUTS: Final = 4
_STALL_MARGIN: Final = 1.0
# A round trip this far above the least one means a queue (RFC 9406 4.2 has the same fraction).
_QUEUE_FRACTION: Final = 1 / 8
_MIN_QUEUE_DELAY: Final = 0.002


class RoundTrip:
    """SRTT, RTTVAR and RTO. Until the first measurement they rest on ICE's round-trip time."""

    __slots__ = ("_rttvar", "latest", "measured", "min_rtt", "rto", "srtt")

    def __init__(self, guess: float | None) -> None:
        self.measured = False
        self.add(_UNKNOWN_ROUND_TRIP if guess is None else guess)
        self.measured = False

    def add(self, sample: float) -> None:
        if self.measured and sample > _STALLED_TIMEOUTS * self.rto + _STALL_MARGIN:
            return  # A retransmission timer would have run long before, had we not been stalled.
        self.latest = sample
        if self.measured:
            error = sample - self.srtt
            self._rttvar: float = 0.75 * self._rttvar + 0.25 * abs(error)
            self.srtt: float = self.srtt + 0.125 * error
            if sample < self.min_rtt:
                self.min_rtt: float = sample
        else:
            self.measured = True
            self.srtt = self.min_rtt = sample
            self._rttvar = sample / 2
        spread, least_spread = 4 * self._rttvar, 0.5 * self.srtt
        spread = spread if spread > least_spread else least_spread
        self.rto: float = self.srtt + spread + _TIMEOUT_MARGIN

    def back_off(self) -> None:
        """Double the RTO until the next measurement (RFC 9260 6.3.3)."""
        self.rto = min(2 * self.rto, MAX_TIMEOUT)

    @property
    def unqueued_share(self) -> float:
        """How much of the round trip is the path itself."""
        current = min(self.srtt, self.latest)
        return self.min_rtt / current if current > 0 else 1.0

    @property
    def queueing(self) -> bool:
        """Whether packets are waiting in a queue somewhere on the path."""
        delay = min(self.srtt, self.latest) - self.min_rtt
        return delay > max(self.min_rtt * _QUEUE_FRACTION, _MIN_QUEUE_DELAY)


class RetryTimer:
    """A retransmission timer that doubles at each expiry, and remembers when the first was."""

    __slots__ = ("deadline", "expiries", "unanswered_since")

    def __init__(self) -> None:
        self.stop()

    def stop(self) -> None:
        self.deadline = math.inf
        self.expiries = 0
        self.unanswered_since = math.inf

    def start(
        self, now: float, timeout: float, at_least: float = 0.0, at_most: float = math.inf
    ) -> None:
        """The bounds apply to the back-off, which never shortens ``timeout``."""
        if self.expiries:
            doubled = timeout * (1 << min(self.expiries, _MAX_DOUBLINGS))
            timeout = max(min(doubled, at_most), timeout, at_least)
        self.deadline = now + (timeout if timeout < MAX_TIMEOUT else MAX_TIMEOUT)

    def expire(self, now: float) -> bool:
        """Whether it is due. If so it waits for the next `start`."""
        if now < self.deadline:
            return False
        # Our own lateness is not the peer's.
        self.unanswered_since = min(self.unanswered_since + (now - self.deadline), now)
        self.deadline = math.inf
        self.expiries += 1
        return True

    def hasten(self, now: float) -> None:
        """Forget the back-off, and expire now if there was any."""
        if self.expiries:
            self.stop()
            self.deadline = now
