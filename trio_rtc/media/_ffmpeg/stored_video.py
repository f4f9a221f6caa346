"""Turns video frames of any codec into samples of the one codec that a recording has."""

import io
from collections.abc import Hashable, Iterable
from typing import cast

import av
import numpy

from ..._model.media import Codec, EncodedFrame
from ..._proto.payload import PayloadError, format_for
from .._containers.bitstreams import as_stored, configuration, has_units
from .._containers.boxes import read_record
from .._containers.samples import MAX_OPENING_SIZE, MAX_RECORD_SIZE, VIDEO_RATE, Description, Sample
from .._ivf import IvfMuxer
from .codecs import find_names, require_names
from .decoding import MAX_PIXELS, VideoDecoding
from .pictures import PictureCopier, Size, Turning
from .video_encoding import FileEncoding
from .viewing import first_picture

_MIN_BITRATE, _BITRATE_PER_PIXEL = 2_500_000, 2.5
_KEYFRAME_TIME = 5.0  # seconds between transcoded keyframes, for seeking
_BLANK_SIZE = 640, 480
_LAST_FRAME_TIME = VIDEO_RATE // 30
_MIN_STEP = VIDEO_RATE // 1000  # WebM counts in milliseconds
_MAX_B_FRAMES = 32


def _find_record(keyframe: EncodedFrame, codec: Codec) -> bytes:
    """FFmpeg works out a codec's configuration record, when it copies a frame to an MP4 file."""
    form = name = require_names(codec).canonical
    source, copy = io.BytesIO(keyframe.data), io.BytesIO()
    if not has_units(codec):
        form = "ivf"
        IvfMuxer(source).write(keyframe, codec)
        source.seek(0)
    with av.open(source, "r", format=form) as probed, av.open(copy, "w", format="mp4") as scratch:
        packet = av.Packet(keyframe.data)
        packet.stream = scratch.add_stream_from_template(probed.streams.video[0], opaque=True)
        packet.pts = packet.dts = 0
        scratch.mux(packet)
    return read_record(copy.getvalue(), name)


def _describe(keyframe: EncodedFrame, codec: Codec) -> Description | None:
    """A description is made only from a frame that decodes."""
    names = require_names(codec)
    context = cast(av.VideoCodecContext, av.CodecContext.create(names.decoder, "r"))
    context.thread_count, context.options = 1, {"max_pixels": str(MAX_PIXELS)}
    picture = first_picture(context, av.Packet(keyframe.data))
    if picture is None:
        return None
    size = picture.width, picture.height
    if names.canonical == "vp8":
        return Description("vp8", size)
    try:
        record = _find_record(keyframe, codec)
    except (av.FFmpegError, ValueError):
        return None
    if not 0 < len(record) <= MAX_RECORD_SIZE:
        return None
    aspect = context.sample_aspect_ratio
    shape = (aspect.numerator, aspect.denominator) if aspect else (1, 1)
    return Description(names.canonical, size, shape, record)


class _Times:
    """Keeps pictures' times apart and in order, except that B-frames may fill the latest step."""

    def __init__(self) -> None:
        self._before = self._latest = -_MIN_STEP
        self._between: set[int] = set()

    def place(self, time: int, may_reorder: bool) -> int:
        is_free = time not in self._between and len(self._between) < _MAX_B_FRAMES
        if may_reorder and is_free and max(self._before, 0) < time < self._latest:
            self._between.add(time)
            return time
        self._before, self._latest = self._latest, max(time, self._latest + _MIN_STEP)
        self._between.clear()
        return self._latest


class _Packing:
    """Makes samples of the frames that can be decoded, and describes them."""

    def __init__(self, codec: Codec) -> None:
        self.codec = codec
        self.needs_keyframe = True
        self._times = _Times()
        self._configuration: Hashable = None
        self._description: Description | None = None
        self._opened_at: int | None = None  # the time of an open keyframe that we began at

    def pack(self, frame: EncodedFrame, time: int) -> list[Sample]:
        resumes = self.needs_keyframe or frame.follows_gap
        try:
            data = as_stored(self.codec, frame.data)
            self.needs_keyframe = not self._takes(frame) if frame.keyframe else resumes
        except PayloadError:
            self.needs_keyframe = True
        if self.needs_keyframe or not data:
            return []
        can_seek = frame.keyframe
        if frame.keyframe:
            is_open = format_for(self.codec).is_open(frame.data)
            self._opened_at = time if is_open and resumes else None
            # In H.264 only an IDR picture is a sync sample. Chromium fails if it seeks to another.
            can_seek = resumes or not is_open or require_names(self.codec).canonical != "h264"
        elif self._opened_at is not None and time < self._opened_at:
            return []  # It is made from pictures that the file lacks.
        time = self._times.place(time, has_units(self.codec) and not frame.keyframe)
        return [Sample(data, time, _LAST_FRAME_TIME, self._description, can_seek)]

    def _takes(self, keyframe: EncodedFrame) -> bool:
        found = configuration(self.codec, keyframe.data)
        if self._description is None or (found and found != self._configuration):
            if (description := _describe(keyframe, self.codec)) is None:
                return False
            self._configuration, self._description = found, description
        return True


def black_picture(codec: Codec, size: Size = _BLANK_SIZE) -> Sample | None:
    encoding = FileEncoding(codec, size, _MIN_BITRATE)
    black = av.VideoFrame.from_ndarray(numpy.zeros(size[::-1], numpy.uint8), "gray")
    try:
        samples = [
            s for frame in encoding.encode(black, 0, True) for s in _Packing(codec).pack(frame, 0)
        ]
    except ValueError:  # This FFmpeg has no encoder for the codec.
        return None
    finally:
        encoding.close()
    if samples and len(samples[0].data) <= MAX_OPENING_SIZE:
        return samples[0]
    return None if size == _BLANK_SIZE else black_picture(codec)


class StoredVideo:
    """The first usable keyframe decides the codec: its own if it is allowed, or else the first.

    Frames are passed through while they are in that codec, and are transcoded otherwise. Either
    way each picture keeps the size and shape that a player would give it.
    """

    def __init__(self, allowed: list[Codec]) -> None:
        self.needs_keyframe = True
        self._allowed = allowed
        self._packing: _Packing | None = None
        self._decoding = VideoDecoding()
        self._copier, self._turning = PictureCopier(), Turning()
        self._encoding: FileEncoding | None = None
        self._size = 0, 0
        self._keyframe_due = 0.0

    def settle(self) -> Codec:
        """The file's codec, which is decided now if no frame has decided it."""
        self._packing = self._packing or _Packing(self._allowed[0])
        return self._packing.codec

    def convert(self, frame: EncodedFrame, time: float) -> list[Sample]:
        choices = self._allowed if self._packing is None else [self._packing.codec]
        same = next((c for c in choices if find_names(c) == find_names(frame.codec)), None)
        if same is None:
            pictures = self._decoding.decode(frame, time)
            self.needs_keyframe = self._decoding.needs_keyframe
            return self._transcode(pictures)
        samples = self.drain()
        packing = self._packing or _Packing(same)
        samples += packing.pack(frame, round(time * VIDEO_RATE))
        self.needs_keyframe = packing.needs_keyframe
        if samples:
            self._packing = packing
        return samples

    def drain(self) -> list[Sample]:
        """End any transcoding, and return the pictures that its decoder held back."""
        self._decoding.needs_keyframe = True
        try:
            return self._transcode(self._decoding.drain())
        finally:
            self._close_encoder()

    def _close_encoder(self) -> None:
        encoding, self._encoding = self._encoding, None
        if encoding is not None and self._packing is not None:
            encoding.close()
            self._packing.needs_keyframe = True

    def _transcode(self, pictures: Iterable[av.VideoFrame]) -> list[Sample]:
        samples = []
        for decoded in pictures:
            picture = self._copier.upright(decoded, self._turning.inherited_by(decoded))
            codec, size = self.settle(), (picture.width, picture.height)
            assert self._packing is not None and picture.time is not None
            if self._encoding is None or size != self._size:
                self._close_encoder()
                bitrate = max(_MIN_BITRATE, round(size[0] * size[1] * _BITRATE_PER_PIXEL))
                self._size, self._encoding = size, FileEncoding(codec, size, bitrate)
            if keyframe := picture.time >= self._keyframe_due:
                self._keyframe_due = picture.time + _KEYFRAME_TIME
            for frame in self._encoding.encode(picture, picture.time, keyframe):
                samples += self._packing.pack(frame, frame.timestamp)
        return samples
