"""When to ask for consent on the selected pair, and when to doubt or lose it (RFC 7675 5.1).

Only that pair is kept alive, so an idle connection sends one check in five seconds. The others are
checked again when it falls silent.
"""

import math

from .pair import Pair

CONSENT_TIME = 30.0
_SHORTEST_INTERVAL = 4.0
_INTERVAL_SPREAD = 2.0
# An unanswered check is retried quickly. With only the six checks that 30 s hold, a lossy link
# would lose them all too often.
_QUICKEST_RETRY = 0.2
_SLOWEST_RETRY = 0.5
_SEARCH_INTERVAL = 8.0
_DOUBT_TIME = 1.5  # How long, beyond a round trip, a doubted pair has to answer.
_GOLDEN_RATIO = 0.6180339887498949


class Consent:
    """Each attribute is the time of the event that it names, or infinity."""

    __slots__ = ("_phase", "expiry", "next_check", "next_search")

    def __init__(self) -> None:
        self.next_check = math.inf
        self.next_search = math.inf  # for another pair
        self.expiry = math.inf
        self._phase = 0.0

    @property
    def deadline(self) -> float:
        return min(self.next_check, self.next_search, self.expiry)

    def renew(self, pair: Pair) -> None:
        self.next_search = pair.silent_from
        self.expiry = pair.last_answer + CONSENT_TIME

    def rest(self, pair: Pair) -> None:
        """Wait a whole interval from when the answered check was sent."""
        # The spread only has to keep connections out of step. Drawing it from the addresses, not
        # from a random source, lets a simulation be replayed.
        self._phase = (self._phase + _GOLDEN_RATIO * (1 + pair.local.port + pair.address[1])) % 1
        sent = pair.last_answer - (pair.round_trip_time or 0.0)
        self.next_check = sent + _SHORTEST_INTERVAL + _INTERVAL_SPREAD * self._phase

    def checked(self, pair: Pair, now: float) -> None:
        wait = max(1.5 * (pair.round_trip_time or 0.0), _QUICKEST_RETRY)
        self.next_check = now + (
            min(wait, _SLOWEST_RETRY) if pair.responsive(now) else _SLOWEST_RETRY
        )

    def doubt(self, pair: Pair, now: float) -> None:
        """Check the pair now, and don't wait out the usual silence for its answer."""
        if pair.answer_by == math.inf and pair.responsive(now):
            pair.answer_by = now + _DOUBT_TIME + (pair.round_trip_time or 0.0)
            self.next_check = now
            self.renew(pair)

    def searched(self, now: float) -> None:
        self.next_search = now + _SEARCH_INTERVAL

    def pair_lost(self) -> None:
        self.next_check = math.inf
        self.next_search = -math.inf
