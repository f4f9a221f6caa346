"""IVF, libvpx's container: a 32-byte header, then frames that each have a size and a time."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

from .._model.media import Codec, EncodedFrame
from .._proto.payload import PayloadError, format_for
from .._proto.payload.formats import picture_size
from ._errors import MediaFileError
from ._timeline import Timeline

# Signature, version, header size, codec, width, height, time base (1/x first), frame count.
_HEADER = struct.Struct("<4sHH4sHHIII4x")
_FRAME_HEADER = struct.Struct("<Iq")
_SIGNATURE = b"DKIF"
_CLOCK_RATE = 90_000
MAX_FRAME_SIZE = 1 << 26  # far above any real frame, and safe to allocate

_CODECS = {
    b"VP80": Codec("video/VP8", _CLOCK_RATE),
    b"VP90": Codec("video/VP9", _CLOCK_RATE),
    b"AV01": Codec("video/AV1", _CLOCK_RATE),
    b"H264": Codec("video/H264", _CLOCK_RATE),
}
_FOURCCS = {codec.mime_type.lower(): fourcc for fourcc, codec in _CODECS.items()}


def read_ivf(file: BinaryIO) -> tuple[Codec, Iterator[EncodedFrame]]:
    header = file.read(_HEADER.size)
    if not header.startswith(_SIGNATURE):
        raise MediaFileError("this is not an IVF file")
    if len(header) < _HEADER.size:
        raise MediaFileError("the IVF header is cut short")
    _, _, size, fourcc, _, _, denominator, numerator, _ = _HEADER.unpack(header)
    codec = _CODECS.get(fourcc.upper())
    if codec is None:
        raise MediaFileError(f"its codec is {fourcc!r}, not VP8, VP9, AV1 or H.264")
    if not denominator or not numerator:
        raise MediaFileError("its time base is zero")
    file.read(max(0, size - _HEADER.size))
    return codec, _read_frames(file, codec, numerator * _CLOCK_RATE, denominator)


def _read_frames(file: BinaryIO, codec: Codec, ticks: int, per: int) -> Iterator[EncodedFrame]:
    is_keyframe = format_for(codec).is_keyframe
    count = 0
    while header := file.read(_FRAME_HEADER.size):
        size, time = _FRAME_HEADER.unpack(header.ljust(_FRAME_HEADER.size, b"\0"))
        if size > MAX_FRAME_SIZE:
            raise MediaFileError(f"it is damaged after {count} frames")
        data = file.read(size)
        if len(header) < _FRAME_HEADER.size or len(data) < size:
            raise MediaFileError(f"it is cut short after {count} frames")
        count += 1
        if data:
            yield EncodedFrame(
                data=data, timestamp=time * ticks // per, codec=codec, keyframe=is_keyframe(data)
            )


class IvfMuxer:
    """Writes only frames that can be decoded: from a keyframe on, and in the first one's codec."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._timeline = Timeline()
        self._fourcc = b"VP80"
        self._size = 0, 0
        self._count = 0
        self._needs_keyframe = True

    def write(self, frame: EncodedFrame, codec: Codec) -> bool:
        fourcc = _FOURCCS.get(codec.mime_type.lower())
        if fourcc is None and not self._count:
            raise ValueError(f"IVF holds VP8, VP9, AV1 or H.264, not {codec.mime_type!r}")
        if fourcc is None or (self._count and fourcc != self._fourcc):
            self._needs_keyframe = True
            return False
        if self._needs_keyframe or frame.follows_gap:
            self._needs_keyframe = not format_for(codec).is_keyframe(frame.data)
        if self._needs_keyframe:
            return False
        if not self._count:
            try:
                self._fourcc, self._size = fourcc, picture_size(codec, frame.data)
            except PayloadError:
                self._needs_keyframe = True
                return False
            self._write_header()
        time = round(self._timeline.place(frame, codec.clock_rate) * _CLOCK_RATE)
        self._file.write(_FRAME_HEADER.pack(len(frame.data), time) + frame.data)
        self._file.flush()
        self._count += 1
        return True

    def finish(self) -> None:
        if not self._count:
            self._write_header()
        elif self._file.seekable():
            self._file.seek(0)
            self._write_header()

    def _write_header(self) -> None:
        width, height = (min(side, 0xFFFF) for side in self._size)
        fields = self._fourcc, width, height, _CLOCK_RATE, 1, self._count
        self._file.write(_HEADER.pack(_SIGNATURE, 0, _HEADER.size, *fields))
