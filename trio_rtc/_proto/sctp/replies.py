"""The answers to a peer's HEARTBEAT, and to what we can't use (RFC 9260 3.2, 6.5 and 8.3)."""

from collections.abc import Sequence
from typing import Final

from .chunks import INVALID_STREAM, UNRECOGNIZED_CHUNK, UNRECOGNIZED_PARAMETERS
from .packet import (
    ERROR,
    HEARTBEAT_ACK,
    PADDING,
    SctpParseError,
    chunk,
    serialize_parameters,
)

_MAX_REPLIES: Final = 16  # waiting to be sent
_ERROR_HEADERS_SIZE: Final = 8  # of the chunk and of its cause
# The top bits of an unknown chunk's type.
_SKIP_UNKNOWN: Final = 0x80
_REPORT_UNKNOWN: Final = 0x40


class Replies:
    """Each chunk in ``waiting`` must go in a packet of its own.

    Pion drops the whole of a packet that has an error cause which it doesn't know.
    """

    def __init__(self, packet_room: int) -> None:
        self.waiting: list[bytes] = []
        self._room = packet_room

    def on_heartbeat(self, value: bytes) -> None:
        self._add(chunk(HEARTBEAT_ACK, value))

    def on_unknown_chunk(self, whole: bytes) -> None:
        """Raises `SctpParseError` if the chunk's type says to drop the rest of its packet."""
        if whole[0] & _REPORT_UNKNOWN:
            self._report(UNRECOGNIZED_CHUNK, whole[: self._room - _ERROR_HEADERS_SIZE])
        if not whole[0] & _SKIP_UNKNOWN:
            raise SctpParseError(f"unknown chunk {whole[0]}")

    def on_unknown_parameters(self, parameters: Sequence[bytes]) -> None:
        if parameters:
            padded = (each + PADDING[len(each) & 3] for each in parameters)
            self._report(UNRECOGNIZED_PARAMETERS, b"".join(padded))

    def on_invalid_stream(self, stream_id: int) -> None:
        self._report(INVALID_STREAM, stream_id.to_bytes(2) + bytes(2))

    def _report(self, cause: int, detail: bytes) -> None:
        self._add(chunk(ERROR, serialize_parameters((cause, detail))))

    def _add(self, reply: bytes) -> None:
        if len(self.waiting) < _MAX_REPLIES and len(reply) <= self._room:
            self.waiting.append(reply)
