"""Tells an outage from a peer that merely has nothing to say, and logs its start and its end.

Silence alone means nothing: a muted or idle peer is quiet for seconds on end. It is an outage once
something of ours has gone unanswered for too long, be that an ICE check, SCTP's data or media that
is owed feedback. If the peer is heard meanwhile, only the way to it is broken.
"""

import math
from collections.abc import Callable

from ..._log import get_logger
from ..egress import Egress
from ..ice import IceTransportInterface
from ..media import MediaRouter

logger = get_logger("trio_rtc.session")

# The seconds that an answer may be overdue: from a silent peer, and from one that is heard.
SILENT_PATIENCE, HEARD_PATIENCE = 1.5, 3.0
_IN_FLIGHT = 1.0  # What comes this soon after a question may have left before the path broke.
_UNREPORTED = 10  # packets. Fewer may be a thin stream's last, or have had their report lost.
_RETRY_TIME = 2.0  # A path that is back may take this long to bring an answer.


class Outages:
    """``note`` is given an outage's start, its end or None, and whether it was ``"one-way"``."""

    __slots__ = (
        "_asked_at",
        "_egress",
        "_ended_at",
        "_heard_again",
        "_heard_at",
        "_ice",
        "_media",
        "_note",
        "_progress",
        "_sent",
        "excused_until",
        "is_open",
    )

    def __init__(
        self,
        ice: IceTransportInterface,
        egress: Egress,
        media: MediaRouter,
        note: Callable[[float, float | None, str], None],
    ) -> None:
        self.is_open = False
        self.excused_until = -math.inf  # Until then we were not listening.
        self._ice = ice
        self._egress = egress
        self._media = media
        self._note = note
        self._asked_at = self._heard_at = self._ended_at = -math.inf
        self._heard_again = math.inf
        self._sent = self._progress = 0

    def check(self, heard_at: float, now: float) -> None:
        """``heard_at`` is the time of the peer's last authentic media or data."""
        answered_at, round_trip = -math.inf, 0.0
        if (pair := self._ice.agent.selected) is not None:
            answered_at, round_trip = pair.last_answer, pair.round_trip_time or 0.0
            heard_at = max(heard_at, answered_at, pair.last_request)
        sctp, before = self._egress.sctp, self._progress
        self._progress = sctp.progress if sctp else before
        if self._progress != before:
            answered_at = max(answered_at, heard_at)
        if self.is_open:
            self._follow(heard_at, answered_at, now)
        elif now - answered_at > SILENT_PATIENCE:
            asked_at = max(self._waiting_since(heard_at, answered_at), self.excused_until)
            waited = now - asked_at - 2 * round_trip
            excusable = self._ice.agent.needs.receive_only  # Some publishers answer no check.
            is_silent = excusable or heard_at < asked_at + _IN_FLIGHT
            if is_silent and min(waited, now - heard_at - round_trip) > SILENT_PATIENCE:
                logger.info("no packets from the peer for %.1f s", now - heard_at)
                self._open(asked_at, heard_at, math.inf)
            elif waited > HEARD_PATIENCE and not excusable:
                logger.info("the peer has answered nothing for %.1f s", now - asked_at)
                self._open(asked_at, heard_at, asked_at)

    def _waiting_since(self, heard_at: float, answered_at: float) -> float:
        """When we first sent something that has had no answer since, or infinity."""
        since, egress, carrier = math.inf, self._egress, self._ice.agent.carrier
        if self._ice.state == "disconnected":
            since = answered_at if answered_at > -math.inf else heard_at
        for check in carrier.checks.sent.values() if carrier else ():
            if answered_at < check.time < since and check.pair is self._ice.agent.selected:
                since = check.time
        others = math.inf if egress.sctp is None else egress.sctp.unanswered_since
        sent, self._sent = self._sent, egress.log.next_number
        estimator = self._media.allocator.estimator
        if estimator is not None and estimator.heard and self._sent != sent:
            since = max(since, estimator.heard_at)  # Feedback is an answer too.
            unreported_since = egress.log.unreported_since(_UNREPORTED)
            others = min(others, max(unreported_since, estimator.heard_at))
        # If a later check was answered, the path works and the peer ignores something.
        return min(since, others) if others > answered_at - _IN_FLIGHT else since

    def _open(self, asked_at: float, heard_at: float, heard_again: float) -> None:
        self.is_open = True
        self._asked_at, self._heard_at, self._heard_again = asked_at, heard_at, heard_again

    def _follow(self, heard_at: float, answered_at: float, now: float) -> None:
        if heard_at > self._heard_at:
            self._heard_again = min(self._heard_again, heard_at)
        if (estimator := self._media.allocator.estimator) is not None:
            answered_at = max(answered_at, estimator.heard_at)
        is_answered = answered_at > self._heard_at or self._ice.agent.needs.receive_only
        if is_answered and heard_at > self._heard_at:
            start, kind = self.current(now)
            end = now if kind == "one-way" else self._heard_again
            logger.info("the outage is over, after %.1f s", end - start)
            self.is_open, self._ended_at, self.excused_until = False, now, now
            self._note(start, end, kind)

    def current(self, now: float) -> tuple[float, str]:
        """The start and the kind of the outage that is open."""
        if now - self._heard_again > _RETRY_TIME:
            return self._asked_at, "one-way"
        return self._heard_at, "silence"

    def add_gap(self, start: float, end: float) -> None:
        """Media went missing for this time, in which we had no question to ask."""
        if not self.is_open and start > max(self._ended_at, self.excused_until):
            logger.info("no packets came from the peer for %.1f s", end - start)
            self._ended_at = end
            self._note(start, end, "silence")

    def abandon(self, now: float) -> None:
        """The session has ended, so an open outage never will."""
        if self.is_open:
            start, kind = self.current(now)
            self.is_open, self._ended_at = False, now
            self._note(start, None, kind)
