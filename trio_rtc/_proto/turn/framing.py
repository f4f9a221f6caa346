"""ChannelData messages, and finding message boundaries in a stream (RFC 8656 12.4 and 12.5)."""

import struct

from ..stun import HEADER_SIZE, StunError

CHANNEL_NUMBERS = range(0x4000, 0x5000)

_HEADER = struct.Struct("!HH")
_PADDING = (b"", b"\0\0\0", b"\0\0", b"\0")
_STUN_TYPES = 0x4000  # the first two bits are 00 for STUN and 01 for ChannelData
_CHANNEL_TYPES = 0x8000


def pack_channel_data(number: int, datagrams: list[bytes], *, padded: bool) -> list[bytes]:
    pack = _HEADER.pack
    if padded:
        return [pack(number, len(data)) + data + _PADDING[len(data) & 3] for data in datagrams]
    return [pack(number, len(data)) + data for data in datagrams]


def unpack_channel_data(message: bytes) -> tuple[int, bytes]:
    if len(message) < _HEADER.size:
        raise StunError("shorter than a ChannelData header")
    number, size = _HEADER.unpack_from(message)
    if size > len(message) - _HEADER.size:
        raise StunError("ChannelData is cut short")
    return number, message[4 : 4 + size]


class StreamSplitter:
    """Cuts TCP's bytes into messages. It holds less than one message, so about 64 KiB at most."""

    __slots__ = ("_needed", "_partial")

    def __init__(self) -> None:
        self._partial = bytearray()
        self._needed = _HEADER.size

    def feed(self, data: bytes) -> list[bytes]:
        """Return the messages that ``data`` completes.

        Raises StunError if the stream is not TURN. The splitter can't be used after that.
        """
        if self._partial:
            self._partial += data
            if len(self._partial) < self._needed:
                return []
            data = bytes(self._partial)
        messages = []
        start, size = 0, _HEADER.size
        while len(data) - start >= _HEADER.size:
            kind, length = _HEADER.unpack_from(data, start)
            if kind >= _CHANNEL_TYPES:
                raise StunError("neither STUN nor ChannelData")
            # In a stream, ChannelData is padded to a multiple of four bytes.
            size = HEADER_SIZE + length if kind < _STUN_TYPES else (length + 7) & ~3
            if start + size > len(data):
                break
            messages.append(data[start : start + size])
            start, size = start + size, _HEADER.size
        self._partial, self._needed = bytearray(data[start:]), size
        return messages
