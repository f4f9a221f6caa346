"""Chooses the pair that carries data (RFC 8445 8.1 and 12.1).

Data flows on the best valid pair from the first answer on, so nomination delays nothing. When
controlling, we nominate again only to leave a dead path or to reach a cheaper one, such as a direct
path that opened after a relayed one. When controlled, we take the best pair that the peer has
nominated, which suits a peer that nominates every pair as well as one that nominates once.
"""

import math
from collections.abc import Iterable

from .identity import Identity
from .pair import Pair

# How long, beyond a round trip, a better pair's check may take before we settle for less.
_PATIENCE = 0.1


class Nomination:
    """``nominating`` says that our checks on the selected pair carry USE-CANDIDATE."""

    __slots__ = ("_identity", "deadline", "nominating", "selected")

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self.selected: Pair | None = None
        self.nominating = False
        self.deadline = math.inf

    def consider(self, pair: Pair, now: float) -> bool:
        """Select this responsive pair if it beats the one in use. Returns whether it did."""
        current = self.selected
        if pair is current:
            return False
        if current is not None and current.responsive(now) and not self._beats(pair, current):
            return False
        self.release()
        self.selected = pair
        return True

    def release(self) -> None:
        if self.selected is not None and self._identity.controlling:
            self.selected.nominated = False
        self.selected = None
        self.start_over()

    def start_over(self) -> None:
        self.nominating = False
        self.deadline = math.inf

    def begins(self, pending: Iterable[Pair], now: float) -> bool:
        """Whether this is the moment to nominate the selected pair."""
        pair = self.selected
        if pair is None or self.nominating or not self._identity.controlling:
            return False
        if self.deadline == math.inf:
            self.deadline = now + _PATIENCE + (pair.round_trip_time or 0.0)
        # A lite peer sends nothing until it has a nomination.
        may_wait = now < self.deadline and not self._identity.remote_lite
        if may_wait and any(other.priority > pair.priority for other in pending):
            return False
        self.nominating = True
        self.deadline = math.inf
        return True

    def _beats(self, pair: Pair, current: Pair) -> bool:
        if self._identity.lite:
            return True  # with no checks of our own, only the peer knows which path is alive
        if not self._identity.controlling:
            return (pair.nominated, pair.priority) > (current.nominated, current.priority)
        if self.nominating:
            return pair.cost < current.cost
        return (-pair.cost, pair.priority) > (-current.cost, current.priority)
