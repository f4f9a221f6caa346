"""DTLS 1.3's ACK records: their format, and when one is due (RFC 9147 7)."""

import math
import struct
from collections.abc import Iterable
from typing import TypeAlias

from .wire import Parser, vector

RecordNumber: TypeAlias = tuple[int, int]  # Epoch and sequence number.

# The newest records are the ones named, so that an ACK is one datagram.
MAX_ACKED_RECORDS = 32

_RECORD_NUMBER = struct.Struct("!QQ")


def parse_ack(content: bytes) -> list[RecordNumber]:
    with Parser(content, "ACK") as parser:
        numbers = parser.vector(2)
        if len(numbers) % _RECORD_NUMBER.size:
            raise parser.malformed()
        return list(_RECORD_NUMBER.iter_unpack(numbers))


def serialize_ack(numbers: Iterable[RecordNumber]) -> bytes:
    return vector(2, b"".join([_RECORD_NUMBER.pack(*number) for number in numbers]))


class PendingAck:
    """The records of the peer's current flight that we have kept."""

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
        """Our next flight acknowledges the peer's by itself."""
        self._numbers.clear()
        self.deadline = math.inf

    def take(self) -> bytes:
        self.deadline = math.inf
        return serialize_ack(sorted(self._numbers))
