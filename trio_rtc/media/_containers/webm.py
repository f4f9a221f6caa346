"""WebM, the subset of Matroska (RFC 9559) that browsers play.

Until the file is finished its segment has an unknown size and no cues, like a live stream's.
"""

import heapq
import struct
from collections.abc import Sequence

from .ebml import UNKNOWN_SIZE, element, header, number, void
from .samples import (
    AUDIO_CHANNELS,
    AUDIO_RATE,
    MAX_OPENING_SIZE,
    MAX_RECORD_SIZE,
    VIDEO_RATE,
    Description,
    Sample,
    larger,
)

_SEGMENT, _SEEK_HEAD, _INFO, _TRACKS = 0x18538067, 0x114D9B74, 0x1549A966, 0x1654AE6B
_CLUSTER, _CUES = 0x1F43B675, 0x1C53BB6B
_CODEC_ID, _CODEC_PRIVATE = 0x86, 0x63A2
_EBML_HEADER = element(
    0x1A45DFA3,
    element(0x4282, b"webm"),  # DocType
    number(0x4287, 4),  # DocTypeVersion
    number(0x4285, 2),  # DocTypeReadVersion
)
_START = len(_EBML_HEADER) + 12  # of the segment's body, from which positions count
_HEADERS_SIZE = 1024
_OPUS_HEAD = struct.pack("<8sBBHIhB", b"OpusHead", 1, AUDIO_CHANNELS, 0, AUDIO_RATE, 0, 0)
_MAX_OFFSET = 0x7FFF  # milliseconds from a cluster to its blocks
_CUE_INTERVAL = 1000  # milliseconds
_MAX_CUES_SIZE = 1 << 23  # bytes, which last for days


def _milliseconds(sample: Sample) -> int:
    return round(1000 * sample.seconds)


def _track(track: int, kind: int, *fields: bytes) -> bytes:
    identity = number(0xD7, track) + number(0x73C5, track) + number(0x83, kind)
    # It has no lacing, and its language is not the default, English.
    return element(0xAE, identity, number(0x9C, 0), element(0x22B59C, b"und"), *fields)


def _audio_track(track: int) -> bytes:
    form = element(0xB5, struct.pack(">d", AUDIO_RATE)) + number(0x9F, AUDIO_CHANNELS)
    return _track(
        track,
        2,
        element(_CODEC_ID, b"A_OPUS"),
        element(_CODEC_PRIVATE, _OPUS_HEAD),
        number(0x56AA, 0),  # CodecDelay
        number(0x56BB, 80_000_000),  # SeekPreRoll
        element(0xE1, form),
    )


def _video_track(track: int, description: Description) -> bytes:
    width, height = description.size
    return _track(
        track,
        1,
        element(_CODEC_ID, b"V_" + description.codec.upper().encode()),
        element(_CODEC_PRIVATE, description.record) if description.codec == "av1" else b"",
        element(0xE0, number(0xB0, width), number(0xBA, height)),
    )


class WebmMuxer:
    def __init__(self, has_audio: bool, has_video: bool) -> None:
        self.head_size = _HEADERS_SIZE + has_video * (MAX_RECORD_SIZE + MAX_OPENING_SIZE)
        self._has_audio, self._has_video = has_audio, has_video
        self._video_track = 1 + has_audio
        self._opening = b""
        self._description: Description | None = None
        self._duration = 0.0  # seconds
        self._cluster_time = 0
        self._cues = bytearray()
        self._cue_due = 0

    def open_with(self, picture: Sample) -> None:
        self._description = picture.description
        self._opening = element(_CLUSTER, number(0xE7, 0), self._block(picture, 0))
        self._add_cue(0, self.head_size - len(self._opening))

    def part(self, audio: Sequence[Sample], video: Sequence[Sample], at: int) -> bytes:
        for each in video:
            assert each.description is not None
            self._description = larger(self._description, each.description)
        for samples, rate in ((audio, AUDIO_RATE), (video, VIDEO_RATE)):
            for last in samples[-1:]:
                self._duration = max(self._duration, (last.time + last.duration) / rate)
        clusters: list[list[Sample]] = []
        for each in heapq.merge(audio, video, key=_milliseconds):
            is_near = (
                clusters and _milliseconds(each) - _milliseconds(clusters[-1][0]) < _MAX_OFFSET
            )
            if not is_near or (each.description is not None and each.keyframe):
                clusters.append([])
            clusters[-1].append(each)
        data = bytearray()
        for samples in clusters:
            data += self._cluster(samples, at + len(data))
        return bytes(data)

    def head(self) -> bytes:
        return self._head(UNKNOWN_SIZE, None)

    def finish(self, at: int) -> tuple[bytes, bytes]:
        cues = element(_CUES, bytes(self._cues)) if self._cues else b""
        return cues, self._head(at + len(cues) - _START, at - _START if cues else None)

    def _cluster(self, samples: list[Sample], at: int) -> bytes:
        first = samples[0]
        time = _milliseconds(first)
        # A track that came late doesn't take the clusters' times back, unless it is far behind.
        if not 0 < self._cluster_time - time < _MAX_OFFSET:
            self._cluster_time = time
        if first.keyframe and (first.description is not None) == self._has_video:
            self._add_cue(time, at)
        blocks = [self._block(each, self._cluster_time) for each in samples]
        return element(_CLUSTER, number(0xE7, self._cluster_time), *blocks)

    def _block(self, sample: Sample, cluster_time: int) -> bytes:
        track = 1 if sample.description is None else self._video_track
        offset = _milliseconds(sample) - cluster_time
        return element(
            0xA3, struct.pack(">BhB", 0x80 | track, offset, sample.keyframe << 7), sample.data
        )

    def _add_cue(self, time: int, at: int) -> None:
        if time >= self._cue_due and len(self._cues) < _MAX_CUES_SIZE:
            self._cue_due = time + _CUE_INTERVAL
            track = number(0xF7, self._video_track if self._has_video else 1)
            place = element(0xB7, track, number(0xF1, at - _START))
            self._cues += element(0xBB, number(0xB3, time), place)

    def _head(self, segment_size: int, cues_at: int | None) -> bytes:
        info = element(
            _INFO,
            number(0x2AD7B1, 1_000_000),  # Times are in milliseconds.
            element(0x4D80, b"trio_rtc"),
            element(0x5741, b"trio_rtc"),
            element(0x4489, struct.pack(">d", 1000 * self._duration)) if self._duration else b"",
        )
        tracks = [_audio_track(1)] if self._has_audio else []
        if self._description is not None:
            tracks.append(_video_track(self._video_track, self._description))
        seek_head = b""
        if cues_at is not None:
            seek = element(0x53AB, _CUES.to_bytes(4)) + number(0x53AC, cues_at)
            seek_head = element(_SEEK_HEAD, element(0x4DBB, seek))
        segment = header(_SEGMENT, segment_size, 8)
        data = _EBML_HEADER + segment + seek_head + info + element(_TRACKS, *tracks)
        return data + void(self.head_size - len(data) - len(self._opening)) + self._opening
