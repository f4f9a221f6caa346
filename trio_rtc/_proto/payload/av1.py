"""The AV1 payload format (the Alliance for Open Media's "RTP Payload Format For AV1").

A frame is a temporal unit in the low-overhead form that files and decoders use: a temporal
delimiter, then OBUs that each carry their size. On the wire the delimiter and sizes are left out.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from .base import (
    MAX_FRAME_UNITS,
    TOO_MANY_UNITS,
    BitReader,
    PayloadError,
    PayloadFormat,
    SwitchPoint,
)

# The aggregation header: Z Y W W N - - -
_CONTINUES, _TO_BE_CONTINUED, _NEW_SEQUENCE = 0x80, 0x40, 0x08
_MAX_COUNTED_ELEMENTS = 3

# AV1 bitstream specification 5.3.2 and 6.2.2
_HAS_EXTENSION, _HAS_SIZE = 0x04, 0x02
_SEQUENCE_HEADER, _DELIMITER, _FRAME_HEADER, _METADATA, _FRAME = 1, 2, 3, 5, 6
_TILE_LIST, _PADDING = 8, 15
_NOT_SENT = (_DELIMITER, _TILE_LIST, _PADDING)
_TEMPORAL_DELIMITER = b"\x12\x00"
_REDUCED_STILL_PICTURE = 0x08


def _leb128(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _read_sized(data: bytes, offset: int) -> tuple[int, int]:
    """The start and end of the bytes whose LEB128 size is at ``offset``."""
    size = 0
    for index, byte in enumerate(data[offset : offset + 8]):
        size |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            start = offset + index + 1
            if start + size <= len(data):
                return start, start + size
            break
    raise PayloadError("an AV1 OBU is cut short")


def _obus(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each OBU's type, its header without the size flag, and its body."""
    offset = 0
    while offset < len(data):
        first = data[offset]
        start = header_end = offset + (2 if first & _HAS_EXTENSION else 1)
        if first & 0x80 or start > len(data):
            raise PayloadError("an AV1 OBU has a bad header")
        start, end = _read_sized(data, start) if first & _HAS_SIZE else (start, len(data))
        header = bytes((first & ~_HAS_SIZE,)) + data[offset + 1 : header_end]
        yield first >> 3, header, data[start:end]
        offset = end


def _with_size(header: bytes, body: bytes) -> bytes:
    return bytes((header[0] | _HAS_SIZE,)) + header[1:] + _leb128(len(body)) + body


def _elements(payload: bytes) -> list[bytes]:
    if len(payload) < 2:
        raise PayloadError("an AV1 payload is empty")
    count = payload[0] >> 4 & 3
    elements: list[bytes] = []
    offset = 1
    while offset < len(payload):
        is_last = len(elements) + 1 == count
        start, offset = (offset, len(payload)) if is_last else _read_sized(payload, offset)
        elements.append(payload[start:offset])
    return elements


def _payload(flags: int, elements: list[bytes]) -> bytes:
    if len(elements) > _MAX_COUNTED_ELEMENTS:
        sized, last = elements, b""
    else:
        *sized, last = elements
        flags |= len(elements) << 4
    return b"".join([bytes((flags,)), *[_leb128(len(each)) + each for each in sized], last])


def _pack(obus: list[bytes], flags: int, max_size: int) -> Iterator[bytes]:
    """One layer's payloads, of which all but the last end in the middle of an OBU.

    Chromium takes a payload that ends with an OBU for the last of its frame. If that frame shows no
    picture, as when it has only a sequence header or hidden frames, the stream freezes there.
    """
    elements: list[bytes] = []
    room = max_size - 1
    size_field = len(_leb128(max_size))
    for index, obu in enumerate(obus):
        # A whole OBU must leave room for its own size, and for a byte of the next with its size.
        reserve = 2 * size_field + 1 if index < len(obus) - 1 else 0
        offset = 0
        while True:
            space = room - size_field * (len(elements) >= _MAX_COUNTED_ELEMENTS)
            left = len(obu) - offset
            if left <= min(space, room - reserve):
                break
            end = offset + min(space, left - 1)
            if end > offset:
                elements.append(obu[offset:end])
            yield _payload(flags | _TO_BE_CONTINUED * (end > offset), elements)
            elements, flags, room, offset = [], _CONTINUES * (end > offset), max_size - 1, end
        elements.append(obu[offset:])
        room -= left + len(_leb128(left))
    if elements:
        yield _payload(flags, elements)


class Av1(PayloadFormat):
    __slots__ = ("_units",)

    def __init__(self) -> None:
        self._units = 0

    def take_units(self) -> int:
        units, self._units = self._units, 0
        return units

    def packetize(self, data: bytes, max_size: int, picture_id: int) -> list[bytes]:
        layers: list[list[bytes]] = [[]]
        layer = b""  # the extension header: a payload holds one layer's OBUs
        for kind, header, body in _obus(data):
            if kind in _NOT_SENT:
                continue
            if layer and header[1:] and header[1:] != layer:
                layers.append([])
            layer = header[1:] or layer
            layers[-1].append(header + body)
        payloads = list(_pack(layers[0], _NEW_SEQUENCE * self.is_keyframe(data), max_size))
        return payloads + [payload for obus in layers[1:] for payload in _pack(obus, 0, max_size)]

    def depacketize(self, payloads: Sequence[bytes]) -> bytes:
        fragments: list[list[bytes]] = []
        unfinished = False
        for payload in payloads:
            elements = _elements(payload)
            self._units += len(elements)
            if len(fragments) > MAX_FRAME_UNITS:
                raise PayloadError(TOO_MANY_UNITS)
            if bool(payload[0] & _CONTINUES) != unfinished:
                raise PayloadError("the start or the end of an AV1 OBU is missing")
            if unfinished:
                fragments[-1].append(elements.pop(0))
            fragments.extend([element] for element in elements)
            unfinished = bool(payload[0] & _TO_BE_CONTINUED)
        if unfinished:
            raise PayloadError("the end of an AV1 OBU is missing")
        found = chain.from_iterable(map(_obus, map(b"".join, fragments)))
        parsed = list(islice(found, MAX_FRAME_UNITS + 1))
        self._units += len(parsed)
        if len(parsed) > MAX_FRAME_UNITS:
            raise PayloadError(TOO_MANY_UNITS)
        obus = [_with_size(header, body) for kind, header, body in parsed if kind not in _NOT_SENT]
        return b"".join([_TEMPORAL_DELIMITER, *obus]) if obus else b""

    @classmethod
    def starts_frame(cls, payload: bytes) -> bool:
        try:
            first = _elements(payload)[0]
        except PayloadError:
            return False
        if payload[0] & _CONTINUES or not first:
            return False
        return first[0] >> 3 in (_SEQUENCE_HEADER, _DELIMITER, _FRAME_HEADER, _METADATA, _FRAME)

    @classmethod
    def starts_keyframe(cls, payload: bytes) -> bool:
        if len(payload) < 2 or payload[0] & _CONTINUES:
            return False
        if payload[0] & _NEW_SEQUENCE:
            return True
        # Some senders set that bit only when the sequence header changes.
        try:
            return _is_key(map(_start_of, filter(None, _elements(payload))))
        except PayloadError:
            return False

    @classmethod
    def is_keyframe(cls, data: bytes) -> bool:
        try:
            return _is_key(_obus(data))
        except PayloadError:
            return False

    @classmethod
    def is_ordinary(cls, payload: bytes) -> bool:
        return bool(payload[0] & _CONTINUES) or not cls.starts_keyframe(payload)

    @classmethod
    def size_in(cls, payload: bytes) -> tuple[int, int]:
        headers = [obu for obu in _elements(payload) if obu and obu[0] >> 3 == _SEQUENCE_HEADER]
        return picture_size(headers[0] if headers else b"")

    @classmethod
    def temporal_layer(cls, payload: bytes) -> tuple[int | None, SwitchPoint]:
        try:
            begun = _elements(payload)[bool(payload[0] & _CONTINUES) :]
        except PayloadError:
            return None, None
        for obu in begun:
            if len(obu) > 1 and obu[0] & _HAS_EXTENSION:
                # No header marks a switching point. In the scalability modes of WebRTC, no frame
                # refers past one of the base layer.
                return obu[1] >> 5, None if obu[1] >> 5 else "above"
        return None if payload[0] & _CONTINUES else 0, None


def _start_of(obu: bytes) -> tuple[int, bytes, bytes]:
    """The type and header of an OBU that may be cut short, and the first byte of its body."""
    at = 2 if obu[0] & _HAS_EXTENSION else 1
    if obu[0] & _HAS_SIZE:
        at += next((n for n, byte in enumerate(obu[at : at + 8], 1) if byte < 0x80), 8)
    return obu[0] >> 3, obu[:at], obu[at : at + 1]


def _is_key(obus: Iterable[tuple[int, bytes, bytes]]) -> bool:
    sequence = b""
    for kind, _, body in obus:
        if kind == _SEQUENCE_HEADER:
            sequence = body
        elif kind in (_FRAME_HEADER, _FRAME):
            if not sequence or not body:
                return False
            # show_existing_frame and frame_type are 0, or implied.
            return bool(sequence[0] & _REDUCED_STILL_PICTURE) or not body[0] & 0xE0
    return False


def sequence_header(keyframe: bytes) -> bytes:
    """A keyframe's sequence header OBU, which container formats store separately."""
    for kind, header, body in _obus(keyframe):
        if kind == _SEQUENCE_HEADER:
            return _with_size(header, body)
    raise PayloadError("this is not an AV1 keyframe")


def _skip_operating_points(bits: BitReader) -> None:
    delay_bits = 0
    if bits.read(1):  # timing_info_present_flag
        bits.read(64)
        if bits.read(1):  # equal_picture_interval
            bits.read_golomb()
        if bits.read(1):  # decoder_model_info_present_flag
            delay_bits = bits.read(5) + 1
            bits.read(42)
    has_display_delay = bits.read(1)
    for _ in range(bits.read(5) + 1):
        bits.read(12)
        if bits.read(5) > 7:  # seq_level_idx, then seq_tier
            bits.read(1)
        if delay_bits and bits.read(1):
            bits.read(2 * delay_bits + 1)
        if has_display_delay and bits.read(1):
            bits.read(4)


def picture_size(keyframe: bytes) -> tuple[int, int]:
    """The largest width and height of a keyframe's sequence (AV1 specification 5.5.1)."""
    _, _, body = next(_obus(sequence_header(keyframe)))
    bits = BitReader(body[:512])
    if bits.read(5) & 1:  # reduced_still_picture_header
        bits.read(5)
    else:
        _skip_operating_points(bits)
    width_bits, height_bits = bits.read(4) + 1, bits.read(4) + 1
    return bits.read(width_bits) + 1, bits.read(height_bits) + 1
