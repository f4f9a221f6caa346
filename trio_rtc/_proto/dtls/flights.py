"""Fragmentation and retransmission of our handshake messages (RFC 9147 5.8).

A flight is the group of messages that one side sends before it waits for the other. Each message is
fragmented as it is added, so that the flight fills as few datagrams as it can. The fragments are
kept unencrypted and sealed anew for every transmission, since a record number is never reused.
"""

import math
from collections.abc import Iterable
from typing import TypeAlias

import attrs

from ..._model.limits import MAX_DATAGRAM_SIZE
from .messages import FRAGMENT_HEADER_SIZE, HandshakeMessage
from .record12 import PlainWriter
from .records import Outbound, Writer
from .wire import CHANGE_CIPHER_SPEC, HANDSHAKE, Alert, AlertError

RecordNumber: TypeAlias = tuple[int, int]  # Epoch and sequence number.

# RFC 9147 5.8.2: 1.5 round trips, or 400 ms for DTLS-SRTP when nothing is known of the path.
ROUND_TRIPS_PER_TIMEOUT = 1.5
DEFAULT_TIMEOUT = 0.4
# On a short path the peer's signing and scheduling take longer than the round trip does.
MIN_TIMEOUT = 0.05
# A longer round trip was measured across a stall at one end, and would leave no time to try again.
MAX_TIMEOUT = 3.0
# A copy of the flight that ends the peer's 1.2 handshake may arrive after it has done so, and not
# every peer copes with that. So this flight leaves time for the peer's public-key work and pauses.
MIN_FINAL_TIMEOUT = 0.2
# The RFC lets the timeout double up to 60 s, by which time a caller would have hung up. One flight
# a second is no burden on a path whose peer has consented to receive media.
MAX_BACKOFF = 1.0

# A fragment is begun in a new datagram if less than this would fit.
_MIN_FRAGMENT_SIZE = 64
_MAX_REMEMBERED_RECORDS = 256
_MAX_MESSAGE_SEQUENCE = 0xFFFF


@attrs.define(eq=False)
class _Piece:
    """The content of one record. Every time it is sent, it gets a new record number."""

    epoch: int
    writer: PlainWriter | Writer
    content_type: int
    content: bytes


class Flights:
    """Builds our next flight, and retransmits the unacknowledged records of the last one.

    ``timeout`` is the initial retransmission timeout, and ``deadline`` is when the timer expires.
    """

    __slots__ = (
        "_backoff",
        "_next",
        "_outbound",
        "_quiet_until",
        "_room",
        "_sent",
        "_sent_at",
        "_sequence",
        "_unacknowledged",
        "deadline",
        "timeout",
    )

    def __init__(self, outbound: Outbound) -> None:
        self._outbound = outbound
        self._sequence = 0
        self._next: list[_Piece] = []
        self._room = MAX_DATAGRAM_SIZE
        self._unacknowledged: list[_Piece] = []
        # ACKs name record numbers, so this maps each transmission back to what it carried.
        self._sent: dict[RecordNumber, _Piece] = {}
        self._sent_at = -math.inf
        self._quiet_until = -math.inf
        self._backoff = self.timeout = DEFAULT_TIMEOUT
        self.deadline = math.inf

    @property
    def ready(self) -> bool:
        """Whether a new flight waits for `launch`."""
        return bool(self._next)

    @property
    def outstanding(self) -> bool:
        return bool(self._unacknowledged)

    def set_round_trip_time(self, round_trip_time: float | None, now: float) -> None:
        if round_trip_time is not None:
            timeout = ROUND_TRIPS_PER_TIMEOUT * round_trip_time
            self.timeout = min(max(MIN_TIMEOUT, timeout), MAX_TIMEOUT)
        self._backoff = self.timeout
        if self.deadline != math.inf:
            self.deadline = now + self.timeout

    def add(self, kind: int, body: bytes) -> HandshakeMessage:
        """Add a message to the next flight, under the keys that are current now."""
        if self._sequence > _MAX_MESSAGE_SEQUENCE:
            raise AlertError(Alert.INTERNAL_ERROR, "the handshake message numbers are used up")
        message = HandshakeMessage(kind, self._sequence, body)
        self._sequence += 1
        overhead = self._outbound.writer.overhead + FRAGMENT_HEADER_SIZE
        start = 0
        while True:
            if self._room < overhead + min(len(body) - start, _MIN_FRAGMENT_SIZE):
                self._room = MAX_DATAGRAM_SIZE
            end = start + self._room - overhead
            self.add_record(HANDSHAKE, message.fragment(start, end))
            if end >= len(body):
                return message
            start = end

    def add_change_cipher_spec(self) -> None:
        self.add_record(CHANGE_CIPHER_SPEC, b"\x01")

    def add_record(self, content_type: int, content: bytes) -> None:
        writer = self._outbound.writer
        self._next.append(_Piece(self._outbound.epoch, writer, content_type, content))
        size = writer.overhead + len(content)
        self._room = (self._room if size <= self._room else MAX_DATAGRAM_SIZE) - size

    def launch(self, now: float, *, at_least: float = 0.0) -> list[bytes]:
        """Send the flight that has been built, in place of the last one.

        It is not repeated for ``at_least`` so long. If that is infinite, it has no timer and is
        resent whenever the peer seems to lack it.
        """
        self.settle()
        self._unacknowledged, self._next = self._next, []
        self._room = MAX_DATAGRAM_SIZE
        self._backoff = max(self.timeout, at_least)
        self.deadline = now + self._backoff
        self._quiet_until = now + at_least if at_least < math.inf else now
        return self.seal(now)

    def settle(self) -> None:
        """Stop retransmitting the last flight, because it has arrived or no longer matters."""
        self._unacknowledged = []
        self._sent = {}
        self.deadline = math.inf

    def clear(self) -> None:
        self.settle()
        self._next = []

    def acknowledge(self, numbers: Iterable[RecordNumber]) -> bool:
        """Forget the records that an ACK names. Return True if any was still unacknowledged."""
        arrived = {self._sent.get(number) for number in numbers}
        before = len(self._unacknowledged)
        self._unacknowledged = [piece for piece in self._unacknowledged if piece not in arrived]
        if not self._unacknowledged:
            self.settle()
        return len(self._unacknowledged) < before

    def handle_timeout(self, now: float) -> list[bytes]:
        self._backoff = min(2 * self._backoff, max(MAX_BACKOFF, 2 * self.timeout))
        return self.seal(now)

    def seal_if_rested(self, now: float) -> list[bytes]:
        """Retransmit, unless the flight was sent less than half a timeout ago.

        This is for when the peer seems to lack the flight. The limit keeps a stream of duplicates
        from making us send at any rate that the peer likes.
        """
        rested = now >= max(self._sent_at + self.timeout / 2, self._quiet_until)
        return self.seal(now) if rested else []

    def seal(self, now: float) -> list[bytes]:
        datagrams: list[bytes] = []
        for piece in self._unacknowledged:
            self._sent[piece.epoch, piece.writer.sequence] = piece
            if len(self._sent) > _MAX_REMEMBERED_RECORDS:
                del self._sent[next(iter(self._sent))]
            record = piece.writer.seal(piece.content_type, piece.content)
            if datagrams and len(datagrams[-1]) + len(record) <= MAX_DATAGRAM_SIZE:
                datagrams[-1] += record
            else:
                datagrams.append(record)
        self._sent_at = now
        if self.deadline != math.inf:
            self.deadline = now + self._backoff
        return datagrams
