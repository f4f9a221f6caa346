"""Connectivity checks in both directions (RFC 8445 7.2 and 7.3, RFC 8489 9.1.3).

`Checks` sends ours: ordinary checks are paced, and triggered checks go at once. Each transmission
is a STUN transaction of its own, so each response gives an exact round-trip time. The functions
judge and answer the peer's checks.
"""

import math

import attrs

from ..stun import (
    Address,
    Attribute,
    ErrorCode,
    Message,
    MessageClass,
    Method,
    new_transaction_id,
    pack_error,
    pack_uint32,
    pack_xor_address,
    restamp,
)
from .consent import CONSENT_TIME
from .identity import Identity
from .local import check_priority
from .pair import Output, Pair

_MAX_UNKNOWN_LISTED = 16
LIBWEBRTC = b"libwebrtc"

PACING = 0.02  # Ta (RFC 8445 14.2). Repeats are paced too; triggered checks are not.
# Retransmissions start as quickly as a browser's do. 17 go within 6 s, which outlasts heavy loss.
_FIRST_REPEAT = 0.1
_BACKOFF = 1.15
_SLOWEST_REPEAT = 2.5
_TCP_REPEAT = 1.0
CHECK_TIMEOUT = 35.0
# The tries that a pair gets once a path that costs no more is working.
_TRIES_ONCE_CONNECTED = 3
# The least time between triggered checks on a pair. Without it, two agents that lose each other's
# responses would trigger each other as fast as the network can carry the checks.
_TRIGGER_GAP = 0.05
MAX_TRANSACTIONS = 256  # five seconds' worth; an answer to an older one is ignored


def refusal(identity: Identity, request: Message) -> ErrorCode | None:
    """Why a check that names our ufrag can't be accepted. It may change our role instead."""
    if not request.has_integrity:
        return ErrorCode.BAD_REQUEST
    if not request.verify(identity.local_key):
        return ErrorCode.UNAUTHENTICATED
    if request.unknown_attributes():
        return ErrorCode.UNKNOWN_ATTRIBUTE
    # PRIORITY only ranks a new pair, so a check may lack it, as FFmpeg 8.0's do.
    if (priority := request.get(Attribute.PRIORITY)) is not None and len(priority) != 4:
        return ErrorCode.BAD_REQUEST
    if not identity.settle_conflict(request):
        return ErrorCode.ROLE_CONFLICT
    return None


def software_of(message: Message) -> bytes | None:
    """The sender's SOFTWARE.

    libwebrtc sends none. But its checks have an attribute of its own, and its answers echo another.
    """
    is_check = message.message_class == MessageClass.REQUEST
    mark = Attribute.GOOG_NETWORK_INFO if is_check else Attribute.RETRANSMIT_COUNT
    return message.get(Attribute.SOFTWARE) or (None if message.get(mark) is None else LIBWEBRTC)


def error_response(identity: Identity, request: Message, code: ErrorCode) -> bytes:
    attributes = [(Attribute.ERROR_CODE, pack_error(code))]
    if code == ErrorCode.UNKNOWN_ATTRIBUTE:
        unknown = request.unknown_attributes()[:_MAX_UNKNOWN_LISTED]
        listed = b"".join(kind.to_bytes(2) for kind in unknown)
        attributes.append((Attribute.UNKNOWN_ATTRIBUTES, listed))
    response = Message(Method.BINDING, MessageClass.ERROR, request.transaction_id, attributes)
    # A stranger must not get anything signed with our password.
    return response.serialize(identity.local_key if request.verify(identity.local_key) else None)


def success_response(identity: Identity, request: Message, source: Address) -> bytes:
    mapped = Attribute.XOR_MAPPED_ADDRESS, pack_xor_address(source, request.transaction_id)
    attributes = mapped, *identity.software
    response = Message(Method.BINDING, MessageClass.SUCCESS, request.transaction_id, attributes)
    return response.serialize(identity.local_key)


@attrs.frozen
class SentCheck:
    pair: Pair
    time: float
    controlling: bool
    nominating: bool


class Checks:
    __slots__ = (
        "_identity",
        "_last_content",
        "_last_datagram",
        "_next_slot",
        "_output",
        "deadline",
        "pending",
        "sent",
    )

    def __init__(self, identity: Identity, output: Output) -> None:
        self._identity = identity
        self._output = output
        self._next_slot = -math.inf
        self._last_content: tuple[Pair, bool, tuple[int, bytes]] | None = None
        self._last_datagram = b""
        self.pending: dict[Pair, None] = {}
        self.sent: dict[bytes, SentCheck] = {}
        self.deadline = math.inf

    def schedule(self, pair: Pair) -> None:
        """Begin a round of checks, when the pair's turn comes."""
        pair.state, pair.sends, pair.due, pair.gives_up = "waiting", 0, -math.inf, math.inf
        self.pending[pair] = None
        self.deadline = min(self.deadline, self._next_slot)

    def send_triggered_check(self, pair: Pair, now: float) -> None:
        """Begin a round at once, because the peer's check came this way (RFC 8445 7.3.1.4)."""
        if now >= pair.last_request + _TRIGGER_GAP or pair not in self.pending:
            self.schedule(pair)
            self._try(pair, now)
            self._update_deadline()

    def finish(self, pair: Pair, *, succeeded: bool) -> None:
        pair.state = "succeeded" if succeeded else "failed"
        if pair in self.pending:
            del self.pending[pair]
            self._update_deadline()

    def forget(self, pair: Pair) -> None:
        # The deadline is left as it is. One needless turn is cheaper than a scan for each pair.
        pair.state = "failed"
        self.pending.pop(pair, None)
        self.sent = {key: check for key, check in self.sent.items() if check.pair is not pair}

    def handle_timeout(self, now: float, working_cost: float) -> None:
        """Send the one check whose turn it is. ``working_cost`` is that of the path in use."""
        due = []
        for pair in [pair for pair in self.pending if pair.due <= now]:
            needless = pair.sends >= _TRIES_ONCE_CONNECTED and pair.cost >= working_cost
            if needless or now >= pair.gives_up:
                pair.state = "failed"
                del self.pending[pair]
            else:
                due.append(pair)
        if due:
            self._next_slot = now + PACING
            self._try(min(due, key=lambda pair: (pair.sends, -pair.priority)), now)
        self._update_deadline()

    def send(self, pair: Pair, now: float, *, nominating: bool = False) -> None:
        identity, transaction_id = self._identity, new_transaction_id()
        content = pair, nominating, identity.role_attribute()
        if content == self._last_content:
            datagram = restamp(self._last_datagram, transaction_id, identity.remote_key)
        else:
            datagram = self._write(pair, transaction_id, nominating=nominating)
            self._last_content, self._last_datagram = content, datagram
        if len(self.sent) >= MAX_TRANSACTIONS:
            del self.sent[next(iter(self.sent))]
        self.sent[transaction_id] = SentCheck(pair, now, identity.controlling, nominating)
        self._output.datagrams.append((pair.base, pair.address, datagram))

    def _write(self, pair: Pair, transaction_id: bytes, *, nominating: bool) -> bytes:
        identity = self._identity
        assert identity.remote_ufrag is not None
        attributes = [
            (Attribute.USERNAME, identity.remote_ufrag + b":" + identity.local_ufrag),
            (Attribute.PRIORITY, pack_uint32(check_priority(pair.base))),
            identity.role_attribute(),
        ]
        if identity.software:  # An owner that names itself wants the peer's name too.
            attributes += *identity.software, (Attribute.RETRANSMIT_COUNT, pack_uint32(0))
        if nominating:
            attributes.append((Attribute.USE_CANDIDATE, b""))
        request = Message(Method.BINDING, MessageClass.REQUEST, transaction_id, attributes)
        return request.serialize(identity.remote_key)

    def excuse(self, seconds: float, now: float) -> None:
        """Leave a stall of our own out of the round-trip times."""
        self.expire(now - CONSENT_TIME)  # An answer may have waited so long that it is no consent.
        for key, check in self.sent.items():
            self.sent[key] = attrs.evolve(check, time=min(check.time + seconds, now))

    def expire(self, before: float) -> None:
        """Free the transactions that were never answered."""
        self.sent = {key: check for key, check in self.sent.items() if check.time >= before}

    def _try(self, pair: Pair, now: float) -> None:
        wait = min(_FIRST_REPEAT * _BACKOFF**pair.sends, _SLOWEST_REPEAT)
        if pair.remote.protocol == "tcp":
            wait = max(wait, _TCP_REPEAT)
        pair.state = "in-progress"
        pair.sends += 1
        pair.due = now + wait
        pair.gives_up = min(pair.gives_up, now + CHECK_TIMEOUT)
        self.send(pair, now)

    def _update_deadline(self) -> None:
        earliest = min((pair.due for pair in self.pending), default=math.inf)
        self.deadline = max(earliest, self._next_slot)
