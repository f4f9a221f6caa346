"""When to ask for consent on the selected pair, and when to doubt or lose it (RFC 7675 5.1).

Only that pair is kept alive, so an idle connection sends one check in five seconds. The others are
checked again when it falls silent.

Consent is about sending. Some peers, such as FFmpeg, answer no check once they are connected, and a
path can also fail in one direction. So if the peer's authenticated traffic goes on while our checks
go unanswered, consent *lapses*: we send nothing but STUN, and still receive. An answer restores it.
The generation ends only when that traffic too has stopped. An owner that only receives waits
`CONSENT_TIME` for more. Any other needs a restart, and should learn that while one can still help.

A stall of our own loop puts off that verdict. It does not put off the lapse, which the RFC fixes.
"""

import math

from .pair import SILENCE_TIME, Pair

CONSENT_TIME = 30.0
_SHORTEST_INTERVAL = 4.0
_INTERVAL_SPREAD = 2.0
LONGEST_INTERVAL = _SHORTEST_INTERVAL + _INTERVAL_SPREAD
# An unanswered check is retried quickly. With only the six checks that 30 s hold, a lossy link
# would lose them all too often.
_QUICKEST_RETRY = 0.2
_SLOWEST_RETRY = 0.5
_SEARCH_INTERVAL = 8.0
_DOUBT_TIME = 1.5  # How long, beyond a round trip, a doubted pair has to answer.
_GOLDEN_RATIO = 0.6180339887498949


class Consent:
    """Each number is the time of the event that it names, or infinity."""

    __slots__ = (
        "_heard_at",
        "_patience",
        "_phase",
        "_spared_until",
        "expiry",
        "hearing",
        "lapsed",
        "next_check",
        "next_search",
    )

    def __init__(self) -> None:
        self.next_check = math.inf
        self.next_search = math.inf  # for another pair
        self.expiry = math.inf
        self.lapsed = False
        self.hearing = False  # The peer leaves our checks unanswered, but it is sending.
        self._heard_at = -math.inf
        self._patience = SILENCE_TIME
        self._phase = 0.0
        self._spared_until = -math.inf

    @property
    def peer_gone_at(self) -> float:
        return max(self.expiry, self._spared_until, self._heard_at + self._patience)

    @property
    def ignored(self) -> bool:
        """Whether the peer has sent traffic since an answer was due, and still no answer."""
        return self._heard_at > self._answer_due

    @property
    def _answer_due(self) -> float:
        return max(self.expiry, self._spared_until) - CONSENT_TIME + LONGEST_INTERVAL

    @property
    def deadline(self) -> float:
        return min(
            self.next_check,
            self.peer_gone_at if self.lapsed else min(self.next_search, self.expiry),
            self._heard_at + SILENCE_TIME if self.hearing else math.inf,
        )

    def hear(self, time: float) -> None:
        """Note the peer's latest authenticated traffic, if it came after an answer was due."""
        if time > max(self._answer_due, self._heard_at):
            self._heard_at = time

    def excuse(self, seconds: float, now: float) -> None:
        if self.expiry != math.inf:
            due = max(self.expiry, self._spared_until)
            self._spared_until = min(due + seconds, now + CONSENT_TIME)
            self._heard_at = min(self._heard_at + seconds, now)

    def advance(self, now: float, *, receive_only: bool) -> None:
        self._patience = CONSENT_TIME if receive_only else SILENCE_TIME
        self.lapsed = now >= self.expiry
        self.hearing = now < self._heard_at + SILENCE_TIME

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
        if pair.responsive(now):
            wait = min(max(1.5 * (pair.round_trip_time or 0.0), _QUICKEST_RETRY), _SLOWEST_RETRY)
        else:
            wait = _SHORTEST_INTERVAL if self.lapsed else _SLOWEST_RETRY
        self.next_check = now + wait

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
