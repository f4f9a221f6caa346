"""MP4 that is fragmented while it is written, and ordinary once it is finished.

Each fragment has its own index, so a file that was never finished plays up to its last one. To
finish, an index of the whole is added, and the head and the fragments are relabelled as one box of
media data. Nothing is moved.
"""

import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from .boxes import (
    MOVIE_RATE,
    box,
    full_box,
    movie_header,
    opus_entry,
    table,
    track_box,
    video_entry,
)
from .samples import (
    AUDIO_RATE,
    MAX_OPENING_SIZE,
    MAX_RECORD_SIZE,
    VIDEO_RATE,
    Description,
    Sample,
    larger,
)

_FILE_TYPE = box(b"ftyp", b"isom", (0x200).to_bytes(4), b"isomiso2iso6mp41")
_HEADERS_SIZE = 2048
# A file with more, which is about nine hours of a call, stays fragmented to spare our memory.
MAX_INDEXED_SAMPLES = 2_500_000
_MAX_DURATION = 0x7FFF_FFFF  # of a sample: 6.6 hours of video. Only fragments can span more.
_MAX_DEPTH = 16  # H.264 and H.265 hold back no more pictures than this
# If video ends earlier than this, its last picture stays. GStreamer ignores a much shorter track.
_EARLY_END = 2 * VIDEO_RATE
_KEYFRAME, _OTHER_FRAME = 0x0200_0000, 0x0101_0000  # sample flags
_OPUS_PRE_ROLL = -4  # packets: 80 ms of the usual ones


class _Chunk(NamedTuple):
    """Samples of one track that lie together in the file."""

    track: "_Track"
    samples: Sequence[Sample]
    decoding_times: Sequence[int]  # and that of whatever follows

    def offsets(self) -> Iterator[int]:
        """How long after its decoding each is shown."""
        for sample, time in zip(self.samples, self.decoding_times, strict=False):
            yield min(max(sample.time - time, 0), _MAX_DURATION)


def _counted(values: Iterable[int]) -> list[bytes]:
    return [struct.pack(">II", sum(1 for _ in same), value) for value, same in groupby(values)]


def _steps(times: Iterable[int]) -> Iterator[int]:
    return (min(after - before, _MAX_DURATION) for before, after in pairwise(times))


class _Track:
    def __init__(self, number: int, rate: int) -> None:
        self.number, self.rate = number, rate
        self.description: Description | None = None
        self.end = 0
        self.has_long_pause = False
        self._varies = False
        self._depth = 0  # the most places by which a picture is shown before it is decoded
        self._shown: list[int] = []  # the latest times, in order
        self._decoded = -1
        self.forget()

    def __len__(self) -> int:
        return len(self._sizes)

    def forget(self) -> None:
        self._sizes, self._offsets, self._keyframes = array("I"), array("I"), array("I")
        self._decoding_times = array("q")
        self._chunk_positions, self._chunk_counts = array("Q"), array("I")

    def take(self, samples: Sequence[Sample]) -> _Chunk:
        for each in samples:
            self.end = max(self.end, each.time + each.duration)
            if each.description is not None:
                self._varies |= self.description not in (None, each.description)
                self.description = larger(self.description, each.description)
        previous, times = self._decoded, self._find_decoding_times([each.time for each in samples])
        self.has_long_pause |= times[0] - previous > _MAX_DURATION
        following = times[-1] + samples[-1].duration
        if 0 < self._depth <= len(self._shown):
            following = max(self._shown[-self._depth], times[-1] + 1)
        return _Chunk(self, samples, [*times, following])

    def index(self, chunk: _Chunk, at: int) -> None:
        self._chunk_positions.append(at)
        self._chunk_counts.append(len(chunk.samples))
        self._decoding_times.extend(chunk.decoding_times[:-1])
        self._offsets.extend(chunk.offsets())
        for sample in chunk.samples:
            self._sizes.append(len(sample.data))
            if sample.keyframe and sample.description is not None:
                self._keyframes.append(len(self))

    def describe(self) -> bytes:
        """For a fragmented file."""
        empty = [table(kind, ()) for kind in (b"stts", b"stsc", b"stco")]
        return self._box(0, 0, [*empty, full_box(b"stsz", bytes(8))])

    def describe_whole(self) -> bytes:
        end = max(self.end, self._decoded + 1)
        chunks = [
            struct.pack(">III", number, count, 1)
            for number, (before, count) in enumerate(pairwise([0, *self._chunk_counts]), 1)
            if count != before
        ]
        tables = [
            table(b"stts", _counted(_steps(self._decoding_times + array("q", [end])))),
            table(b"stsc", chunks),
            full_box(b"stsz", struct.pack(f">4xI{len(self)}I", len(self), *self._sizes)),
            table(b"co64", [each.to_bytes(8) for each in self._chunk_positions]),
        ]
        if any(self._offsets):
            tables.append(table(b"ctts", _counted(self._offsets)))
        if self.description is not None:
            tables.append(table(b"stss", [each.to_bytes(4) for each in self._keyframes]))
        else:
            roll = struct.pack(">IIh", 2, 1, _OPUS_PRE_ROLL)
            tables.append(full_box(b"sgpd", b"roll", roll, version=1))
            tables.append(full_box(b"sbgp", b"roll", struct.pack(">III", 1, len(self), 1)))
        return self._box(self._decoding_times[0], end, tables)

    def _box(self, start: int, end: int, tables: list[bytes]) -> bytes:
        size, entry = None, opus_entry()
        if self.description is not None:
            size, entry = self.description.size, video_entry(self.description, self._varies)
        return track_box(self.number, size, start, end, [table(b"stsd", [entry]), *tables])

    def _find_decoding_times(self, times: list[int]) -> list[int]:
        """RTP tells only when pictures are shown. They are decoded at those same times, but so many
        places earlier that none is decoded after it is shown."""
        in_order = sorted(times)
        places = {time: place for place, time in enumerate(in_order)}
        depth = max(at - places[time] for at, time in enumerate(times))
        self._depth = min(max(self._depth, depth), _MAX_DEPTH)
        shown, result = self._shown + in_order, []
        for at in range(len(self._shown), len(shown)):
            self._decoded = max(shown[max(at - self._depth, 0)], self._decoded + 1)
            result.append(self._decoded)
        self._shown = shown[-_MAX_DEPTH:]
        return result


def _track_fragment(chunk: _Chunk, data_offset: int) -> bytes:
    is_video = chunk.track.description is not None
    durations, rows = _steps(chunk.decoding_times), []
    for sample, duration, offset in zip(chunk.samples, durations, chunk.offsets(), strict=True):
        rows.append(struct.pack(">II", duration, len(sample.data)))
        if is_video:
            rows.append(struct.pack(">II", _KEYFRAME if sample.keyframe else _OTHER_FRAME, offset))
    start = struct.pack(">Ii", len(chunk.samples), data_offset)
    return box(
        b"traf",
        # The flags say that offsets count from the fragment's start, and which fields there are.
        full_box(b"tfhd", chunk.track.number.to_bytes(4), flags=0x02_0000),
        full_box(b"tfdt", chunk.decoding_times[0].to_bytes(8), version=1),
        full_box(b"trun", start, *rows, flags=0xF01 if is_video else 0x301),
    )


def _fragment(number: int, chunks: Sequence[_Chunk]) -> tuple[bytes, list[int]]:
    """A fragment, and where each chunk's data is in it."""

    def index(offsets: list[int]) -> bytes:
        parts = map(_track_fragment, chunks, offsets)
        return box(b"moof", full_box(b"mfhd", number.to_bytes(4)), *parts)

    data = [b"".join([sample.data for sample in chunk.samples]) for chunk in chunks]
    *offsets, _ = accumulate(map(len, data), initial=len(index([0] * len(chunks))) + 8)
    return index(offsets) + box(b"mdat", *data), offsets


class Mp4Muxer:
    def __init__(self, has_audio: bool, has_video: bool) -> None:
        self.head_size = _HEADERS_SIZE + has_video * (MAX_RECORD_SIZE + MAX_OPENING_SIZE)
        self._audio, self._video = _Track(1, AUDIO_RATE), _Track(1 + has_audio, VIDEO_RATE)
        self._opening = b""
        self._fragments = 1  # The first number is the opening's.
        self._is_indexed = True

    def open_with(self, picture: Sample) -> None:
        chunk = self._video.take([picture])
        self._opening, _ = _fragment(1, [chunk])
        self._video.index(chunk, self.head_size - len(picture.data))

    def part(self, audio: Sequence[Sample], video: Sequence[Sample], at: int) -> bytes:
        pairs = (self._audio, audio), (self._video, video)
        chunks = [track.take(samples) for track, samples in pairs if samples]
        self._fragments += 1
        fragment, offsets = _fragment(self._fragments, chunks)
        self._is_indexed &= len(self._audio) + len(self._video) < MAX_INDEXED_SAMPLES
        self._is_indexed &= not self._video.has_long_pause
        for chunk, offset in zip(chunks, offsets, strict=True):
            if self._is_indexed:
                chunk.track.index(chunk, at + offset)
            else:
                chunk.track.forget()
        return fragment

    def head(self) -> bytes:
        tracks = self._tracks()
        defaults = [
            full_box(b"trex", struct.pack(">II8xI", each.number, 1, _KEYFRAME)) for each in tracks
        ]
        length = full_box(b"mehd", self._duration().to_bytes(8), version=1)
        described = [each.describe() for each in tracks]
        data = _FILE_TYPE + box(
            b"moov", movie_header(0), *described, box(b"mvex", length, *defaults)
        )
        padding = bytes(self.head_size - len(data) - len(self._opening) - 8)
        return data + box(b"free", padding) + self._opening

    def finish(self, at: int) -> tuple[bytes, bytes]:
        if not self._is_indexed:
            return b"", b""
        duration = self._duration()
        if 0 < self._video.end < duration - _EARLY_END:
            self._video.end = duration
        tracks = [each.describe_whole() for each in self._tracks()]
        label = struct.pack(">I4sQ", 1, b"mdat", at - len(_FILE_TYPE))
        return box(b"moov", movie_header(duration), *tracks), _FILE_TYPE + label

    def _tracks(self) -> list[_Track]:
        return [each for each in (self._audio, self._video) if each.end]

    def _duration(self) -> int:
        return max(each.end * MOVIE_RATE // each.rate for each in (self._audio, self._video))
