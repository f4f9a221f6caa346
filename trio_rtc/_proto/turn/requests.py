"""Requests to one TURN server: retransmission, challenges and stale nonces (RFC 8489 9.2.5)."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from ..stun import (
    Address,
    Attribute,
    ErrorCode,
    LongTermCredentials,
    Message,
    MessageClass,
    Method,
    StunError,
    Transaction,
    new_transaction_id,
    pack_xor_address,
)

_MAX_CHALLENGES = 3  # for one request, so that a broken server can't keep us looping
_MAX_PHRASE_LENGTH = 80


@attrs.frozen
class Answer:
    """The outcome of a request. ``message`` is None if the request timed out."""

    message: Message | None
    code: int | None = None  # of an error response
    phrase: str = ""

    @property
    def succeeded(self) -> bool:
        return self.message is not None and self.code is None

    def describe(self) -> str:
        return "no answer" if self.message is None else f"error {self.code} {self.phrase!r}"


OnAnswer: TypeAlias = Callable[[Answer, float], None]


@attrs.frozen
class TurnRequest:
    method: Method
    on_answer: OnAnswer
    attributes: Sequence[tuple[int, bytes]] = ()
    # XOR-PEER-ADDRESS is kept out of the attributes, since its encoding depends on the transaction
    # ID.
    peer: Address | None = None


@attrs.frozen
class _Pending:
    request: TurnRequest
    transaction: Transaction
    signed: bool
    challenges: int


class Requester:
    """Sends requests to one server, and calls each one's ``on_answer`` with the outcome.

    When the server asks for credentials or a fresh nonce, the request is signed and sent again as a
    new transaction, without the caller being told.
    """

    def __init__(self, credentials: LongTermCredentials, *, reliable: bool) -> None:
        self.outgoing: list[bytes] = []
        self.credentials = credentials
        self._reliable = reliable
        self._pending: dict[bytes, _Pending] = {}

    @property
    def deadline(self) -> float:
        deadlines = (pending.transaction.deadline for pending in self._pending.values())
        return min(deadlines, default=math.inf)

    def send(self, request: TurnRequest, now: float, challenges: int = 0) -> None:
        transaction_id = new_transaction_id()
        attributes = list(request.attributes)
        if request.peer is not None:
            peer = pack_xor_address(request.peer, transaction_id)
            attributes.append((Attribute.XOR_PEER_ADDRESS, peer))
        message = Message(request.method, MessageClass.REQUEST, transaction_id, attributes)
        data = self.credentials.sign(message)
        transaction = Transaction(data, now, reliable=self._reliable)
        signed = self.credentials.key is not None
        self._pending[transaction_id] = _Pending(request, transaction, signed, challenges)
        self.outgoing.append(data)

    def abandon_all(self) -> None:
        self._pending.clear()

    def receive(self, response: Message, now: float) -> None:
        """Raises StunError for a response that is to be dropped."""
        pending = self._pending.get(response.transaction_id)
        is_response = response.message_class in (MessageClass.SUCCESS, MessageClass.ERROR)
        if pending is None or not is_response or response.method != pending.request.method:
            raise StunError("a response to no request")
        answer = self._read(response, pending)
        del self._pending[response.transaction_id]
        if self._meets_challenge(response, answer.code, pending):
            self.send(pending.request, now, pending.challenges + 1)
        else:
            pending.request.on_answer(answer, now)

    def _read(self, response: Message, pending: _Pending) -> Answer:
        if response.message_class is MessageClass.SUCCESS:
            if pending.signed and not self.credentials.verify(response):
                raise StunError("a response that the server did not sign")
            return Answer(response)
        # An error is accepted without MESSAGE-INTEGRITY, because servers leave many errors
        # unsigned. Only an attacker on the path knows the transaction ID, and could as easily drop
        # our packets.
        error = response.get_error()
        if error is None:
            raise StunError("an error response without a code")
        return Answer(response, error[0], error[1][:_MAX_PHRASE_LENGTH])

    def _meets_challenge(self, response: Message, code: int | None, pending: _Pending) -> bool:
        if code == ErrorCode.UNAUTHENTICATED:
            # Some servers say 401 for a stale nonce, but to a signed Allocate it is a refusal.
            if pending.signed and response.method == Method.ALLOCATE:
                return False
        elif code != ErrorCode.STALE_NONCE:
            return False
        return pending.challenges < _MAX_CHALLENGES and self.credentials.accept_challenge(response)

    def handle_timeout(self, now: float) -> None:
        for transaction_id, pending in list(self._pending.items()):
            if pending.transaction.deadline <= now and transaction_id in self._pending:
                if data := pending.transaction.retransmit(now):
                    self.outgoing.append(data)
                elif data is None:
                    del self._pending[transaction_id]
                    pending.request.on_answer(Answer(None), now)
