"""The RTP header (RFC 3550 5.1) and its extensions in both forms (RFC 8285).

This code runs for every packet. So a parsed header is a plain tuple, and `HeaderWriter` prepares
the constant part of a stream's header once and then writes each header with one `struct` call.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import TypeAlias

FIXED_SIZE = 12
MAX_CSRCS = 15
PADDING_FLAG = 0x20
MARKER_FLAG = 0x80
MAX_EXTENSION_SIZE = 255
MAX_PADDING = 255

_VERSION = 0x80
_EXTENSION_FLAG = 0x10
_ONE_BYTE_PROFILE = 0xBEDE
_TWO_BYTE_PROFILE = 0x1000  # its low four bits are the application's
_MAX_ONE_BYTE_ID = 14
_MAX_ONE_BYTE_SIZE = 16

_FIXED = struct.Struct("!BBHII")
_PREAMBLE = struct.Struct("!HH")
_unpack_fixed = _FIXED.unpack_from
_unpack_preamble = _PREAMBLE.unpack_from

# Flags, marker and payload type, sequence number, timestamp, SSRC, and the header's size.
Header: TypeAlias = tuple[int, int, int, int, int, int]


class RtpError(ValueError):
    """The bytes are not an RTP packet."""


def parse_header(data: bytes) -> Header:
    try:
        flags, second, sequence, timestamp, ssrc = _unpack_fixed(data)
        size = FIXED_SIZE + 4 * (flags & MAX_CSRCS)
        if flags & _EXTENSION_FLAG:
            size += 4 + 4 * (data[size + 2] << 8 | data[size + 3])
    except (struct.error, IndexError):
        raise RtpError("the header is cut short") from None
    if flags & 0xC0 != _VERSION or size > len(data):
        raise RtpError("the version or the header's length is wrong")
    return flags, second, sequence, timestamp, ssrc, size


def parse_csrcs(data: bytes) -> tuple[int, ...]:
    """The contributing sources of a header that `parse_header` accepted."""
    return struct.unpack_from(f"!{data[0] & MAX_CSRCS}I", data, FIXED_SIZE)


def parse_extensions(
    data: bytes, header_size: int, ends: dict[int, int] | None = None
) -> dict[int, bytes]:
    """The elements of a header that `parse_header` accepted, as far as they are well formed.

    ``ends`` is filled with the offset at which each of them ends.
    """
    elements: dict[int, bytes] = {}
    at = FIXED_SIZE + 4 * (data[0] & MAX_CSRCS)
    if at == header_size:
        return elements
    profile = data[at] << 8 | data[at + 1]
    at += 4
    if profile == _ONE_BYTE_PROFILE:
        while at < header_size:
            first = data[at]
            at += 1
            if first:
                end = at + (first & 15) + 1
                if end > header_size or not 0x10 <= first < 0xF0:  # ids 0 and 15 end the list
                    break
                elements[first >> 4] = data[at:end]
                if ends is not None:
                    ends[first >> 4] = end
                at = end
    elif profile & 0xFFF0 == _TWO_BYTE_PROFILE:
        while at + 1 < header_size:
            number = data[at]
            at += 1
            if number:
                end = at + 1 + data[at]
                if end > header_size:
                    break
                elements[number] = data[at + 1 : end]
                if ends is not None:
                    ends[number] = end
                at = end
    return elements


def find_run(
    leader: bytes, header_size: int, transport_id: int, others: list[bytes], longest: int
) -> tuple[list[bytes], bool]:
    """The first of the ``others`` whose headers are the ``leader``'s, with its numbers counted on.

    Those are the sequence number and any transport-wide one, and neither may roll over. None of the
    datagrams has padding, CSRCs or over ``longest`` bytes. The flag says if they have both numbers.
    """
    ends: dict[int, int] = {}
    number = parse_extensions(leader, header_size, ends).get(transport_id)
    if leader[0] & (PADDING_FLAG | MAX_CSRCS) or (number is not None and len(number) != 2):
        return [], False
    step, highest = 1 << 8 * (header_size - 4), leader[2] << 8 | leader[3]
    if number is not None:
        step += 1 << 8 * (header_size - ends[transport_id])
        highest = max(highest, number[0] << 8 | number[1])
    header, count = int.from_bytes(leader[:header_size]), 0
    for datagram in others[: 0xFFFF - highest]:
        header += step
        if len(datagram) > longest or int.from_bytes(datagram[:header_size]) != header:
            break
        count += 1
    return others[:count], number is not None


def strip_padding(payload: bytes) -> bytes:
    if not payload or not 0 < payload[-1] <= len(payload):
        raise RtpError("the padding's length is wrong")
    return payload[: -payload[-1]]


def fits_one_byte(number: int, value: bytes) -> bool:
    return number <= _MAX_ONE_BYTE_ID and 0 < len(value) <= _MAX_ONE_BYTE_SIZE


def _block(elements: Mapping[int, bytes]) -> tuple[bytes, int]:
    """An extension block without its trailing padding, and the size of that padding."""
    if all(fits_one_byte(number, value) for number, value in elements.items()):
        profile = _ONE_BYTE_PROFILE
        parts = [bytes([n << 4 | len(value) - 1]) + value for n, value in elements.items()]
    else:
        profile = _TWO_BYTE_PROFILE
        parts = [bytes([n, len(value)]) + value for n, value in elements.items()]
    body = b"".join(parts)
    return _PREAMBLE.pack(profile, (len(body) + 3) // 4) + body, -len(body) % 4


class HeaderWriter:
    """Writes headers that all have the same CSRCs and extensions.

    The exception is the transport-wide sequence number, whose extension id is ``transport_id``.
    That element is put last, so that its value can be packed as a separate field.
    """

    __slots__ = ("_flags", "_pack", "_shared", "numbered", "size")

    def __init__(
        self,
        elements: Mapping[int, bytes],
        transport_id: int | None = None,
        csrcs: Sequence[int] = (),
    ) -> None:
        self._flags = _VERSION | len(csrcs)
        self._shared = struct.pack(f"!{len(csrcs)}I", *csrcs)
        self.numbered = transport_id is not None
        padding = 0
        if transport_id is not None:
            elements = {n: value for n, value in elements.items() if n != transport_id}
            elements[transport_id] = bytes(2)
        if elements:
            block, padding = _block(elements)
            self._flags |= _EXTENSION_FLAG
            self._shared += block[:-2] if self.numbered else block
        number = "H" if self.numbered else ""
        layout = struct.Struct(f"!BBHII{len(self._shared)}s{number}{padding}x")
        self._pack = layout.pack
        self.size = layout.size

    def write(self, second: int, sequence: int, timestamp: int, ssrc: int, number: int) -> bytes:
        """Write one header.

        ``second`` is its second byte, with the marker bit and the payload type. ``number`` is the
        transport-wide sequence number, which is ignored unless the writer is ``numbered``.
        """
        if self.numbered:
            return self._pack(self._flags, second, sequence, timestamp, ssrc, self._shared, number)
        return self._pack(self._flags, second, sequence, timestamp, ssrc, self._shared)

    def write_many(
        self, second: int, sequence: int, timestamp: int, ssrc: int, number: int, count: int
    ) -> list[bytes]:
        """Consecutive headers, of which only the last has any marker. No number may roll over."""
        pack, flags, shared, unmarked = self._pack, self._flags, self._shared, second & ~MARKER_FLAG
        last = count - 1
        if self.numbered:
            headers = [
                pack(flags, unmarked, sequence + n, timestamp, ssrc, shared, number + n)
                for n in range(last)
            ]
        else:
            headers = [
                pack(flags, unmarked, sequence + n, timestamp, ssrc, shared) for n in range(last)
            ]
        headers.append(self.write(second, sequence + last, timestamp, ssrc, number + last))
        return headers


def pad_empty(header: bytes, size: int = 4) -> tuple[bytes, bytes]:
    """The header and payload of a packet that has only ``size`` bytes of padding."""
    return bytes([header[0] | PADDING_FLAG]) + header[1:], size.to_bytes(size)
