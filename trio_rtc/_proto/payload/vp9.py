"""The VP9 payload format (RFC 9628).

We send one layer, with picture ids. The spatial layers of a picture that we receive become one
superframe (VP9 bitstream specification, annex B), which is what decoders and files expect.
"""

import struct
from collections.abc import Sequence
from itertools import accumulate, pairwise

from .base import BitReader, PayloadError, PayloadFormat, SwitchPoint, split_evenly

# RFC 9628 4.2: the descriptor's first byte, I P L F B E V Z.
_HAS_PICTURE_ID, _PREDICTED, _HAS_LAYERS, _FLEXIBLE = 0x80, 0x40, 0x20, 0x10
_BEGINS, _ENDS, _HAS_STRUCTURE = 0x08, 0x04, 0x02
_LONG_PICTURE_ID = 0x80
_SWITCHING_UP = 0x10  # in the layer indices
_MAX_REFERENCES = 3
# RFC 9628 4.2.1: the scalability structure's first byte.
_HAS_SIZES, _HAS_GROUP = 0x10, 0x08

_DESCRIPTOR = struct.Struct("!BH")
_ONE_LAYER = struct.Struct("!BHH")

_FRAME_MARKER = 2
_SYNC_CODE = 0x498342
_RGB = 7
_MAX_HEADER_SIZE = 16  # up to the end of frame_size()
_SHOW_EXISTING, _NOT_KEY, _SHOW = 4, 2, 1
_MAX_FRAMES = 8
_SUPERFRAME_MARKER = 0xD8  # with four bytes for each size


def _skip_structure(payload: bytes, offset: int) -> int:
    flags = payload[offset]
    offset += 1
    if flags & _HAS_SIZES:
        offset += 4 * ((flags >> 5) + 1)
    if flags & _HAS_GROUP:
        pictures = payload[offset]
        offset += 1
        for _ in range(pictures):
            offset += 1 + (payload[offset] >> 2 & 3)
    return offset


def _parse_descriptor(payload: bytes) -> tuple[int, int, int, int]:
    """The offsets of the picture id, of TL0PICIDX and of the data, then the spatial layer."""
    picture = tl0 = layer = 0
    offset = 1
    try:
        flags = payload[0]
        if flags & _HAS_PICTURE_ID:
            picture = 1
            offset = 3 if payload[1] & _LONG_PICTURE_ID else 2
        if flags & _HAS_LAYERS:
            layer = payload[offset] >> 1 & 7
            offset += 1
            if not flags & _FLEXIBLE:
                tl0 = offset
                offset += 1
        if flags & _FLEXIBLE and flags & _PREDICTED:
            for _ in range(_MAX_REFERENCES):
                offset += 1
                if not payload[offset - 1] & 1:
                    break
        if flags & _HAS_STRUCTURE:
            offset = _skip_structure(payload, offset)
        if offset <= len(payload):
            return picture, tl0, offset, layer
    except IndexError:
        pass
    raise PayloadError("a VP9 payload descriptor is cut short")


def _frames_in(data: bytes) -> list[bytes]:
    """The frames of a superframe, or else the one frame."""
    if not data or data[-1] & 0xE0 != _SUPERFRAME_MARKER & 0xE0:
        return [data]
    count, width = (data[-1] & 7) + 1, (data[-1] >> 3 & 3) + 1
    index = len(data) - 2 - count * width
    if index < 0 or data[index] != data[-1]:
        return [data]
    starts = range(index + 1, len(data) - 1, width)
    sizes = [int.from_bytes(data[at : at + width], "little") for at in starts]
    if sum(sizes) > index:
        return [data]
    return [data[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]


def _superframe(parts: Sequence[bytes]) -> bytes:
    """Join frames, or other superframes."""
    frames = [frame for part in parts for frame in _frames_in(part)]
    if len(frames) > _MAX_FRAMES:
        raise PayloadError(f"a VP9 picture has more than {_MAX_FRAMES} frames")
    marker = bytes((_SUPERFRAME_MARKER | len(frames) - 1,))
    sizes = [len(frame).to_bytes(4, "little") for frame in frames]
    return b"".join([*frames, marker, *sizes, marker])


def _flags_of(frame: bytes) -> int:
    """show_existing_frame, frame_type and show_frame, or -1 if this is no frame."""
    if not frame or frame[0] >> 6 != _FRAME_MARKER:
        return -1
    # In profile 3 they follow a reserved bit.
    return frame[0] & 7 if frame[0] & 0x30 == 0x30 else frame[0] >> 1 & 7


class Vp9(PayloadFormat):
    __slots__ = ()

    may_hide = True

    def packetize(self, data: bytes, max_size: int, picture_id: int) -> list[bytes]:
        flags, first_flags = _HAS_PICTURE_ID | _PREDICTED, _BEGINS
        if self.is_keyframe(data):
            # Receivers that decode in hardware learn the size from the structure.
            width, height = picture_size(data)
            data = _ONE_LAYER.pack(_HAS_SIZES, width & 0xFFFF, height & 0xFFFF) + data
            flags, first_flags = _HAS_PICTURE_ID, _BEGINS | _HAS_STRUCTURE
        pieces = split_evenly(data, max_size - _DESCRIPTOR.size)
        last = len(pieces) - 1
        picture_id |= _LONG_PICTURE_ID << 8
        payloads = []
        for index, piece in enumerate(pieces):
            edges = (0 if index else first_flags) | (_ENDS if index == last else 0)
            payloads.append(_DESCRIPTOR.pack(flags | edges, picture_id) + piece)
        return payloads

    def depacketize(self, payloads: Sequence[bytes]) -> bytes:
        layers: list[bytes] = []
        pieces: list[bytes] = []
        for payload in payloads:
            offset = _parse_descriptor(payload)[2]
            if bool(payload[0] & _BEGINS) == bool(pieces):
                raise PayloadError("the start or the end of a VP9 frame is missing")
            pieces.append(payload[offset:])
            if payload[0] & _ENDS:
                layers.append(b"".join(pieces))
                pieces = []
        if pieces or not layers:
            raise PayloadError("the end of a VP9 frame is missing")
        return layers[0] if len(layers) == 1 else _superframe(layers)

    @classmethod
    def starts_frame(cls, payload: bytes) -> bool:
        try:
            return _parse_descriptor(payload)[3] == 0 and bool(payload[0] & _BEGINS)
        except PayloadError:
            return False

    @classmethod
    def starts_keyframe(cls, payload: bytes) -> bool:
        # The P bit is not enough: FFmpeg never sets it, and an intra-only frame clears it.
        if not Vp9.starts_frame(payload):
            return False
        offset = _parse_descriptor(payload)[2]
        return Vp9.is_keyframe(payload[offset : offset + 1])

    @classmethod
    def is_keyframe(cls, data: bytes) -> bool:
        return not _flags_of(data) & (_SHOW_EXISTING | _NOT_KEY)

    @classmethod
    def is_hidden(cls, data: bytes) -> bool:
        return not any(_flags_of(frame) & (_SHOW_EXISTING | _SHOW) for frame in _frames_in(data))

    @staticmethod
    def picture_fields(payload: bytes) -> tuple[int, int]:
        try:
            return _parse_descriptor(payload)[:2]
        except PayloadError:
            return 0, 0

    @classmethod
    def is_ordinary(cls, payload: bytes) -> bool:
        return not (payload[0] & _BEGINS and cls.starts_keyframe(payload))

    @classmethod
    def size_in(cls, payload: bytes) -> tuple[int, int]:
        data = _parse_descriptor(payload)[2]
        # Only the structure has the size of the largest spatial layer. Read without its flag, the
        # descriptor ends where the structure begins.
        at = _parse_descriptor(bytes((payload[0] & ~_HAS_STRUCTURE,)) + payload[1:])[2]
        if at < data and payload[at] & _HAS_SIZES:
            size = int.from_bytes(payload[at + 1 + 4 * (payload[at] >> 5) :][:4])
            if size >> 16 and size & 0xFFFF:
                return size >> 16, size & 0xFFFF
        return picture_size(payload[data:])

    @classmethod
    def temporal_layer(cls, payload: bytes) -> tuple[int, SwitchPoint]:
        if len(payload) < 4 or not payload[0] & _HAS_LAYERS:
            return 0, None
        at = 1 if not payload[0] & _HAS_PICTURE_ID else 3 if payload[1] & _LONG_PICTURE_ID else 2
        return payload[at] >> 5, "above" if payload[at] & _SWITCHING_UP else None


def picture_size(keyframe: bytes) -> tuple[int, int]:
    """A keyframe's width and height (VP9 bitstream specification 6.2)."""
    bits = BitReader(keyframe[:_MAX_HEADER_SIZE])
    bits.read(2)
    profile = bits.read(1) | bits.read(1) << 1
    bits.read(5 if profile == 3 else 4)
    if bits.read(24) != _SYNC_CODE:
        raise PayloadError("this is not a VP9 keyframe")
    if profile >= 2:
        bits.read(1)  # ten_or_twelve_bit
    if bits.read(3) != _RGB:
        bits.read(4 if profile & 1 else 1)  # color_range, then subsampling
    elif profile & 1:
        bits.read(1)
    return bits.read(16) + 1, bits.read(16) + 1
