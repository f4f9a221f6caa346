"""Opus in Ogg (RFC 7845, on the pages of RFC 3533)."""

import secrets
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from .._model.media import Codec, EncodedFrame
from .._proto.payload import PayloadError
from .._proto.payload.audio import OPUS_CLOCK_RATE, opus_samples
from ._errors import MediaFileError
from ._timeline import OpusSequence, Timeline

OPUS = Codec("audio/opus", OPUS_CLOCK_RATE, channels=2)

# RFC 3533 6: pattern, version, flags, granule position, serial, page number, CRC, segment count.
_PAGE = struct.Struct("<4sBBqIIIB")
_CRC = slice(22, 26)
_CAPTURE = b"OggS"
_FIRST_PAGE, _LAST_PAGE = 0x02, 0x04
_FULL = 255  # the most bytes in a segment, and the most segments in a page

# RFC 7845 5.1: magic, version, channels, pre-skip, input rate, gain, mapping family.
_HEAD = struct.Struct("<8sBBHIhB")
_HEAD_MAGIC = b"OpusHead"
_PRE_SKIP = 312  # libopus's look-ahead
_VENDOR = b"trio_rtc"
_TAGS = b"OpusTags" + len(_VENDOR).to_bytes(4, "little") + _VENDOR + bytes(4)
MAX_PACKET_SIZE = 61_440  # RFC 7845 6

_PAGE_SAMPLES = OPUS_CLOCK_RATE  # a crash loses at most this second

_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def _checksum(page: bytes) -> bytes:
    # Ogg's CRC is zlib's with every bit order reversed, and with no inversion before or after.
    zeroed = page[: _CRC.start] + bytes(4) + page[_CRC.stop :]
    crc = zlib.crc32(zeroed.translate(_REVERSED), 0xFFFF_FFFF) ^ 0xFFFF_FFFF
    return crc.to_bytes(4).translate(_REVERSED)


def _read_pages(file: BinaryIO) -> Iterator[tuple[int, int, int, bytes, bytes]]:
    """Each page's flags, serial number, page number, segment sizes and body."""
    offset = 0
    while header := file.read(_PAGE.size):
        if not _CAPTURE.startswith(header[:4]):
            raise MediaFileError(
                f"it is damaged at byte {offset}" if offset else "this is not an Ogg file"
            )
        _, _, flags, _, serial, number, _, count = _PAGE.unpack(header.ljust(_PAGE.size, b"\0"))
        sizes = file.read(count)
        body = file.read(sum(sizes))
        page = header + sizes + body
        if len(page) < _PAGE.size + count + sum(sizes):
            raise MediaFileError(f"it is cut short in the page at byte {offset}")
        if _checksum(page) != page[_CRC]:
            raise MediaFileError(f"the page at byte {offset} is damaged")
        yield flags, serial, number, sizes, body
        offset += len(page)


def _read_packets(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Yield each packet of each chained Opus stream, with its index in that stream.

    A packet is cut off soon after it exceeds `MAX_PACKET_SIZE`.
    """
    ours: int | None = None
    packet = bytearray()
    index = expected = 0
    for flags, serial, number, sizes, body in _read_pages(file):
        if ours is None and flags & _FIRST_PAGE and body.startswith(_HEAD_MAGIC):
            ours, index, expected = serial, 0, number
        if serial != ours:
            continue
        if number != expected:
            raise MediaFileError(f"page {expected} is missing")
        expected += 1
        offset = 0
        for size in sizes:
            if len(packet) <= MAX_PACKET_SIZE:  # the tags may hold large pictures
                packet += body[offset : offset + size]
            offset += size
            if size < _FULL:
                yield index, bytes(packet)
                packet.clear()
                index += 1
        if flags & _LAST_PAGE and not packet:
            ours = None
    if ours is not None:
        raise MediaFileError("it is cut short: its last page is missing")


def _check_head(head: bytes) -> None:
    if len(head) < _HEAD.size:
        raise MediaFileError("its Opus header is cut short")
    _, version, channels, _, _, _, family = _HEAD.unpack_from(head)
    if version > 15:
        raise MediaFileError(f"its Opus header has the unknown version {version}")
    streams = head[_HEAD.size : _HEAD.size + 1] if family else b"\1"
    if channels > 2 or streams != b"\1":
        raise MediaFileError(f"it has {channels} channels, but RTP carries mono or coupled stereo")


def is_plain_opus(head: bytes | None) -> bool:
    """Whether its packets mean the same without this header, which may add a gain or a mapping."""
    if head is None or len(head) < _HEAD.size:
        return True
    *_, gain, family = _HEAD.unpack_from(head)
    return not gain and (not family or head[_HEAD.size : _HEAD.size + 1] == b"\1")


def read_ogg(file: BinaryIO) -> tuple[Codec, Iterator[EncodedFrame]]:
    packets = _read_packets(file)
    first = next(packets, None)
    if first is None:
        raise MediaFileError("it has no Ogg Opus stream")
    _check_head(first[1])
    return OPUS, _read_frames(packets)


def _read_frames(packets: Iterator[tuple[int, bytes]]) -> Iterator[EncodedFrame]:
    timestamp = 0
    for index, packet in packets:
        if index == 0:
            _check_head(packet)
        if index < 2:
            continue
        if len(packet) > MAX_PACKET_SIZE:
            raise MediaFileError(f"packet {index} has over {MAX_PACKET_SIZE} bytes")
        try:
            samples = opus_samples(packet)
        except PayloadError as error:
            raise MediaFileError(f"packet {index} is damaged: {error}") from None
        yield EncodedFrame(data=packet, timestamp=timestamp, codec=OPUS, keyframe=True)
        timestamp += samples


class OggMuxer:
    """Writes an Ogg Opus file.

    The header says stereo, since any packet of an RTP stream may be stereo (RFC 7587 6.1).
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._timeline = Timeline()
        self._sequence = OpusSequence()
        self._serial = secrets.randbits(32)
        self._page_number = 0
        self._sizes = bytearray()
        self._body = bytearray()
        self._granule = 0
        self._page_start = 0
        self._append(_HEAD.pack(_HEAD_MAGIC, 1, 2, _PRE_SKIP, OPUS_CLOCK_RATE, 0, 0))
        self._write_page(_FIRST_PAGE)
        self._append(_TAGS)

    def write(self, frame: EncodedFrame, codec: Codec) -> bool:
        is_opus = codec.mime_type.lower() == OPUS.mime_type
        if not is_opus and not self._granule:
            raise ValueError(f"an Ogg Opus file can't hold {codec.mime_type!r}")
        if not is_opus or len(frame.data) > MAX_PACKET_SIZE:
            return False
        try:
            packets = self._sequence.add(frame.data, self._timeline.place(frame, OPUS_CLOCK_RATE))
        except PayloadError:
            return False
        for packet in packets:
            # A page is written only when more follows, so that the last one is never empty.
            is_full = len(self._sizes) + len(packet) // _FULL >= _FULL
            if is_full or not self._granule or self._granule - self._page_start >= _PAGE_SAMPLES:
                self._write_page(0)
            self._append(packet)
            self._granule += opus_samples(packet)
        return bool(packets)

    def finish(self) -> None:
        self._write_page(_LAST_PAGE)

    def _append(self, packet: bytes) -> None:
        full, rest = divmod(len(packet), _FULL)
        self._sizes += bytes([_FULL] * full + [rest])
        self._body += packet

    def _write_page(self, flags: int) -> None:
        fields = self._granule, self._serial, self._page_number, 0, len(self._sizes)
        page = _PAGE.pack(_CAPTURE, 0, flags, *fields) + self._sizes + self._body
        self._file.write(page[: _CRC.start] + _checksum(page) + page[_CRC.stop :])
        self._file.flush()
        self._page_number += 1
        self._page_start = self._granule
        self._sizes.clear()
        self._body.clear()
