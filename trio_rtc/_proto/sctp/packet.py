"""The common header, its checksum, and the framing of chunks and parameters (RFC 9260 3)."""

import struct
from collections.abc import Callable, Iterator
from typing import Final

import google_crc32c

# Chunk types: RFC 9260 3.2, RFC 6525 3.1 and RFC 3758 3.2.
DATA: Final = 0
INIT: Final = 1
INIT_ACK: Final = 2
SACK: Final = 3
HEARTBEAT: Final = 4
HEARTBEAT_ACK: Final = 5
ABORT: Final = 6
SHUTDOWN: Final = 7
SHUTDOWN_ACK: Final = 8
ERROR: Final = 9
COOKIE_ECHO: Final = 10
COOKIE_ACK: Final = 11
SHUTDOWN_COMPLETE: Final = 14
RE_CONFIG: Final = 130
FORWARD_TSN: Final = 192
CHUNK_TYPES: Final = frozenset(
    {*range(DATA, COOKIE_ACK + 1), SHUTDOWN_COMPLETE, RE_CONFIG, FORWARD_TSN}
)

# Flags of DATA (RFC 9260 3.3.1).
END: Final = 1
BEGIN: Final = 2
WHOLE: Final = BEGIN | END
UNORDERED: Final = 4
IMMEDIATE: Final = 8

# The T flag of ABORT and SHUTDOWN COMPLETE: the packet bears its sender's own tag.
REFLECTED: Final = 1

HEADER_SIZE: Final = 12
CHUNK_HEADER: Final = struct.Struct("!BBH")  # type, flags, length
DATA_HEADER: Final = struct.Struct("!BBHIHHI")  # the same, then TSN, stream, SSN, PPID
DATA_HEADER_SIZE: Final = DATA_HEADER.size
PADDING: Final = (b"", b"\0\0\0", b"\0\0", b"\0")  # by length modulo 4
TSN_MASK: Final = 0xFFFFFFFF
SSN_MASK: Final = 0xFFFF

_ADDRESS: Final = struct.Struct("!HHI")  # source port, destination port, verification tag
_PARAMETER_HEADER: Final = struct.Struct("!HH")
_NO_CHECKSUM: Final = bytes(4)
_pack_checksum: Final = struct.Struct("<I").pack
_extend_crc: Final[Callable[[int, bytes], int]] = google_crc32c.extend


class SctpParseError(ValueError):
    """The bytes are not the chunk or parameter that they claim to be."""


class CommonHeader:
    """One direction's ports and tag. They never change, so their share of the CRC is kept."""

    __slots__ = ("_address", "_crc", "unchecked")

    def __init__(self, source_port: int, destination_port: int, tag: int) -> None:
        self._address = _ADDRESS.pack(source_port, destination_port, tag)
        self.unchecked = self._address + _NO_CHECKSUM  # the header as RFC 9653 sends it
        self._crc = _extend_crc(0, self.unchecked)

    def seal(self, chunks: bytes) -> bytes:
        """A packet with a checksum."""
        return self._address + _pack_checksum(_extend_crc(self._crc, chunks)) + chunks

    def matches(self, packet: bytes) -> bool:
        """Whether the packet has these ports and this tag, and a right checksum or none."""
        checksum = _pack_checksum(_extend_crc(self._crc, packet[HEADER_SIZE:]))
        return packet.startswith((self._address + checksum, self.unchecked))


def chunk(kind: int, value: bytes = b"", flags: int = 0) -> bytes:
    """A chunk with its padding."""
    length = CHUNK_HEADER.size + len(value)
    return CHUNK_HEADER.pack(kind, flags, length) + value + PADDING[length & 3]


def parse_chunk(packet: bytes, offset: int) -> tuple[int, bytes, int]:
    """The type and value of the chunk at ``offset``, and the offset of the next."""
    if offset + CHUNK_HEADER.size > len(packet):
        raise SctpParseError("a chunk header is cut short")
    kind, _, length = CHUNK_HEADER.unpack_from(packet, offset)
    end = offset + length
    if length < CHUNK_HEADER.size or end > len(packet):
        raise SctpParseError(f"chunk {kind} has the impossible length {length}")
    return kind, packet[offset + CHUNK_HEADER.size : end], (end + 3) & ~3


def bundle(chunks: list[bytes], room: int) -> list[bytes]:
    """The chunks in order, joined into packets of at most ``room`` bytes without their header."""
    packets: list[bytes] = []
    for data in filter(None, chunks):
        if packets and len(packets[-1]) + len(data) <= room:
            packets[-1] += data
        else:
            packets.append(data)
    return packets


def check_other_header(packet: bytes, local_tag: int, peer_tag: int | None) -> None:
    """For a packet without the usual header. Only three chunks may lack our tag (RFC 9260 8.5.1).

    Any ports will do, as they do for Chromium: DTLS carries one association, which its tags name.
    """
    kind, _, end = parse_chunk(packet, HEADER_SIZE)
    source_port, destination_port, tag = _ADDRESS.unpack_from(packet)
    allowed: tuple[int | None, ...] = (local_tag,)
    if end >= len(packet) and kind == INIT:
        allowed = (local_tag, 0)
    elif kind in (ABORT, SHUTDOWN_COMPLETE) and packet[HEADER_SIZE + 1] & REFLECTED:
        allowed = (local_tag, peer_tag)
    if tag not in allowed or not CommonHeader(source_port, destination_port, tag).matches(packet):
        raise SctpParseError("wrong tag or checksum")


def serialize_parameters(*parameters: tuple[int, bytes]) -> bytes:
    """Parameters or error causes. The last one's padding is the chunk's to add."""
    data = b""
    for kind, value in parameters:
        data += PADDING[len(data) & 3]
        data += _PARAMETER_HEADER.pack(kind, _PARAMETER_HEADER.size + len(value)) + value
    return data


def parse_parameters(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The type and value of each parameter or error cause."""
    offset = 0
    while offset + _PARAMETER_HEADER.size <= len(data):
        kind, length = _PARAMETER_HEADER.unpack_from(data, offset)
        end = offset + length
        if length < _PARAMETER_HEADER.size or end > len(data):
            raise SctpParseError(f"parameter {kind} has the impossible length {length}")
        yield kind, data[offset + _PARAMETER_HEADER.size : end]
        offset = (end + 3) & ~3
