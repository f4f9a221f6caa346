"""The boxes of ISO/IEC 14496-12 that describe an MP4 file's tracks."""

import struct
from collections.abc import Iterator, Sequence

from .samples import AUDIO_CHANNELS, AUDIO_RATE, VIDEO_RATE, Description

MOVIE_RATE = VIDEO_RATE
_IDENTITY = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
_UNDETERMINED = 0x55C4  # a language
# The record's box, the sample entry's, and that of one whose parameter sets change on the way.
_VIDEO_TYPES = {
    "h264": (b"avcC", b"avc1", b"avc3"),
    "hevc": (b"hvcC", b"hvc1", b"hev1"),
    "vp9": (b"vpcC", b"vp09", b"vp09"),
    "av1": (b"av1C", b"av01", b"av01"),
}
_VIDEO_FIELDS = struct.Struct(">6xH16xHHII4xH32xHh")
_DPI = 72 << 16


def box(kind: bytes, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return (8 + len(body)).to_bytes(4) + kind + body


def full_box(kind: bytes, *parts: bytes, version: int = 0, flags: int = 0) -> bytes:
    return box(kind, (version << 24 | flags).to_bytes(4), *parts)


def table(kind: bytes, rows: Sequence[bytes], version: int = 0) -> bytes:
    return full_box(kind, len(rows).to_bytes(4), b"".join(rows), version=version)


def _children(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while (size := int.from_bytes(data[at : at + 4])) >= 8:
        yield data[at + 4 : at + 8], data[at + 8 : at + size]
        at += size


def read_record(file: bytes, codec: str) -> bytes:
    """The configuration record in a file that has only video, or nothing."""
    for kind in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd"):
        file = dict(_children(file)).get(kind, b"")
    _, entry = next(_children(file[8:]), (b"", b""))
    return dict(_children(entry[_VIDEO_FIELDS.size :])).get(_VIDEO_TYPES[codec][0], b"")


def video_entry(description: Description, varies: bool) -> bytes:
    record_type, steady_type, varying_type = _VIDEO_TYPES[description.codec]
    return box(
        varying_type if varies else steady_type,
        _VIDEO_FIELDS.pack(1, *description.size, _DPI, _DPI, 1, 24, -1),
        box(record_type, description.record),
        box(b"pasp", struct.pack(">II", *description.aspect)),
    )


def opus_entry() -> bytes:
    fields = struct.pack(">6xH8xHH4xI", 1, AUDIO_CHANNELS, 16, AUDIO_RATE << 16)
    return box(b"Opus", fields, box(b"dOps", struct.pack(">xBHI3x", AUDIO_CHANNELS, 0, AUDIO_RATE)))


def movie_header(duration: int) -> bytes:
    fields = struct.pack(">16xIQIH10x", MOVIE_RATE, duration, 1 << 16, 1 << 8)
    return full_box(b"mvhd", fields, _IDENTITY, struct.pack(">24xI", 3), version=1)


def track_box(
    number: int, size: tuple[int, int] | None, start: int, end: int, tables: Sequence[bytes]
) -> bytes:
    """Sound has no size. Times are at the track's own rate."""
    if size is None:
        rate, volume, handler, header = AUDIO_RATE, 1 << 8, b"soun", full_box(b"smhd", bytes(4))
    else:
        rate, volume, handler, header = VIDEO_RATE, 0, b"vide", full_box(b"vmhd", bytes(8), flags=1)
    delay, duration = start * MOVIE_RATE // rate, (end - start) * MOVIE_RATE // rate
    fields = struct.pack(">16xI4xQ12xH2x", number, delay + duration, volume)
    sides = [(min(side, 0xFFFF) << 16).to_bytes(4) for side in size or (0, 0)]
    edits = [struct.pack(">QqI", *edit, 1 << 16) for edit in ((delay, -1), (duration, 0))]
    in_this_file = box(b"dinf", table(b"dref", [full_box(b"url ", flags=1)]))
    return box(
        b"trak",
        full_box(b"tkhd", fields, _IDENTITY, *sides, version=1, flags=3),
        box(b"edts", table(b"elst", edits, version=1)) if start else b"",
        box(
            b"mdia",
            full_box(
                b"mdhd", struct.pack(">16xIQH2x", rate, end - start, _UNDETERMINED), version=1
            ),
            full_box(b"hdlr", struct.pack(">4x4s13x", handler)),
            box(b"minf", header, in_this_file, box(b"stbl", *tables)),
        ),
    )
