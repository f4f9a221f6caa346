"""Decodes a peer's frames. What can't be decoded is logged and left out, never raised."""

import logging
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, cast

import av

from ..._model.media import EncodedFrame
from .._timeline import Timeline
from .audio_encoding import Resampler, audio_frame
from .codecs import Names, find_names, layout_for

logger = logging.getLogger("trio_rtc.media")

MAX_PIXELS = 4096 * 4096  # a few bytes can declare a picture of gigabytes
MAX_SILENCE = 1.0  # The most seconds of silence that are inserted for one gap.
_MIN_SILENCE = 0.002  # a shorter gap is rounding
_SAMPLE_RATES = range(1000, 384_001)
_VIDEO_CLOCK_RATE = 90_000


class AudioDecoding:
    def __init__(self, sample_rate: int, channels: int) -> None:
        if sample_rate not in _SAMPLE_RATES:
            raise ValueError(f"sample_rate must be from 1000 to 384000, not {sample_rate!r}")
        self._sample_rate = sample_rate
        self._channels = channels
        self._resampler = Resampler(channels, sample_rate)
        self._timeline = Timeline()
        self._names: Names | None = None
        self._context: av.AudioCodecContext | None = None
        self._end: float | None = None  # of the last frame, on the timeline
        self._samples = 0

    def decode(self, frame: EncodedFrame) -> list[av.AudioFrame]:
        names = find_names(frame.codec)
        if names is None or frame.codec is None or not frame.data:
            return []
        if self._context is None or names != self._names:
            self._names = names
            self._context = cast(av.AudioCodecContext, av.CodecContext.create(names.decoder, "r"))
            self._context.sample_rate = names.sample_rate
            self._context.layout = layout_for(self._channels if names.canonical == "opus" else 1)
        try:
            decoded = self._context.decode(av.Packet(frame.data))
        except av.FFmpegError as error:
            logger.debug("an audio frame could not be decoded: %s", error)
            return []
        time = self._timeline.place(frame, frame.codec.clock_rate)
        gap = 0.0 if self._end is None else min(time - self._end, MAX_SILENCE)
        self._end = time + sum(part.samples for part in decoded) / names.sample_rate
        pieces = [self._resampler.to_bytes(part) for part in decoded]
        if gap > _MIN_SILENCE:
            pieces.insert(0, bytes(2 * self._channels * round(gap * self._sample_rate)))
        return [self._stamp(piece) for piece in pieces if piece]

    def _stamp(self, samples: bytes) -> av.AudioFrame:
        frame = audio_frame(samples, self._channels, self._sample_rate)
        frame.pts, frame.time_base = self._samples, Fraction(1, self._sample_rate)
        self._samples += frame.samples
        return frame


class VideoDecoding:
    """Decodes one video stream.

    After a gap or an error it skips to the next keyframe, so that it never gives a corrupt picture.
    """

    def __init__(self) -> None:
        self.needs_keyframe = True
        self._timeline = Timeline()
        self._names: Names | None = None
        self._context: av.VideoCodecContext | None = None

    def decode_newest(self, frames: Sequence[EncodedFrame]) -> av.VideoFrame | None:
        newest = None
        for frame in frames:
            if frame.codec is not None:
                time = self._timeline.place(frame, frame.codec.clock_rate)
                newest = next(reversed(self.decode(frame, time)), newest)
        return newest

    def decode(self, frame: EncodedFrame, time: float) -> list[av.VideoFrame]:
        names = find_names(frame.codec)
        if names is None or not frame.data:
            return []
        if self.needs_keyframe or frame.follows_gap or names != self._names:
            self.needs_keyframe = not frame.keyframe
        if self.needs_keyframe:
            return []
        if self._context is None or names != self._names:
            self._names, self._context = names, _open_video_decoder(names)
        packet = av.Packet(frame.data)
        packet.pts = round(time * _VIDEO_CLOCK_RATE)
        packet.time_base = Fraction(1, _VIDEO_CLOCK_RATE)
        return self._feed(packet)

    def drain(self) -> list[av.VideoFrame]:
        """The pictures held back for reordering. Nothing can be decoded after this."""
        return self._feed(None)

    def _feed(self, packet: "av.Packet[Any] | None") -> list[av.VideoFrame]:
        try:
            return [] if self._context is None else self._context.decode(packet)
        except av.FFmpegError as error:
            logger.debug("a video frame could not be decoded: %s", error)
            self.needs_keyframe, self._context = True, None
            return []


def _open_video_decoder(names: Names) -> av.VideoCodecContext:
    context = cast(av.VideoCodecContext, av.CodecContext.create(names.decoder, "r"))
    context.thread_count = 1  # threads that each take a frame would delay the output
    context.options = {"max_pixels": str(MAX_PIXELS)}
    return context
