"""The VP8 payload format (RFC 7741)."""

import struct
from collections.abc import Sequence

from .base import PayloadError, PayloadFormat, SwitchPoint, split_evenly

# RFC 7741 4.2: the descriptor's first byte, then its extension byte.
_EXTENDED, _START, _PARTITION = 0x80, 0x10, 0x07
_HAS_PICTURE_ID, _HAS_TL0, _HAS_TID_OR_KEY = 0x80, 0x40, 0x30
_HAS_TID, _LAYER_SYNC = 0x20, 0x20  # in the extension byte, and in the last
_LONG_PICTURE_ID = 0x80
_OUR_DESCRIPTOR = struct.Struct("!BBH")
_OUR_START = bytes([_EXTENDED | _START])

_START_CODE = b"\x9d\x01\x2a"  # RFC 6386 9.1
_SHOW_FRAME, _SHOWN_DELTA = 0x10, 0x11


def _parse_descriptor(payload: bytes) -> tuple[int, int, int]:
    """The offsets of the picture id, of TL0PICIDX and of the data."""
    picture = tl0 = 0
    offset = 1
    try:
        if payload[0] & _EXTENDED:
            flags = payload[1]
            offset = 2
            if flags & _HAS_PICTURE_ID:
                picture = 2
                offset = 4 if payload[2] & _LONG_PICTURE_ID else 3
            if flags & _HAS_TL0:
                tl0 = offset
                offset += 1
            if flags & _HAS_TID_OR_KEY:
                offset += 1
        if offset <= len(payload):
            return picture, tl0, offset
    except IndexError:
        pass
    raise PayloadError("a VP8 payload descriptor is cut short")


class Vp8(PayloadFormat):
    __slots__ = ()

    may_hide = True
    counts_pictures = True

    def packetize(self, data: bytes, max_size: int, picture_id: int) -> list[bytes]:
        head = _OUR_DESCRIPTOR.pack(_EXTENDED, _HAS_PICTURE_ID, _LONG_PICTURE_ID << 8 | picture_id)
        if payloads := split_evenly(data, max_size - len(head), head=head):
            payloads[0] = _OUR_START + payloads[0][1:]
        return payloads

    def depacketize(self, payloads: Sequence[bytes]) -> bytes:
        if not payloads or not self.starts_frame(payloads[0]):
            raise PayloadError("the start of a VP8 frame is missing")
        pieces, descriptor = [], b""
        for payload in payloads:
            if not (descriptor and payload.startswith(descriptor)):  # Most repeat the last one.
                descriptor = payload[: _parse_descriptor(payload)[2]]
            pieces.append(payload[len(descriptor) :])
        return b"".join(pieces)

    @classmethod
    def starts_frame(cls, payload: bytes) -> bool:
        return bool(payload) and payload[0] & (_START | _PARTITION) == _START

    @classmethod
    def starts_keyframe(cls, payload: bytes) -> bool:
        try:
            return cls.starts_frame(payload) and not payload[_parse_descriptor(payload)[2]] & 1
        except (PayloadError, IndexError):
            return False

    @classmethod
    def is_keyframe(cls, data: bytes) -> bool:
        return bool(data) and not data[0] & 1

    @classmethod
    def is_hidden(cls, data: bytes) -> bool:
        tag = int.from_bytes(data[:3], "little")
        return not tag & _SHOW_FRAME and 0 < tag >> 5 <= len(data) - 3  # the first partition's size

    @staticmethod
    def frame_head(payload: bytes) -> bytes:
        """As much of a frame as its first payload holds. Empty for any other. Never raises."""
        try:
            return payload[_parse_descriptor(payload)[2] :] if Vp8.starts_frame(payload) else b""
        except PayloadError:
            return b""

    @staticmethod
    def picture_fields(payload: bytes) -> tuple[int, int]:
        try:
            return _parse_descriptor(payload)[:2]
        except PayloadError:
            return 0, 0

    @classmethod
    def is_ordinary(cls, payload: bytes) -> bool:
        try:
            if payload[0] & (_START | _PARTITION) != _START:
                return True
            return payload[_parse_descriptor(payload)[2]] & _SHOWN_DELTA == _SHOWN_DELTA
        except (PayloadError, IndexError):
            return True

    @classmethod
    def size_in(cls, payload: bytes) -> tuple[int, int]:
        return picture_size(cls.frame_head(payload))

    @classmethod
    def temporal_layer(cls, payload: bytes) -> tuple[int, SwitchPoint]:
        if len(payload) < 3 or not (payload[0] & _EXTENDED and payload[1] & _HAS_TID):
            return 0, None
        try:
            last = payload[_parse_descriptor(payload)[2] - 1]
        except PayloadError:
            return 0, None
        return last >> 6, "this" if last & _LAYER_SYNC else None


def is_shown(head: bytes) -> bool:
    return not head or bool(head[0] & _SHOW_FRAME)


def picture_size(keyframe: bytes) -> tuple[int, int]:
    """A keyframe's width and height (RFC 6386 9.1)."""
    if len(keyframe) < 10 or keyframe[3:6] != _START_CODE:
        raise PayloadError("this is not a VP8 keyframe")
    size = int.from_bytes(keyframe[6:10], "little")
    return size & 0x3FFF, size >> 16 & 0x3FFF
