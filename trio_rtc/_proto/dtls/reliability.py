"""Reliable delivery of handshake messages despite loss and reordering (RFC 9147 5.8 and 7).

`Flights` retransmits our messages and `Reassembler` puts the peer's in order. This module ties the
two together, and it reads, writes and schedules the ACKs of DTLS 1.3. It does not look at what the
messages say.
"""

import math
import struct
from collections.abc import Iterable

from .flights import Flights, RecordNumber
from .messages import Fragment
from .reassembly import Reassembler
from .record13 import HANDSHAKE_EPOCH, Writer13
from .records import Outbound, Record
from .wire import ACK, Alert, AlertError, Parser, vector

# An ACK lists at most this many records, the newest ones, so that it fits in one datagram.
MAX_ACKED_RECORDS = 32

_RECORD_NUMBER = struct.Struct("!QQ")

# RFC 9147 7.1: how much of the retransmission timeout to wait for the rest of a flight.
_ACK_DELAY = 0.25


def parse_ack(content: bytes) -> list[RecordNumber]:
    with Parser(content, "ACK") as parser:
        numbers = parser.vector(2)
        if len(numbers) % _RECORD_NUMBER.size:
            raise parser.malformed()
        return list(_RECORD_NUMBER.iter_unpack(numbers))


def serialize_ack(numbers: Iterable[RecordNumber]) -> bytes:
    return vector(2, b"".join([_RECORD_NUMBER.pack(*number) for number in numbers]))


class PendingAck:
    """The next ACK: which records of the peer's current flight we have, and when to say so."""

    __slots__ = ("_numbers", "deadline")

    def __init__(self) -> None:
        self._numbers: list[RecordNumber] = []
        self.deadline = math.inf

    def note(self, number: RecordNumber, due: float) -> None:
        if number not in self._numbers:
            self._numbers.append(number)
            del self._numbers[:-MAX_ACKED_RECORDS]
        self.deadline = min(self.deadline, due)

    def clear(self) -> None:
        """Cancel the ACK, as when our next flight acknowledges the peer's implicitly."""
        self._numbers.clear()
        self.deadline = math.inf

    def take(self) -> bytes:
        self.deadline = math.inf
        return serialize_ack(sorted(self._numbers))


class ReliabilityLayer:
    """Decides when to acknowledge the peer's flight and when to retransmit ours.

    Receiving only notes what is due, and `poll_output` then sends it. So a batch of datagrams
    causes at most one ACK and one retransmission.
    """

    __slots__ = (
        "_answered",
        "_outbound",
        "_pending_ack",
        "_resend_now",
        "_resend_soon",
        "flights",
        "reassembler",
    )

    def __init__(self, outbound: Outbound) -> None:
        self._outbound = outbound
        self.flights = Flights(outbound)
        self.reassembler = Reassembler()
        self._pending_ack = PendingAck()
        self._answered = 0  # Our last flight answers the peer's messages below this number.
        self._resend_now = self._resend_soon = False

    @property
    def deadline(self) -> float:
        return min(self.flights.deadline, self._pending_ack.deadline)

    def receive_fragment(self, fragment: Fragment, epoch: int) -> bool:
        """Pass a fragment to the reassembler. Return True if it was kept or is a duplicate."""
        if fragment.sequence < self.reassembler.next_sequence:
            # The peer repeats the flight that we answered, so our answer has not reached it.
            self._resend_soon |= fragment.sequence == self._answered - 1
            return True
        if epoch == self.reassembler.epoch:
            return self.reassembler.add(fragment)
        if epoch:
            raise AlertError(
                Alert.UNEXPECTED_MESSAGE, "the peer sent a handshake message under outdated keys"
            )
        return False

    def owe_ack(self, record: Record, now: float, *, at_once: bool) -> None:
        due = now if at_once else now + _ACK_DELAY * self.flights.timeout
        self._pending_ack.note((record.epoch, record.sequence), due)

    def is_answered(self, fragment: Fragment) -> bool:
        return fragment.sequence < self._answered

    def receive_ack(self, record: Record) -> None:
        numbers = parse_ack(record.content)
        # An ACK may acknowledge only records of its own epoch or an earlier one. Otherwise a forged
        # plaintext ACK could stop the retransmission of protected records. The rule applies only to
        # the handshake's epochs, because a peer may acknowledge our KeyUpdate under its older keys.
        if record.epoch <= HANDSHAKE_EPOCH:
            numbers = [number for number in numbers if number[0] <= record.epoch]
        # An ACK of new records means that the rest were probably lost, so they are resent at once.
        # An empty ACK also asks for a retransmission, but shows no progress, so it is rate-limited.
        self._resend_now |= self.flights.acknowledge(numbers)
        self._resend_soon |= not numbers

    def launch(self, now: float, *, at_least: float = 0.0) -> list[bytes]:
        """Send our next flight, which answers every message that has been received so far."""
        self._answered = self.reassembler.next_sequence
        self._pending_ack.clear()
        self._resend_now = self._resend_soon = False
        return self.flights.launch(now, at_least=at_least)

    def poll_output(self, now: float, *, timers: bool) -> list[bytes]:
        """Return the datagrams that are due: an ACK, a retransmission, or both.

        The retransmission timer is ignored unless ``timers`` is true.
        """
        datagrams = []
        if self._pending_ack.deadline <= now:
            ack = self._pending_ack.take()
            # 1.2 has no ACK, and before the keys exist there is at most a hello to acknowledge.
            if isinstance(self._outbound.writer, Writer13):
                datagrams.append(self._outbound.writer.seal(ACK, ack))
        if timers and self.flights.deadline <= now:
            datagrams += self.flights.handle_timeout(now)
        elif self._resend_now:
            datagrams += self.flights.seal(now)
        elif self._resend_soon:
            datagrams += self.flights.seal_if_rested(now)
        self._resend_now = self._resend_soon = False
        return datagrams

    def clear(self) -> None:
        self.flights.clear()
        self.reassembler.clear()
        self._pending_ack.clear()
