"""The consent checks of a connection in which nothing else is going on, at a fraction of the cost.

These are all that an idle connection does, and each differs from the one before only in its
transaction ID. Such a message needs no parsing: it is authentic if it is exactly what we get by
signing the earlier one with the new ID. It can change nothing but a few times, so the agent's state
need not be worked out again. Any other message, or a late one, goes the general way.
"""

import math
from hmac import compare_digest

from ..stun import Address, restamp
from .consent import LONGEST_INTERVAL
from .generation import Generation
from .pair import Base, Pair


class Routine:
    """It stands in for the agent's `receive` and `advance` until any other call is made to that."""

    __slots__ = ("_generation", "_pair", "_until", "consent")

    def __init__(self, generation: Generation, pair: Pair) -> None:
        self.consent = generation.consent
        self._generation = generation
        self._pair = pair
        self._until = pair.last_answer + LONGEST_INTERVAL  # when an answer is overdue

    def receive(self, base: Base, source: Address, datagram: bytes, now: float) -> bool:
        """Returns whether it has dealt with the STUN message, which is then authentic."""
        pair = self._pair
        if now > self._until or base is not pair.base or source != pair.address:
            return False
        if datagram[0]:
            return self._receive_response(pair, datagram, now)
        return self._receive_request(pair, datagram, now)

    def _receive_request(self, pair: Pair, datagram: bytes, now: float) -> bool:
        identity, transaction_id = self._generation.identity, datagram[8:20]
        key = identity.local_key
        if not pair.peer_request or pair.last_response is None:
            return False
        if not compare_digest(datagram, restamp(pair.peer_request, transaction_id, key)):
            return False
        pair.last_request = now
        pair.last_response = restamp(pair.last_response, transaction_id, key, pair.address)
        self._generation.output.datagrams.append((pair.base, pair.address, pair.last_response))
        if identity.lite:
            self._renew(pair, now)
        return True

    def _receive_response(self, pair: Pair, datagram: bytes, now: float) -> bool:
        generation, transaction_id = self._generation, datagram[8:20]
        check = generation.checks.sent.get(transaction_id)
        if check is None or check.pair is not pair or not pair.peer_response:
            return False
        key, mapped = generation.identity.remote_key, (pair.local.address, pair.local.port)
        if not compare_digest(datagram, restamp(pair.peer_response, transaction_id, key, mapped)):
            return False
        del generation.checks.sent[transaction_id]
        pair.round_trip_time = now - check.time
        self._renew(pair, now)
        self.consent.rest(pair)
        return True

    def _renew(self, pair: Pair, now: float) -> None:
        pair.last_answer, self._until = now, now + LONGEST_INTERVAL
        self.consent.renew(pair)

    def handle_timeout(self, now: float) -> bool:
        """Send the check that is due. Returns False if there may be more to do."""
        if not self.consent.next_check <= now <= self._until:
            return False
        self._generation.ask_consent(self._pair, now)
        return True

    @property
    def deadline(self) -> float:
        return min(self.consent.next_check, self.consent.next_search)


def find_routine(generations: list[Generation]) -> Routine | None:
    """A routine, if only consent is left to look after. Call it after `Agent.advance`."""
    if len(generations) != 1 or not (generation := generations[0]).is_connected:
        return None
    nomination, consent = generation.nomination, generation.consent
    pair = nomination.selected
    if pair is None or pair.state != "succeeded" or pair.answer_by != math.inf:
        return None
    if generation.identity.controlling and not (nomination.nominating and pair.nominated):
        return None
    if generation.checks.deadline != math.inf or consent.hearing or consent.ignored:
        return None
    return Routine(generation, pair)
